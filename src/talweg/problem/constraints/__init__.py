"""General constraints: parsing, evaluation from Python and kernels, the augmented Lagrangian."""
