"""The command and the Python call that repeat a comparison, in parts that its page puts together.

A template is a list of texts, between which go the numbers of the start.
"""

import json
import math
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from talweg.lab.functions import FUNCTIONS, TestFunction
from talweg.lab.report.recording import MOST_VARIABLES
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.sliders import sliders_of
from talweg.lab.runs.solvers import STOPPING_RULE, Solver
from talweg.methods.registry import find_method
from talweg.types import Options

_SLOT = "\0"  # No formula, name or literal holds it.
_MOST_LISTED = 4 * MOST_VARIABLES  # Numbers in a literal. Anything longer is data.


class _Unwritable(Exception):
    """A value cannot be written as text."""


def shared_options(solvers: Sequence[Solver]) -> Options:
    """Return the options that all solvers have, other than those of the usual stopping rule."""
    first = solvers[0].options
    return {
        name: first[name]
        for name in first
        if not _is_usual(name, first[name])
        and all(solver.options.get(name) is first[name] for solver in solvers)
    }


def call_templates(benchmark: Benchmark, options: Options) -> dict[str, Any]:
    """Return all of both calls but the methods. There is no `command` if none can be written."""
    command = None
    with suppress(_Unwritable):
        command = " \\\n  ".join(_command(benchmark, options)).split(_SLOT)
    return {"command": command, "python": _python(benchmark, options)}


def method_parts(solver: Solver, shared: Options) -> dict[str, Any]:
    """Return a method's name, its sliders, and its other options as `words` and as dict `items`."""
    method, sliders = solver.method, sliders_of(solver.method)
    options = {
        name: setting
        for name, setting in solver.options.items()
        if name not in shared and not _is_usual(name, setting)
    }
    is_ours = method is None or _has_name(method)
    if method is not None and is_ours:
        left_out = {slider.option for slider in sliders}
        own, usual = method.options, method.defaults()
        options = {k: own[k] for k in own if k not in left_out and own[k] != usual[k]} | options
    words = None
    with suppress(_Unwritable):
        words = _words(options)
    return {
        "name": solver.name,
        "source": _literal(solver.name) if is_ours else "method",
        "sliders": [slider._asdict() for slider in sliders] * is_ours,
        "words": words or [],
        "items": [f'"{name}": {_literal_or(name, at)}' for name, at in options.items()],
        "isInCommand": is_ours and words is not None,
    }


def _is_usual(name: str, setting: Any) -> bool:
    return name in STOPPING_RULE and setting == STOPPING_RULE[name]


def _has_name(method: Any) -> bool:
    try:
        return find_method(method.name) is type(method)
    except ValueError:
        return False


# Python


def _python(benchmark: Benchmark, options: Options) -> tuple[list[str], str]:
    imports, fun = _function_in_python(benchmark)
    start = "x0"
    if benchmark.size <= MOST_VARIABLES:
        start = _literal_or("x0", benchmark.layout.build(np.full(benchmark.size, ..., object)))
    given = {**benchmark.keywords, "options": options or None}
    keywords = [
        # The function's own arguments are data, and it would not take a list for an array.
        f"    {name}={name if name == 'args' else _literal_or(name, at)},\n"
        for name, at in given.items()
        if _is_set(at)
    ]
    opening = f"import talweg as tw\n{imports}\ncomparison = tw.compare(\n"
    opening += f"    {fun},\n    {start},\n    [\n"
    return opening.split(_SLOT), f"    ],\n{''.join(keywords)})"


def _function_in_python(benchmark: Benchmark) -> tuple[str, str]:
    """Return a line of imports, and the function."""
    if (settings := _changed_parameters(benchmark.test_function)) is not None:
        name = benchmark.test_function.name  # type: ignore[union-attr]
        if not settings:
            return "", _literal(name)
        return f"from talweg.lab.functions import {name}\n", f"{name}.using({', '.join(settings)})"
    if isinstance(fun := benchmark.given, str):
        return "", _literal(fun)
    name = getattr(fun, "__name__", "")
    if (file := _file_of(fun)) is None:
        return "", name if name.isidentifier() else "fun"
    # The command line loads a file under a name of its own.
    module = fun.__module__ if fun.__module__.endswith(file.stem) else file.stem
    is_importable = all(part.isidentifier() for part in module.split("."))
    return f"from {module} import {name}\n" * is_importable, name


def _literal_or(name: str, value: Any) -> str:
    """Return a value as Python reads it, or else a name that stands for it."""
    try:
        return _literal(value)
    except _Unwritable:
        return name


