"""Methods that use values alone."""
