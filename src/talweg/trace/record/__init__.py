"""Tracers, and how what is done to them gets on the tape."""
