"""Candidate sources, feature groups, the re-ranker, and the one scorer."""
