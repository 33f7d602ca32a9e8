"""Comparisons, sweeps and basins of attraction, with their results."""
