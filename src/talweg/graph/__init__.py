"""Array operations as a graph, with derivatives as transforms from graph to graph."""

from talweg.graph import elementwise  # noqa: F401 - fills the table that nodes look ufuncs up in
