"""Lowering rules: each library function in terms of the graph's primitives."""
