"""The viewer: pages about a pond, for a browser on the same machine. It uses only the public `Pond`, and only reads."""
