"""The drivers that run subgraphs: loops, root finders, quadrature and ODE integrators."""
