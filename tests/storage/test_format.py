"""Results and estimators pickle as versioned plain data."""

import copy
import io
import json
import pickle
import pickletools
from functools import cache, partial

import joblib
import numpy as np
import pytest
from sklearn.base import clone

import talweg as tw
from talweg import storage
from talweg.estimators import MLPRegressor
from talweg.inference.fitted import FittedParameters
from talweg.inference.regions import ConfidenceRegions
from talweg.learn import result as training
from talweg.methods.stored import STOP
from talweg.storage import legacy
from talweg.verdict.verdict import Test
from tests.storage import cases
from tests.storage.cases import CASES, START, T, X, Y, leaves, steps

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def keyword_decay(x, *, a=1.0, k=1.0):
    return cases.decay(x, a, k)


def fails_beyond_one(x, limit):
    if limit > 1:
        raise tw.DomainError("beyond")
    return x[0] ** 2


class OwnRegressor(MLPRegressor):
    pass


class OwnFit(tw.Fit):
    pass


ALL = CASES | {
    "robust fit": (lambda: tw.fit(cases.DECAY, T, Y, loss="cauchy"), cases.fitted),
    "fit by keywords": (lambda: tw.fit(keyword_decay, T, Y, {"a": 1, "k": 1}), cases.fitted),
    "fit of a partial": (lambda: tw.fit(partial(cases.decay, k=1), T, Y, [1]), cases.fitted),
    "fit with errors in x": (
        lambda: tw.fit(cases.DECAY, T, Y, sigma_x=0.1),
        lambda f: [*cases.fitted(f), f.x_shifts],
    ),
    "complex fit": (
        lambda: tw.fit("a*exp(-k*x) + j*b", T, Y + 1j, [1, 1, 1]),
        lambda f: [f.params, f.r_squared, f.predict(T).view(float), f.residuals.view(float)],
    ),
    "likelihood": (
        lambda: tw.fit_likelihood(
            "a - 9*log(a) + (b - 1)^2", {"a": 5, "b": 0, "c": 0}, tied={"c": "a*b"}
        ),
        lambda f: [f.params, f.errors, f.message, f.intervals(profile=True)],
    ),
    "fit with ties": (lambda: tw.fit(cases.DECAY, T, Y, tied={"k": "a/4"}), cases.fitted),
    "diagnosis": (lambda: tw.diagnose(cases.VALLEY, [1, 1], constraints="x <= 0"), cases.solved),
    "root": (lambda: tw.root(lambda x: x**2 - 2, [1]), lambda r: [*cases.solved(r), r.qtf]),
    "scalar": (lambda: tw.minimize_scalar("(x-1)^2"), cases.solved),
    "batch with errors": (
        lambda: tw.minimize_many(fails_beyond_one, [1], tw.Each([0.0, 2.0])),
        lambda b: [b.verdict, repr(b.exceptions)],
    ),
}


@cache
def made(name):
    return ALL[name][0]()


def reopened(item):
    return pickle.loads(pickle.dumps(item))


def globals_in(item):
    """Return the modules and names that a pickle refers to. Protocol 3 spells each one out."""
    operations = pickletools.genops(pickle.dumps(item, 3))
    return {argument for code, argument, _ in operations if code.name == "GLOBAL"}


@pytest.mark.parametrize("name", ALL)
def test_a_pickle_names_nothing_of_ours_but_restore(name):
    ours = {found for found in globals_in(made(name)) if found.startswith("talweg")}
    assert ours == {"talweg.storage restore"}


@pytest.mark.parametrize("twin_of", [reopened, copy.copy, copy.deepcopy])
@pytest.mark.parametrize("name", ALL)
def test_a_twin_reads_the_same(name, twin_of):
    original, read = made(name), ALL[name][1]
    twin = twin_of(original)
    assert type(twin) is type(original) and repr(twin) == repr(original)
    np.testing.assert_equal(leaves(read(twin)), leaves(read(original)))
    if isinstance(original, tw.BaseResult):
        assert json.dumps(twin.to_json(), allow_nan=False) == json.dumps(original.to_json())


@pytest.mark.parametrize("name", ALL)
def test_every_attribute_of_ours_is_in_a_schema(name):
    """One that is new or renamed would otherwise enter the format unnoticed."""
    result = made(name)
    known = {"note", "hess_inv", *getattr(result, "extras", ())}
    for item in (result, getattr(result, "finding", None)):
        if isinstance(item, storage.Stored):
            assert item._store()["attributes"].keys() <= known


def test_the_names_and_words_of_version_1_keep_their_meaning():
    assert set(tw.Finding._schema.attributes) <= {*dir(tw.Finding), "verdict", "run"}
    assert [STOP.store(STOP.restore(word)) for word in legacy._STOPS] == legacy._STOPS
    tests = "KKT,reduced Hessian,Lanczos,Gauss-Newton model,noise,profiles,kinks,steps"
    assert set(tests.split(",")) <= set(Test)


