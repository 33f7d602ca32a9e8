"""Minibatch training by stochastic update rules, and its checkpoints."""
