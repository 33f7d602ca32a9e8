"""The stored form of a `FitProblem`: the plain data that an unpickled fit needs to predict."""

from functools import partial
from typing import Any

from talweg.fitting.complex_data import in_parts
from talweg.fitting.formulas import formula_model
from talweg.fitting.observations import Observations
from talweg.fitting.problem import FitProblem
from talweg.fitting.settings import read_fit_settings
from talweg.fitting.signature import Model, call_by_name
from talweg.problem.bounds import Box
from talweg.problem.parameters import LAYOUT
from talweg.storage.schema import Codec, record
from talweg.trace.formula import Formula, FormulaFunction


def _store_model(model: Model) -> dict[str, Any]:
    """Return the text of a formula, or the user's function and what it takes by keyword."""
    if isinstance(model, partial) and model.args:
        inner, *rest = model.args
        if isinstance(inner, FormulaFunction):
            names = {"predictors": rest[0], "parameters": rest[1], "variables": inner.names}
            return {"formula": inner.text} | names
        if model.func is in_parts:
            return {"complex": _store_model(inner)}
        if model.func is call_by_name:
            return {"function": inner, "keywords": rest[0]}
    return {"function": model, "keywords": ()}


def _restore_model(data: dict[str, Any]) -> Model:
    if "complex" in data:
        return partial(in_parts, _restore_model(data["complex"]))
    if "formula" in data:
        predictors, names = data["predictors"], data["parameters"]
        formula = Formula(data["formula"], data.get("variables", (*predictors, *names)))
        return formula_model(formula, predictors, names)
    function, keywords = data["function"], data["keywords"]
    return partial(call_by_name, function, keywords) if keywords else function


FIT_PROBLEM = record(
    FitProblem,
    "model data layout box options=settings absolute_sigma",
    model=Codec(_store_model, _restore_model),
    data=record(Observations, "x y weights whitener omitted"),
    layout=LAYOUT,
    box=record(Box, "lower upper"),
    options=Codec(
        lambda settings: {"trace": settings.common.trace}, partial(read_fit_settings, None)
    ),
)