def test_every_result_is_exported_and_has_a_case():
    def family(cls):
        return {cls}.union(*map(family, cls.__subclasses__()))

    exported = {getattr(tw, name) for name in tw.__all__}
    ours = {cls for cls in family(tw.BaseResult) if cls.__module__.startswith("talweg.")}
    ours = {cls for cls in ours if not issubclass(cls, dict)}  # What `__class__` makes up.
    assert ours - {FittedParameters, ConfidenceRegions} <= exported  # The layers of `Estimate`.
    assert {cls for cls in ours if hasattr(cls, "_kind")} <= {type(made(name)) for name in ALL}


@pytest.mark.parametrize("name", ["solved", "fit", "fits", "batch", "training", "completion"])
def test_every_result_has_every_view(name):
    result = made(name)
    assert all(type(label) is type(text) is str for label, text in result.summary())
    assert "mathjax_ignore" in result._repr_html_() and result.to_json()["version"] == 1


def test_a_newer_version_is_refused():
    restore, (kind, version, data) = made("fit").__reduce__()
    assert restore is storage.restore and (kind, version) == ("Fit", 1)
    with pytest.raises(ValueError, match="Fit was pickled by a newer Talweg"):
        restore(kind, version + 1, data)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("unfinished", "own"))])
def test_a_pickled_run_goes_on_bit_for_bit(name):
    first = made(name)
    assert np.array_equal(steps(None, reopened(first), 3).x, steps(None, first, 3).x)


@pytest.mark.parametrize("method", [tw.Adam(lr=0.1), tw.BFGS(), tw.NelderMead()], ids=repr)
def test_a_run_whose_memory_is_laid_out_anew_restarts_from_x(method, monkeypatch):
    first = steps(method, START, 3)
    stored = pickle.dumps(first)
    monkeypatch.setattr(type(method), "memory_version", method.memory_version + 1)
    opened = pickle.loads(stored)
    np.testing.assert_equal(leaves(cases.solved(opened)), leaves(cases.solved(first)))
    assert np.array_equal(steps(None, opened, 3).x, steps(method, first.x, 3).x)


def test_so_does_a_training(monkeypatch):
    first = made("training")
    stored = pickle.dumps(first)
    assert np.array_equal(cases.train(pickle.loads(stored), None).x, cases.train(first, None).x)
    monkeypatch.setattr(training, "MEMORY_VERSION", training.MEMORY_VERSION + 1)
    assert np.array_equal(cases.train(pickle.loads(stored), None).x, cases.train(first.x, "adam").x)


def test_subclasses_and_attributes_of_the_user_are_kept():
    fit = copy.copy(made("fit"))
    fit.__class__, fit._sample = OwnFit, "B"
    assert type(reopened(fit)) is OwnFit and reopened(fit)._sample == "B"
    model = OwnRegressor(2, max_iter=2).fit(X, Y)
    assert type(reopened(model)) is OwnRegressor
    assert np.array_equal(reopened(model).predict(X), model.predict(X))


def test_an_estimator_goes_through_joblib_and_learns_on():
    model, file = MLPRegressor(2, solver=tw.Adam(lr=0.1), random_state=0), io.BytesIO()
    joblib.dump(clone(reopened(model)).partial_fit(X, Y), file)
    opened = joblib.load(io.BytesIO(file.getvalue())).partial_fit(X, Y)
    assert np.array_equal(opened.predict(X), model.partial_fit(X, Y).partial_fit(X, Y).predict(X))


def test_a_study_with_a_compiled_problem_says_why_it_cannot_be_pickled():
    with pytest.raises(TypeError, match="Comparison cannot be pickled"):
        pickle.dumps(tw.compare(cases.VALLEY, START, ["bfgs"]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: tw.minimize(cases.VALLEY, START, options={"record": True}).history,
        lambda: made("training").history,
        lambda: made("global").minima[0],
        lambda: tw.Each([1, 2], axes=1),
        lambda: tw.Verdict.SADDLE,
        lambda: tw.Adam(lr=0.5),
        lambda: tw.GradientDescent(L=2.0),
        lambda: tw.NES(seed=None),
        lambda: tw.UpdateRule(max, lr=0.5),
        tw.SQP,
    ],
)
def test_a_part_pickled_alone_names_nothing_of_ours_but_restore(make):
    part = make()
    assert {g for g in globals_in(part) if g.startswith("talweg")} == {"talweg.storage restore"}
    for twin in (reopened(part), copy.copy(part), copy.deepcopy(part)):
        assert type(twin) is type(part) and repr(twin) == repr(part)
        np.testing.assert_equal(twin.__reduce_ex__(4)[1], part.__reduce_ex__(4)[1])
