"""Traced functions: their control-flow paths, programs and caches."""
