"""Tracing by operator overloading: a function or a formula becomes a tape, and then a graph.

A value is *active*, as in automatic differentiation, if it depends on the parameters (`is_live`
in the code), and *passive* otherwise. A tape holds one control-flow *path* through the function,
with a *guard* for each branch. Where a guard fails, the function is traced again or called itself.
"""
