"""Every feature at every size: the cases of the suite `sizes`."""
