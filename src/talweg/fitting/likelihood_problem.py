"""A likelihood with its named, fixed, bounded and tied parameters, from the user's arguments."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from talweg.errors import unknown_name
from talweg.fitting.model import named_layout
from talweg.fitting.parameters import ParameterReader
from talweg.fitting.signature import fixed_names
from talweg.fitting.stored import BOX
from talweg.inference.parametrisation import PARAMETRISATION, Parametrisation, untied
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box, clip, read_bounds
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.parameters import Layout
from talweg.solve.inputs import point_of, read_function
from talweg.solve.settings import Settings
from talweg.storage.schema import Codec, Data, can_pickle
from talweg.trace.formula import FormulaFunction, objective_function

_REMEDIES = {
    "fixed": "If the likelihood does read it, put it in p0 too.",
    "tied": "The likelihood never reads it. If it is a derived quantity, give it any start in p0.",
}


@dataclass(slots=True)
class LikelihoodProblem:
    """`nll` takes all the parameters, in their structure. The `box` bounds the untied ones."""

    nll: Callable[..., Any]
    args: tuple[Any, ...]
    jac: Any
    parametrisation: Parametrisation
    box: Box | None
    settings: Settings
    title: str

    def evaluator(self, p: Floats) -> Evaluator:
        parametrisation, nll = self.parametrisation, self.nll
        layout = parametrisation.layout
        if parametrisation.tied:
            nll = partial(_with_ties, nll, layout, parametrisation.function_of_all())
            layout = named_layout(parametrisation.own_labels)
        function = Function(nll, layout, self.args, 1.0, self.box, self.jac)
        return Evaluator(function.with_steps(self.settings.steps), p, self.settings.trace)


def read_problem(
    nll: Any, p0: Any, args: Any, bounds: Any, fixed: Any, tied: Any, jac: Any, settings: Settings
) -> tuple[LikelihoodProblem, Floats]:
    """Return the problem and a start within its bounds, or say what is wrong."""
    p0, fixed = point_of(p0), [] if fixed is None else fixed_names(fixed)
    if tied is not None and not isinstance(tied, Mapping):
        raise TypeError(f"tied must be a dict of formulas or functions, not {tied!r:.80}.")
    if tied and jac:
        raise ValueError("jac does not go with tied parameters. Talweg differentiates without it.")
    unstarted: dict[str, str] = {}  # Each with the argument that names it.
    if isinstance(p0, Mapping):  # These need no start.
        values = fixed if isinstance(fixed, Mapping) else {}
        added = {name: values[name] for name in values if "[" not in name}
        added |= {name: 1.0 for name in tied or () if "[" not in name}
        unstarted = {n: "fixed" if n in values else "tied" for n in added if n not in p0}
        p0 = dict(p0) | {name: value for name, value in added.items() if name not in p0}
    names_elements = isinstance(bounds, Mapping) and any("[" in str(name) for name in bounds)
    is_plain = not (fixed or tied or names_elements)
    function, start = read_function(nll, p0, args, jac=jac, bounds=bounds if is_plain else None)
    parametrisation = Parametrisation(function.layout, tied) if tied else untied(function.layout)
    box = function.box
    if not is_plain:
        if bounds is not None and not isinstance(bounds, Mapping):
            sides = read_bounds(bounds, function.layout, function.layout.labels)
            bounds = sides and dict(zip(parametrisation.labels, zip(*sides)))
        reader = ParameterReader(named_layout(parametrisation.labels), False)
        start, box, _ = parametrisation.read_with(reader, start, bounds, fixed)
        start = clip(start, box)
    if unused := {n: by for n, by in unstarted.items() if not parametrisation.is_read_by_a_tie(n)}:
        with np.errstate(all="ignore"):
            _require_read(function, parametrisation.function_of_all()(start), unused)
    name = getattr(nll, "__name__", "")
    title = nll if isinstance(nll, str) else name if name.isidentifier() else "the likelihood"
    given = function.fun, function.args, function.jac
    return LikelihoodProblem(*given, parametrisation, box, settings, title), start


class _Watched(Mapping[str, Any]):
    """Notes which parameters are looked up, and whether all are listed."""

    is_listed = False

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values, self.read = values, set[str]()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        self.is_listed = True
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _require_read(function: Function, values: Floats, names: Mapping[str, str]) -> None:
    """Raise if a fixed or tied name is never read. It is misspelt, and leaves a parameter free.

    A function that copies its dict hides what it reads, so then a change of the value must show it.
    """

    def value(p: Mapping[str, Any]) -> float:
        with suppress(Exception):  # It may need a true dict.
            return float(function.fun(p, *function.args))
        return math.nan

    def is_ignored(name: str) -> bool:
        p, other = function.layout.build(values.copy()), function.layout.build(values.copy())
        other[name] = 2 * abs(p[name]) + 1
        return value(p) == value(other) < math.inf

    watched = _Watched(function.layout.build(values.copy()))
    shows_reads = math.isfinite(value(watched)) and not watched.is_listed
    for name, argument in names.items():
        if name not in watched.read if shows_reads else is_ignored(name):
            error = unknown_name(f"parameter in {argument}", name, set(watched) - {name})
            raise ValueError(f"{error} {_REMEDIES[argument]}")


def _with_ties(
    nll: Callable[..., Any], layout: Layout, expand: Callable[[Any], Any], p: Any, *args: Any
) -> Any:
    return nll(layout.build(expand(p)), *args)


def _store(problem: LikelihoodProblem) -> Data:
    """A function that pickle cannot name is left out, with its data."""
    is_formula = isinstance(problem.nll, FormulaFunction)
    given = (problem.title if is_formula else problem.nll), problem.args, problem.jac
    return {
        "function": given if can_pickle(given) else None,
        "parametrisation": PARAMETRISATION.store(problem.parametrisation),
        "box": problem.box and BOX.store(problem.box),
        "trace": problem.settings.trace,
        "title": problem.title,
    }


def _restore(data: Data) -> LikelihoodProblem:
    nll, args, jac = data["function"] or (_lost, (), None)
    parametrisation = PARAMETRISATION.restore(data["parametrisation"])
    if isinstance(nll, str):
        layout = parametrisation.layout
        nll = objective_function(nll, layout.build(np.ones(layout.size)))
    box, settings = data["box"] and BOX.restore(data["box"]), Settings(trace=data["trace"])
    return LikelihoodProblem(nll, args, jac, parametrisation, box, settings, data["title"])


def _lost(p: Any) -> float:
    raise ValueError("This fit was pickled without its likelihood, which has no name. Fit again.")


LIKELIHOOD_PROBLEM = Codec(_store, _restore)
