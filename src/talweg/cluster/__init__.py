"""Functions and data on the workers of a Dask cluster."""
