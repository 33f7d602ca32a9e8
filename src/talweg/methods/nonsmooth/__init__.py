"""Methods for functions with kinks."""
