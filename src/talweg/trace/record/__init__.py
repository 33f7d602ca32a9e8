"""Tracers, and the overloaded operations that record them on the tape."""
