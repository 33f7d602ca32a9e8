"""Central-difference checks of the derivatives of a constrained problem."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.verdict.iterate import Iterate

PROBE = 1e-6
"""The step of the differences, relative to the sizes of the variables."""


def derivatives_match(iterate: Iterate, J: Any) -> bool:
    """Whether a central difference confirms the gradient, the Hessian and the sparse Jacobian J.

    It does not at a ridge or a jump, or if a derivative that the user gave is wrong.
    """
    evaluator, constraints, run = iterate.evaluator, iterate.constraints, iterate.run
    x, offsets = run.x, np.random.default_rng(0).random(run.n) - 0.5
    v = PROBE * iterate.sizes * (offsets + np.copysign(0.5, offsets))
    if (box := evaluator.function.box) is not None:
        v[np.minimum(x - box.lower, box.upper - x) < 1000 * np.abs(v)] = 0.0
    g, ahead, behind = np.where(v, run.gradient, 0.0), np.empty_like(x), np.empty_like(x)
    rise = evaluator.value_and_gradient(x + v, ahead) - evaluator.value_and_gradient(x - v, behind)
    if not abs(rise - 2 * np.sum(g * v)) <= 1e3 * EPS * (abs(run.value) + iterate.leverage):
        return False
    change = constraints.values(x + v) - constraints.values(x - v)
    allowed = 1e-6 * (abs(J) @ np.abs(v)) + 1e3 * EPS * iterate.terms
    if not (np.abs(change - 2 * (J @ v)) <= allowed).all():
        return False
    curvature = np.where(v, evaluator.hessian_times(x, v) * v, 0.0)
    misfit = np.where(v, (ahead - behind) / 2 * v, 0.0) - curvature
    allowance = 1e3 * EPS * np.abs(g * v).max() + 1e-3 * np.abs(curvature).mean()
    return bool((misfit >= -0.01 * np.abs(curvature) - allowance).all())


def wrong_derivative(iterate: Iterate) -> str:
    """Return a sentence on a derivative that the user gave and the values contradict, if any."""
    evaluator, x, sizes = iterate.evaluator, iterate.run.x, iterate.sizes
    function = evaluator.function

    def suspects() -> Iterator[tuple[str, Floats, Floats]]:
        yield from iterate.constraints.given_jacobians(x)
        if function.gives_gradient:
            both = iterate.run.gradient, evaluator.blackbox.central_gradient(x)
            yield "the objective", function.sign * both[0][None], function.sign * both[1][None]

    if function.box is not None:
        sizes = np.where(function.box.lower < function.box.upper, sizes, 0.0)
    for name, given, measured in suspects():
        scales = np.maximum(np.abs(given), np.abs(measured)) @ sizes
        errors = np.nan_to_num(np.abs(given - measured) * sizes / scales[:, None])
        row, i = np.unravel_index(errors.argmax(), errors.shape)
        if errors[row, i] > 1e-4:
            where = name if len(given) == 1 else f"{name}[{row}]"
            return (
                f"The jac of {where} is wrong: for {list(function.layout.names())[i]} it gives "
                f"{given[row, i]:.6g}, where the derivative is {measured[row, i]:.6g}. "
                "Correct it, or leave it out."
            )
    return ""
