"""One calling convention for compiled and black-box objectives."""
