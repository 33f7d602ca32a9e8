"""A function that can only be called: its noise and its finite differences."""
