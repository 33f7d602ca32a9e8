"""Global optimisation in a box, by multistart and differential evolution."""
