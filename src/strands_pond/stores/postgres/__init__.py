"""A pond in a schema of a PostgreSQL database."""
