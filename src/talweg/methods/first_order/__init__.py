"""Gradient descent, conjugate gradients, and the update rules of deep learning."""
