"""Nodes that hold a subgraph and run it many times: loops, roots, integrals and ODEs."""
