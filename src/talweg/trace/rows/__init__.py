"""Proves how a function depends on the rows of its data, whatever their number."""
