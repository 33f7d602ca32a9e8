"""Least squares and curve fitting, with error bars."""
