"""The internals of CPython that tracing relies on: bytecode, type flags and lazy globals.

`failed_assumption` tests them before the first trace. If one does not hold, nothing is traced.
"""

import dis
import sys
from collections import deque
from functools import cache, lru_cache
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from talweg.trace.tape import Line, Namespace

_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, set on heap types that are written in C.
_WRITES = {
    dis.opmap[f"{verb}_{scope}"] for verb in ("STORE", "DELETE") for scope in ("GLOBAL", "DEREF")
}


@lru_cache(maxsize=4096)
def nonlocal_write(code: CodeType, outside: tuple[str, ...]) -> tuple[str, Line] | None:
    """Return the reason and line if `code` assigns to a global or a closure variable `outside`."""
    if not _WRITES.isdisjoint(code.co_code[::2]):
        for step in dis.get_instructions(code):
            if step.opcode in _WRITES and ("GLOBAL" in step.opname or step.argval in outside):
                line = Line(code.co_filename, getattr(step.positions, "lineno", 0))
                return f"sets the variable `{step.argval}`, which outlives the call", line
    for inner in nested_code(code):
        shared = tuple(name for name in inner.co_freevars if name in outside)
        if (write := nonlocal_write(inner, shared)) is not None:
            return write
    return None


def is_raised_by_statement(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` in traced code has raised `error`, and not an operation."""
    last: Any = error.__traceback__
    while last.tb_next is not None:
        last = last.tb_next
    opcode = last.tb_frame.f_code.co_code[last.tb_lasti]
    return isinstance(last.tb_frame.f_globals, Namespace) and dis.opname[opcode] == "RAISE_VARARGS"


@lru_cache(maxsize=1024)
def has_loop(code: CodeType) -> bool:
    jumps_back = any("JUMP_BACKWARD" in dis.opname[opcode] for opcode in code.co_code[::2])
    return jumps_back or any(map(has_loop, nested_code(code)))


@lru_cache(maxsize=1024)
def is_in_loop(code: CodeType, offset: int) -> bool:
    """Whether some jump leads back over the instruction at this offset."""
    jumps = (step for step in dis.get_instructions(code) if "JUMP_BACKWARD" in step.opname)
    return any(jump.argval <= offset <= jump.offset for jump in jumps)


def is_plain_class(kind: type) -> bool:
    """Whether all the behaviour of this class is Python code, which can be copied."""
    if kind is SimpleNamespace:
        return True
    return all(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE) == _HEAP_TYPE
        and not isinstance(vars(base).get("__getattribute__"), FunctionType)
        for base in kind.__mro__[:-1]
        if base is not tuple and base.__module__ != "typing"
    )


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> frozenset[str]:
    """Return the globals and attributes that `code` names, also in functions that it defines."""
    return frozenset(code.co_names).union(*map(names_in, nested_code(code)))


@lru_cache(maxsize=1024)
def globals_in(code: CodeType) -> tuple[str, ...]:
    """Return the globals that `code` reads, in a fixed order."""
    return _operands(code, ("LOAD_GLOBAL", "LOAD_NAME"))


@lru_cache(maxsize=1024)
def imports_in(code: CodeType) -> tuple[str, ...]:
    return _operands(code, ("IMPORT_NAME",))


def _operands(code: CodeType, instructions: tuple[str, ...]) -> tuple[str, ...]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname in instructions]
    nested = [name for inner in nested_code(code) for name in _operands(inner, instructions)]
    return tuple(dict.fromkeys(own + nested))


def nested_code(code: CodeType) -> list[CodeType]:
    """Return the functions, lambdas and comprehensions that `code` defines."""
    return [constant for constant in code.co_consts if type(constant) is CodeType]


class _Echo(dict[str, Any]):
    def __missing__(self, name: str) -> str:
        return name


def _reads() -> Any:
    return sys


def _writes() -> None:
    global _unused
    import sys as _unused


@cache
def failed_assumption() -> str:
    """Return the first assumption that this Python does not meet, or an empty string."""
    assumptions = {
        "globals that are looked up on demand": lambda: (
            FunctionType(_reads.__code__, _Echo())() == "sys"
        ),
        "bytecode that shows what is read and written": lambda: (
            globals_in(_reads.__code__) == imports_in(_writes.__code__) == ("sys",)
            and nonlocal_write(_writes.__code__, ())
            and not nonlocal_write(_reads.__code__, ())
        ),
        "flags that tell which classes are written in Python": lambda: (
            is_plain_class(Line) and not is_plain_class(deque) and not is_plain_class(_Echo)
        ),
    }
    for assumption, holds in assumptions.items():
        try:
            if not holds():
                return assumption
        except (AttributeError, NameError, TypeError):
            return assumption
    return ""