def _literal(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_LISTED:
        value = value.tolist()
    match value:
        case _ if value is ...:
            return _SLOT
        case str():
            return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value)
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case None | int() | float():
            return repr(value)
        case dict() if len(value) <= _MOST_LISTED:
            return f"{{{', '.join(f'{_literal(k)}: {_literal(at)}' for k, at in value.items())}}}"
        case list() if len(value) <= _MOST_LISTED:
            return f"[{', '.join(map(_literal, value))}]"
        case tuple() if type(value) is tuple and len(value) <= _MOST_LISTED:
            return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    raise _Unwritable


# The command line


def _command(benchmark: Benchmark, options: Options) -> Iterable[str]:
    given = {name: at for name, at in benchmark.keywords.items() if _is_set(at)}
    constraints: Any = given.get("constraints", ())
    constraints = constraints if isinstance(constraints, list | tuple) else [constraints]
    has_option = given.keys() <= {"bounds", "constraints", "minima", "box", "variables"}
    if not (has_option and all(isinstance(constraint, str) for constraint in constraints)):
        raise _Unwritable
    listed = _lister(benchmark)
    start = listed([_SLOT] * benchmark.size)
    yield f"talweg compare {shlex.quote(_function_in_command(benchmark))}"
    yield f"--start {start}"
    if benchmark.bounds is not None:
        yield f"--bounds {listed(_ranges(np.transpose(benchmark.bounds)))}"
    yield from (f"--subject-to {shlex.quote(constraint)}" for constraint in constraints)
    if "minima" in given:
        yield from (f"--minimum {listed(map(repr, x))}" for x in benchmark.minima.tolist())
    if "box" in given:
        yield f"--box {','.join(_ranges(given['box']))}"
    if benchmark.variables is not None:
        yield f"--slice {shlex.quote(','.join(benchmark.variables))}"
    yield from (f"--option {word}" for word in _words(options))


def _function_in_command(benchmark: Benchmark) -> str:
    if (settings := _changed_parameters(benchmark.test_function)) is not None:
        name = benchmark.test_function.name  # type: ignore[union-attr]
        return f"{name}:{','.join(settings)}" if settings else name
    if isinstance(fun := benchmark.given, str):
        return " ".join(fun.split())
    if (file := _file_of(fun)) is None:
        raise _Unwritable
    # A page may be mailed, so it names no folder above the working one.
    path = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else Path(file.name)
    return f"{path.as_posix()}:{fun.__name__}"


def _lister(benchmark: Benchmark) -> Callable[[Iterable[str]], str]:
    """Return what lists a text for each variable, in order or by name."""
    layout = benchmark.layout
    is_named = layout.container is dict and all(
        isinstance(key, str) and key.isidentifier() and not (part.shape or part.container)
        for key, part in zip(layout.keys, layout.parts)
    )
    if layout.size > MOST_VARIABLES or not (is_named or len(layout.shape) == 1):
        raise _Unwritable
    prefixes = [f"{name}=" * is_named for name in benchmark.names]
    return lambda texts: ",".join(map(str.__add__, prefixes, texts))


def _ranges(pairs: Any) -> list[str]:
    rows = np.reshape(pairs, (-1, 2)).tolist()
    return [":".join(repr(end) * math.isfinite(end) for end in row) for row in rows]


def _words(options: Mapping[str, Any]) -> list[str]:
    """Return options as `name=value`, in which a shell finds nothing to read."""
    words = [
        f"{name}={','.join(map(str, at)) if isinstance(at, tuple) else at}"
        for name, at in options.items()
    ]
    if not all(re.fullmatch(r"[\w./+,=-]+", word) for word in words):
        raise _Unwritable
    return words


# Both


def _is_set(argument: Any) -> bool:
    return argument is not None and not (isinstance(argument, tuple | list) and not argument)


def _changed_parameters(function: TestFunction | None) -> list[str] | None:
    """Return the parameters in which one of our test functions differs from its usual form."""
    usual = FUNCTIONS.get(function.name) if function else None
    if not (function and usual and function.parameters.keys() == usual.parameters.keys()):
        return None
    if usual.using(**function.parameters).formula != function.formula:
        return None
    return [f"{k}={at!r}" for k, at in function.parameters.items() if at != usual.parameters[k]]


def _file_of(fun: Any) -> Path | None:
    """Return the file from which a function can be imported by its name."""
    names = getattr(fun, "__globals__", {})
    is_global = names.get(getattr(fun, "__name__", "")) is fun and fun.__module__ != "__main__"
    return Path(names["__file__"]) if is_global and names.get("__file__") else None
