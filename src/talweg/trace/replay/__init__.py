"""A tape becomes a graph. This happens once for each structure of function."""
