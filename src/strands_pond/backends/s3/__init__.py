"""The S3 backend: logs as create-only objects, and a local cache to search them in."""
