"""Values and derivatives from calls of the user's functions, with finite differences if needed."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox import stencils
from talweg.problem.blackbox.differences import LONG_MOVE, Differences, Interruption, Sign
from talweg.problem.blackbox.domain_errors import is_domain_error
from talweg.problem.blackbox.prefetching import Hint, Prefetcher
from talweg.problem.blackbox.step_selection import confirmed_product
from talweg.problem.frameworks import explain_failure
from talweg.problem.function import Function, as_number
from talweg.problem.masks import is_masked
from talweg.problem.objective import Objective
from talweg.problem.parameters import real_numbers

_OFF_DOMAIN = object()
_SINGLE_EPS = float(np.finfo(np.float32).eps)


class ComplexValues(TypeError):
    """A vector function has returned complex numbers."""


class BlackBox:
    """Calls the user's `fun`, `jac`, `hess` and `hessp`, and takes differences for the rest.

    Each call gets an array of its own, which the user may keep or overwrite. Kernels learn from
    `objective` whether the gradient is a difference, and how noisy the values are.
    """

    before_call: Callable[[int], None] | None = None
    """Called with the number of calls so far. It may raise to prevent another."""
    allows_forward = False
    """Whether a Jacobian may use forward differences while the run takes long steps."""
    used_forward = False
    """Whether the last Jacobian did."""
    tolerates_domain_errors = False
    """Set once the function has succeeded somewhere, after which a domain error gives NaN."""
    failures: list[tuple[Floats, Exception]] | None = None
    """If this is a list, an error of the user's function means NaN, and is kept with its point."""
    size = -1
    """How many values a vector function returns, once that is known."""
    hint: Hint | None = None
    """Where hints go, if there are workers. Without them, callers need not build any points."""
    _prefetcher: Prefetcher | None = None
    _precision = 0.0  # of the type that the function returns, if coarser than float64
    _may_be_single = True  # Whether float32 holds every value and given gradient so far.

    def __init__(self, function: Function, objective: Objective) -> None:
        self.function, self.objective = function, objective
        self._is_flat = function.layout.container is None and len(function.layout.shape) == 1
        self.nfev = self.njev = self.nhev = 0
        self._awaited = set[Sign]()
        self.forget()

    def forget(self) -> None:
        """Drop the adapted steps and noise, so that the next solve does not depend on the last."""
        self._steps: Floats | None = None  # For differences of the user's gradient.
        self._differences: Differences | None = None
        self._typical: Floats | None = None
        self._linearized: Floats | None = None  # Where the last Jacobian was taken.
        self.objective.noise, self.objective.trusted = 0.0, 0
        self.forget_values()

    def forget_values(self) -> None:
        """Drop the cached values and derivatives."""
        # A line search asks for the gradient at its last trial or at its best one.
        self._last: tuple[bytes, Any] = (b"", math.nan)
        self._best = (b"", math.inf)
        self._first: tuple[bytes, float] | None = None
        self._hessian: tuple[bytes, Any] = (b"", None)
        if self._differences is not None:
            self._differences.forget_gradients()
        if self._prefetcher is not None:
            self._prefetcher.forget()

    @contextmanager
    def interrupting(self, signs: set[Sign]) -> Iterator[None]:
        """Let the differences raise an `Interruption` at any of these signs."""
        self._awaited.update(signs)
        try:
            yield
        finally:
            self._awaited.clear()

    def use(self, prefetcher: Prefetcher | None) -> None:
        """Make all calls of `fun` through this prefetcher, or through none."""
        self._prefetcher, self.hint = prefetcher, None if prefetcher is None else prefetcher.hint

    def prefetch(self, points: Iterable[Floats]) -> None:
        """Hint that these very points are about to be evaluated, so that workers can share them.

        Name each as often as it will be asked for. A point that is never asked for wastes a call.
        """
        if self.hint is not None:
            self.hint(points)

    def value(self, x: Floats) -> float:
        """Return the value at x."""
        self._last = (b"", math.nan)
        value = self._call(x.copy())
        self._last = (x.tobytes(), value)
        if value < self._best[1]:
            self._best = self._last
            self._first = self._first or self._last
        return value

    def witnesses(self) -> list[tuple[bytes, float]]:
        """Return a few points with their values, which would show a change in the function."""
        known = dict([self._first or self._best, self._best, self._last])
        return [(point, value) for point, value in known.items() if math.isfinite(value)]

    def size_steps(self, x0: Floats, x: Floats | None) -> None:
        """Take typical magnitudes from the start x0, and adapt the steps to the curvature at x."""
        differences, self._typical = self._start_differences(x0), stencils.typical_sizes(x0)
        if x is not None:
            self.central_gradient(x)
            fitted = np.array(differences.central_steps)
            self._steps = np.where(fitted > 0, fitted, self._plain_steps(x))

    def value_and_gradient(self, x: Floats, out: Floats) -> float:
        """Return the value at x, which is reused if just computed, with the gradient in `out`."""
        function, objective = self.function, self.objective
        value = self._known_value(x)
        self.njev += 1
        if not objective.trusted and math.isfinite(value):
            self.trust(np.where(x, np.abs(x), 1.0))
        if not math.isfinite(value):
            out[:] = math.nan
        elif function.gives_gradient:
            given = self._returned_gradient if function.jac is True else self._ask(function.jac, x)
            if not (type(given) is np.ndarray and given.shape == x.shape and given.dtype == float):
                given = function.layout.flatten(dense(given), "The gradient from jac")
            out[:] = given if function.sign > 0 else -given
            if self._may_be_single:
                self._detect_single(x, value, out)
            objective.noise = self._precision * abs(value)
            if self._typical is None:
                self._typical = stencils.typical_sizes(x)
        elif (steps := self.long_steps(x)) is not None:
            out[:] = stencils.fixed_jacobian(self._call, x, value, steps, function.box)
            objective.differenced = 1
        else:
            differences = self._differences or self._start_differences(x)
            out[:] = differences.gradient(x, value)
            objective.differenced, objective.noise = 1, differences.noise.at(value)
        return value

    def trust(self, moves: Floats) -> None:
        """Let line searches move each variable so far at once. They widen a copy as they go."""
        self.trusted = moves.copy()
        self.objective.trusted = self.trusted.ctypes.data

    def long_steps(self, x: Floats) -> Floats | None:
        """Return the user's steps at x, if they are longer than the default and so must be kept."""
        steps = self.function.steps
        return steps.at(x, self._typical_sizes(x)) if steps and steps.are_long else None

    def gradient(self, x: Floats) -> Floats:
        out = np.empty_like(x)
        self.value_and_gradient(x, out)
        return out

    def central_gradient(self, x: Floats) -> Floats:
        """Return the gradient at x by adaptive central differences, never from `jac`."""
        differences = self._differences or self._start_differences(x)
        return np.array(differences.central_gradient(x, self._known_value(x)))

    def curvatures(self, x: Floats) -> Floats:
        """Return the second derivative along each variable, or 0 where none is visible."""
        self.central_gradient(x)
        assert self._differences is not None
        return np.array(self._differences.curvatures)

    def noise(self, x: Floats) -> float:
        """Return the size of the error in the values near x."""
        differences, value = self._differences or self._start_differences(x), self._known_value(x)
        if not differences.noise.holds_at(value):
            differences.measure_noise(x, value)
        return differences.noise.at(value)

    def hessian_times(self, x: Floats, v: Floats, confirm: bool = False) -> Floats:
        """Return the Hessian times v. With `confirm`, shorter steps check any differences."""
        function = self.function
        if function.hessp is not None:
            self.nhev += 1
            given = self._ask(function.hessp, x, function.layout.build(v.copy()))
            return function.sign * function.layout.flatten(given, "The product from hessp")
        if function.hess is not None:
            return function.sign * np.asarray(self._given_hessian(x) @ v, dtype=float).ravel()
        if function.gives_gradient:
            steps = self._plain_steps(x) if self._steps is None else self._steps
            along = confirmed_product if confirm else stencils.derivative_along
            return along(self._given_gradient, x, v, steps, function.box)
        differences = self._differences or self._start_differences(x)
        return differences.hessian_times(x, self._known_value(x), v, confirm)

    def hessian(self, x: Floats, confirm: bool = False) -> Floats:
        function = self.function
        if function.hess is not None:
            given = self._given_hessian(x)
            return function.sign * np.asarray(dense(given), dtype=float)
        if function.hessp is not None or function.gives_gradient:
            rows = np.array([self.hessian_times(x, unit, confirm) for unit in np.eye(len(x))])
            return (rows + rows.T) / 2
        differences = self._differences or self._start_differences(x)
        measure = differences.confirmed_hessian if confirm else differences.hessian
        return measure(x, self._known_value(x))

    def values(self, x: Floats) -> Floats:
        """Return the values of a vector function at x, as a flat array."""
        values = self._call_vector(x.copy())
        self._last = (x.tobytes(), values.copy())
        return values

    def jacobian(self, x: Floats) -> Floats:
        """Return the Jacobian of a vector function at x, with a row for each of its values."""
        return dense(self.linearize(x))

    def linearize(self, x: Floats) -> Any:
        """Return the Jacobian, as a sparse matrix or a linear operator if `jac` gives one."""
        self.njev += 1
        return self._given_jacobian(x) if callable(self.function.jac) else self._difference(x)

    def _difference(self, x: Floats) -> Floats:
        values = self._last[1] if x.tobytes() == self._last[0] else self.values(x)
        box = self.function.box
        if not np.isfinite(values).all():
            return np.full((len(values), len(x)), math.nan)
        if (chosen := self.long_steps(x)) is not None:
            return stencils.fixed_jacobian(self._call_vector, x, values, chosen, box)
        typical, before, self._linearized = self._typical_sizes(x), self._linearized, x.copy()
        self.used_forward = False
        if self.allows_forward and before is not None:
            steps = stencils.FORWARD * np.maximum(np.abs(x), typical)
            if (np.abs(x - before) > 100 * LONG_MOVE * steps).any():
                J = stencils.forward_jacobian(self._call_vector, x, values, steps, box, self.hint)
                if np.isfinite(J).all():
                    self.used_forward = True
                    return J
        return stencils.jacobian(
            self._call_vector, x, values, typical, box, self.hint and self.prefetch
        )

    def _given_jacobian(self, x: Floats) -> Any:
        if self.size < 0:
            self.values(x)
        given, m, n = self._ask(self.function.jac, x), self.size, len(x)
        if is_sparse_or_operator(given) and given.shape == (m, n):
            return given
        if m == 1:
            return self.function.layout.flatten(dense(given), "The gradient from jac")[None]
        J = given if is_sparse_or_operator(given) else real_numbers(given, "The Jacobian from jac")
        is_transposed = n > 1 and (J.ndim < 2 or (J.shape[-1] == m != n and J.ndim == 2))
        if math.prod(J.shape) != m * n or is_transposed:
            raise ValueError(
                f"jac must return a row for each of the {m} values and a column for each of the "
                f"{n} variables, but returned an array of shape {J.shape}."
            )
        return dense(J).reshape(m, n)

    def _detect_single(self, x: Floats, value: float, g: Floats) -> None:
        """Tell the verdict if a given gradient was computed in float32, whatever type it has.

        Round numbers in x explain round results. Otherwise each fits by a chance of 2⁻²⁹.
        """
        with np.errstate(all="ignore"):
            self._may_be_single = float(np.float32(value)) == value and _fits_single(g)
            is_single = self._may_be_single and g.any() and not _fits_single(x)
        if is_single or self.objective.precision == _SINGLE_EPS:
            self.objective.precision = _SINGLE_EPS * self._may_be_single

    def _known_value(self, x: Floats) -> float:
        """Return the value at x, from the cache if possible. With jac=True, keep the gradient."""
        point = x.tobytes()
        if point == self._last[0]:
            value = self._last[1]
        elif point == self._best[0] and self.function.jac is not True:
            value = self._best[1]
        else:
            value = self.value(x)
        self._best = (point, value)
        return value

    def _start_differences(self, x: Floats) -> Differences:
        function = self.function
        scheme = function.jac if isinstance(function.jac, str) else None
        first_step = function.steps and float(function.steps.at(x, stencils.typical_sizes(x)).max())
        self._differences = Differences(self._call, x, function.box, scheme, first_step or None)
        self._differences.interrupt = partial(_interrupt, self._awaited)
        self._differences.hint = None if self.hint is None else self.prefetch
        if self._precision:
            self._differences.assume_precision(self._precision)
        return self._differences

    def _typical_sizes(self, x: Floats) -> Floats:
        if self._typical is None:
            self._typical = stencils.typical_sizes(x)
        return self._typical

    def _plain_steps(self, x: Floats) -> Floats:
        return stencils.CENTRAL * np.maximum(np.abs(x), self._typical_sizes(x))

    def _given_gradient(self, x: Floats) -> Floats:
        """Return the user's gradient at x, without the value unless they come together."""
        function = self.function
        if function.jac is True:
            return self.gradient(x)
        self.njev += 1
        try:
            given = dense(self._ask(function.jac, x))
        except (ValueError, ArithmeticError) as error:
            if is_domain_error(error):
                return np.full(len(x), math.nan)
            raise
        return function.sign * function.layout.flatten(given, "The gradient from jac")

    def _given_hessian(self, x: Floats) -> Any:
        """Return what `hess` gives at x: an array, a sparse matrix or a linear operator."""
        point, n = x.tobytes(), len(x)
        if point != self._hessian[0]:
            self.nhev += 1
            given = self._ask(self.function.hess, x)
            if not is_sparse_or_operator(given):
                given = real_numbers(given, "The Hessian from hess")
                if given.size == n * n and (n == 1 or given.ndim > 2):
                    given = given.reshape(n, n)
            if given.shape != (n, n):
                raise ValueError(
                    f"hess must return a {n} by {n} matrix, but returned the shape {given.shape}."
                )
            self._hessian = (point, given)
        return self._hessian[1]

    def _ask(self, derivative: Any, x: Floats, *more: Any) -> Any:
        """Return what one of the user's derivatives gives at x."""
        function = self.function
        parameters = x.copy() if self._is_flat else function.layout.build(x.copy())
        try:
            return derivative(parameters, *more, *function.args)
        except Exception as error:
            if self.failures is None:
                raise
            self.failures.append((x.copy(), error))
            return np.full((self.size, len(x)) if function.vector else len(x), math.nan)

    def _returned(self, x: Floats, tolerates_domain_errors: bool) -> Any:
        """Count a call at x and return its result, or `_OFF_DOMAIN` for a tolerated error."""
        if self.before_call is not None:
            self.before_call(self.nfev)
        function = self.function
        self.nfev += 1
        point = x if self.failures is None else x.copy()
        parameters = x if self._is_flat else function.layout.build(x)
        ahead = self._prefetcher  # An error of the map itself is none of the function's.
        is_ahead = ahead is not None and ahead.supplies(function, x)
        try:
            if ahead is not None and is_ahead:
                return ahead.take(x)
            return function.fun(parameters, *function.args)
        except Exception as error:
            if not (tolerates_domain_errors and is_domain_error(error)):
                if self.failures is None:
                    if self.nfev == 1:
                        explain_failure(error, function)
                    raise
                self.failures.append((point, error))
            return _OFF_DOMAIN

    def _call(self, x: Floats) -> float:
        """Return the value at x. The user's function may keep or overwrite x."""
        returned = self._returned(x, self.tolerates_domain_errors)
        if returned is _OFF_DOMAIN:
            return math.nan
        function, has_worked = self.function, self.tolerates_domain_errors
        self.tolerates_domain_errors = True
        if function.jac is True:
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise ValueError("With jac=True, the objective must return (value, gradient).")
            self._last = (b"", math.nan)
            returned, self._returned_gradient = returned
        if isinstance(returned, float):
            return function.sign * float(returned)
        if has_worked and is_masked(returned):  # Masked arrays mask what would be NaN.
            return math.nan
        if getattr(returned, "dtype", None) == np.float32:
            self._precision = _SINGLE_EPS
        return function.sign * as_number(returned)

    def _call_vector(self, x: Floats) -> Floats:
        """Return the values of a vector function at x, which it may keep or overwrite."""
        returned = self._returned(x, self.size >= 0)
        if returned is _OFF_DOMAIN:
            return np.full(abs(self.size), math.nan)  # One NaN will do while the size is unknown.
        if self.size >= 0 and is_masked(returned):  # Masked arrays mask what would be NaN.
            return np.full(self.size, math.nan)
        values = _as_vector(returned)
        if len(values) != self.size >= 0:
            raise ValueError(
                f"The function returned {self.size} values at first, and {len(values)} later. "
                "It must always return equally many."
            )
        self.size = len(values)
        return values


