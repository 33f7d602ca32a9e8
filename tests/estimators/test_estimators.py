"""The estimators, against scikit-learn's own checks and models."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, linear_model, neural_network
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import talweg as tw
from talweg.estimators import LinearRegression, LogisticRegression, MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
IRIS = datasets.load_iris(return_X_y=True)


@pytest.mark.parametrize(
    "estimator",
    [
        LinearRegression(),
        LogisticRegression(),
        MLPClassifier(5, learning_rate_init=0.05, max_iter=20),
        MLPRegressor(5, learning_rate_init=0.05, max_iter=50),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_check_estimator(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_sample_weights_are_those_of_scikit_learn(class_weight):
    (X, y), weights = IRIS, np.arange(150) % 7 * np.linspace(0.1, 2, 150)
    ours = LogisticRegression(tol=1e-9, class_weight=class_weight).fit(X, y, weights)
    totals = np.bincount(y, weights)
    weights = weights * ((totals.mean() / totals)[y] if class_weight else 1)
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


def test_digits_are_read_as_well_as_by_scikit_learn():
    X, y = datasets.load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0, stratify=y)
    settings = {"batch_size": 64, "learning_rate_init": 0.005, "max_iter": 40, "random_state": 0}
    ours, theirs = (
        kind((64,), **settings).fit(X, y).score(X_test, y_test)
        for kind in (MLPClassifier, neural_network.MLPClassifier)
    )
    assert ours >= max(0.97, theirs - 0.01)


def test_the_steps_are_those_of_scikit_learn():
    X, y = IRIS
    settings = {"solver": "sgd", "alpha": 0.1, "batch_size": 40, "shuffle": False, "max_iter": 3}
    ours = MLPClassifier((6, 5), "tanh", warm_start=True, **settings).fit(X, y)
    theirs = neural_network.MLPClassifier((6, 5), "tanh", warm_start=True, **settings).fit(X, y)
    theirs.coefs_ = [W.copy() for W in ours.coefs_]
    theirs.intercepts_ = [b.copy() for b in ours.intercepts_]
    np.testing.assert_allclose(ours.fit(X, y).predict_proba(X), theirs.fit(X, y).predict_proba(X))


@pytest.mark.parametrize("shape", [(200, 6), (5, 9)])
def test_linear_regression_agrees_with_lstsq_on_awkward_features(shape):
    X = RANDOM.normal(size=shape) * np.geomspace(1e-2, 1e3, shape[1])
    X[:, -1] = X[:, -2]
    Y = RANDOM.normal(size=(shape[0], 2))
    model = LinearRegression(fit_intercept=False).fit(X, Y)
    np.testing.assert_allclose(model.coef_.T, np.linalg.lstsq(X, Y)[0], atol=1e-8)


@pytest.mark.parametrize("solver", ["l-bfgs", "cg", tw.Adam(lr=0.05, schedule="cosine")])
def test_any_method_finds_the_line(solver):
    X, y = datasets.load_diabetes(return_X_y=True)
    model = LinearRegression(solver=solver, batch_size=len(y)).fit(X + 100, y)
    expected = linear_model.LinearRegression().fit(X + 100, y)
    np.testing.assert_allclose(model.predict(X + 100), expected.predict(X + 100), rtol=1e-2)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options", [{"C": 0.3}, {"class_weight": "balanced", "fit_intercept": False}]
)
def test_logistic_regression_has_the_minimum_of_scikit_learn(classes, options):
    X, y = IRIS[0][30:], IRIS[1][30:] % classes
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, **options).fit(X, y)
    for form in (X, sparse.csr_array(X)):
        ours = LogisticRegression(tol=1e-9, **options).fit(form, y)
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_a_grid_search_over_solvers_in_a_pipeline():
    model = make_pipeline(
        StandardScaler(), MLPClassifier(8, learning_rate_init=0.02, random_state=0)
    )
    grid = [
        {"mlpclassifier__solver": ["lbfgs", tw.Nesterov(lr=0.1)]},
        {"mlpclassifier__learning_rate": ["adaptive", "cosine"]},
        {"mlpclassifier__learning_rate": ["invscaling"], "mlpclassifier__power_t": [0.1]},
        {"mlpclassifier__early_stopping": [True]},
    ]
    search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(*IRIS)
    assert search.cv_results_["mean_test_score"].min() > 0.85


def test_partial_fits_add_up_to_a_fit():
    X, y = IRIS
    stepwise = MLPRegressor(5, batch_size=40, random_state=0)
    for _ in range(4):
        stepwise.partial_fit(X, y)
    whole = MLPRegressor(5, batch_size=40, random_state=0, max_iter=4).fit(X, y)
    assert np.array_equal(stepwise.predict(X), whole.predict(X))


def test_the_missing_extra_is_named():
    code = f"import sys; sys.path = {sys.path}; sys.modules['sklearn'] = None\n"
    code += "import talweg.estimators"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install scikit-learn" in run.stderr


def test_an_estimator_neither_pays_for_a_verdict_nor_claims_one(monkeypatch):
    monkeypatch.setattr("talweg.learn.full_batch.assess", None)
    training = LogisticRegression().fit(*IRIS).training_
    assert training.completed and not training.success and training.verdict == "unverified"
