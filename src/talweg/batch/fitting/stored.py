"""The stored form of `FitInputs`. A batch pickles and opens even where they cannot."""

from importlib import import_module
from operator import attrgetter
from types import FunctionType
from typing import Any

import numpy as np

from talweg.batch.fitting.data_sets import DataSets
from talweg.batch.fitting.inputs import FitInputs
from talweg.batch.inputs import Leading
from talweg.fitting.formulas import Labels
from talweg.fitting.model import named_layout
from talweg.fitting.observations import Observations
from talweg.fitting.problem import FitProblem
from talweg.fitting.stored import LOSS, SETTINGS, can_pickle, restore_model, store_model
from talweg.inference.parametrisation import PARAMETRISATION
from talweg.problem.parameters import Layout
from talweg.storage.schema import Data


def store_inputs(inputs: FitInputs) -> Data | None:
    """Return plain data, or None for large data, and for a model or an x that has no pickle."""
    template, (x, y, sigma) = inputs.template, inputs.sets
    model = store_model(inputs.given_model or template.model)
    ties = template.parametrisation and PARAMETRISATION.store(template.parametrisation)
    if not (
        inputs.is_small and can_pickle((model, ties)) and (type(x) is Leading or can_pickle(x))
    ):
        return None
    if type(function := model.get("function")) is FunctionType:
        model |= {"function": None, "name": (function.__module__, function.__qualname__)}
    arrays = {"y": y, "sigma": sigma, "boxes": inputs.boxes} | (
        {"x": x} if type(x) is Leading else {}
    )
    return {
        "model": model,
        "ties": ties,
        "arrays": {key: (np.asanyarray(a.array).copy(), a.axes) for key, a in arrays.items() if a},
        "x": None if type(x) is Leading else x,
        "shape": inputs.shape,
        "omit": inputs.omit,
        "labels": inputs.labels._asdict(),
        "options": SETTINGS.store(template.settings),
        "absolute_sigma": template.absolute_sigma,
        "loss": template.loss and LOSS.store(template.loss),
    }


def restore_inputs(data: Data | None, layout: Layout) -> FitInputs:
    if data is None:
        raise ValueError(
            "This batch was pickled without its model and data, because the data were large or "
            "the model has no name to be found by. Call the model with `params`, or fit again."
        )
    model, arrays = data["model"], {key: Leading(*a) for key, a in data["arrays"].items()}
    if "name" in model:
        model = model | {"function": _find(*model["name"])}
    how = SETTINGS.restore(data["options"]), data["absolute_sigma"]
    loss, empty = data["loss"] and LOSS.restore(data["loss"]), Observations(None, np.empty(0))
    whole = data["ties"] and PARAMETRISATION.restore(data["ties"])
    layout = named_layout(whole.own_labels) if whole else layout
    template = FitProblem(restore_model(model, whole), empty, layout, None, *how, loss, None, whole)
    sets = DataSets(arrays.get("x", data["x"]), arrays["y"], arrays.get("sigma"))
    labels = Labels(**data["labels"])
    return FitInputs(template, sets, data["shape"], arrays.get("boxes"), data["omit"], labels)


def _find(module: str, name: str) -> Any:
    try:
        return attrgetter(name)(import_module(module))
    except (ImportError, AttributeError):
        raise ValueError(
            f"This batch needs its model, {module}.{name}, which is not there."
        ) from None
