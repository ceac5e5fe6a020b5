"""What a `Pond` does, one module for each job. Each works on any store."""
