"""The algorithms, one to a file, with their shared driver, line search and stopping rules."""
