"""The optimisation algorithms, with their shared driver, line search and stopping tests."""
