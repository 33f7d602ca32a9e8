"""Test functions, comparisons and figures."""
