"""What a solve found. Text, HTML and JSON are all views of this one object."""

import sys
from collections.abc import Iterator, Mapping, MutableMapping
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from talweg.methods.history import History
from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.methods.run import Run
from talweg.methods.stored import HISTORY, METHOD, RUN, TOLERANCES
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.parameters import LAYOUT
from talweg.results import BaseResult, derived
from talweg.solve.hess_inv.inverse import LazyInverseHessian
from talweg.solve.hess_inv.sources import HessianSource
from talweg.solve.settings import Settings
from talweg.storage.schema import Data, Schema, record
from talweg.types import PointLike
from talweg.verdict.finding import Finding
from talweg.verdict.messages import explain
from talweg.verdict.verdict import Verdict
from talweg.wording import counted

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_FIELDS = (
    *("x", "fun", "jac", "hess_inv", "success", "status", "message"),
    *("nit", "nfev", "njev", "nhev", "method", "verdict", "derivatives", "history"),
)
_SHOWN = 12
"""How many numbers of a vector a summary shows."""

_INVERSE = Schema("matrix=_matrix is_free is_bounded was_kept=_was_kept is_smooth=_is_smooth")

# 0 to 3 and 99 mean what they do for SciPy's BFGS.
_STATUS = {
    Verdict.MINIMUM: 0,
    Verdict.BUDGET: 1,
    Verdict.STALLED: 2,
    Verdict.UNDEFINED: 3,
    Verdict.INFEASIBLE: 4,
    Verdict.SADDLE: 5,
    Verdict.MAXIMUM: 6,
    Verdict.PLATEAU: 7,
    Verdict.UNBOUNDED: 8,
    Verdict.DIVERGED: 9,
    Verdict.UNVERIFIED: 10,
    Verdict.INTERRUPTED: 99,
}