def _fits_single(values: Floats) -> bool:
    return bool((values.astype(np.float32) == values).all())


def _as_vector(returned: Any) -> Floats:
    """Return a flat copy of what a vector function returned."""
    if type(returned) is not np.ndarray and is_masked(returned):
        raise ValueError(
            "The function returned masked values. To leave them out, return `values.compressed()`."
        )
    try:
        array = np.array(returned)
    except ValueError:  # A list of parts of different lengths.
        return np.concatenate([_as_vector(part) for part in returned])
    if array.dtype.kind not in "fiub":
        hint = " Is a `return` missing?" if returned is None else ""
        kind = ComplexValues if array.dtype.kind == "c" else TypeError
        raise kind(f"The function must return real numbers, not {returned!r:.80}.{hint}")
    return array.astype(np.float64, copy=False).ravel()


def is_sparse_or_operator(matrix: Any) -> bool:
    """Whether this is a sparse matrix or a linear operator."""
    return hasattr(matrix, "toarray") or hasattr(matrix, "matvec")


def _interrupt(awaited: set[Sign], sign: Sign, x: Floats, f: float) -> None:
    if sign in awaited:
        raise Interruption(sign, x, f)


def dense(matrix: Any) -> Any:
    """Return a sparse matrix or a linear operator as an array, and anything else as it is."""
    if hasattr(matrix, "toarray"):
        return matrix.toarray().astype(float, copy=False)
    return matrix @ np.eye(matrix.shape[1]) if hasattr(matrix, "matvec") else matrix
