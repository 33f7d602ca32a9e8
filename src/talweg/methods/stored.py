"""Methods, runs and histories as the plain data that pickles of results hold."""

from typing import Any

from talweg.methods.history import History
from talweg.methods.method import Method
from talweg.methods.registry import METHODS, SOLO, find_method
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Progress, Stop, iterate_length
from talweg.storage.schema import Codec, Data, record


def _unlisted() -> dict[str, type[Method]]:
    """Return the methods that a run may have, beside those of the registry."""
    from talweg.methods.first_order.user_rule import UpdateRule
    from talweg.methods.least_squares.gauss_newton import GaussNewton
    from talweg.methods.nonsmooth.shor import Shor

    ours = {"update-rule": UpdateRule, "gauss-newton": GaussNewton, "shor": Shor}
    return ours | {name: find_method(name) for name in SOLO}


def _store_method(method: Any) -> Any:
    """Return the name and the options of one of our methods. Anything else stays as it is."""
    cls = type(method)
    if not (isinstance(method, Method) and cls.__module__.startswith("talweg.")):
        return method
    name = getattr(cls, "name", None)
    if METHODS.get(str(name)) is not cls:
        name = next((key for key, other in _unlisted().items() if other is cls), None)
    # One without a name iterates in Python, and has no state to resume from.
    return {"name": name, "options": method.options if name else {}}


def _restore_method(data: Any) -> Any:
    if type(data) is not dict:
        return data
    name = data["name"]
    cls = Method if name is None else METHODS.get(name) or _unlisted()[name]
    return cls(**data["options"])


METHOD = Codec(_store_method, _restore_method)
STOP = Codec(lambda stop: stop.name.lower(), lambda word: Stop[word.upper()])
TOLERANCES = record(Tolerances, "gtol norm xtol ftol maxiter xrtol max_step")
HISTORY = record(History, "x fun gradient_norm nit nfev seconds stride")

_PROGRESS = record(
    Progress, "value nit started step_length change slope offset gradient_free gtol norm xtol ftol"
)


def _blank_run(**attributes: Any) -> Run:
    run = object.__new__(Run)  # To size a new one's memory would load the method's kernel.
    run.trusted = None  # Older pickles have none.
    for name, value in attributes.items():
        setattr(run, name, value)
    return run


_RUN = record(
    _blank_run,
    "method tolerances n x0 progress stop memory trusted",
    method=METHOD,
    tolerances=TOLERANCES,
    progress=_PROGRESS,
    stop=STOP,
)


def _store_run(run: Run) -> Data:
    return _RUN.store(run) | {"memory_version": run.method.memory_version}


def _restore_run(data: Data) -> Run:
    """Return the run. If its method now lays out its memory otherwise, only x and g are kept."""
    run = _RUN.restore(data)
    if type(run.method) is Method or data["memory_version"] != run.method.memory_version:
        start = run.progress.offset
        run.memory = run.memory[start : start + iterate_length(run.n)].copy()
        run.progress.offset = run.progress.started = 0
    return run


RUN = Codec(_store_run, _restore_run)
