"""The built-in feature groups and candidate sources. Every module here is imported."""
