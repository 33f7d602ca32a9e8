"""The computational graph of array operations, and automatic differentiation as its transforms."""

from talweg.graph import elementwise  # noqa: F401 - fills the table that nodes look ufuncs up in
