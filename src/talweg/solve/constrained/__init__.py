"""The strategy for constrained problems."""
