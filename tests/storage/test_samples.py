"""What earlier versions stored opens whole.

A failure here means that a change has broken what users stored. If it renamed an attribute, keep
the key in its `Schema`. If it changed a class that `storage.legacy` names, give the class a new
name too, so that old pickles get a stand-in. If it changed a method's memory, raise the method's
`memory_version`.
"""

import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import talweg as tw
from talweg.storage import legacy
from tests.storage import cases
from tests.storage.cases import CASES, PARTS, START, T, X, leaves, steps

pytestmark = pytest.mark.filterwarnings("ignore:This result was pickled without")

SAMPLES = Path(__file__).parents[1] / "samples"


def contents(name):
    with zipfile.ZipFile(SAMPLES / f"{name}.zip") as archive:
        return {member: archive.read(member) for member in archive.namelist()}


RELEASE, FORMAT_1 = contents("release-0.1"), contents("format-1")


class AllRenamed(pickle.Unpickler):
    """Opens a pickle as if no module or internal class of the release were left."""

    def find_class(self, module, name):
        if module.startswith("talweg.") and not module.startswith("talweg.estimators"):
            return legacy.look_up(module, name)
        return super().find_class(module, name)


def all_renamed(stored):
    return AllRenamed(io.BytesIO(stored)).load()


def assert_reads(opened, samples, name):
    expected = json.loads(samples["readings.json"])[name]
    expected = [e if type(e) is str else pytest.approx(e, 1e-6, nan_ok=True) for e in expected]
    assert leaves((CASES | PARTS)[name][1](opened)) == expected
    assert repr(opened)


@pytest.mark.parametrize("load", [pickle.loads, all_renamed])
@pytest.mark.parametrize("name", CASES | PARTS)
def test_a_pickle_of_the_release_opens(name, load):
    opened = load(RELEASE[name])
    if name in CASES:
        stored = pickle.dumps(opened, 3)
        assert stored.count(b"talweg.") == stored.count(b"talweg.storage\nrestore")
        assert_reads(pickle.loads(stored), RELEASE, name)
    assert_reads(opened, RELEASE, name)


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_of_version_1_opens(name):
    assert_reads(pickle.loads(FORMAT_1[name]), FORMAT_1, name)


@pytest.mark.parametrize("samples", [RELEASE, FORMAT_1], ids=["release", "format 1"])
@pytest.mark.parametrize("method", [*cases.METHODS, "default"])
def test_a_stored_run_goes_on_or_restarts(method, samples):
    stored = pickle.loads(samples[f"unfinished {method}"])
    method = None if method == "default" else method
    start = steps(method, START, 3) if stored.run.progress.started else stored.x
    np.testing.assert_allclose(steps(None, stored, 3).x, steps(method, start, 3).x, rtol=1e-6)


@pytest.mark.parametrize("samples", [RELEASE, FORMAT_1], ids=["release", "format 1"])
def test_a_stored_training_goes_on(samples):
    stored, fresh = pickle.loads(samples["training"]), CASES["training"][0]()
    assert stored.history.nit.tolist() == list(range(len(stored.history.x)))
    np.testing.assert_allclose(cases.train(stored, None).x, cases.train(fresh, None).x)


def test_a_success_that_the_release_never_tested_is_none():
    for name, verdict in [("training", "budget"), ("training on all data", "unverified")]:
        training = pickle.loads(RELEASE[name])
        assert training.verdict is tw.Verdict(verdict) and training.completed
        assert not training.success
    exact, inexact = (pickle.loads(RELEASE[name]) for name in ("completion", "inexact completion"))
    assert exact.verdict is tw.Verdict.MINIMUM and exact.success
    assert inexact.verdict is tw.Verdict.UNVERIFIED and not inexact.success


def test_the_messages_of_the_release_keep_their_evidence():
    assert "minimum of the squares" in pickle.loads(RELEASE["squares"]).message
    assert "Active: x + y <= 1" in pickle.loads(RELEASE["constrained"]).message
    assert "cannot all hold" in pickle.loads(RELEASE["infeasible"]).message


def adam_again(result):
    return tw.minimize("(x-1)^2 + 5(y-x)^2", result, options={"maxiter": 20}).x


FILES = {
    "result": lambda r: [r.x, r.fun, r.success, r.nfev, r.hess_inv, len(r.message) > 0],
    "unfinished": lambda r: [r.history.fun, r.verdict == "budget", adam_again(r)],
    "constrained": lambda r: [r.x, r.multipliers],
    "squares": lambda r: [r.x, r.cost, r.jac],
    "fit": lambda f: [f.covariance, f.params["k"], f.predict(T), f.residuals, f.band(T)],
    "fits": lambda f: [f.x, f.stderr, f.success],
    "batch": lambda b: [b.x, b.verdict == "minimum"],
    "global": lambda r: [r.fun, [m.x for m in r.minima]],
    "training": lambda t: [t.x, t.fun],
    "network": lambda m: [m.predict(X)],
    "logistic": lambda m: [m.predict_proba(X)],
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_the_release_opens(name):
    folder = SAMPLES / "release-0.1"
    opened = pickle.loads((folder / f"{name}.pickle").read_bytes())
    expected = json.loads((folder / "expected.json").read_text())[name]
    np.testing.assert_allclose(leaves(FILES[name](opened)), expected, rtol=1e-5, atol=1e-7)


def test_the_hook_is_light_and_answers_only_for_the_names_of_the_release():
    code = """if True:
        import importlib.util, pickle, sys, talweg
        assert "numpy" not in sys.modules
        assert importlib.util.find_spec("talweg.no_such_module") is None
        import talweg.many.result, talweg.verdict.finding as finding
        assert not hasattr(talweg.many.result, "Report") and not hasattr(finding, "Other")
        assert type(finding.__loader__) is type(talweg.__loader__)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("load", [pickle.loads, all_renamed])
def test_the_tables_of_the_release_open(load):
    for table, text in load((SAMPLES / "release-0.1" / "tables.pickle").read_bytes()):
        assert type(table) is tw.Table and table.to_markdown() == text
