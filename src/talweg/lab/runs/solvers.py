"""Solvers, or methods with their options: how they are named, run and timed."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.stopwatch import clock, rescale_clock
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.gradient_descent import GradientDescent
from talweg.methods.method import Method
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Derivatives
from talweg.solve.result import Result
from talweg.solve.settings import SYNONYMS, read_settings
from talweg.types import MethodSpecs, Options

STOPPING_RULE = {"tol": 1e-6, "norm": 2}
"""The stopping rule that all solvers share, unless the user says otherwise."""

_WORK_PER_RUN = 2e10  # In the units of `Benchmark.cost`, as is the next.
_REPEATED_BELOW = 1e8
_FEWEST_EVALUATIONS = 1000  # Of a run, however costly they are.
_MOST_FOR_SIMPLEX = 20


@dataclass(frozen=True)
class Solver:
    """A method, or None for Talweg's own choice, with the options that are not the method's."""

    label: str
    method: Method | None
    options: Options
    needs_tuning: bool
    """Whether the method takes a rate, and the user has left it open."""
    is_tuned: bool = False
    has_own_label: bool = False
    """Whether the user has given the label."""

    @property
    def name(self) -> str:
        return "default" if self.method is None else self.method.name

    @property
    def rate(self) -> float | None:
        """The learning rate of the first step, unless a line search or the curvature sets it."""
        method = self.method
        return (
            (method.rate or None)
            if isinstance(method, FirstOrder) and method.follows_rule
            else None
        )

    @property
    def title(self) -> str:
        """The label, with any rate that was tuned."""
        return (
            f"{self.label} (lr={format_setting(self.rate)}, tuned)" if self.is_tuned else self.label
        )

    def options_for(self, benchmark: Benchmark, **options: Any) -> Options:
        """Return the options of a run, with these in addition, and with a limit on evaluations."""
        options = {"progress": False, **self.options, **options}
        if not any(SYNONYMS.get(name, name) == "maxfev" for name in options):
            options["maxfev"] = max(_WORK_PER_RUN / benchmark.cost, _FEWEST_EVALUATIONS)
        return options

    def solve(self, benchmark: Benchmark, start: Floats, **options: Any) -> Result:
        given = self.options_for(benchmark, **options)
        with np.errstate(all="ignore"):  # Overflow is to be expected of a method that diverges.
            return benchmark.problem.minimize(start, self.method, options=given)

    def timed(self, benchmark: Benchmark, start: Floats, record: bool) -> tuple[Result, float]:
        """Return a result, and the least seconds that it takes once compiled."""
        result, seconds = self.clocked(benchmark, start, record)
        work = result.nfev * benchmark.cost + result.nit * benchmark.size**2
        if work < _REPEATED_BELOW:
            most = 4 if result.derivatives is Derivatives.EXACT else 1  # A black box may be slow.
            repeats = range(min(most, math.ceil(_REPEATED_BELOW / max(work, 1))))
            runs = [self.clocked(benchmark, start, record) for _ in repeats]
            result = runs[-1][0]
            if record:
                runs += [self.clocked(benchmark, start, record=False) for _ in repeats]
            seconds = min(taken for again, taken in runs if is_same_run(again, result))
            rescale_clock(result, seconds)
        return result, seconds

    def clocked(self, benchmark: Benchmark, start: Floats, record: bool) -> tuple[Result, float]:
        """Return the result of one run and its seconds, less any that Numba spent compiling."""
        return clock(lambda: self.solve(benchmark, start, record=record))


def is_same_run(one: Result, other: Result) -> bool:
    """Whether two results took the same steps, as those with noise or a `maxtime` need not."""
    return one.nit == other.nit and np.array_equal(one.run.x, other.run.x, equal_nan=True)


def split_options(spec: Any) -> tuple[Any, Options]:
    """Return the method in a `MethodSpec`, and its own options."""
    is_pair = isinstance(spec, tuple | list) and len(spec) == 2 and isinstance(spec[1], Mapping)
    return (spec[0], spec[1]) if is_pair else (spec, {})


def list_methods(methods: MethodSpecs) -> list[tuple[str | None, Any]]:
    """Return each `MethodSpec` in `methods`, after its label if the user gave one."""
    listed: list[tuple[str | None, Any]]
    if isinstance(methods, Mapping):
        listed = [(str(label), spec) for label, spec in methods.items()]
    elif isinstance(methods, str) or not isinstance(methods, Iterable):
        listed = [(None, methods)]
    else:
        listed = [(None, spec) for spec in methods]
    if not listed:
        raise ValueError("methods is empty: there is nothing to compare.")
    return listed


def make_label(name: str, options: Options) -> str:
    return f"{name} ({format_options(options)})" if options else name


def read_solver(asked: Any, shared: Options | None) -> Solver:
    """Read a name, a method, or a pair of one of those and its options."""
    asked, own = split_options(asked)
    if isinstance(asked, str) and asked.strip().lower() == "default":
        asked = None
    if not isinstance(shared, Mapping | None):
        raise TypeError(f"options must be a dict, not {shared!r:.80}.")
    own = {str(name).lower(): setting for name, setting in own.items()}
    given = (
        STOPPING_RULE
        | {str(name).lower(): setting for name, setting in (shared or {}).items()}
        | own
    )
    method = read_settings(asked, None, given).method
    defaults = {} if method is None else method.defaults()
    taken = {name.lower() for name in defaults}
    rest = {name: given[name] for name in given if not taken & {name, SYNONYMS.get(name)}}
    has_rate = any(SYNONYMS.get(name, name) == "lr" and given[name] is not None for name in given)
    shown = {name: own[name] for name in own if name in rest}
    if method is not None:
        shown = {
            name: setting
            for name, setting in method.options.items()
            if not callable(setting) and (setting != defaults[name] or name.lower() in own)
        } | shown
    label = make_label("default" if method is None else method.name, shown)
    return Solver(label, method, rest, not has_rate and _leaves_rate_open(method, asked))


def read_solvers(
    methods: MethodSpecs | None, shared: Options | None, benchmark: Benchmark
) -> list[Solver]:
    """Read a list of methods, or a dict of them by label, and check that they suit the problem."""
    solvers = []
    seen: Counter[str] = Counter()
    for label, spec in list_methods(_default_methods(benchmark) if methods is None else methods):
        solver = replace(read_solver(spec, shared), has_own_label=label is not None)
        check_supports(solver, benchmark)
        label = solver.label if label is None else label
        seen[label] += 1
        solvers.append(
            replace(solver, label=f"{label} #{seen[label]}" if seen[label] > 1 else label)
        )
    return solvers


def check_supports(solver: Solver, benchmark: Benchmark) -> None:
    """Raise an error if the method cannot take this problem, so that another would run for it."""
    if solver.method is not None:
        solver.method.check_size(benchmark.size)
    if benchmark.constraints and solver.name not in ("default", "sqp", "l-bfgs"):
        raise ValueError(
            f"The method {solver.name} takes no constraints. Those that do are sqp, and "
            "l-bfgs inside an augmented Lagrangian. Every method takes bounds."
        )


def format_options(options: Options, digits: int = 6) -> str:
    """Return options as short text, such as `lr=0.1, betas=0.9,0.99`."""
    return ", ".join(
        f"{name}={format_setting(setting, digits)}" for name, setting in options.items()
    )


def format_setting(setting: Any, digits: int = 6) -> str:
    if isinstance(setting, tuple):
        return ",".join(format_setting(part, digits) for part in setting)
    if isinstance(setting, float):
        is_round = math.isclose(float(f"{setting:.6g}"), setting, rel_tol=1e-11)
        return f"{setting:.{6 if is_round else digits}g}"
    return str(setting) if isinstance(setting, str | int | None) else "..."


def _leaves_rate_open(method: Method | None, asked: Any) -> bool:
    if isinstance(method, GradientDescent):
        return method.lr is None and method.step is None and method.L is None
    if isinstance(asked, FirstOrder):
        # A rate that was given is another object than the default, even if it is equal to it.
        return asked.options["lr"] is asked.defaults()["lr"]
    return isinstance(method, FirstOrder)


def _default_methods(benchmark: Benchmark) -> list[str]:
    if benchmark.constraints:
        return ["sqp", "l-bfgs"]
    if benchmark.size > _MOST_FOR_SIMPLEX:
        return ["gd", "momentum", "adam", "cg", "newton", "l-bfgs"]
    return ["gd", "momentum", "adam", "newton", "bfgs", "nelder-mead"]
