"""The ODE integrator: DOP853, and Radau IIA of order 9 while the problem is stiff."""
