"""What the estimators share: reading input, and training a network by a solver."""

import warnings
from typing import Any, SupportsIndex

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from talweg.errors import DomainError
from talweg.learn.data import even_size, is_sparse
from talweg.learn.network import Network
from talweg.learn.plan import is_stochastic, read_method
from talweg.learn.result import Training
from talweg.learn.train import train
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.method import Method
from talweg.methods.options import NOT_NEGATIVE, whole
from talweg.methods.registry import find_method
from talweg.methods.stored import METHOD
from talweg.problem.masks import refuse_masked
from talweg.storage import VERSION, restore
from talweg.storage.schema import Data
from talweg.verdict.verdict import Verdict

_USUAL_BATCH = 200
_BLOWN_UP = 1e3  # A loss that ends this many times above its first epoch's is an error.
_BLOCK = 1 << 19  # Numbers in a block of the whole data, which a trace works through in NumPy.
_FEWEST_ROWS = 2000  # Of a block, whose gradient is as large as the whole's.


class Regressor(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R², of the predictions for X."""
        refuse_masked((y, sample_weight), "y or sample_weight")
        return super().score(X, y, sample_weight)


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the labels y that are predicted correctly from X."""
        refuse_masked((y, sample_weight), "y or sample_weight")
        return super().score(X, y, sample_weight)


class Estimator(BaseEstimator):
    """A model whose parameters are the layers of a network."""

    solver: str | Method
    learning_rate_init: float | None
    batch_size: int | str
    max_iter: int
    tol: float
    random_state: Any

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
        """Return a training of `network`, unless it has failed."""
        (X, *rest), tol = data, NOT_NEGATIVE.check("tol", self.tol)
        loss, rows = network.loss, X.shape[0]
        usual = {"epochs": whole(1).check("max_iter", self.max_iter), "progress": False}
        usual["verify"] = False  # scikit-learn's interface has no place for the verdict.
        if is_stochastic(method):
            size = _USUAL_BATCH if self.batch_size == "auto" else self.batch_size
            usual |= {"batch_size": size, "patience": 11, "min_delta": tol, "dtype": X.dtype}
        elif is_sparse(X) and options.get("validation") is None:
            # Batches would be dense. As a constant of the loss, the matrix stays sparse.
            loss, data = lambda layers, *batch: network.loss(layers, X, *batch), tuple(rest)
            usual |= {"gtol": tol}
        else:
            layers = start.x if isinstance(start, Training) else start
            widths = X.shape[1] + sum(len(biases) for _, biases in layers)
            size = even_size(rows, max(_BLOCK // widths, _FEWEST_ROWS))
            usual |= {"batch_size": size, "gtol": tol}
        try:
            result = train(loss, start, data, method, **usual | options)
        except DomainError:
            assert_all_finite(X, input_name="X")
            raise
        first = result.history.loss[:1].sum()
        has_only_risen = result.verdict is Verdict.DIVERGED and result.fun < _BLOWN_UP * first
        if has_only_risen:
            warnings.warn(result.message, ConvergenceWarning, stacklevel=4)
        elif not result.completed:
            assert_all_finite(X, input_name="X")
            raise ValueError(f"The training failed. {result.message} Scaling the data may help.")
        return result

    def _warn_if_unfinished(self, result: Training) -> None:
        if result.verdict is Verdict.BUDGET:
            message = f"The loss was still falling after max_iter={self.max_iter} epochs."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
