"""Many problems with one function, solved side by side."""
