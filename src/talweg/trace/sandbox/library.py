"""Recording proxies for the functions and modules of the numerical libraries.

Only code that is known to have no side effect and no hidden state is ever called.
"""

import inspect
import math
import sys
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from talweg.graph import scipy_ufuncs
from talweg.trace.libraries import is_distribution, name_of
from talweg.trace.nested.solvers import registry as solvers
from talweg.trace.record import calls, interpolants, live_columns, tracers
from talweg.trace.rules import table
from talweg.trace.rules.elementwise import ARITY
from talweg.trace.sandbox.special_methods import SPECIAL_METHODS
from talweg.trace.tape import TAPE, refuse

_PURE_MODULES = tuple(
    """math. cmath. numpy.linalg. numpy.fft. numpy.polynomial. numpy.lib.scimath.
    numpy.lib.stride_tricks. scipy.special. scipy.linalg. scipy.spatial.distance. scipy.sparse._
    scipy.interpolate. scipy.signal. scipy.fft. scipy.ndimage._filters.
    scipy.integrate._quadrature.""".split()
)
_PURE_IN_PANDAS = frozenset("Series concat cut get_dummies merge unique".split())
_NAN_TESTS = {"isna": np.not_equal, "notna": np.equal}
"""Functions of pandas, as comparisons of a number with itself."""
_IMPURE = frozenset(
    """save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex
    memmap seterr seterrcall setbufsize set_printoptions printoptions info
    show_config show_runtime test nditer nested_iters ndarray datetime64
    put_along_axis as_strided save_npz load_npz rand random random_array""".split()
)


class Opaque(tracers.Proxy):
    """A proxy whose use aborts the trace. Merely referring to it is harmless."""

    __slots__ = ("__real__",)

    def __init__(self, real: Any) -> None:
        object.__setattr__(self, "__real__", real)

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        refuse(f"calls {name_of(self.__real__)}")

    def __getattr__(self, name: str) -> NoReturn:
        refuse(f"uses `{name}` of {name_of(self.__real__)}")


def use_refused(self: tracers.Proxy, *args: Any) -> NoReturn:
    refuse(f"uses {name_of(self.__real__)}")


for _name in [*SPECIAL_METHODS, "__setattr__"]:
    setattr(Opaque, _name, use_refused)


class LibraryFunction(tracers.Proxy):
    """A library function or type, called with concrete values and recorded."""

    __slots__ = ("__real__", "_call")

    def __init__(self, real: Any, call: Any = None) -> None:
        self.__real__, self._call = real, call or partial(calls.call, real)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._call(*args, **keywords)

    def __passed__(self) -> Any:
        return self.__real__

    def __getattr__(self, name: str) -> Any:
        if name == "dtype":  # NumPy asks, in `array.dtype == float`.
            return np.dtype(self.__real__)
        return TAPE.get().sandbox.admit(getattr(self.__real__, name))

    def __or__(self, other: Any) -> Any:
        return self.__real__ | tracers.unwrap(other, [])

    def __ror__(self, other: Any) -> Any:
        return other | self.__real__


class Elementwise(LibraryFunction):
    """A ufunc, or a function of `math`."""

    __slots__ = ("_arity",)

    def __init__(self, real: Any, arity: int) -> None:
        super().__init__(real)
        self._arity = arity

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        function = self.__real__
        if len(args) == self._arity and not keywords:
            if type(args[0]) is float and self._arity == 1:
                return function(args[0])
            return calls.elementwise(function, function, *args)
        if not isinstance(function, np.ufunc):
            return calls.call(function, *args, **keywords)
        out = args[self._arity] if len(args) > self._arity else keywords.pop("out", None)
        mask = keywords.pop("where", True)
        dtype = keywords.pop("dtype", None)
        if keywords or (mask is not True and out is None):
            return calls.call(function, *args, where=mask, dtype=dtype, **keywords)
        operands = args[: self._arity]
        with np.errstate(**({} if mask is True else {"all": "ignore"})):  # type: ignore[arg-type]
            if dtype is not None:  # It selects a loop, to whose types the operands are cast.
                tracers.run(
                    function, *tracers.unwrap(operands, []), dtype=tracers.unwrap(dtype, [])
                )
                if np.dtype(dtype).kind != "b":
                    operands = tuple(calls.call(np.array, a, dtype=dtype)[()] for a in operands)
            result = self(*operands)
        if dtype is not None:
            result = calls.call(np.array, result, dtype=dtype)[()]
        if out is None:
            return result
        out[...] = result if mask is True else calls.call(np.where, mask, result, out)
        return out


class Module(tracers.Proxy):
    """A module of one of the `PACKAGES`. What is the same in every trace is looked up once."""

    def __init__(self, real: ModuleType) -> None:
        vars(self)["__real__"] = real

    def __getattr__(self, name: str) -> Any:
        found = TAPE.get().sandbox.admit(getattr(self.__real__, name))
        if isinstance(found, LibraryFunction | Module) or (
            self.__real__ in (np, math) and isinstance(found, float)
        ):
            vars(self)[name] = found
        return found

    __setattr__ = use_refused