class _DeferredKey(str):
    """The key "hess_inv" as iteration yields it, which asks only for what is cheap to compute.

    `dict(result)`, `{**result}` and `result.items()` look up every key, and must not call a black
    box or start a long computation, as `result["hess_inv"]` may. `dict` reads a mapping only
    through `keys` and `__getitem__`, so the key itself has to carry the difference.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # Pickles stay plain data.


_KEYS = tuple(_DeferredKey(name) if name == "hess_inv" else name for name in _FIELDS)


@cache
def _with_base(cls: type, base: type) -> type:
    return type(cls.__name__, (cls, base), {"__module__": cls.__module__})


class Result(BaseResult, MutableMapping[str, Any]):
    """The outcome of `minimize`, `maximize` or `diagnose`.

    Each field is an attribute and a key, and can be overwritten. `isinstance` takes it for SciPy's
    `OptimizeResult`. Print it for a summary, or pass it as `x0` to continue the run. It can be
    pickled.

    Attributes
    ----------
    x : ndarray, dict or tuple
        The point reached, in the structure of `x0`.
    fun : float
        The value of the objective at `x`.
    jac : ndarray, dict or tuple
        The gradient at `x`, in the same structure. By differences, it is NaN for a fixed variable.
    success : bool
        Whether `x` passed the tests for a local minimum, or for a maximum in `maximize`.
    verdict : Verdict
        What kind of point `x` is. It compares equal to a word, such as `"saddle"`.
    message : str
        The evidence for the verdict, and what to do next.
    status : int
        0 on success, and otherwise a number for the verdict, whatever the method.
    hess_inv : ndarray, LinearOperator or None
        The inverse of the objective's Hessian at `x`; see Notes.
    nit : int
        The number of iterations.
    nfev, njev, nhev : int
        The evaluations of the objective, its gradient and its Hessian, with those for the verdict.
    method : str
        The name of the method that reached `x`.
    derivatives : Derivatives
        Whether the derivatives were exact, given by the user, or from finite differences.
    history : History or None
        The iterates and their values, with `options={"record": True}`.
    multipliers : ndarray
        Only with constraints: the Lagrange multiplier of each component, in the order given.
    active : tuple of str
        Only with constraints: the names of the active ones.
    violation : float
        Only with constraints: the largest violation.
    finding : Finding
        The evidence as numbers, such as `finding.condition`. It is an attribute but not a key.
    allvecs, maxcv, constr_violation, niter
        SciPy's names for the list of the recorded iterates, for `violation`, and for `nit`.

    See Also
    --------
    Verdict : The kinds of point.

    Notes
    -----
    `hess_inv` is the true inverse, not a quasi-Newton estimate, over the variables in their flat
    order. It is computed when it is first read. It ignores constraints and bounds, except that a
    fixed variable has zeros. It is infinite among the variables that a singular Hessian leaves
    undetermined, and None where there is no Hessian, as at a kink. With L-BFGS named as the
    method, or over 1,000 variables, it is a `LinearOperator`.

    `dict(result)` and pickling never call a black box or start a long computation, so they may
    hold a rougher `hess_inv`. Read it first to get it in full.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.minimize(lambda x: (x[0] - 3) ** 2 + 5 * (x[1] - 1) ** 2, [0, 0])
    >>> print(result.verdict, result.success, result["x"].round(6))
    minimum True [3. 1.]
    >>> result.hess_inv.diagonal().round(6)
    array([0.5, 0.1])
    """

    settings = Settings()
    """How the solve was set up, which a continuation keeps."""

    extras: tuple[str, ...] = ()
    """The names of further fields, which are added as `result[name] = value`."""

    _aliases: ClassVar[tuple[str, ...]] = ("allvecs", "maxcv", "constr_violation", "niter")
    """Fields that only some of SciPy's methods have. They are keys, but are not listed."""
    _removed: tuple[str, ...] = ()
    """The fields that are no longer keys, after `del result[name]`."""

    hessian_source: HessianSource | None = None
    """What `hess_inv` is to be measured from."""
    ode_tolerances = (0.0, 0.0)
    """The relative tolerance that the function asks of an ODE solver, and the one that was used."""

    nit: int
    nfev: int
    history: History | Any  # None unless it was recorded, which those who read it have seen to.
    multipliers: Floats
    active: tuple[str, ...]
    violation: float

    _kind = "Result"
    _transient: ClassVar[tuple[str, ...]] = ("run", "hessian_source", "_inverse_hessian")
    _schema = BaseResult._schema.extended(
        "jac njev nhev method why_not_exact sign layout extras finding history settings "
        "ode_tolerances",
        layout=LAYOUT,
        history=HISTORY,
        # These are all that a continuation keeps.
        settings=record(Settings, "method tolerances", method=METHOD, tolerances=TOLERANCES),
    )

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        """Give a dict for `type(result)(items)`, by which `dataclasses.asdict` copies any dict."""
        if (
            len(arguments) == 1
            and isinstance(arguments[0], (Iterator, list, dict))
            and not keywords
        ):
            return dict(arguments[0])
        return object.__new__(cls)

    def __init__(
        self, evaluator: Evaluator, run: Run, finding: Finding, history: History | None = None
    ) -> None:
        function = evaluator.function
        self.run, self.finding, self.history = run, finding, history
        self.layout, self.sign = function.layout, function.sign
        self.x: Any = function.layout.build(run.x.copy())
        self.nit = run.progress.nit
        self.nfev, self.njev, self.nhev = evaluator.counts()
        self.derivatives = evaluator.derivatives
        self.why_not_exact = evaluator.why_not_exact
        self.ode_tolerances = evaluator.ode_tolerances
        if (box := function.box) is not None and self.derivatives is Derivatives.DIFFERENCES:
            if (is_fixed := box.lower == box.upper).any():  # No difference stays within them.
                self.jac = self.layout.build(np.where(is_fixed, np.nan, self.sign * run.gradient))
        if finding.extras:
            for name, value in finding.extras.items():
                self[name] = value

    @cached_property
    def fun(self) -> float:  # type: ignore[override]
        return self.sign * self.run.value + 0.0  # Adding zero turns -0.0 into 0.0.

    @cached_property
    def jac(self) -> PointLike:
        return self.layout.build(self.sign * self.run.gradient)

    @cached_property
    def hess_inv(self) -> "Floats | LinearOperator | None":
        return self._read_inverse(may_be_slow=True)

    def _read_inverse(self, may_be_slow: bool) -> Any:
        return self._inverse().read(type(self.settings.method) is LBFGS, may_be_slow)

    def _inverse(self) -> LazyInverseHessian:
        """Return the one `LazyInverseHessian` of this result, even if several threads ask."""
        hessian_source, state = self.hessian_source, vars(self)
        if "_inverse_hessian" not in state:
            inverse = LazyInverseHessian(hessian_source, self.run, self.finding, self.sign)
            state.setdefault("_inverse_hessian", inverse)
            self.hessian_source = None
        return state["_inverse_hessian"]

    @cached_property
    def method(self) -> str:
        return self.run.method.name

    @derived
    def success(self) -> bool:  # type: ignore[override]
        return self.finding.verdict is Verdict.MINIMUM

    @derived
    def verdict(self) -> Verdict:  # type: ignore[override]
        return self.finding.verdict if self.sign > 0 else self.finding.verdict.mirrored

    @derived
    def status(self) -> int:
        return _STATUS[self.finding.verdict]

    @cached_property
    def message(self) -> str:  # type: ignore[override]
        text = f"{explain(self.finding, self.layout, self.sign)} {self.why_not_exact}".strip()
        asked, used = self.ode_tolerances
        if asked > used:
            text += f" The ODE was solved with rtol={used:g} in place of {asked:.2g}."
        return text

    @derived
    def allvecs(self) -> list[PointLike]:
        if self.history is None:
            raise AttributeError("allvecs needs the option return_all, or record.")
        return [self.layout.build(x) for x in self.history.x]

    @derived
    def maxcv(self) -> float:
        return getattr(self, "violation", 0.0)

    constr_violation = maxcv

    @derived
    def niter(self) -> int:
        return self.nit

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for an `OptimizeResult`, as `brute` and `differential_evolution` demand.

        To inherit from it would add the import of `scipy.optimize` to every first solve, and C code
        that reads a dict directly would miss the fields that are computed on demand. Before that
        import it passes for a dict all the same, so that pandas treats it alike in every program.
        """
        base = getattr(sys.modules.get("scipy.optimize"), "OptimizeResult", dict)
        return _with_base(type(self), base)

    def __dir__(self) -> list[str]:
        return sorted({*dir(type(self)), *vars(self)})

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        if isinstance(name, _DeferredKey) and name not in vars(self):
            inverse = self._read_inverse(may_be_slow=False)
            if not self._inverse().is_measured:
                return inverse
            self.hess_inv = inverse
        return getattr(self, name)

    def __contains__(self, name: object) -> bool:
        if name in self._removed:
            return False
        is_alias = name in self._aliases and hasattr(self, str(name))
        return name in _FIELDS or name in self.extras or is_alias

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)
        if name not in _FIELDS and name not in self.extras:
            self.extras += (name,)
        if name in self._removed:
            self._removed = tuple(other for other in self._removed if other != name)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._removed += (str(name),)

    def __iter__(self) -> Iterator[str]:
        return (name for name in (*_KEYS, *self.extras) if name not in self._removed)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def __or__(self, other: Any) -> dict[str, Any]:
        return {**self, **other} if isinstance(other, Mapping) else NotImplemented

    def __ror__(self, other: Any) -> dict[str, Any]:
        return {**other, **self} if isinstance(other, Mapping) else NotImplemented

    @property
    def __array_struct__(self) -> Any:
        """Be one object to NumPy, as a dict is. It would take a mapping for a list of its keys.

        The capsule owns the array. With `__array__` instead, pandas would unwrap it without end.
        """
        array = np.empty((), object)
        array[()] = self
        return array.__array_struct__

    def copy(self) -> dict[str, Any]:
        """Return the fields as a dict, as `OptimizeResult.copy` does."""
        return dict(self)

    def _store(self) -> Data:
        inverse = _INVERSE.store(self._inverse().__getstate__())
        run = None if self.run is self.finding.run else RUN.store(self.run)
        data = super()._store()
        data.update(method=self.method, run=run, inverse=inverse)
        if type(vars(self).get("hess_inv")) is np.ndarray:
            data["attributes"]["hess_inv"] = self.hess_inv
        return data

    def _restore(self, data: Data) -> None:
        super()._restore(data)
        self.run = self.finding.run if data["run"] is None else RUN.restore(data["run"])
        vars(self._inverse()).update(_INVERSE.restore(data["inverse"]))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        self._inverse()  # Copies share it, since it holds the function.
        return super().__deepcopy__(memo)

    # Mapping would compare the arrays, which has no single answer.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def _json_fields(self) -> dict[str, Any]:
        return {name: self[name] for name in self if name not in ("hess_inv", "history")}

    def _value_row(self) -> tuple[str, str]:
        return "fun", f"{np.asarray(self.fun).item():.12g}"

    def summary(self) -> list[tuple[str, str]]:
        """Return the labelled lines that printing the result shows."""
        outcome = "success" if self.success else "no success"
        work = f"{counted(self.nit, 'step')}, {counted(self.nfev, 'evaluation')}"
        return [
            ("verdict", f"{self.verdict} ({outcome})"),
            self._value_row(),
            ("x", _brief(self.x)),
            *((name, _brief(self[name])) for name in self.extras if name in self),
            ("method", f"{self.method}: {work}"),
            ("derivatives", str(self.derivatives)),
            ("message", self.message),
        ]


def _brief(item: Any) -> str:
    """Return numbers in any structure as a short text."""
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, Mapping):
        return _abridged([f"{key} = {_brief(part)}" for key, part in item.items()])
    if isinstance(item, tuple | list):
        return f"({_abridged([_brief(part) for part in item])})"
    if isinstance(item, np.ndarray) and item.dtype.kind == "f":
        formatter: Any = {"float_kind": _brief}
        return np.array2string(item, 10**6, separator=", ", formatter=formatter, threshold=_SHOWN)
    return f"{item:.9g}" if isinstance(item, float) else str(item)


def _abridged(parts: list[str]) -> str:
    return ", ".join(parts if len(parts) <= _SHOWN else [*parts[: _SHOWN - 1], "...", parts[-1]])
