"""Builds the release wheel, which carries the kernels. See `python -m release --help`."""
