"""Multilayer perceptrons."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target, unique_labels
from sklearn.utils.validation import column_or_1d

from talweg.estimators.base import (
    Classifier,
    Estimator,
    MatrixLike,
    RandomStateLike,
    Regressor,
    weighted_rows,
)
from talweg.learn.config import is_stochastic
from talweg.learn.network import (
    ACTIVATIONS,
    Network,
    binary_cross_entropy,
    cross_entropy,
    initial_layers,
    likeliest,
    predictions,
    probabilities,
    sigmoid,
    squared_error,
)
from talweg.learn.result import Report, Training
from talweg.methods.first_order.adam import Adam
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.momentum import Momentum, Nesterov
from talweg.methods.first_order.schedules import SCHEDULES
from talweg.methods.method import Method
from talweg.methods.options import NOT_NEGATIVE, one_of, whole
from talweg.native.kernel import Floats
from talweg.trace.libraries import is_sparse
from talweg.verdict.verdict import Verdict

_MIN_LEARNING_RATE = 1e-6  # The floor of the "adaptive" learning rate.


class _Perceptron(Estimator):
    coefs_: list[Floats]
    intercepts_: list[Floats]
    n_outputs_: int
    training_: Training

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100,),
        activation: str = "relu",
        *,
        solver: str | Method = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float | None = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: RandomStateLike = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
    ) -> None:
        self.hidden_layer_sizes, self.activation = hidden_layer_sizes, activation
        self.solver, self.alpha, self.batch_size = solver, alpha, batch_size
        self.learning_rate, self.learning_rate_init = learning_rate, learning_rate_init
        self.power_t, self.max_iter, self.shuffle = power_t, max_iter, shuffle
        self.random_state, self.tol, self.verbose = random_state, tol, verbose
        self.warm_start, self.momentum = warm_start, momentum
        self.nesterovs_momentum, self.early_stopping = nesterovs_momentum, early_stopping
        self.validation_fraction, self.n_iter_no_change = validation_fraction, n_iter_no_change
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def _method(self) -> Method:
        method = super()._method()
        if not isinstance(self.solver, str) or not isinstance(method, FirstOrder):
            return method
        if self.solver == "sgd" and self.momentum and method.rate:
            method = (Nesterov if self.nesterovs_momentum else Momentum)(method.rate)
        if isinstance(method, Momentum):
            method = replace(method, momentum=self.momentum)
        elif isinstance(method, Adam):
            method = replace(method, betas=(self.beta_1, self.beta_2), eps=self.epsilon)
        is_talweg_schedule = self.learning_rate in SCHEDULES[1:]
        return replace(method, schedule=self.learning_rate) if is_talweg_schedule else method

    def _is_stochastic(self) -> bool:
        try:
            return is_stochastic(self._method())
        except (TypeError, ValueError):
            return True  # `fit` says what is wrong.

    def _is_fresh(self, is_partial: bool) -> bool:
        return not (hasattr(self, "coefs_") and (is_partial or self.warm_start))

    def _learn(
        self,
        X: Any,
        y: Any,
        weights: Floats | None,
        error: Callable[..., Any],
        units: int,
        is_partial: bool,
    ) -> Self:
        """Train on targets as `error` takes them, for one epoch if it `is_partial`."""
        activation = one_of(*ACTIVATIONS).check("activation", self.activation)
        one_of(*SCHEDULES, "invscaling", "adaptive").check("learning_rate", self.learning_rate)
        sizes = np.ravel(self.hidden_layer_sizes)
        hidden = [whole(1).check("hidden_layer_sizes", size) for size in sizes]
        method, seed = self._method(), self._seed()
        if self._is_fresh(is_partial):
            random = np.random.default_rng([seed, 2])
            start: Any = initial_layers([X.shape[1], *hidden, units], activation, random)
            self.loss_curve_: list[float] = []
        elif units != self.n_outputs_:
            raise ValueError(f"y needs {units} outputs, but the network has {self.n_outputs_}.")
        else:
            start = list(zip(self.coefs_, self.intercepts_))
            start = replace(self.training_, x=start) if is_partial else start
        # As in scikit-learn, a stochastic solver applies the whole penalty to each minibatch.
        rows = 0 if is_stochastic(method) else len(y)
        alpha, data = NOT_NEGATIVE.check("alpha", self.alpha), [X, y]
        if weights is not None:  # The penalty is divided by the total weight, in place of the rows.
            alpha /= float(weights.mean())
            data.append((weights / weights.mean()).astype(X.dtype))
        network = Network(activation, error, alpha, rows)
        left, done = 1 if is_partial else self.max_iter, len(self.loss_curve_)
        while True:
            options = self._options(method, len(y), is_partial) | {"seed": seed}
            options["epochs"] = whole(1).check("max_iter", left)
            start = self._train(network, start, tuple(data), method, **options)
            self.loss_curve_ += start.history.loss.tolist()
            left -= start.epochs
            rate = method.rate if isinstance(method, FirstOrder) and is_stochastic(method) else 0.0
            has_stalled = start.verdict is Verdict.STALLED and left > 0
            if not (self.learning_rate == "adaptive" and has_stalled and rate > _MIN_LEARNING_RATE):
                break
            method = replace(method, lr=rate / 5)  # type: ignore[call-arg]
        self.training_, self.loss_ = start, start.fun
        self.coefs_, self.intercepts_ = (list(parts) for parts in zip(*start.x))
        self.n_iter_ = len(self.loss_curve_) - (0 if is_partial else done)
        self.n_layers_, self.n_outputs_ = len(self.coefs_) + 1, units
        if not is_partial:
            self._warn_if_unfinished(start)
        return self

    def _options(self, method: Method, rows: int, is_partial: bool) -> dict[str, Any]:
        options: dict[str, Any] = {"shuffle": self.shuffle}
        validates = self.early_stopping and not is_partial
        if validates:
            options["validation"] = self.validation_fraction
        if validates or is_stochastic(method):
            patience = whole(1).check("n_iter_no_change", self.n_iter_no_change) + 1
            options |= {"patience": patience, "min_delta": self.tol}
        if self.learning_rate == "invscaling" and is_stochastic(method):
            done = len(self.loss_curve_)
            options["schedule"] = lambda epoch: ((done + epoch) * rows + 1) ** -self.power_t
        return options | {"callback": _print_report if self.verbose else None}

    def _outputs(self, X: Any) -> Floats:
        X = self._read_to_predict(X)
        return predictions(list(zip(self.coefs_, self.intercepts_)), X, self.activation.lower())


def _print_report(report: Report) -> None:
    print(f"Iteration {report.epoch}, loss = {report.loss:.8f}")


class MLPClassifier(Classifier, _Perceptron):
    """A multilayer perceptron for binary, multiclass and multilabel classification.

    It takes the parameters of `sklearn.neural_network.MLPClassifier`, except `max_fun`.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default (100,)
        The units in each hidden layer.
    activation : {"relu", "tanh", "logistic", "identity"}, default "relu"
        The activation function of the hidden layers.
    solver : str or Method, default "adam"
        Any of Talweg's methods. A name takes its options from this estimator, and an object has
        its own.
    alpha : float, default 1e-4
        The strength of the L2 penalty on the weights.
    batch_size : int or "auto", default "auto"
        The rows in a minibatch of a stochastic solver. "auto" is 200.
    learning_rate : str, default "constant"
        The learning-rate schedule of any stochastic solver: "invscaling", "adaptive", or one of
        Talweg's, such as "cosine".
    learning_rate_init : float or None, default 1e-3
        The initial learning rate. None leaves it to the solver.
    power_t : float, default 0.5
        The exponent of the "invscaling" schedule.
    max_iter : int, default 200
        The limit on the epochs.
    shuffle : bool, default True
        Whether to shuffle the rows for each epoch.
    random_state : int, RandomState or None, default None
        The seed for the initial weights, the shuffling and the validation split.
    tol : float, default 1e-4
        The smallest decrease of the loss that counts as an improvement, and the gradient
        tolerance of a full-batch solver.
    verbose : bool, default False
        Whether to print the loss after each epoch.
    warm_start : bool, default False
        Whether `fit` starts from the weights of the previous fit.
    momentum : float, default 0.9
        The momentum of "sgd", "momentum" and "nesterov".
    nesterovs_momentum : bool, default True
        Whether "sgd" uses Nesterov's momentum.
    early_stopping : bool, default False
        Whether to stop by the validation loss. scikit-learn monitors the score instead.
    validation_fraction : float, default 0.1
        The fraction of the rows that early stopping holds out.
    beta_1, beta_2, epsilon : float, default 0.9, 0.999 and 1e-8
        Adam's decay rates of the two moments, and the term added to its denominator.
    n_iter_no_change : int, default 10
        Training stops once more epochs than this bring no improvement.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    coefs_, intercepts_ : list of ndarray
        The weights and the biases of each layer.
    loss_curve_ : list of float
        The training loss of each epoch.
    n_iter_ : int
        The number of epochs.
    training_ : Training
        The result of `talweg.train`.

    Examples
    --------
    >>> from talweg.estimators import MLPClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> MLPClassifier(8, "tanh", solver="l-bfgs", random_state=0).fit(X, y).predict(X)
    array([0, 1, 1, 0])
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : array_like
            The labels, or a binary matrix with a column for each label.
        sample_weight : array_like of shape (n_samples,), optional
            A non-negative weight for each sample, which counts as so many copies of it.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, None, is_partial=False)

    @available_if(_Perceptron._is_stochastic)
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for one more epoch, keeping the optimiser state.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : array_like
            The labels, or a binary matrix with a column for each label.
        classes : array_like, optional
            All labels that will occur. The first call needs them.
        sample_weight : array_like of shape (n_samples,), optional
            A non-negative weight for each sample, which counts as so many copies of it.

        Returns
        -------
        self
            The fitted estimator.
        """
        if classes is None and self._is_fresh(is_partial=True):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._fit(X, y, sample_weight, classes, is_partial=True)

    def _fit(self, X: Any, y: Any, sample_weight: Any, classes: Any, is_partial: bool) -> Self:
        is_fresh = self._is_fresh(is_partial)
        X, y = self._read(X, y, multi_output=True, reset=is_fresh)
        check_classification_targets(y)
        self._is_multilabel = type_of_target(y) == "multilabel-indicator"
        if self._is_multilabel:
            y = y.toarray() if is_sparse(y) else y
            self.classes_, self._label_type = np.arange(y.shape[1]), y.dtype
            data = weighted_rows(X, y.astype(X.dtype), sample_weight)
            return self._learn(*data, binary_cross_entropy, y.shape[1], is_partial)
        y = column_or_1d(y, warn=True)
        if is_fresh:
            self.classes_ = unique_labels(y if classes is None else classes)
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes is {classes}, but was {self.classes_} before.")
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"y holds {unknown}, which is not among the classes {self.classes_}.")
        X, labels, weights = weighted_rows(X, np.searchsorted(self.classes_, y), sample_weight)
        if len(self.classes_) == 2:
            column = labels[:, None].astype(X.dtype)
            return self._learn(X, column, weights, binary_cross_entropy, 1, is_partial)
        return self._learn(X, labels, weights, cross_entropy, len(self.classes_), is_partial)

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
        scores = self._outputs(X)
        if len(self.classes_) == 1:
            return np.ones_like(scores)
        return sigmoid(scores) if self._is_multilabel else probabilities(scores)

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
        scores = self._outputs(X)
        if self._is_multilabel:
            return (scores > 0).astype(self._label_type)
        return self.classes_[likeliest(scores) * (len(self.classes_) > 1)]


class MLPRegressor(Regressor, _Perceptron):
    """A multilayer perceptron for regression, with the squared error as its loss.

    Its parameters are those of `MLPClassifier`. With the "identity" activation it is a linear
    network, whose loss is not convex in the weights.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default (100,)
        The units in each hidden layer.
    activation : {"relu", "tanh", "logistic", "identity"}, default "relu"
        The activation function of the hidden layers.
    solver : str or Method, default "adam"
        Any of Talweg's methods. A name takes its options from this estimator, and an object has
        its own.
    alpha : float, default 1e-4
        The strength of the L2 penalty on the weights.
    batch_size : int or "auto", default "auto"
        The rows in a minibatch of a stochastic solver. "auto" is 200.
    learning_rate : str, default "constant"
        The learning-rate schedule of any stochastic solver: "invscaling", "adaptive", or one of
        Talweg's, such as "cosine".
    learning_rate_init : float or None, default 1e-3
        The initial learning rate. None leaves it to the solver.
    power_t : float, default 0.5
        The exponent of the "invscaling" schedule.
    max_iter : int, default 200
        The limit on the epochs.
    shuffle : bool, default True
        Whether to shuffle the rows for each epoch.
    random_state : int, RandomState or None, default None
        The seed for the initial weights, the shuffling and the validation split.
    tol : float, default 1e-4
        The smallest decrease of the loss that counts as an improvement, and the gradient
        tolerance of a full-batch solver.
    verbose : bool, default False
        Whether to print the loss after each epoch.
    warm_start : bool, default False
        Whether `fit` starts from the weights of the previous fit.
    momentum : float, default 0.9
        The momentum of "sgd", "momentum" and "nesterov".
    nesterovs_momentum : bool, default True
        Whether "sgd" uses Nesterov's momentum.
    early_stopping : bool, default False
        Whether to stop by the validation loss. scikit-learn monitors the score instead.
    validation_fraction : float, default 0.1
        The fraction of the rows that early stopping holds out.
    beta_1, beta_2, epsilon : float, default 0.9, 0.999 and 1e-8
        Adam's decay rates of the two moments, and the term added to its denominator.
    n_iter_no_change : int, default 10
        Training stops once more epochs than this bring no improvement.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        The weights and the biases of each layer.
    loss_curve_ : list of float
        The training loss of each epoch.
    n_iter_ : int
        The number of epochs.
    training_ : Training
        The result of `talweg.train`.

    Examples
    --------
    >>> from talweg.estimators import MLPRegressor
    >>> model = MLPRegressor(3, "identity", solver="l-bfgs", alpha=0, tol=1e-9, random_state=0)
    >>> model.fit([[0], [1], [2]], [1, 3, 5]).predict([[10]]).round(4)
    array([21.])
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : array_like
            The targets, with a column for each output if there are several.
        sample_weight : array_like of shape (n_samples,), optional
            A non-negative weight for each sample, which counts as so many copies of it.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, is_partial=False)

    @available_if(_Perceptron._is_stochastic)
    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one more epoch, keeping the optimiser state.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : array_like
            The targets, with a column for each output if there are several.
        sample_weight : array_like of shape (n_samples,), optional
            A non-negative weight for each sample, which counts as so many copies of it.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, is_partial=True)

    def _fit(self, X: Any, y: Any, sample_weight: Any, is_partial: bool) -> Self:
        X, y = self._read(X, y, multi_output=True, y_numeric=True, reset=self._is_fresh(is_partial))
        Y = y.reshape(len(y), -1).astype(X.dtype)
        return self._learn(
            *weighted_rows(X, Y, sample_weight), squared_error, Y.shape[1], is_partial
        )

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
        values = self._outputs(X)
        return values[:, 0] if values.shape[1] == 1 else values
