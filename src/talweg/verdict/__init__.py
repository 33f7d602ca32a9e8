"""Optimality tests: the KKT conditions, second-order conditions, and their degenerate cases."""
