"""Newton's method and its damped form."""
