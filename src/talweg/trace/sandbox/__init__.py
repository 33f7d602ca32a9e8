"""What a copy of the user's function sees in place of the world outside it."""
