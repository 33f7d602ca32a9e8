"""Derivative-free methods: Nelder-Mead and natural evolution strategies."""
