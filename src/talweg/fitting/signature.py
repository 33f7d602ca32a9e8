"""Which arguments of a model are parameters, and how to pass them."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from talweg.errors import unknown_name

Model = Callable[..., Any]

_Argument = inspect.Parameter
_POSITIONAL = (_Argument.POSITIONAL_ONLY, _Argument.POSITIONAL_OR_KEYWORD)
_UNKNOWN_COUNT = (
    "The model's signature does not say how many parameters it has. "
    "Write it as model(x, a, b), or give p0."
)


class CallingConvention(NamedTuple):
    """A model's parameters. The first `positional` go by position, and the rest by name."""

    names: tuple[str, ...]
    positional: int
    defaults: Mapping[str, Any] = {}

    def adapt(self, model: Model) -> Model:
        """Return the model, or its `jac`, as a function of x and of the parameters in order."""
        if self.positional == len(self.names):
            return model
        return partial(call_by_name, model, self.names[self.positional :])


def call_by_name(model: Model, keywords: tuple[str, ...], x: Any, *p: Any) -> Any:
    first = len(p) - len(keywords)
    return model(x, *p[:first], **dict(zip(keywords, p[first:])))


def parameter_names(model: Model, count: int | None) -> tuple[str, ...]:
    """Return the names of the arguments after the first: `count` of them, or else all."""
    declared = _arguments(model)
    positional = [argument for argument in declared if argument.kind in _POSITIONAL]
    names = [argument.name for argument in positional]
    rest = next((a.name for a in declared if a.kind is a.VAR_POSITIONAL), None)
    if count is None:
        if rest is not None or not names:
            raise ValueError(_UNKNOWN_COUNT)
        return tuple(names)
    required = sum(argument.default is argument.empty for argument in positional)
    if count < required or (count > len(names) and rest is None):
        raise ValueError(
            f"p0 has {count} numbers, but the model takes {len(names)} parameters after its "
            f"first argument: {', '.join(names) or 'none'}."
        ) from None
    return (*names[:count], *(f"{rest}[{i}]" for i in range(count - len(names))))


def call_in_order(model: Model, count: int) -> CallingConvention:
    """Return the call for a start of so many numbers."""
    return CallingConvention(parameter_names(model, count), count)


def call_with_names(
    model: Model, started: Sequence[str], others: Collection[str]
) -> CallingConvention:
    """Return the call for a start that names the `started`, where bounds or `fixed` name `others`.

    An argument with a default keeps it unless it is named. If that would leave nothing to fit,
    those whose defaults are numbers are the parameters.
    """
    declared = _arguments(model)
    kinds = {argument.kind for argument in declared}
    own = {a.name: a for a in declared if a.kind in (*_POSITIONAL, a.KEYWORD_ONLY)}
    positional = [name for name, argument in own.items() if argument.kind in _POSITIONAL]
    defaults = {name: a.default for name, a in own.items() if _is_number(a.default)}
    chosen = {name for name, argument in own.items() if argument.default is argument.empty}
    has_rest = _Argument.VAR_POSITIONAL in kinds
    if not started and not chosen:
        chosen = set(positional) & set(defaults)
    if not started and (has_rest or not chosen):
        raise ValueError(_UNKNOWN_COUNT)
    names = [name for name in own if name in chosen or name in started or name in others]
    unknown = [name for name in started if name not in own]
    takes_any = _Argument.VAR_KEYWORD in kinds and (has_rest or not chosen)
    leading = next((i for i, name in enumerate(positional) if name not in names), len(positional))
    if unknown and not takes_any:
        if not has_rest:
            raise unknown_name("parameter", unknown[0], own)
        skipped = positional[leading:]
        names[leading:leading], leading, unknown = unknown, leading + len(unknown), []
    else:
        late = [name for name in names[leading:] if own[name].kind is _Argument.POSITIONAL_ONLY]
        skipped = positional[leading:] if late else []
    if skipped:
        raise ValueError(
            f"The model takes {skipped[0]} by position, before parameters that are to be fitted. "
            f"Give it a value, as in fixed={{{skipped[0]!r}: ...}}."
        )
    return CallingConvention(
        (*names, *unknown), leading, {n: defaults[n] for n in names if n in defaults}
    )


def takes(model: Model, name: str) -> bool:
    """Whether the model has an argument of this name, or takes any."""
    return any(
        a.name == name or a.kind in (a.VAR_POSITIONAL, a.VAR_KEYWORD) for a in _arguments(model)
    )


def names_in(*given: Any) -> list[Any]:
    """Return the keys of those that are dicts or tables."""
    return [key for item in given if is_named(item) for key in getattr(item, "columns", item)]


def fixed_names(fixed: Any) -> Any:
    """Return the argument `fixed` as a dict or a list."""
    if isinstance(fixed, Mapping):
        return fixed
    return [fixed] if isinstance(fixed, str) else list(fixed)


def by_labels(values: Any, model: Any) -> Any:
    """Return a pandas Series as a dict if the model knows any of its labels, and else `values`."""
    if not hasattr(values, "iloc") or values.ndim != 1:
        return values
    is_formula = isinstance(model, str)
    known = re.findall(r"\w+", model) if is_formula else [a.name for a in _arguments(model)]
    return dict(values) if values.index.isin(known).any() else values


def is_named(item: Any) -> bool:
    """Whether this is a dict or a table."""
    return isinstance(item, Mapping) or hasattr(item, "columns")


def _is_number(default: Any) -> bool:
    return isinstance(default, Real) and not isinstance(default, bool)


def _arguments(model: Model) -> list[inspect.Parameter]:
    """Return the arguments after x."""
    try:
        declared = list(inspect.signature(model).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return [_Argument("p", _Argument.VAR_POSITIONAL)]
    return declared[1:] if declared and declared[0].kind in _POSITIONAL else declared
