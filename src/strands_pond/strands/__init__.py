"""The adapters for Strands Agents."""
