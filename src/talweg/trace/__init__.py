"""A Python function or a formula becomes a graph."""
