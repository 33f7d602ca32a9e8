"""Orthogonal distance regression: fits to data with errors in x as well as in y."""
