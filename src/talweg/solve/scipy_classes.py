"""SciPy's own classes, which `talweg` exports so that one import serves a program that switches."""

from scipy.optimize import (
    Bounds,
    LinearConstraint,
    NonlinearConstraint,
    OptimizeResult,
    OptimizeWarning,
)

__all__ = ["Bounds", "LinearConstraint", "NonlinearConstraint", "OptimizeResult", "OptimizeWarning"]
