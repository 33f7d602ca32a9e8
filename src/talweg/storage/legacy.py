"""Opens the pickles of release 0.1, which name its modules and hold its internal objects.

A name that has gone since is supplied here: a public class by today's, and an internal one by an
inert stand-in. Each result then passes its state to `convert`, which gives version 1 of the format.

A name that still exists gets today's class, so states are read only by the attributes and the
positions of 0.1. `tests/storage` opens its samples both ways.
"""

import enum
import math
import struct
import sys
from collections import namedtuple
from collections.abc import Callable
from functools import cache, partial
from importlib.machinery import ModuleSpec
from typing import Any

from talweg.storage.schema import Data, public_class

# What the pickles name, by module. A star marks a public class.
_NAMES = {
    "fitting.data": "Data",
    "fitting.formulas": "Labels _evaluate",
    "fitting.least_squares": "*LeastSquaresResult",
    "fitting.options": "Tuning",
    "fitting.result": "*Fit",
    "fitting.solving": "Converged Spread",
    "fitting.task": "Task",
    "lab.basins": "spell_share",
    "lab.entrants": "spell",
    "lab.functions": "Landscape",
    "lab.learning": "*LearningCurves",
    "lab.spelling": "count duration spell_value",
    "lab.table": "*Table Column",
    "learn.completion.result": "*Completion",
    "learn.result": "*Training *Curve Continuation Ending",
    "many": "",
    "many.fit_result": "*FitBatch",
    "many.minima": "*GlobalResult *Minimum Census",
    "many.result": "*BatchResult",
    "many.rows": "*Each",
    "many.sharded_fit": "*ShardedFit",
    "methods.adadelta": "*AdaDelta",
    "methods.adagrad": "*Adagrad",
    "methods.adam": "*Adam *AdamW",
    "methods.bfgs": "*BFGS",
    "methods.conjugate_gradients": "*CG",
    "methods.damped_newton": "*LevenbergMarquardt",
    "methods.gauss_newton": "GaussNewton",
    "methods.gradient_descent": "*GradientDescent",
    "methods.history": "*History",
    "methods.lbfgs": "*LBFGS",
    "methods.lbfgs_operator": "InverseHessian",
    "methods.momentum": "*Momentum *Nesterov",
    "methods.nelder_mead": "*NelderMead",
    "methods.nes": "*NES",
    "methods.newton": "*Newton",
    "methods.own_rule": "*UpdateRule",
    "methods.rmsprop": "*RMSprop",
    "methods.run": "Run Tolerances",
    "methods.search": "Progress Stop",
    "methods.sqp": "*SQP",
    "problem.bounds": "Box",
    "problem.evaluator": "*Derivatives",
    "problem.parameters": "Layout",
    "solve.interior_search": "_InteriorPoint",
    "solve.result": "*Result",
    "solve.settings": "Settings",
    "solve.sparse_squares": "_SparseGaussNewton",
    "trace.formula.functions": "_sec _csc _cot _sech _coth _relu _softplus _clip log_to_base",
    "trace.formula.program": "FormulaFunction",
    "verdict.constrained": "ConstrainedFinding Evidence",
    "verdict.finding": "*Finding BowlFinding Point WrongSlope",
    "verdict.verdict": "*Verdict",
}
_SUCCESSORS = {
    "BowlFinding": "Finding",
    "ConstrainedFinding": "Finding",
    "Converged": "Finding",
    "InverseHessian": "methods.quasi_newton.lbfgs_operator.InverseHessian",  # A `hess_inv`.
    "Landscape": "lab.functions.TestFunction",
    # The formats of a table's columns.
    "count": "plotting.formatting.count",
    "duration": "plotting.formatting.duration",
    "spell": "lab.runs.solvers.format_setting",
    "spell_share": "lab.studies.basins._format_share",
    "spell_value": "plotting.formatting.format_value",
}
_TUPLES = {
    "Box": "lower upper",
    "Census": "x fun reached from_starts starts hops unsettled novelty is_cut_short",
    "Column": "key heading format",
    "Continuation": "method memory",
    "Data": "x y weights whitener omitted",
    "Evidence": "active violation broken remarks",
    "Labels": "predictors response formula columns",
    "Point": "x value",
    "Spread": "inverse directions counted",
    "Tuning": "settings method",
    "WrongSlope": "variable given measured",
}
_STOPS = """not_yet gradient step value rounding stalled unbounded diverged undefined iterations
evaluations time callback interrupted""".split()
_ENDINGS = "budget stalled converged interrupted diverged undefined".split()
_VERDICTS = """minimum saddle maximum plateau unbounded diverged stalled budget infeasible undefined
interrupted""".split()
_INTERNAL_METHODS = {
    "GaussNewton": "gauss-newton",
    "_InteriorPoint": "interior-point",
    "_SparseGaussNewton": "gauss-newton",
}
_PROGRESS = "value nit started step_length change slope offset gradient_free gtol norm xtol ftol"
_PROGRESS_BYTES = struct.Struct("dqqdddqq48xdddd")  # The gap held addresses and scratch.


