"""The linear convergence rate of a first-order method, from the Hessian at the minimum."""

import numpy as np

from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.timed_runs import TimedRun
from talweg.methods.first_order.gradient_descent import GradientDescent
from talweg.methods.first_order.momentum import Momentum, Nesterov

_MOST_VARIABLES = 500


def predicted_factor(benchmark: Benchmark, run: TimedRun) -> float | None:
    """Return what each late step multiplies the distance to the minimum by, where theory says.

    The gradient shrinks by the same factor, and the gap in value by its square. For an exact line
    search it is the worst case. It rests on the Hessian at the minimum, so holds only near there.
    """
    method, result = run.solver.method, run.result
    if not isinstance(method, GradientDescent | Momentum) or benchmark.size > _MOST_VARIABLES:
        return None
    is_plain = not method.weight_decay and method.schedule in (None, "constant")
    if not (is_plain and result.success and result.nit > 1) or len(result.finding.held):
        return None
    hessian = benchmark.problem.hessian(result.run.x)
    if result.finding.is_kinked or not np.isfinite(hessian).all():
        return None
    curvatures = np.linalg.eigvalsh(hessian)
    least, most = curvatures[0], curvatures[-1]
    if not least > 1e-10 * most > 0:
        return None
    if isinstance(method, Momentum):
        beta = method.momentum
        scaled = method.lr * (1 - beta if method.averaged else 1) * curvatures
        # Along each eigenvector of the Hessian, the error obeys e[k+1] = a*e[k] - b*e[k-1].
        look_ahead = 1 - scaled if isinstance(method, Nesterov) else 1
        a, b = 1 - scaled + beta * look_ahead, beta * look_ahead
        root = np.sqrt(a * a - 4 * b + 0j)
        factor = np.maximum(np.abs(a + root), np.abs(a - root)).max() / 2
    elif method.step_rule == "exact":
        factor = (most - least) / (most + least)
    elif method.follows_rule and (method.rate or not result.history.thinned):
        history = result.history
        rate = method.rate or np.linalg.norm(history.x[1] - history.x[0]) / history.gradient_norm[0]
        factor = np.abs(1 - rate * curvatures).max()
    else:
        return None
    return float(factor) if 1e-6 < factor < 1 else None
