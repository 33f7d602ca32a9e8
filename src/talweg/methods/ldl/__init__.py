"""Sparse symmetric indefinite systems, by a multifrontal LDL' factorisation with its inertia."""
