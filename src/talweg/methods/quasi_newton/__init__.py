"""BFGS and its limited-memory form."""
