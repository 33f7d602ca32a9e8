"""Nonlinear least squares and curve fitting, with standard errors."""
