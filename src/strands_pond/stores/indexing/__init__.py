"""What an index does in any database: it keeps documents on shelves, and their posting lists in segments."""
