"""The function under study, and the timed and tuned runs of methods on it."""
