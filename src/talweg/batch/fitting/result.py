"""The result of `fit_many`."""

from functools import cached_property
from typing import Any

import numpy as np

from talweg.batch.fitting.fits import CHI_SQUARE, DOF
from talweg.batch.result import BatchResult
from talweg.batch.rows import Shape
from talweg.batch.state import BatchState
from talweg.native.kernel import Floats
from talweg.problem.parameters import Layout


class FitBatch(BatchResult):
    """The results of many fits: a `BatchResult` with an array for the main fields of a `Fit`.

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

    _kind = "FitBatch"
    _schema = BatchResult._schema.extended(
        "names by_name=_by_name covariance dof chi_square groups columns"
    )

    def __init__(self, state: BatchState, shape: Shape, layout: Layout, by_name: bool) -> None:
        super().__init__(state, shape, layout)
        extra, n = state.outcomes.extra, layout.size
        self.names, self._by_name = layout.labels, by_name
        extra[~self.success.ravel(), :DOF] = np.nan
        self.covariance = extra[:, :DOF].reshape(*shape, n, n)
        self.dof = extra[:, DOF].reshape(shape)
        self.chi_square = extra[:, CHI_SQUARE].reshape(shape)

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
        return self.chi_square / np.where(self.dof > 0, self.dof, np.nan)

    def _json_fields(self) -> dict[str, Any]:
        n, fits = len(self.names), []
        others = (self.chi_square, self.dof, self.success, self.verdict)
        rows = zip(self._x, self._stderr.reshape(-1, n), *map(np.ravel, others))
        for i, (x, stderr, chi_square, dof, success, verdict) in enumerate(rows):
            fit = {} if self.groups is None else {"group": self.groups[i]}
            fit |= {"x": dict(zip(self.names, x)), "stderr": dict(zip(self.names, stderr))}
            fit |= {"chi_square": chi_square, "dof": int(dof) if dof >= 0 else None}
            fit |= {"success": success, "verdict": verdict}
            fits.append(fit | {"error": str(self.exceptions[i])} if i in self.exceptions else fit)
        return {"success": self.success.all(), "fits": fits}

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
