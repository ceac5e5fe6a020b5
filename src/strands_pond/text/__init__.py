"""Words, queries and snippets: the parts of search that need no store."""
