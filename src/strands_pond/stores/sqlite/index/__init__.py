"""The index of a SQLite store, in a file of its own, so that no writer ever waits for it."""
