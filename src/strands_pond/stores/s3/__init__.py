"""The S3 store: logs as create-only objects, and a local cache to search them in."""
