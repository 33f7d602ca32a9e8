"""Linear and logistic regression."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import assert_all_finite
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from talweg.estimators.base import (
    Classifier,
    Estimator,
    MatrixLike,
    RandomStateLike,
    Regressor,
    read_weights,
    weighted_rows,
)
from talweg.estimators.blas import one_blas_thread
from talweg.estimators.whitening import whiten
from talweg.learn.config import is_stochastic
from talweg.learn.network import (
    Layers,
    Network,
    binary_cross_entropy,
    cross_entropy,
    likeliest,
    outputs,
    probabilities,
    squared_error,
)
from talweg.methods.method import Method
from talweg.methods.options import FLAG, numbers
from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.native.kernel import Floats
from talweg.trace.libraries import is_sparse

_MOST_DENSE = 1 << 24  # Entries of a sparse matrix that is still made dense, to be whitened.
_MOST_WHITENED = 500  # Features of a logistic regression.
_SAMPLED = 60  # Rows for each feature.
_TRIAL_STEPS = 8


class _Linear(Estimator):
    fit_intercept: bool
    coef_: Floats
    intercept_: Floats

    def _solve(
        self, network: Network, data: tuple[Any, ...], start: Layers, **options: Any
    ) -> tuple[Floats, Floats]:
        """Return the weights and the biases that a training from `start` ends with."""
        result = self._train(network, start, data, self._method(), seed=self._seed(), **options)
        self.training_, self.n_iter_ = result, max(1, result.epochs)
        self._warn_if_unfinished(result)
        result.x = network.actual(result.x)
        return result.x[0]

    def _scores(self, X: Any) -> Floats:
        return self._read_to_predict(X) @ self.coef_.T + self.intercept_


class LinearRegression(Regressor, _Linear):
    """Ordinary least squares, by any of Talweg's methods.

    The solver works on whitened features, so that its convergence does not depend on their scales
    and correlations. Of several solutions it gives that of minimum norm, as `numpy.linalg.lstsq`
    does. A large sparse matrix is not whitened.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether the model has an intercept.
    solver : str or Method, default "l-bfgs"
        Any of Talweg's methods: a name, or an object with options of its own.
    tol : float, default 1e-12
        The gradient tolerance of a full-batch solver. A stochastic one stops early once the loss
        has not improved by this much for more than ten epochs.
    max_iter : int, default 10000
        The limit on the epochs. A full-batch solver takes one step in each.
    learning_rate_init : float, optional
        The learning rate of a first-order solver that is given by name.
    batch_size : int or "auto", default "auto"
        The rows in a minibatch of a stochastic solver. "auto" is 200.
    random_state : int, RandomState or None, default 0
        The seed for shuffling the rows.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The coefficients and the intercept, with a row for each output if y has two axes.
    n_iter_ : int
        The number of epochs.
    training_ : Training
        The result of `talweg.train`.

    Examples
    --------
    >>> from talweg.estimators import LinearRegression
    >>> model = LinearRegression().fit([[0], [1], [2]], [1, 3, 5])
    >>> model.coef_.round(9), round(float(model.intercept_), 9)
    (array([2.]), 1.0)
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        solver: str | Method = "l-bfgs",
        tol: float = 1e-12,
        max_iter: int = 10_000,
        learning_rate_init: float | None = None,
        batch_size: int | str = "auto",
        random_state: RandomStateLike = 0,
    ) -> None:
        self.fit_intercept, self.solver, self.tol = fit_intercept, solver, tol
        self.max_iter, self.learning_rate_init = max_iter, learning_rate_init
        self.batch_size, self.random_state = batch_size, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : array_like
            The targets, with a column for each output if there are several.
        sample_weight : array_like of shape (n_samples,), optional
            A non-negative weight for each sample.

        Returns
        -------
        self
            The fitted estimator.
        """
        X, y = self._read(X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        has_intercept = FLAG.check("fit_intercept", self.fit_intercept)
        Y = np.asarray(y, float).reshape(len(y), -1)
        weights = None if sample_weight is None else read_weights(sample_weight, len(y))
        weights = None if weights is None else weights / weights.mean()
        if is_sparse(X) and X.shape[0] * X.shape[1] > _MOST_DENSE:
            y_mean = np.average(Y, axis=0, weights=weights) * has_intercept
            W, intercept = self._regress(X, Y - y_mean, weights, has_intercept)
            coef, intercept = W.T, y_mean + intercept
        else:
            centre, y_mean, basis, *reduced = whiten(X, Y, weights, has_intercept)
            if is_stochastic(self._method()):
                white = ((X.toarray() if is_sparse(X) else X) - centre) @ basis
                W, b = self._regress(white, Y - y_mean, weights, has_intercept)
            else:
                W, b = self._regress(reduced[0], reduced[1], None, has_biases=False)
            coef, intercept = (basis @ W).T, y_mean + b - centre @ (basis @ W)
        self.coef_, self.intercept_ = (coef[0], intercept[0]) if y.ndim == 1 else (coef, intercept)
        return self

    def _regress(
        self, X: Any, Y: Floats, weights: Floats | None, has_biases: bool
    ) -> tuple[Floats, Floats]:
        """Return the coefficients and intercepts, from a training on scaled targets."""
        unit = np.abs(Y).max(axis=0) + ~Y.any(axis=0)
        data = (X, Y / unit) if weights is None else (X, Y / unit, weights)
        network = Network("identity", squared_error, has_biases=has_biases)
        W, b = self._solve(network, data, _zeros(X, Y.shape[1]))
        return W * unit, b * unit

    def predict(self, X: MatrixLike) -> Floats:
        """Predict the targets.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray
            A prediction for each sample.
        """
        return self._scores(X)


class LogisticRegression(Classifier, _Linear):
    """Logistic regression, binary or multinomial, by any of Talweg's methods.

    It minimises the summed cross-entropy plus `‖coef_‖² / (2C)`, as scikit-learn's does.

    Parameters
    ----------
    C : float, default 1.0
        The inverse strength of the L2 penalty. Infinity means no penalty.
    fit_intercept : bool, default True
        Whether the model has an intercept.
    class_weight : dict or "balanced", optional
        A weight for each class. "balanced" weights them by their inverse frequencies.
    solver : str or Method, default "l-bfgs"
        Any of Talweg's methods: a name, or an object with options of its own.
    tol : float, default 1e-4
        The gradient tolerance of a full-batch solver. A stochastic one stops early once the loss
        has not improved by this much for more than ten epochs.
    max_iter : int, default 1000
        The limit on the epochs. A full-batch solver takes one step in each.
    learning_rate_init : float, optional
        The learning rate of a first-order solver that is given by name.
    batch_size : int or "auto", default "auto"
        The rows in a minibatch of a stochastic solver. "auto" is 200.
    random_state : int, RandomState or None, default 0
        The seed for shuffling the rows.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    coef_, intercept_ : ndarray
        A row of coefficients and an intercept for each class. Two classes have one row.
    n_iter_ : int
        The number of epochs.
    training_ : Training
        The result of `talweg.train`.

    Examples
    --------
    >>> from talweg.estimators import LogisticRegression
    >>> model = LogisticRegression().fit([[0], [1], [4], [5]], ["no", "no", "yes", "yes"])
    >>> model.predict([[2], [3]]).tolist()
    ['no', 'yes']
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        fit_intercept: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
        solver: str | Method = "l-bfgs",
        tol: float = 1e-4,
        max_iter: int = 1000,
        learning_rate_init: float | None = None,
        batch_size: int | str = "auto",
        random_state: RandomStateLike = 0,
    ) -> None:
        self.C, self.fit_intercept, self.class_weight = C, fit_intercept, class_weight
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.learning_rate_init, self.batch_size = learning_rate_init, batch_size
        self.random_state = random_state

    @one_blas_thread()
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : array_like
            The labels, of at least two classes.
        sample_weight : array_like of shape (n_samples,), optional
            A non-negative weight for each sample, which counts as so many copies of it.

        Returns
        -------
        self
            The fitted estimator.
        """
        # A NaN in X shows in the loss, which saves a pass over the data.
        X, y = self._read(X, y, ensure_all_finite=False)
        X, y, weights = weighted_rows(X, y, sample_weight)
        if y.dtype.kind not in "iub":
            check_classification_targets(y)
        # With counts, NumPy sorts, which is quicker than the hashing of a plain `unique`.
        self.classes_ = np.sort(np.unique_counts(y).values)
        if len(self.classes_) < 2:
            raise ValueError(f"y needs at least two classes, but has one class, {y[0]!r}.")
        labels, is_binary = np.searchsorted(self.classes_, y), len(self.classes_) == 2
        data, rows = [X, labels[:, None].astype(float) if is_binary else labels], float(len(y))
        if self.class_weight is not None:
            of_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
            if weights is not None and self.class_weight == "balanced":
                totals = np.bincount(labels, weights)
                of_class = totals.mean() / totals
            weights = of_class[labels] * (1.0 if weights is None else weights)
        if weights is not None:
            data, rows = [*data, weights / weights.mean()], weights.sum()
        network = Network(
            "identity",
            binary_cross_entropy if is_binary else cross_entropy,
            1 / numbers("a number above 0", lambda C: C > 0).check("C", self.C),
            float(rows),
            FLAG.check("fit_intercept", self.fit_intercept),
        )
        start, options = _zeros(X, 1 if is_binary else len(self.classes_)), {}
        if not (is_sparse(X) or X.shape[1] > _MOST_WHITENED or is_stochastic(self._method())):
            network, start = self._prepare(network, tuple(data), labels, start)
            options["curvature"] = 1.0
        W, self.intercept_ = self._solve(network, tuple(data), start, **options)
        self.coef_ = W.T.copy()
        return self

    def _prepare(
        self, network: Network, data: tuple[Any, ...], labels: Any, start: Layers
    ) -> tuple[Network, Layers]:
        """Return the preconditioned network, and a start in its variables.

        Each step is a pass over all the rows, so a Hessian and a warm start from a subsample save
        most of the time.
        """
        rows, features = data[0].shape
        count = min(rows, _SAMPLED * max(features, 40))
        chosen = np.sort(np.random.default_rng(0).choice(rows, count, replace=False, shuffle=False))
        sample, counts = tuple(part[chosen] for part in data), np.bincount(labels[chosen])
        assert_all_finite(sample[0], input_name="X")
        is_representative = len(counts) == len(self.classes_) and counts.min() > 5 * features
        if rows < 5 * count or not is_representative:
            return _preconditioned(network, sample, start), start
        trial = _preconditioned(network, tuple(part[::4] for part in sample), start)
        options = {"epochs": _TRIAL_STEPS, "curvature": 1.0, "gtol": 1e-2, "batch_size": count // 4}
        layers = trial.actual(self._train(trial, start, sample, LBFGS(), **options).x)
        network = _preconditioned(network, sample, layers)
        assert network.basis is not None
        solved: Any = np.linalg.solve(network.basis, np.vstack(layers[0]))
        return network, [(solved[:-1], solved[-1])]

    def decision_function(self, X: MatrixLike) -> Floats:
        """Return the logits.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray
            A column for each class. With two classes, only the logit of the second.
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Return the probabilities of the classes.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray
            A row for each sample, and a column for each of `classes_`.
        """
        return probabilities(self._scores(X))

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray
            A row for each sample, and a column for each of `classes_`.
        """
        return np.log(self.predict_proba(X))

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict the labels.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray
            The most probable label of each sample.
        """
        chosen = likeliest(self._scores(X))
        return self.classes_[chosen]


def _zeros(X: Any, units: int) -> Layers:
    return [(np.zeros((X.shape[1], units)), np.zeros(units))]


def _preconditioned(network: Network, sample: tuple[Any, ...], layers: Layers) -> Network:
    """Precondition `network` by the inverse square root of a subsample's Hessian at `layers`."""
    X, _, *weights = sample
    p = probabilities(outputs(layers, X, "identity"))
    variance, weight = np.mean(p * (1 - p), axis=1), weights[0] if weights else 1.0
    variance = (variance + 0.05 * np.mean(variance * weight)) * weight / len(X)
    A = np.column_stack([X, np.full(len(X), float(network.has_biases))])
    A *= np.sqrt(variance)[:, None]
    H = A.T @ A + np.diag([network.alpha / network.rows] * X.shape[1] + [0])
    units = np.sqrt(H.diagonal() + (H.diagonal() == 0))
    eigenvalues, vectors = np.linalg.eigh(H / units / units[:, None])
    # A direction without curvature in the subsample may have some in the other rows.
    eigenvalues = np.where(eigenvalues > 1e-12, eigenvalues, 1.0)
    return replace(network, basis=(vectors / np.sqrt(eigenvalues)) @ vectors.T / units[:, None])
