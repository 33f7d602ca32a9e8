"""The lowest of many local minima."""
