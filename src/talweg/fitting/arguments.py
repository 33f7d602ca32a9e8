"""Reads the arguments that `curve_fit`, `fit` and `fit_many` share."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.fitting.complex_data import (
    complex_shape,
    in_parts,
    is_complex,
    jacobian_in_parts,
    read_complex_data,
    require_complex_model,
)
from talweg.fitting.formulas import Labels, bind_formula, bind_formula_to_batch
from talweg.fitting.losses import RobustLoss, read_fit_loss
from talweg.fitting.model import named_layout, probe_of
from talweg.fitting.observations import Observations, read_data, require_same_order
from talweg.fitting.parameters import (
    ParameterReader,
    Parameters,
    has_arrays,
    parametrisation_of,
    read_values,
)
from talweg.fitting.poisson import PoissonLoss, require_counts
from talweg.fitting.problem import FitProblem
from talweg.fitting.settings import UNBOUNDED, read_fit_settings
from talweg.fitting.signature import (
    Model,
    by_labels,
    call_in_order,
    call_with_names,
    fixed_names,
    names_in,
    parameter_names,
    takes,
)
from talweg.inference.parametrisation import ExpressionLike, Parametrisation
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.parameters import Layout, array_layout
from talweg.solve.inputs import read_jacobian
from talweg.types import JacobianLike

_UNLABELLED = Labels()


class BoundModel(NamedTuple):
    """A function `model(x, *p)` with its parameters, and the data in the form that it takes."""

    model: Model
    jac: Model | None
    layout: Layout
    parameters: Parameters
    x: Any
    y: Any
    sigma: Any
    labels: Labels
    parametrisation: Parametrisation | None = None

    def known_start(self) -> Floats:
        """Return the start of one fit, within the bounds, with NaN for what is unknown."""
        start, box, unknown = self.parameters
        if box is not None:
            start = np.clip(start, *box)
        return np.where(unknown, np.nan, start) if any(unknown) else start


class FitArguments:
    """The validated arguments of a call but for its data, which `bind` takes.

    A formula's parameters are known only then, from the columns. If `batched`, the values in `p0`,
    `bounds` and `fixed` may have leading axes.
    """

    shared: Sequence[str] = ()
    """The names of the parameters that the data sets of a batch share."""
    tied: Mapping[str, ExpressionLike] | None = None
    checks_x = True
    """Whether the predictors must be finite."""

    def __init__(
        self,
        model: Model | str,
        p0: Any,
        bounds: Any,
        fixed: Mapping[str, Any] | Iterable[str] | None,
        absolute_sigma: bool,
        loss: Any,
        f_scale: float,
        jac: JacobianLike | None,
        nan_policy: str | None,
        options: Mapping[str, Any] | None,
        method: str | None = None,
        batched: bool = False,
    ) -> None:
        if not callable(model) and not isinstance(model, str):
            raise TypeError(f"The model must be a function or a formula, not {model!r:.80}.")
        policies = ("propagate", "raise", "omit") if batched else ("raise", "omit")
        if nan_policy is not None and nan_policy not in policies:
            raise unknown_name("nan_policy", nan_policy, policies)
        self.model, self.jac, self.batched = model, read_jacobian(jac), batched
        self.p0 = read_values(p0, model, batched)
        is_named = type(self.p0) is dict and getattr(p0, "ndim", 2) == 2  # Not a Series.
        self.by_name = isinstance(model, str) if p0 is None else is_named
        """Whether the result gives `x` as a dict."""
        self.bounds = None if bounds is UNBOUNDED else by_labels(bounds, model)
        self.fixed = [] if fixed is None else fixed_names(by_labels(fixed, model))
        self.loss = read_fit_loss(loss, f_scale)
        self.absolute_sigma = absolute_sigma or isinstance(self.loss, PoissonLoss)
        self.nan_policy, self.settings = nan_policy, read_fit_settings(method, options)

    @property
    def declared(self) -> list[str]:
        """The names that are parameters, whatever the columns or the defaults of the model."""
        if self.tied is not None and not isinstance(self.tied, Mapping):
            raise TypeError(f"tied must be a dict of formulas or functions, not {self.tied!r:.80}.")
        return [*names_in(self.p0, self.bounds, self.tied), *self.fixed, *self.shared]

    def require_normal_errors(self, feature: str) -> None:
        """Raise unless the loss is the sum of squares or a robust version of it."""
        if not isinstance(self.loss, RobustLoss | None):
            raise ValueError(f"{feature} does not go with a loss for counts.")

    def bind(self, x: Any, y: Any, sigma: Any) -> BoundModel:
        """Return the model of `fit` and `fit_many`, by a formula's columns or by its signature."""
        model, jac, p0, labels = self.model, self.jac, self.p0, _UNLABELLED
        if not self.batched:
            require_same_order(xdata=x, ydata=y, sigma=sigma)
        if isinstance(model, str):
            bind = bind_formula_to_batch if self.batched else bind_formula
            model, names, x, y, sigma, labels = bind(model, x, y, sigma, self.declared)
        elif y is None:
            raise TypeError("ydata is missing. Only a formula can find it in a table.")
        else:
            if isinstance(p0, dict):
                started = [name for name in p0 if not self.tied or takes(model, name)]
                call = call_with_names(model, started, self.declared)
                kept = {name: call.defaults[name] for name in self.fixed if name in call.defaults}
                p0 = kept | p0
            else:
                call = call_in_order(model, p0.shape[-1])
            model, jac, names = call.adapt(model), jac and call.adapt(jac), call.names
        given = p0, self.bounds, self.fixed
        if not (self.tied or (not self.batched and has_arrays(p0, self.fixed))):
            parameters = ParameterReader(layout := named_layout(names), self.batched).read(*given)
            return BoundModel(model, jac, layout, parameters, x, y, sigma, labels)
        if self.tied and jac:
            raise ValueError(
                "jac does not go with tied parameters. Talweg differentiates without it."
            )
        whole = parametrisation_of(names, p0, self.fixed, self.tied, self.batched)
        parameters = whole.read_with(
            ParameterReader(named_layout(whole.labels), self.batched), *given
        )
        model, jac = whole.model_of(model, names), jac and whole.model_of(jac, names)
        layout = named_layout(whole.own_labels)
        return BoundModel(model, jac, layout, parameters, x, y, sigma, labels, whole)

    def bind_by_position(self, x: Any, y: Any, sigma: Any) -> BoundModel:
        """Return the model of `curve_fit`, which without a start fits every positional argument."""
        model, p0 = self.model, self.p0
        assert callable(model)
        count = None if isinstance(p0, dict) else len(p0)
        if count and self.bounds is None:  # To read the names would take a fifth of a small fit.
            layout = array_layout((count,))
        else:
            layout = named_layout(parameter_names(model, count))
        parameters = ParameterReader(layout, False).read(p0, self.bounds, self.fixed)
        return BoundModel(model, self.jac, layout, parameters, x, y, sigma, _UNLABELLED)

    def problem(self, bound: BoundModel, data: Observations, box: Box | None) -> FitProblem:
        if isinstance(self.loss, PoissonLoss):
            if bound.sigma is not None:
                raise ValueError(
                    "sigma does not go with loss='poisson': the variance of a count is its mean."
                )
            require_counts(data.y, bound.y)
        how = self.settings, self.absolute_sigma, self.loss, bound.jac, bound.parametrisation
        return FitProblem(bound.model, data, bound.layout, box, *how)

    def single_problem(self, bound: BoundModel) -> tuple[FitProblem, Floats]:
        """Return the problem of one fit, and a start within the bounds that is NaN if unknown."""
        start, given = (
            bound.known_start(),
            (bound.x, bound.y, bound.sigma, self.nan_policy == "omit"),
        )
        if is_complex(bound.y):
            self.require_normal_errors("Complex ydata")
            model = partial(in_parts, bound.model)
            data = read_complex_data(*given, probe_of(model, start))
            require_complex_model(bound.model, data, start)
            jac = bound.jac and partial(jacobian_in_parts, bound.jac, complex_shape(data))
            bound = bound._replace(model=model, jac=jac)
        else:
            data = read_data(*given, probe_of(bound.model, start), self.checks_x)
        return self.problem(bound, data, bound.parameters.box), start
