"""The result of `fit_many`."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.batch.fitting.fits import CHI_SQUARE, DOF
from talweg.batch.fitting.global_fit import GlobalFit
from talweg.batch.fitting.inputs import FitInputs
from talweg.batch.fitting.stored import restore_inputs, store_inputs
from talweg.batch.outcomes import VERDICTS
from talweg.batch.result import BatchResult
from talweg.batch.rows import Each
from talweg.batch.state import BatchState
from talweg.fitting.complex_data import joined
from talweg.fitting.model import named_layout
from talweg.fitting.predictors import Predictors
from talweg.native.kernel import Floats, Integers
from talweg.storage.schema import Data
from talweg.wording import counted

if TYPE_CHECKING:
    from talweg.fitting.result import Fit


class FitBatch(BatchResult):
    """The results of many fits: a `BatchResult` with an array for the main fields of a `Fit`.

    Index it like an array of its `shape`, or by the name of a group. One data set gives a `Fit`,
    and several give a batch. One of a global fit, which cannot be refitted alone, gives a batch
    without axes.

    Attributes
    ----------
    params, errors : dict of ndarray
        The values and the standard errors, by the parameter's name.
    x, stderr : dict or ndarray
        The same in the form of `p0`: dicts, or arrays with a last axis over `names`.
    covariance : ndarray
        Zero for a fixed parameter, infinite for an undetermined one, and NaN where a fit failed.
    chi_square, reduced_chi_square, dof : ndarray
        The weighted sum of squares, the same per degree of freedom, and the degrees of freedom.
        For counts, the deviance takes the place of that sum. In a global fit, `chi_square` is each
        data set's share, and the other two are those of the whole fit.
    residuals : ndarray or list of ndarray
        The data less the model, without weights. It is a list if the lengths differ.
    undetermined : tuple of str
        The parameters that are undetermined in any data set.
    shared : tuple of str
        The parameters that the data sets of a global fit share.
    message : str
        The evidence for the verdict on those.
    groups : list or None
        With `by`, the label of each data set.
    columns : tuple
        The columns of a table that a formula has read.

    Examples
    --------
    >>> import talweg as tw
    >>> fits = tw.fit_many("a*x", [1, 2, 3], [[2, 4, 6], [3, 6, 9]], p0=[1])
    >>> fits.params["a"].round(6), fits.success
    (array([2., 3.]), array([ True,  True]))
    """

    groups: list[Any] | None = None
    columns: tuple[Any, ...] = ()
    shared: tuple[str, ...] = ()
    message = ""

    _pooled: float | None = None
    """The chi-square of a whole global fit."""
    _rows: Integers | None = None
    """For a part of a batch, the flat place of each data set in the `_inputs`."""
    _stored_inputs: Data | None = None

    _kind = "FitBatch"
    _schema = BatchResult._schema.extended(
        """names by_name=_by_name covariance dof chi_square groups columns shared message
        pooled=_pooled rows=_rows inputs=_stored_inputs"""
    )

    def __init__(
        self, state: BatchState, inputs: FitInputs, by_name: bool, whole: GlobalFit | None
    ) -> None:
        shape, own, ties = inputs.shape, inputs.template.layout, inputs.template.parametrisation
        layout = own if ties is None else named_layout(ties.labels)
        super().__init__(state, shape, layout)
        extra, n = state.outcomes.extra, own.size
        self.names, self._by_name = layout.labels, by_name
        extra[~self.success.ravel(), :DOF] = np.nan
        self.covariance = extra[:, :DOF].reshape(*shape, n, n)
        if ties is not None:
            self._x, self.covariance = inputs.with_ties(self._x, self.covariance)
        self.dof = extra[:, DOF].reshape(shape)
        self.chi_square = extra[:, CHI_SQUARE].reshape(shape)
        self._inputs, self.columns = inputs.kept(), inputs.labels.columns
        if whole is not None:
            self.shared, self.message = whole.names, whole.message
            self._pooled = float(np.nansum(self.chi_square))

    @cached_property
    def _inputs(self) -> FitInputs:
        """Those of a pickle are restored only when needed, since that imports the model."""
        return restore_inputs(self._stored_inputs, self.layout)

    def _store(self) -> Data:
        data = super()._store()
        return data | {"inputs": store_inputs(self._inputs)} if "_inputs" in vars(self) else data

    @cached_property
    def x(self) -> Floats | dict[str, Floats]:
        return self.params if self._by_name else self._build(self._x)

    @cached_property
    def stderr(self) -> Floats | dict[str, Floats]:
        return self.errors if self._by_name else self._stderr

    @property
    def params(self) -> dict[str, Floats]:
        return dict(zip(self.names, np.moveaxis(self._build(self._x), -1, 0)))

    @property
    def errors(self) -> dict[str, Floats]:
        return dict(zip(self.names, np.moveaxis(self._stderr, -1, 0)))

    @property
    def reduced_chi_square(self) -> Floats:
        total = self.chi_square if self._pooled is None else self._pooled
        return total / np.where(self.dof > 0, self.dof, np.nan)

    @property
    def undetermined(self) -> tuple[str, ...]:
        is_infinite = np.isinf(self._stderr) & (self.dof > 0)[..., None]
        in_any = np.ravel(is_infinite.reshape(-1, len(self.names)).any(axis=0))
        return tuple(name for name, is_so in zip(self.names, in_any) if is_so)

    @cached_property
    def residuals(self) -> Floats | list[Floats]:
        return self._shaped(self._checked_inputs().residuals(self._places, self._points()))

    def predict(self, x: Predictors | Each | None = None) -> Floats | list[Floats]:
        """Evaluate the fitted model of each data set.

        Parameters
        ----------
        x : array_like, table or Each, optional
            Predictors for all data sets, or with the leading axes of the batch for each. By
            default, those of the fits.

        Returns
        -------
        ndarray or list of ndarray
            The model's values, after the axes of the batch, or in a list if the lengths differ.
            They are NaN for a data set that could not be fitted at all.
        """
        inputs = self._checked_inputs()
        if x is None:
            return self._shaped(inputs.fitted(self._places, self._points()))
        return self._shaped(inputs.predict(x, self.shape, self._points()))

    def __len__(self) -> int:
        return len(self.fun)

    def __bool__(self) -> bool:
        return True  # As for any result, whatever its length.

    def __iter__(self) -> "Iterator[Fit | FitBatch]":
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> "Fit | FitBatch":
        if isinstance(key, str):
            if key not in (self.groups or ()):
                raise KeyError(f"No group is called {key!r}. For a parameter, use `params`.")
            key = (self.groups or []).index(key)
        chosen = np.asarray(self._positions[key])
        if chosen.ndim or self.shared:
            return self._part(chosen)
        return self._part(chosen)._as_fit()

    def _as_fit(self) -> "Fit":
        """Return the only data set of this batch as a single fit."""
        from talweg.batch.fitting.single import Row, single_fit

        cause = "".join(f" {error}" for error in self.exceptions.values())
        numbers = float(self.fun), int(self.nit), int(self.nfev), int(np.nan_to_num(self.dof))
        own = self._own
        row = Row(
            self._x[0, own], self.covariance[own][:, own], VERDICTS[self._codes], *numbers, cause
        )
        return single_fit(self._checked_inputs(), int(self._places[0]), row, self._by_name)

    @cached_property
    def _positions(self) -> Integers:
        return np.arange(len(self._x)).reshape(self.shape)

    @property
    def _places(self) -> Integers:
        return self._positions.ravel() if self._rows is None else self._rows

    def _part(self, chosen: Integers) -> "FitBatch":
        """Return the batch of the data sets at these flat positions, in their shape."""
        part, flat = copy(self), chosen.ravel()
        for name in "x stderr _stderr success verdict residuals _positions".split():
            vars(part).pop(name, None)
        for name in "fun nit nfev _codes covariance dof chi_square".split():
            values = getattr(self, name)
            item = values.shape[len(self.shape) :]
            setattr(part, name, values.reshape(-1, *item)[flat].reshape(chosen.shape + item))
        part.shape, part._x, part._rows = chosen.shape, self._x[flat], self._places[flat]
        failed = np.flatnonzero(np.isin(flat, list(self.exceptions))).tolist()
        part.exceptions = {i: self.exceptions[flat[i]] for i in failed}
        part.groups = self.groups and [self.groups[i] for i in flat]
        part._alone = part._unexamined = 0  # Which data sets they count is not known.
        vars(part).pop("on_device", None)
        return part

    @property
    def _own(self) -> list[int] | slice:
        """The places of the parameters that are not tied."""
        ties = self._inputs.template.parametrisation
        return slice(None) if ties is None else list(ties.own)

    def _points(self) -> Floats:
        """Return the parameters, or NaN where they are only the start of a fit that never was."""
        return np.where(self._has_fit[:, None], self._x[:, self._own], np.nan)

    @property
    def _has_fit(self) -> np.ndarray:
        return np.ravel(np.isfinite(self.fun) & (self.dof >= 0))

    def _checked_inputs(self) -> FitInputs:
        inputs, squares = self._inputs, self.chi_square.ravel()
        for i in np.flatnonzero(self._has_fit)[:1].tolist():
            inputs.require_unchanged(int(self._places[i]), self._x[i, self._own], squares[i])
        return inputs

    def _shaped(self, values: Floats | list[Floats]) -> Floats | list[Floats]:
        if self._inputs.is_complex:
            values = list(map(joined, values)) if isinstance(values, list) else joined(values)
        if isinstance(values, list):
            return values if self.shape else values[0]
        return values.reshape(self.shape + values.shape[1:])

    def summary(self) -> list[tuple[str, str]]:
        rows, fitted = super().summary(), np.flatnonzero(self._has_fit)
        if self.shared and len(fitted):
            i = fitted[np.argmax(np.ravel(self.success)[fitted])]
            params, errors, dof = self.params, self.errors, self.dof.flat[i]
            each = (f"{n} = {params[n].flat[i]:.7g} ± {errors[n].flat[i]:.4g}" for n in self.shared)
            rows.append(
                ("shared", f"Shared: {', '.join(each)}, with {dof:,.0f} degrees of freedom.")
            )
            if left_out := self.fun.size - len(fitted):
                rows.append(("note", f"The global fit leaves out {counted(left_out, 'data set')}."))
            rows.append(("message", self.message))
        if names := self.undetermined:
            rows.append(("note", f"Not determined, in one data set or more: {', '.join(names)}."))
        return rows

    def _json_fields(self) -> dict[str, Any]:
        n, fits = len(self.names), []
        others = (self.chi_square, self.dof, self.success, np.array(self.verdict, object))
        rows = zip(self._x, self._stderr.reshape(-1, n), *map(np.ravel, others))
        for i, (x, stderr, chi_square, dof, success, verdict) in enumerate(rows):
            fit = {} if self.groups is None else {"group": self.groups[i]}
            fit |= {"x": dict(zip(self.names, x)), "stderr": dict(zip(self.names, stderr))}
            fit |= {"chi_square": chi_square, "dof": int(dof) if dof >= 0 else None}
            fit |= {"success": success, "verdict": verdict}
            fits.append(fit | {"error": str(self.exceptions[i])} if i in self.exceptions else fit)
        whole = self._pick("shared message") if self.shared else {}
        return {"success": self.success.all(), "fits": fits} | whole

    @cached_property
    def _stderr(self) -> Floats:
        return np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1))

    def _columns(self) -> list[tuple[str, Any]]:
        columns = []
        for (name, values), errors in zip(self.params.items(), self.errors.values()):
            columns += [(name, values.ravel()), (f"{name}_stderr", errors.ravel())]
        return [*columns, ("chi_square", self.chi_square.ravel()), ("dof", self.dof.ravel())]

    def _index(self) -> Any:
        return super()._index() if self.groups is None else self.groups
