"""Models with an ODE, a root, an integral or a long loop inside."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.integrate import odeint, solve_ivp

import talweg as tw
from benchmarks import more_slow_models, slow_models, stiff_problems
from benchmarks.harness import (
    RACE,
    Table,
    duration,
    forget_functions,
    geometric_mean,
    once,
    race,
    seconds,
    speed_up,
)

RIGHT = 2e-4
"""The relative error in any parameter that still counts as the answer."""


def scalar_of(work: slow_models.Work) -> Callable:
    return (lambda p: np.sum(work.fun(p) ** 2)) if work.is_residuals else work.fun


def error_of(x: np.ndarray, answer: np.ndarray) -> float:
    return float(np.max(np.abs(x / answer - 1)))


@dataclass
class Outcome:
    name: str
    is_exact: bool
    success: bool
    error: float
    scipy_error: float
    first: float
    later: float
    scipy: float

    def row(self) -> list[str]:
        error = f"{self.error:.0e}" + ("" if self.success else ", no success")
        times = map(duration, (self.first, self.later, self.scipy))
        ratios = (speed_up(self.scipy / time) for time in (self.first, self.later))
        return [
            self.name,
            "yes" if self.is_exact else "**no**",
            error,
            f"{self.scipy_error:.0e}",
            *times,
            *ratios,
        ]


def measure(name: str, work: slow_models.Work, answer: np.ndarray) -> Outcome:
    result, theirs = work.solve(tw), []
    first = min(once(lambda: (forget_functions(), work.solve(tw))) for _ in range(3))
    later = seconds(lambda: work.solve(tw))
    scipy = once(lambda: theirs.append(work.solve(optimize)))
    scipy = scipy if scipy > 1 else seconds(lambda: work.solve(optimize))
    errors = (error_of(x, answer) for x in (result.x, theirs[0].x))
    is_exact = result.derivatives == "exact"
    return Outcome(name, is_exact, result.success, *errors, first, later, scipy)


def against_scipy(heading: str, module: object, origin: str = "") -> Table:
    answers = module.ANSWERS
    outcomes = [measure(f.__name__, f(), np.array(answers[f.__name__])) for f in module.FACTORIES]
    means = [
        geometric_mean(o.scipy / getattr(o, call) for o in outcomes) for call in ("first", "later")
    ]
    total = [
        "**All, or geometric mean**",
        f"{sum(o.is_exact for o in outcomes)} of {len(outcomes)}",
        f"{sum(o.success and o.error <= RIGHT for o in outcomes)} right",
        f"{sum(o.scipy_error <= RIGHT for o in outcomes)} right",
        *[""] * 3,
        *(
            speed_up(m) + ("" if m >= goal else f", **short of {goal}x**")
            for m, goal in zip(means, (3, 20))
        ),
    ]
    how = (
        "The same call of `least_squares` or `minimize`, with default settings. A first call "
        "starts with empty caches of traces and programs, in a process that has loaded its "
        "kernels. The error is the largest relative one in a parameter, against the minimum of the "
        f"model solved to 1e-12; up to {RIGHT:g} counts as right."
    )
    times = ["First call", "Later", "SciPy"]
    return Table(
        heading,
        f"{origin} {how}".strip(),
        ["Model", "Exact", "Error", "SciPy's error", *times, "First", "Later"],
        [*(outcome.row() for outcome in outcomes), total],
    )


def against_jax() -> Table:
    from benchmarks import rewritten_for_jax as jax_models

    rows = []
    for rewrite in jax_models.ODE_FITS + jax_models.FILTERS:
        name, work = rewrite.__name__, getattr(slow_models, rewrite.__name__)()
        answer = np.array(slow_models.ANSWERS[name])
        problem = tw.Problem(scalar_of(work), work.x0, bounds=work.bounds)
        assert error_of(problem.minimize().x, answer) <= RIGHT
        solves = rewrite(work)
        right = [label for label, solve in solves.items() if error_of(solve(), answer) <= RIGHT]
        theirs, label = min((seconds(solves[label]), label) for label in right or solves)
        label += "" if right else ", which misses the answer"
        goal = 10 if rewrite in jax_models.ODE_FITS else 2
        rows.append(race(name, seconds(problem.minimize, 1.0), label, theirs, goal))
    return Table(
        "Against JAX, rewritten and compiled",
        "`Problem.minimize` on the unchanged model, against diffrax (rtol 1e-7, forward mode) "
        "under Optimistix's Levenberg-Marquardt, or `lax.scan` under SciPy's L-BFGS-B. The peer "
        "is the quickest setting that reaches the answer.",
        RACE,
        rows,
    )


def population(subjects: int = 1000, sample: int = 50) -> Table:
    t, rng = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24]), np.random.default_rng(0)

    def body(t, y, ka, top, half, volume):
        c = y[1] / volume
        return [-ka * y[0], ka * y[0] - top * c / (half + c)]

    def by_solve_ivp(t, *p):
        return solve_ivp(body, (0, t[-1]), [100, 0], t_eval=t, args=p, rtol=1e-6).y[1] / p[3]

    def by_odeint(t, *p):
        return odeint(body, [100, 0], np.r_[0, t], p, tfirst=True)[1:, 1] / p[3]

    truths = np.array([1.2, 12, 2, 25]) * np.exp(rng.normal(0, 0.25, (subjects, 4)))
    Y = np.array([by_odeint(t, *p) for p in truths]) + rng.normal(0, 0.02, (subjects, len(t)))
    rows, given = [], {"p0": [1, 10, 1.5, 20], "bounds": (0, np.inf)}
    for label, model in {"`solve_ivp`": by_solve_ivp, "`odeint`": by_odeint}.items():
        assert tw.fit_many(model, t, Y, **given).success.all()
        ours = seconds(lambda model=model: tw.fit_many(model, t, Y, **given), 1.0)
        theirs = once(
            lambda model=model: [optimize.curve_fit(model, t, y, **given) for y in Y[:sample]]
        )
        rows.append(race(label, ours, "a loop of `curve_fit`", theirs * subjects / sample, 200))
    return Table(
        "A population",
        f"`fit_many` on {subjects:,} subjects of a model of absorption and saturable elimination, "
        "with 4 parameters and 10 samples each. SciPy's time is scaled up from the first "
        f"{sample}.",
        RACE,
        rows,
    )


def integrators(rtol: float = 1e-9) -> Table:
    import pydiffsol

    rows = []
    for name, stiff in stiff_problems.PROBLEMS.items():
        exact = stiff.final_state(1e-13)

        def error(y, exact=exact, stiff=stiff):
            return float(np.max(np.abs(y - exact) / (np.abs(exact) + stiff.floor)))

        def state(p, i, stiff=stiff):
            return p[0] * stiff.final_state(rtol, "LSODA")[i]

        problems = [tw.Problem(state, [1.0], (i,), trace=True) for i in range(len(exact))]
        ours = error(np.array([problem.value([1.0]) for problem in problems]))
        time = seconds(lambda problem=problems[0]: problem.value([1.0]), 1.0)
        peer = pydiffsol.Ode(stiff.diffsl(), matrix_type=pydiffsol.nalgebra_dense)

        def solve(peer=peer, stiff=stiff):
            return peer.solve_dense(np.empty(0), np.array([stiff.end])).ys[:, 0]

        for tolerance in rtol * 10.0 ** -np.arange(5):
            peer.rtol, peer.atol = tolerance, tolerance * stiff.floor
            if (theirs := error(solve())) <= max(ours, rtol):
                break
        their_time = seconds(solve)
        our_cells = duration(time), f"{ours:.0e}"
        their_cells = duration(their_time), f"{theirs:.0e}", f"{tolerance:.0e}"
        rows.append([name, *our_cells, *their_cells, speed_up(their_time / time)])
    return Table(
        "The integrators alone",
        f"One solve without sensitivities, by `Problem.value`, with rtol={rtol:g}. The error is "
        "the largest relative one in the last state, against SciPy's Radau at 1e-13. pydiffsol's "
        "BDF gets the loosest tolerance, down to 1e-13, at which its error is within ours or "
        "within that rtol.",
        ["Problem", "Talweg", "Error", "pydiffsol", "Its error", "Its rtol", "Speed-up"],
        rows,
    )


def run() -> Iterator[Table]:
    with warnings.catch_warnings(action="ignore"):
        yield against_scipy("Models with a solver or a long loop inside", slow_models)
        yield against_scipy(
            "More such models, written after the code",
            more_slow_models,
            "These models were written after the feature, and faults that they showed were then "
            "mended.",
        )
        yield against_jax()
        yield population()
        yield integrators()
