"""Subgradient methods for nonsmooth functions."""
