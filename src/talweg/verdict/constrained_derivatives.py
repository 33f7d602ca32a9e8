"""Central-difference checks of the derivatives that the user gave with a constrained problem."""

from collections.abc import Iterator

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.blackbox import stencils
from talweg.problem.evaluator import Derivatives
from talweg.verdict.iterate import Iterate

MISMATCH = 1e-4
"""The relative error that a central difference cannot explain."""


def given_derivatives_match(iterate: Iterate) -> bool:
    """Whether each derivative that the user gave agrees with the values along one direction."""
    x, box = iterate.run.x, iterate.evaluator.function.box
    step = stencils.CENTRAL * iterate.sizes * (1.5 + np.cos(np.arange(len(x))))
    if box is not None:
        step[np.minimum(x - box.lower, box.upper - x) < 1e3 * step] = 0.0
    for each in (iterate.evaluator, *iterate.constraints.evaluators):
        if each.derivatives is Derivatives.GIVEN:
            value = each.values if each.function.vector else each.value
            J = each.blackbox.linearize(x) if each.function.vector else iterate.run.gradient
            ahead, behind, here = (np.asarray(value(z)) for z in (x + step, x - step, x))
            given = J @ step
            size = abs(J) @ step if hasattr(J, "__abs__") else np.abs(given) + np.abs(given).mean()
            noise = np.abs(ahead + behind - 2 * here) + 1e3 * EPS * np.abs(here)
            if not (np.abs(ahead - behind - 2 * given) <= MISMATCH * size + noise).all():
                return False
    return True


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
        if errors[row, i] > MISMATCH:
            where = name if len(given) == 1 else f"{name}[{row}]"
            return (
                f"The jac of {where} is wrong: for {list(function.layout.names())[i]} it gives "
                f"{given[row, i]:.6g}, where the derivative is {measured[row, i]:.6g}. "
                "Correct it, or leave it out."
            )
    return ""