class _StandIn:
    """Takes the state of an object, in any of the forms that pickle has for it."""

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError(f"{type(self).__name__} is gone. This is a stand-in for old pickles.")

    def __setstate__(self, state: Any, raw: bytes = b"") -> None:
        if isinstance(state, list):  # Of a frozen dataclass with slots.
            self._values = state
        else:
            vars(self).update(state[1] if isinstance(state, tuple) else state)
        if raw:  # Of a ctypes structure.
            self._raw = raw

    def __getstate__(self) -> Any:
        return getattr(self, "_values", vars(self))

    def __bytes__(self) -> bytes:
        return self._raw


@cache
def look_up(module: str, name: str) -> Any:
    """Return what takes the place of a name of the release."""
    names = _NAMES.get(module.removeprefix("talweg."), "").split()
    if f"*{name}" in names or (name in names and name in _SUCCESSORS):
        return public_class(_SUCCESSORS.get(name, name))
    if name not in names:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if name in _TUPLES:
        return namedtuple(name, _TUPLES[name], module=module)
    if name == "Stop":
        return enum.IntEnum(name, [word.upper() for word in _STOPS], module=module, start=0)
    if name == "Ending":
        return enum.StrEnum(name, [word.upper() for word in _ENDINGS], module=module)
    return type(name, (_StandIn,), {"__module__": module})


class _Importer:
    """An import hook: gives a module of 0.1, or an empty one, `look_up` as its `__getattr__`."""

    def __init__(self, loader: Any = None) -> None:
        self.loader = loader

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("talweg.") or name.removeprefix("talweg.") not in _NAMES:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Importer))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:  # An upgrade may leave an empty folder behind.
            spec = ModuleSpec(name, None, is_package=True)
        spec.loader = _Importer(spec.loader)  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__getattr__ = partial(look_up, module.__name__)
        if self.loader is not None:
            module.__spec__.loader = module.__loader__ = self.loader
            self.loader.exec_module(module)


def install() -> None:
    """Let pickle find the names of the release. No other module is touched."""
    sys.meta_path.insert(0, _Importer())


def convert(kind: str, state: Data) -> Data:
    """Return the state of an object of the release as version 1 of the format."""
    return _CONVERTERS[kind](dict(state))


def _take(state: Data, names: str, **converters: Callable[[Any], Any]) -> Data:
    """Move those of the attributes that exist out of `state`, and return them as plain data."""
    data = {name.lstrip("_"): state.pop(name) for name in names.split() if name in state}
    for key, converter in converters.items():
        if data.get(key) is not None:
            data[key] = converter(data[key])
    return data


def _fields(name: str, item: tuple[Any, ...]) -> Data:
    return dict(zip(_TUPLES[name].split(), item, strict=True))


