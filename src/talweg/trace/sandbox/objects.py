"""Read-only proxies for the user's own classes, objects and modules."""

import sys
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

from talweg.trace.libraries import name_of
from talweg.trace.record import tracers
from talweg.trace.sandbox.special_methods import SPECIAL_METHODS
from talweg.trace.tape import TAPE, refuse

_MISSING = object()


def _find(classes: Any, name: str) -> Any:
    return next((vars(kind)[name] for kind in classes if name in vars(kind)), _MISSING)


def _bind(found: Any, proxy: "Instance | None", kind: type) -> Any:
    """Return an attribute of a class as seen through `proxy`, or through the class itself."""
    admit = TAPE.get().sandbox.admit
    if issubclass(kind, tuple) and (method := _of_named_tuple(found, proxy, admit(kind))):
        return method
    if isinstance(found, FunctionType):
        return admit(found) if proxy is None else MethodType(admit(found), proxy)
    if isinstance(found, staticmethod):
        return admit(found.__func__)
    if isinstance(found, classmethod):
        return MethodType(admit(found.__func__), admit(kind))
    if proxy is not None and isinstance(found, property):
        return admit(found.fget)(proxy)
    is_field = type(found) is MemberDescriptorType or type(found).__name__ == "_tuplegetter"
    if proxy is not None and is_field:
        return admit(found.__get__(proxy.__real__))
    return admit(found)


def _of_named_tuple(found: Any, items: Any, make: Any) -> Any:
    """Return a substitute for `_make`, `_replace` or `_asdict`, if `found` is one of them."""
    function = getattr(found, "__func__", found) if type(found) is classmethod else found
    if type(function) is not FunctionType or function.__module__ != "collections":
        return None
    return {
        "_make": lambda fields: make(*fields),
        "_replace": lambda **changes: make(**items._asdict() | changes),
        "_asdict": lambda: dict(zip(make._fields, items)),
    }.get(function.__name__)


class Instance(tracers.Proxy):
    """An object or a module from outside the trace, which may be read but not changed."""

    __slots__ = ("__real__",)

    def __init__(self, real: Any) -> None:
        object.__setattr__(self, "__real__", real)

    def __getattr__(self, name: str) -> Any:
        real = self.__real__
        kind, own = type(real), getattr(real, "__dict__", {})
        if name in own and not isinstance(getattr(kind, name, None), property):
            return TAPE.get().sandbox.admit(own[name])
        if (found := _find(kind.__mro__, name)) is not _MISSING:
            return _bind(found, self, kind)
        if (fallback := _find(kind.__mro__, "__getattr__")) is not _MISSING:
            return _bind(fallback, self, kind)(name)
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any = None) -> None:
        refuse(f"sets `{name}` of {name_of(self.__real__)} that outlives the call")

    __delattr__ = __setattr__


def _special(name: str) -> Any:
    def method(self: Instance, *args: Any, **keywords: Any) -> Any:
        real = self.__real__
        found = _find(type(real).__mro__, name)
        if isinstance(found, FunctionType):
            return _bind(found, self, type(real))(*args, **keywords)
        if isinstance(real, tuple) and name in ("__getitem__", "__len__", "__iter__"):
            return getattr(TAPE.get().sandbox.admit(tuple(real)), name)(*args)
        if found is _MISSING and name == "__bool__":
            return _find(type(real).__mro__, "__len__") is _MISSING or len(self) > 0
        if found is _MISSING and name.startswith("__i") and args:
            return NotImplemented
        if name in ("__eq__", "__ne__", "__hash__") and found is vars(object)[name]:
            return not self == args[0] if name == "__ne__" else found(self, *args)  # noqa: SIM201
        refuse(f"uses `{name}` of {name_of(real)}")

    return method


for _name in [*SPECIAL_METHODS, "__call__"]:
    setattr(Instance, _name, _special(_name))


class _Local(Instance):
    """An object created during the trace. The proxy holds its attributes; the real one is empty."""

    def __setattr__(self, name: str, value: Any = None) -> None:
        classes = type(self.__real__).__mro__
        if isinstance(_find(classes, "__setattr__"), FunctionType):
            refuse(f"uses a `__setattr__` of {name_of(self.__real__)}")
        if isinstance(found := _find(classes, name), property):
            TAPE.get().sandbox.admit(found.fset)(self, value)
        else:
            vars(self)[name] = value


_COPYING = (
    "__copy__ __deepcopy__ __reduce__ __reduce_ex__ __getstate__ __setstate__ __del__".split()
)


def attributes_made(item: Any) -> Any:
    """Return the attributes or the fields of an object that the trace has made, or else None."""
    if type(item) is Instance and isinstance(item.__real__, tuple):
        return tuple(item.__real__)
    return vars(item) if type(item) is _Local else None


def copy_of(original: Instance, copy_part: Callable[[Any], Any]) -> Instance | None:
    """Return a copy that the trace may change, unless the class has its own way of copying."""
    real = original.__real__
    own_classes = type(real).__mro__[:-1]
    if (
        type(real).__new__ is not object.__new__
        or any(_find(own_classes, name) is not _MISSING for name in (*_COPYING, "__getattr__"))
        or any(vars(kind).get("__slots__") for kind in own_classes)
    ):
        return None
    clone = _Local(object.__new__(type(real)))
    names = vars(original if type(original) is _Local else real)
    vars(clone).update({name: copy_part(getattr(original, name)) for name in names})
    return clone


class Class(tracers.Proxy):
    """One of the user's classes."""

    __slots__ = ("__real__",)

    def __init__(self, real: type) -> None:
        object.__setattr__(self, "__real__", real)

    def __getattr__(self, name: str) -> Any:
        found = _find(self.__real__.__mro__, name)
        found = getattr(self.__real__, name) if found is _MISSING else found
        return _bind(found, None, self.__real__)

    __setattr__ = __delattr__ = Instance.__setattr__

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        kind = self.__real__
        if issubclass(kind, tuple) and "_fields" in vars(kind):
            return Instance(kind(*args, **keywords))
        is_ordinary = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
        if not (is_ordinary or kind is SimpleNamespace) or hasattr(kind, "__del__"):
            refuse(f"makes an object of the class {kind.__name__}")
        made = _Local(kind.__new__(kind))
        if isinstance(initialise := _find(kind.__mro__, "__init__"), FunctionType):
            _bind(initialise, made, kind)(*args, **keywords)
        else:
            vars(made).update(*args, **keywords)
        return made


class Super:
    """`super()`, with or without its arguments."""

    def __init__(self, kind: Any = None, instance: Any = None) -> None:
        if kind is None:
            caller = sys._getframe(2)
            kind, instance = (
                caller.f_locals[n] for n in ("__class__", caller.f_code.co_varnames[0])
            )
        if not isinstance(kind, Class) or not isinstance(instance, Instance):
            refuse("calls super() outside an ordinary method")
        self.target = kind.__real__, instance

    def __getattribute__(self, name: str) -> Any:
        kind, instance = object.__getattribute__(self, "target")
        classes = type(instance.__real__).__mro__
        found = _find(classes[classes.index(kind) + 1 :], name)
        return (lambda: None) if found is object.__init__ else _bind(found, instance, classes[0])
