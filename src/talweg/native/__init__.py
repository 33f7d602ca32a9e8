"""A graph becomes machine code."""
