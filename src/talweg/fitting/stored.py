"""The stored form of a `FitProblem`: the plain data that an unpickled fit needs to predict."""

import pickle
from functools import partial
from typing import Any

from talweg.fitting.complex_data import in_parts
from talweg.fitting.formulas import formula_model, on_rows
from talweg.fitting.losses import Loss, RobustLoss, read_fit_loss
from talweg.fitting.observations import Observations
from talweg.fitting.problem import FitProblem
from talweg.fitting.settings import read_fit_settings
from talweg.fitting.signature import Model, call_by_name
from talweg.inference.parametrisation import PARAMETRISATION, Parametrisation, call_parametrised
from talweg.problem.bounds import Box
from talweg.problem.parameters import LAYOUT
from talweg.storage.schema import Codec, record
from talweg.trace.formula import Formula, FormulaFunction


def store_model(model: Model) -> dict[str, Any]:
    """Return the text of a formula, or the user's function and what it takes by keyword."""
    if isinstance(model, partial) and model.args:
        inner, *rest = model.args
        if isinstance(inner, FormulaFunction):
            names = {"predictors": rest[0], "parameters": rest[1], "variables": inner.names}
            return {"formula": inner.text} | names
        if model.func is in_parts:
            return {"complex": store_model(inner)}
        if model.func is call_parametrised:
            return store_model(inner) | {"places": rest[1]}
        if model.func is on_rows:
            return store_model(inner) | {"rows": rest[0]}
        if model.func is call_by_name:
            return {"function": inner, "keywords": rest[0]}
    return {"function": model, "keywords": ()}


def restore_model(data: dict[str, Any], whole: Parametrisation | None) -> Model:
    if "complex" in data:
        return partial(in_parts, restore_model(data["complex"], whole))
    if whole is not None:
        return partial(call_parametrised, restore_model(data, None), whole.expand, data["places"])
    if "formula" in data:
        predictors, names = data["predictors"], data["parameters"]
        formula = Formula(data["formula"], data.get("variables", (*predictors, *names)))
        model = formula_model(formula, predictors, names)
        return partial(on_rows, model, data["rows"]) if "rows" in data else model
    function, keywords = data["function"], data["keywords"]
    return partial(call_by_name, function, keywords) if keywords else function


def can_pickle(item: Any) -> bool:
    try:
        pickle.dumps(item)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def _store_loss(loss: Loss) -> dict[str, Any]:
    """Return the arguments of `read_fit_loss`. A function that pickle cannot name is left out."""
    if not isinstance(loss, RobustLoss):
        return {"loss": "poisson", "f_scale": 1.0}
    return {
        "loss": loss.given if loss.given and can_pickle(loss.given) else None,
        "f_scale": loss.scale,
    }


def _restore_loss(data: dict[str, Any]) -> Loss | None:
    if data["loss"] is None:
        return RobustLoss(_lost, _lost, _lost, data["f_scale"])
    return read_fit_loss(**data)


def _problem(model: dict[str, Any], **fields: Any) -> FitProblem:
    return FitProblem(restore_model(model, fields.get("parametrisation")), **fields)


def _lost(z: Any) -> Any:
    raise ValueError("The loss of this fit was a function that could not be pickled. Fit again.")


BOX = record(Box, "lower upper")
LOSS = Codec(_store_loss, _restore_loss)
SETTINGS = Codec(
    lambda settings: {"trace": settings.common.trace}, partial(read_fit_settings, None)
)
FIT_PROBLEM = record(
    _problem,
    "model data layout box options=settings absolute_sigma loss parametrisation",
    model=Codec(store_model, dict),
    parametrisation=PARAMETRISATION,
    loss=LOSS,
    data=record(Observations, "x y weights whitener omitted"),
    layout=LAYOUT,
    box=BOX,
    options=SETTINGS,
)
