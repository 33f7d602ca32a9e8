"""Traces the body of a loop, or the callback of a solver, once for all its calls."""
