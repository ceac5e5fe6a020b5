"""The MCP server. `tools.py` has what a model can ask, and `server.py` puts that on the official SDK."""
