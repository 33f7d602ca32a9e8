"""The base of the estimators: input validation, pickling, and the call of `train`."""

import warnings
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_random_state,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from talweg.errors import DomainError
from talweg.learn.config import is_stochastic, read_method
from talweg.learn.data.dataset import even_batch_size
from talweg.learn.network import Network
from talweg.learn.result import Training
from talweg.learn.train import train
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.method import Method
from talweg.methods.options import NOT_NEGATIVE, whole
from talweg.methods.registry import find_method
from talweg.methods.stored import METHOD
from talweg.native.kernel import Floats
from talweg.problem.masks import refuse_masked
from talweg.storage import VERSION, restore
from talweg.storage.schema import Data
from talweg.trace.libraries import is_sparse
from talweg.verdict.verdict import Verdict

MatrixLike: TypeAlias = ArrayLike | sparray | spmatrix
RandomStateLike: TypeAlias = int | np.random.RandomState | None

_DEFAULT_BATCH = 200
_DIVERGENCE_FACTOR = 1e3  # A loss that ends this many times above its first epoch's is an error.
_BLOCK = 1 << 19  # Activations in a block of a full batch, which tracing computes in NumPy.
_FEWEST_ROWS = 2000  # In a block, since each block costs a full-sized gradient.


def read_weights(given: Any, rows: int) -> Floats:
    """Return a weight for each row."""
    refuse_masked(given, "sample_weight")
    if np.isscalar(given):
        given = np.full(rows, given)
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    check_consistent_length(weights, np.empty(rows))
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must be flat, with none negative and not all zero.")
    return weights


def weighted_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Floats | None]:
    """Return the rows that have any weight, and their weights if there are any."""
    if sample_weight is None:
        return X, y, None
    weights = read_weights(sample_weight, X.shape[0])
    kept = np.flatnonzero(weights)
    return (X, y, weights) if len(kept) == len(weights) else (X[kept], y[kept], weights[kept])


class Regressor(RegressorMixin):
    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination of the predictions.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : array_like
            The true targets.
        sample_weight : array_like of shape (n_samples,), optional
            A weight for each sample.

        Returns
        -------
        float
            R², which is 1 for a perfect fit.
        """
        refuse_masked((y, sample_weight), "y or sample_weight")
        return super().score(X, y, sample_weight)


class Classifier(ClassifierMixin):
    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of the predictions.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : array_like
            The true targets.
        sample_weight : array_like of shape (n_samples,), optional
            A weight for each sample.

        Returns
        -------
        float
            The fraction of the labels that are predicted correctly.
        """
        refuse_masked((y, sample_weight), "y or sample_weight")
        return super().score(X, y, sample_weight)


class Estimator(BaseEstimator):
    """A model whose parameters are the layers of a network."""

    solver: str | Method
    learning_rate_init: float | None
    batch_size: int | str
    max_iter: int
    tol: float
    random_state: RandomStateLike

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not type(self).__module__.startswith("talweg."):
            return super().__reduce_ex__(protocol)  # A subclass may have a state of its own.
        data = vars(self) | {"solver": METHOD.store(self.solver)}
        return restore, (f"estimators.{type(self).__name__}", VERSION, data)

    def _restore(self, data: Data) -> None:
        self.__dict__.update(data, solver=METHOD.restore(data["solver"]))

    def _read(self, X: Any, *y: Any, **options: Any) -> Any:
        for name, given in zip("Xy", (X, *y)):
            refuse_masked(given, name)
        options = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)} | options
        return validate_data(self, X, *y, **options)

    def _read_to_predict(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._read(X, reset=False)

    def _method(self) -> Method:
        """Return the solver. A name takes its options from the estimator; an object has its own."""
        options = {}
        if isinstance(self.solver, str) and issubclass(find_method(self.solver), FirstOrder):
            options["lr"] = self.learning_rate_init
        return read_method(self.solver, options)[0]

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _train(
        self, network: Network, start: Any, data: tuple[Any, ...], method: Method, **options: Any
    ) -> Training:
        """Train `network`, and raise if that fails."""
        (X, *rest), tol = data, NOT_NEGATIVE.check("tol", self.tol)
        loss, rows = network.loss, X.shape[0]
        defaults = {"epochs": whole(1).check("max_iter", self.max_iter), "progress": False}
        defaults["verify"] = False  # scikit-learn's interface has no place for the verdict.
        if is_stochastic(method):
            size = _DEFAULT_BATCH if self.batch_size == "auto" else self.batch_size
            defaults |= {"batch_size": size, "patience": 11, "min_delta": tol, "dtype": X.dtype}
        elif is_sparse(X) and options.get("validation") is None:
            # Minibatches would be dense. As a constant of the loss, the matrix stays sparse.
            loss, data = lambda layers, *batch: network.loss(layers, X, *batch), tuple(rest)
            defaults |= {"gtol": tol}
        else:
            layers = start.x if isinstance(start, Training) else start
            widths = X.shape[1] + sum(len(biases) for _, biases in layers)
            size = even_batch_size(rows, max(_BLOCK // widths, _FEWEST_ROWS))
            defaults |= {"batch_size": size, "gtol": tol}
        try:
            result = train(loss, start, data, method, **defaults | options)
        except DomainError:
            assert_all_finite(X, input_name="X")
            raise
        first = result.history.loss[:1].sum()
        is_mild = result.fun < _DIVERGENCE_FACTOR * first
        if result.verdict is Verdict.DIVERGED and is_mild:
            warnings.warn(result.message, ConvergenceWarning, stacklevel=4)
        elif not result.completed:
            assert_all_finite(X, input_name="X")
            raise ValueError(f"The training failed. {result.message} Scaling the data may help.")
        return result

    def _warn_if_unfinished(self, result: Training) -> None:
        if result.verdict is Verdict.BUDGET:
            message = f"The loss was still decreasing after max_iter={self.max_iter} epochs."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
