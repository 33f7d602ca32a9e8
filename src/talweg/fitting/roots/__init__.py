"""`root`: systems of equations, by least squares, Newton's method and restarts."""
