"""Which functions are rewritten from their source, and their new code.

Rewriting takes milliseconds, so a function is left alone until a trace shows that it needs it.
"""

import ast
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from talweg.trace.cpython import has_loop, nested_code
from talweg.trace.sandbox import if_conversion, loop_conversion, source

_MOST_KEPT = 512  # Functions. It bounds the caches, which keep their code objects alive.
_WANTED: dict[CodeType, bool] = {}
"""The functions whose branches are converted, and whether their loops are too."""


class Rewritten(NamedTuple):
    code: CodeType
    branches: list[int]  # The lines of the tests that are converted.
    loops: int
    repeats: bool  # Whether one of its loops `only_repeats`.


def contains(code: CodeType, other: CodeType) -> bool:
    return code is other or any(contains(inner, other) for inner in nested_code(code))


def version_of(code: CodeType, may_predicate: bool) -> Rewritten | None:
    """Return what is to be traced in place of `code`, if anything."""
    has_loops = _WANTED.get(code) if _WANTED else None
    if has_loops is None or not (has_loops or may_predicate):
        return None
    return _rewritten(code, may_predicate, has_loops)


def is_in_use() -> bool:
    return bool(_WANTED)


def want_branch(code: CodeType, line: int) -> bool:
    """Have the branches of `code` converted if that on `line` can be, and say if that is new."""
    new = None if code in _WANTED else _rewritten(code, True, False)
    return new is not None and line in new.branches and _want(code, new.repeats)


def want_loops(code: CodeType) -> bool:
    """Have the loops of `code` converted, and return whether that is new."""
    new = _rewritten(code, True, True) if has_loop(code) and not _WANTED.get(code) else None
    return new is not None and new.loops > 0 and _want(code, True)


def want_repetitions(code: CodeType) -> bool:
    """Like `want_loops`, for a function with a loop that only repeats."""
    new = _rewritten(code, True, False) if has_loop(code) else None
    return new is not None and new.repeats and want_loops(code)


def _want(code: CodeType, has_loops: bool) -> bool:
    if len(_WANTED) >= _MOST_KEPT:
        _WANTED.clear()
    _WANTED[code] = has_loops
    return True


@lru_cache(maxsize=_MOST_KEPT)
def _rewritten(code: CodeType, branches: bool, loops: bool) -> Rewritten | None:
    if (function := source.definition(code)) is None:
        return None
    if any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in ast.walk(function)):
        return None
    repeats = any(map(loop_conversion.only_repeats, ast.walk(function)))
    if loops := loops and not any(isinstance(node, ast.NamedExpr) for node in ast.walk(function)):
        loop_conversion.annotate(function)
    lines = if_conversion.convert(function, code) if branches else []
    rewriter = loop_conversion.Rewriter(code.co_filename)
    if loops:
        rewriter.visit(function)
    return Rewritten(source.compiled(function, code), lines, rewriter.count, repeats)
