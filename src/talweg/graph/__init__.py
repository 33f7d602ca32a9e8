"""Array operations as a graph, with derivatives as transforms from graph to graph."""