def _history(history: Any) -> Data:
    return dict(vars(history))


def _layout(layout: Any) -> Data:
    data = dict(zip("size shape container keys parts labels".split(), layout.__getstate__()))
    return data | {"parts": tuple(map(_layout, data["parts"]))}


def _name_of(method: Any) -> str:
    return _INTERNAL_METHODS.get(type(method).__name__) or method.name


def _method(method: Any) -> Any:
    cls = type(method)
    if not cls.__module__.startswith("talweg."):
        return method
    if cls.__name__ in ("_InteriorPoint", "_SparseGaussNewton"):
        return {"name": None, "options": {}}
    name = "update-rule" if cls.__name__ == "UpdateRule" else _name_of(method)
    return {"name": name, "options": dict(vars(method))}


def _tolerances(tolerances: Any) -> Data:
    return _take(dict(vars(tolerances)), "gtol norm xtol ftol maxiter")


def _settings(settings: Any) -> Data:
    return _take(dict(vars(settings)), "method tolerances", method=_method, tolerances=_tolerances)


def _run(run: Any) -> Data:
    method, memory = _method(run.method), run.memory
    if type(run.method).__name__ == "GaussNewton":
        memory = memory.copy()
        memory[2 * run.n + 4] = math.nan  # 0.1 did not note the first trace of J'J there.
    return {
        "method": method,
        "tolerances": _tolerances(run.tolerances),
        "n": run.n,
        "x0": run.x0,
        "progress": dict(zip(_PROGRESS.split(), _PROGRESS_BYTES.unpack_from(bytes(run.progress)))),
        "stop": _STOPS[run.stop],
        "memory": memory,
        "memory_version": 1,
    }


def _finding(state: Data) -> Data:
    state.pop("spread", None)
    is_bare = state.keys() <= {"verdict", "run", "held"}
    data = _take(
        state,
        """verdict run lower remaining noise root direction flat undetermined held cliffs stepped
        wrong_slopes is_kinked is_noisy is_fading is_pole is_approximate checked cause safe_rate
        extras evidence inner""",
        verdict=str,
        run=_run,
        lower=partial(_fields, "Point"),
        wrong_slopes=lambda slopes: [_fields("WrongSlope", slope) for slope in slopes],
        evidence=partial(_fields, "Evidence"),
    )
    if "_work" in state:
        data |= _second_order_test(state.pop("_work"), data["run"]["n"])
    elif is_bare and data["verdict"] == "minimum":
        method = data["run"]["method"]
        if type(method) is dict and method["name"] == "gauss-newton":  # It was a `Converged`.
            data["tests"] = ("Gauss-Newton model",)
    elif data["verdict"] == "infeasible":
        data["is_asked"] = data["run"]["stop"] == "not_yet"
    return data | {"attributes": state}


def _second_order_test(work: Any, n: int) -> Data:
    """Unpack the predicted reduction, a step, the pivots D and Y, with Y'D⁻¹Y the Hessian."""
    import numpy as np

    rows = work[1:].reshape(-1, n)
    pivots, is_free = rows[1], rows[1] > 0
    root = np.zeros((np.count_nonzero(is_free), n))
    factor = rows[2 : 2 + n][np.ix_(is_free, is_free)] / np.sqrt(pivots[is_free, None])
    root[:, is_free] = np.linalg.pinv(factor, rcond=0.0).T if np.isfinite(factor).all() else np.nan
    held, remaining = np.flatnonzero(pivots == 0).tolist(), float(work[0])
    return {"root": root, "held": held, "remaining": remaining, "is_approximate": remaining > 0}


def _result(state: Data) -> Data:
    for name in ("_residuals", "_trace", "minima"):  # Leftovers and a cache.
        state.pop(name, None)
    data = {"method": _name_of(state["run"].method), "inverse": {}} | _take(
        state,
        """x fun jac message nit nfev njev nhev method derivatives why_not_exact sign layout extras
        run finding history settings _census""",
        derivatives=str,
        layout=_layout,
        run=_run,
        history=_history,
        settings=_settings,
        census=partial(_fields, "Census"),
    )
    return data | {"attributes": state}


