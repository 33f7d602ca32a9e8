"""The public calls: check the input, choose a method, run it and build the result."""
