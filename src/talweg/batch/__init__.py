"""Batches: many problems that share one function, solved in parallel."""
