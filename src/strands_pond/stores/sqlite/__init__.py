"""The embedded store: logs and their index in one SQLite file."""
