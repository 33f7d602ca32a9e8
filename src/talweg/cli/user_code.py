"""Functions from the user's Python files, and the errors that those raise."""

import sys
import traceback
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from talweg.errors import unknown_name

_MODULE = "_objective_file"


def load_function(path: Path, name: str) -> Callable[..., Any]:
    """Import the file at `path`, which can import its neighbours, and return its function."""
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    spec = spec_from_file_location(_MODULE, path.resolve())
    assert spec and spec.loader  # As it always has for a name that ends in .py.
    module = sys.modules[_MODULE] = module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    try:
        spec.loader.exec_module(module)
    except (SyntaxError, OSError) as error:
        raise ValueError(describe_user_error(error) or f"Cannot import {path}: {error}") from None
    functions = {key: item for key, item in vars(module).items() if callable(item)}
    if name in functions:
        return functions[name]
    own = [key for key, item in functions.items() if getattr(item, "__module__", "") == _MODULE]
    if not own:
        raise ValueError(f"{path} defines no function.")
    if not name:
        raise ValueError(f"Name the function too, as in {path}:{own[0]}.")
    raise unknown_name("function", name, own)


def describe_user_error(error: BaseException) -> str | None:
    """Return the line and message of `error` if its traceback includes the user's file."""
    filename = getattr(sys.modules.get(_MODULE), "__file__", None)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
    if not frames:
        return None
    frame, what = frames[-1], traceback.format_exception_only(error)[-1].strip()
    return f"{Path(frame.filename).name}:{frame.lineno} raised {what}\n  {frame.line}"
