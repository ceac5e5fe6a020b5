"""Search, less the database: words, queries, the rows derived from a record, and ranking."""
