"""Streams a batch through a device, such as a GPU, that runs a linked module."""
