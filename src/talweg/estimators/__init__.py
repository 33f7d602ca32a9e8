"""Networks and linear models with scikit-learn's interface, trained by any of Talweg's methods."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "talweg.estimators needs scikit-learn. Install it with: pip install scikit-learn",
        name="sklearn",
    )

from talweg.estimators.linear import LinearRegression, LogisticRegression
from talweg.estimators.perceptrons import MLPClassifier, MLPRegressor

__all__ = ["LinearRegression", "LogisticRegression", "MLPClassifier", "MLPRegressor"]
