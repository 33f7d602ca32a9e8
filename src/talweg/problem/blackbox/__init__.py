"""Black-box functions, which can only be called: finite differences and noise estimation."""
