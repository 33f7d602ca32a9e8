"""A training that is killed and resumed ends where an unbroken one does."""

import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import talweg as tw
from talweg.learn.archive import write_archive

SAMPLE = Path(__file__).parent / "samples" / "checkpoint-1.npz"
X = np.arange(300.0).reshape(100, 3) * 37 % 11 / 8 - 0.5
y = X[:, 0] * X[:, 1]


def loss(p, X, y):
    return np.mean((np.tanh(X @ p["W"]) @ p["v"] - y) ** 2)


def train(epochs, function=loss, data=(X, y), **options):
    start = {"W": np.arange(12).reshape(3, 4) % 5 / 4 - 0.5, "v": np.zeros(4)}
    options = {"batch_size": 7, "validation": 0.2, "patience": 10**6, "lr": 0.01} | options
    return tw.train(function, start, data, epochs=epochs, **options)


def assert_same(a, b):
    assert all(np.array_equal(a.x[name], b.x[name]) for name in a.x)
    assert np.array_equal(a.history.loss, b.history.loss)
    assert (a.fun, a.validation_loss, a.nit) == (b.fun, b.validation_loss, b.nit)


def test_a_killed_process_resumes_bit_for_bit(tmp_path):
    path = tmp_path / "run.npz"
    code = (
        "from test_checkpoints import *; train(10**9, checkpoint=sys.argv[1], checkpoint_every=0)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with subprocess.Popen([sys.executable, "-c", code, path], env=environment) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(0.05)
        process.kill()
    resumed = train(1000, checkpoint=path)
    assert "resumed" in resumed.message
    assert_same(resumed, train(1000))


@pytest.mark.parametrize("options", [{"dtype": "float32"}, {"replace": True, "method": "nesterov"}])
def test_a_training_resumes_in_the_middle_of_an_epoch(tmp_path, options):
    path = tmp_path / "run.npz"
    for _ in range(3):
        assert train(9, checkpoint=path, maxtime=0, **options).epochs < 2
    assert_same(train(9, checkpoint=path, **options), train(9, **options))


def test_a_drawn_seed_is_kept(tmp_path):
    first = train(3, seed=None, checkpoint=tmp_path / "run")
    assert_same(train(3, seed=None, checkpoint=tmp_path / "run"), first)


def test_version_1_opens(tmp_path):
    resumed = train(6, checkpoint=shutil.copy(SAMPLE, tmp_path))
    assert "at step 36" in resumed.message
    np.testing.assert_allclose(resumed.history.loss, train(6).history.loss, rtol=1e-9)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"lr": 0.02}, "lr=0.01, not 0.02"),
        ({"method": "adamw"}, "method='adam'"),
        ({"batch_size": 8}, "batch_size=7"),
        ({"data": (X, -y)}, "other (data|validation)"),
        ({"function": lambda *a: 2 * loss(*a)}, "another loss"),
        ({"epochs": 2}, "3 epochs done"),
    ],
)
def test_the_checkpoint_of_another_training_is_refused(tmp_path, change, words):
    path = shutil.copy(SAMPLE, tmp_path)
    with pytest.raises(ValueError, match=f"checkpoint-1.npz.*{words}"):
        train(**{"epochs": 6, "checkpoint": path} | change)


def test_a_damaged_or_foreign_file_is_refused_by_name_and_left_alone(tmp_path):
    whole, path = SAMPLE.read_bytes(), tmp_path / "odd.npz"
    contents = [b"", whole[:20], whole[:-30], whole[:1000] + b"?" + whole[1001:], pickle.dumps(X)]
    for write in (
        lambda: np.savez(path, X=X),
        lambda: np.savez(path, header=np.array([{}])),
        lambda: write_archive(path, "model", 1, {}, {}),
        lambda: write_archive(path, "checkpoint", 2, {}, {}),
        lambda: write_archive(path, "checkpoint", 1, {}, {}),
    ):
        write()
        contents.append(path.read_bytes())
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"odd\.npz is"):
            train(6, checkpoint=path)
        assert path.read_bytes() == content
