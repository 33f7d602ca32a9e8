"""Variable projection: a linear solve eliminates the variables that enter the residuals linearly.

They are found by perturbation, which serves traced functions and black boxes alike.
"""

import math

from talweg.methods.least_squares.linear_model import (
    LinearModel,
    bounded_step,
    fix_active_bounds,
    sum_products,
)
from talweg.methods.least_squares.triangular import cholesky, predicted_reduction, solve_damped
from talweg.native.kernel import Floats, helper
from talweg.native.vectors import copy, fill
from talweg.problem.objective import Objective, Request, project


@helper
def find_linear(
    objective: Objective, x: Floats, sums: Floats, moved: Floats, trial_sums: Floats, linear: Floats
) -> None:
    """Set `linear` to 1 for a set of variables whose columns of J are independent of them all.

    Only the columns' norms are compared. `sums` are those at x, and `moved` and `trial_sums` are
    work space for another point.
    """
    n = len(x)
    fill(linear, 0.0)
    for j in range(n):
        for direction in (0.61, -0.61):
            copy(x, moved)
            moved[j] += direction * (x[j] if x[j] else 1.0)
            project(objective, moved)
            if abs(moved[j] - x[j]) > 0.1 * abs(x[j]):
                break
        if moved[j] == x[j] or sums[j, j] == 0:
            continue
        f = sum_products(objective, Request.SQUARES.value, moved, x, trial_sums)
        linear[j] = not math.isnan(f)
        for k in range(j + 1):
            if linear[k] and not abs(trial_sums[k, k] - sums[k, k]) <= 1e-6 * sums[k, k]:
                linear[j] = 0.0


@helper
def solve_linear(
    objective: Objective,
    x: Floats,
    sums: Floats,
    linear: Floats,
    model: LinearModel,
    p: Floats,
    to: Floats,
) -> float:
    """Set `to` to x with the optimal `linear` variables, and return the predicted reduction."""
    n = len(x)
    fix_active_bounds(objective, x, sums, model, p)
    for j in range(n):
        model.spare[j] = 0.0 if linear[j] else math.inf  # So that the others stay out of R.
        model.damping[j] = model.damping[j] if linear[j] else math.inf
    cholesky(sums, model.spare, model.R)
    solve_damped(model.R, model.damping, p, model.W, model.E)
    bounded_step(objective, x, model, p, to)
    return predicted_reduction(model.R, p)
