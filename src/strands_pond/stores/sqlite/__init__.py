"""The embedded store: logs in a SQLite file, and their index in another."""
