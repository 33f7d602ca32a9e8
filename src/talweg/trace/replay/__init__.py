"""Translates a tape into a graph, once for each structure of function."""
