"""The embedded backend: logs and their index in one SQLite file."""
