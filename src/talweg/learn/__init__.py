"""Learning from data: stochastic descent, small networks and matrix completion."""
