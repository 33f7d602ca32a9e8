"""Machine learning: minibatch and full-batch training, small networks, matrix completion."""
