"""The seams for Strands Agents."""