def _task(task: Any, is_formula: bool) -> Data:
    model = {"function": task.model, "keywords": ()}
    if is_formula:
        function, predictors, names = task.model.args
        text = function.__getstate__()[0]
        model = {"formula": text, "predictors": predictors, "parameters": names}
    return {
        "model": model,
        "data": _fields("Data", task.data),
        "layout": _layout(task.layout),
        "box": task.box and _fields("Box", task.box),
        "options": {"trace": vars(task.tuning[0])["trace"]},
        "absolute_sigma": task.absolute_sigma,
    }


def _fit(state: Data) -> Data:
    data = _take(
        state,
        """success verdict message nit nfev derivatives names _by_name labels covariance _variance
        _spread fixed at_bound undetermined chi_square reduced_chi_square r_squared dof points
        omitted history""",
        verdict=str,
        derivatives=str,
        labels=partial(_fields, "Labels"),
        spread=partial(_fields, "Spread"),
        history=_history,
    )
    task = _task(state.pop("task"), bool(data["labels"]["formula"]))
    return data | {"parameters": state.pop("_p"), "task": task, "attributes": state}


def _batch(state: Data) -> Data:
    for name in ("x", "success", "verdict", "stderr", "_stderr"):  # Caches.
        state.pop(name, None)
    verdicts = {"codes": state.pop("_codes"), "words": _VERDICTS}
    data = _take(
        state,
        """shape layout _x fun nit nfev exceptions _alone _why_slow _unexamined names _by_name
        covariance dof chi_square groups columns""",
        layout=_layout,
    )
    return data | {"verdicts": verdicts, "attributes": state}


def _verdict_of(ending: str) -> str:
    return "unverified" if ending == "converged" else str(ending)  # The point was never tested.


def _curve(curve: Any) -> Data:
    import numpy as np

    x = vars(curve)["x"]  # It has every step.
    return vars(curve) | {"nit": None if x is None else np.arange(len(x)), "stride": 1}


def _continuation(continuation: Any) -> Data:
    method, memory = continuation
    return {"method": _method(method), "memory": memory, "memory_version": (1, 1)}


def _training(state: Data) -> Data:
    data = _take(
        state,
        """x fun validation_loss success verdict message method derivatives epochs nit history
        continuation""",
        verdict=_verdict_of,
        derivatives=str,
        history=_curve,
        continuation=_continuation,
    )
    return data | {"completed": data["success"], "success": False, "attributes": state}


def _completion(state: Data) -> Data:
    names = "shape success verdict message residual regularization history _factors _kept"
    data = _take(state, names, verdict=_verdict_of)
    # Only an exact fit is known to be a minimum.
    success = data["success"] and not data["regularization"] and "within tol" in data["message"]
    verdict = "minimum" if success else data["verdict"]
    return data | {"success": success, "verdict": verdict, "attributes": state}


def _table(state: Data) -> Data:
    rows, columns = state.pop("rows"), []
    for key, heading, format in state.pop("columns"):
        texts = format and ["" if row[key] is None else format(row[key]) for row in rows]
        columns.append((key, heading, texts))
    return {"columns": columns, "rows": rows, "attributes": state}


_CONVERTERS: dict[str, Callable[[Data], Data]] = {
    "Finding": _finding,
    **dict.fromkeys(["Result", "LeastSquaresResult", "GlobalResult"], _result),
    **dict.fromkeys(["Fit", "ShardedFit"], _fit),
    **dict.fromkeys(["BatchResult", "FitBatch"], _batch),
    "Training": _training,
    "Completion": _completion,
    "Table": _table,
    "LearningCurves": lambda state: _take(state, "title runs") | {"attributes": state},
}
