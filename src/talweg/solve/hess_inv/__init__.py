"""The inverse Hessian of a result."""
