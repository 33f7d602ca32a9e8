"""What the traced function gets in place of SciPy's ODE solvers, root finders and integrators."""
