"""The suites, one to a module."""
