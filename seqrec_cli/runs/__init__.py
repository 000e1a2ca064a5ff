"""The stored run, and its migrations."""