class _Concatenator(LibraryFunction):
    """`np.r_` or `np.c_`."""

    def __getitem__(self, items: Any) -> Any:
        parts = items if type(items) is tuple else (items,)
        return calls.call(table.join_rows if self.__real__ is np.r_ else table.join_columns, *parts)


class _Indexed(LibraryFunction):
    def __getitem__(self, key: Any) -> Any:
        return calls.call(self.__real__.__getitem__, key)


class _Distribution(tracers.Proxy):
    """A distribution of `scipy.stats`, perhaps frozen with parameters."""

    _METHODS = "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf".split()

    def __init__(self, real: Any, /, *args: Any, **keywords: Any) -> None:
        self.__real__, self._args, self._keywords = real, args, keywords

    def __call__(self, *args: Any, **keywords: Any) -> "_Distribution":
        return _Distribution(self.__real__, *args, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name not in self._METHODS:
            refuse(f"uses `{name}` of a distribution")
        method = getattr(self.__real__, name)
        return lambda *args, **more: calls.call(
            method, *args, *self._args, **more, **self._keywords
        )


def proxy_for(real: Any) -> Any:
    """Return the proxy for an object that belongs to one of the `PACKAGES`."""
    if isinstance(real, ModuleType):
        return Module(real)
    real = scipy_ufuncs.unwrapped(real)
    if isinstance(real, np.ufunc):
        if real.signature or real.nout > 1:
            return LibraryFunction(real)
        return Opaque(real) if "(vectorized)" in real.__name__ else Elementwise(real, real.nin)
    if real is np.r_ or real is np.c_:
        return _Concatenator(real)
    if real is np.mgrid or real is np.ogrid or real is np.s_:
        return _Indexed(real)
    owner = getattr(real, "__self__", None)
    if isinstance(owner, np.ufunc):
        return LibraryFunction(real)
    if is_distribution(real):
        return _Distribution(real)
    if is_distribution(owner):
        is_traced = real.__name__ in _Distribution._METHODS
        return getattr(_Distribution(owner), real.__name__) if is_traced else Opaque(real)
    module, name = getattr(real, "__module__", None) or "", getattr(real, "__name__", "")
    if module in ("math", "cmath") and real in ARITY:
        return Elementwise(real, ARITY[real])
    if module.startswith("scipy.interpolate") and name in interpolants.LINEAR_IN_VALUES:
        return LibraryFunction(real, partial(interpolants.make_curve, real))
    if solver := solvers.substitute_for(module, name):
        return LibraryFunction(real, partial(solver, real))
    if module == "pandas" and name == "DataFrame":
        return LibraryFunction(real, live_columns.make_frame)
    if module.partition(".")[0] == "pandas" and name in _NAN_TESTS:
        return LibraryFunction(real, partial(_test_for_nan, real))
    is_table = module.partition(".")[0] == "pandas" and name in _PURE_IN_PANDAS
    is_pure = is_table or module == "numpy" or f"{module}.".startswith(_PURE_MODULES)
    if callable(real) and is_pure and name not in _IMPURE:
        return LibraryFunction(
            real, _without_overwriting(real) if module.startswith("scipy.") else None
        )
    if callable(real) and table.find(real):
        return LibraryFunction(real)
    if module.startswith(("numpy.", "scipy.")) and type(real) is FunctionType:
        return LibraryFunction(
            real, lambda *args, **more: TAPE.get().sandbox.inline(real, args, more)
        )
    return Opaque(real)


def _test_for_nan(real: Any, obj: Any) -> Any:
    if type(obj) in (tracers.Scalar, tracers.Array) and obj.is_live:
        return calls.elementwise(lambda x, _: real(x), _NAN_TESTS[real.__name__], obj, obj)
    return calls.call(real, obj)


def _without_overwriting(real: Any) -> Any:
    """Return a call that refuses `overwrite_a` by position, as LAPACK ignores read-only flags."""
    code = getattr(inspect.unwrap(real), "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()

    def call(*args: Any, **keywords: Any) -> Any:
        if any(name.startswith("overwrite") and given for name, given in zip(names, args)):
            refuse(f"lets {name_of(real)} overwrite an array")
        return calls.call(real, *args, **keywords)

    return call


def frozen_distribution(real: Any, admit: Any) -> Any:
    """Return the proxy for a distribution of `scipy.stats` with its parameters, if it is one."""
    stats: Any = sys.modules["scipy.stats"]
    family: Any = getattr(real, "dist", None)
    if type(real).__name__ == "multivariate_normal_frozen":
        return _Distribution(stats.multivariate_normal, admit(real.mean), admit(real.cov))
    if is_distribution(family) and type(named := getattr(stats, family.name, None)) is type(family):
        return _Distribution(named, *admit(real.args), **admit(real.kwds))
    return None
