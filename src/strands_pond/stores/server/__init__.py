"""The pond server store: logs as rows in a running pond, beside the sessions that it imported itself."""
