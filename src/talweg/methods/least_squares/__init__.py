"""Gauss-Newton and Levenberg-Marquardt methods for sums of squares."""
