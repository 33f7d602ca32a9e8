"""Constraints as rows with limits, and the augmented Lagrangian."""
