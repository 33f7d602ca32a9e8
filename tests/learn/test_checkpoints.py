"""A training that is killed and resumed ends where an unbroken one does."""

import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import talweg as tw
from talweg.learn.archive import read_archive, write_archive
from talweg.learn.state import HEADER_FLOATS, TrainingState

SAMPLE = Path(__file__).parents[1] / "samples" / "checkpoint-1.npz"
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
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
        "from tests.learn.test_checkpoints import *;"
        "train(10**9, checkpoint=sys.argv[1], checkpoint_every=0)"
    )
    with subprocess.Popen([sys.executable, "-c", code, path], env=ENVIRONMENT) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(0.05)
        process.kill()
    resumed = train(1000, checkpoint=path)
    assert "resumed" in resumed.message
    assert_same(resumed, train(1000))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("options", [{"dtype": "float32"}, {"replace": True, "method": "nesterov"}])
def test_a_training_resumes_in_the_middle_of_an_epoch(tmp_path, options):
    path = tmp_path / "run.npz"
    for _ in range(3):
        assert train(9, checkpoint=path, maxtime=0, **options).epochs < 2
    assert_same(train(9, checkpoint=path, **options), train(9, **options))


def test_a_drawn_seed_is_kept(tmp_path):
    first = train(3, seed=None, checkpoint=tmp_path / "run")
    assert_same(train(3, seed=None, checkpoint=tmp_path / "run"), first)


def test_version_1_opens_and_becomes_version_2(tmp_path):
    resumed = train(6, checkpoint=(path := shutil.copy(SAMPLE, tmp_path)))
    assert "at step 36" in resumed.message
    np.testing.assert_allclose(resumed.history.loss, train(6).history.loss, rtol=1e-9)
    train(8, checkpoint=(fresh := tmp_path / "fresh.npz"))
    assert "at step 72" in train(8, checkpoint=path).message
    (header, migrated), (_, own) = (read_archive(p, "checkpoint", 2) for p in (path, fresh))
    assert header["version"] == 2
    np.testing.assert_allclose(migrated["epochs"][:, 3:], own["epochs"][:, 3:], rtol=1e-9)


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
        lambda: write_archive(path, "checkpoint", 3, {}, {}),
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


def assert_refused(path, words, *args, **options):
    content = path.read_bytes()
    with pytest.raises(ValueError, match=f"checkpoint of a training with {words}"):
        train(*args, checkpoint=path, **options)
    assert path.read_bytes() == content


def mapped(array, folder):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", array)
    return np.load(path, mmap_mode="r")


LAYOUTS = [
    lambda array, _: array,
    lambda array, _: np.asfortranarray(array),
    lambda array, _: np.repeat(array, 2, axis=1)[:, ::2],
    lambda array, _: array.astype(">f8"),
    lambda array, _: pd.DataFrame(array),
    lambda array, _: sparse.csc_array(array),
    mapped,
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_element_counts_and_the_layout_does_not(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("talweg.learn.data.dataset._BLOCK_BYTES", 100)
    monkeypatch.setattr("talweg.learn.data.dataset._MAX_COPY_BYTES", 0)
    train(1, checkpoint=(path := tmp_path / "run.npz"))
    for row in (0, 41, 99):
        changed = X.copy()
        changed[row, 1] = np.nextafter(X[row, 1], 1)
        assert_refused(path, r"other data\[0\]", 2, data=(layout(changed, tmp_path), y))
    assert_same(train(2, data=(layout(X, tmp_path), y), checkpoint=path), train(2))


def one_more(array):
    return array + (np.arange(len(array)) == 61)


def falling(epoch):
    return 0.9**epoch


def heavy_ball(share, from_step=10**6):
    def direction(g, state):
        state.v = (0 if state.k > from_step else share) * state.v + g
        return state.v

    return tw.UpdateRule(direction)


def noisy(p, X, y):
    return loss(p, X, y) + 1e-3 * np.random.default_rng().random()


def penalised(weight):
    return lambda p, X, y: loss(p, X, y) + weight * np.sum(p["v"] ** 2)


def weighted(weights):
    return lambda p, X, y, row: loss(p, X, y) * np.mean(weights[row])


def branching(factor):
    return lambda p, X, y, row: loss(p, X, y) * (factor if row.max() > 90 else 1)


def slopes(size):
    return lambda p, X, y: {"W": np.zeros((3, 4)), "v": size * (p["v"] - 1)}


NUMBERED = {"data": (X, y, np.arange(100)), "validation": None}
PLAIN = NUMBERED | {"trace": False}
ONES = np.ones(100)


@pytest.mark.parametrize(
    ("options", "change", "words"),
    [
        ({}, {"data": (X[::-1], y[::-1])}, r"other data\[0\]"),
        ({}, {"data": (X, one_more(y))}, r"other data\[1\]"),
        ({}, {"validation": 0.21}, "other validation"),
        ({}, {"validation": None}, "other validation"),
        ({"validation": (X, y)}, {"validation": (X, one_more(y))}, r"other validation\[1\]"),
        ({}, {"seed": 1}, "seed=0, not 1"),
        ({}, {"betas": (0.8, 0.999)}, "betas="),
        ({}, {"schedule": "inverse"}, "schedule=None"),
        ({}, {"schedule": falling}, "no function as its schedule"),
        ({"schedule": falling}, {"schedule": None}, "a function as its schedule"),
        ({"schedule": falling}, {"schedule": lambda e: 0.8**e}, "another schedule.* epoch 1"),
        (
            {"schedule": [1, 1, 1].__getitem__, "maxtime": 0},
            {"schedule": [1, 1, 0.5].__getitem__},
            "another schedule.* epoch 2",
        ),
        ({"schedule": "cosine"}, {"epochs": 4}, "period=36, not 48: .* unless you give period"),
        ({"min_delta": 1.0}, {"patience": 1}, "more patience.* epoch 2"),
        ({"method": heavy_ball(0.9)}, {"method": heavy_ball(0.8)}, "another update rule"),
        ({"method": heavy_ball(0.9)}, {"method": heavy_ball(0.9, 99)}, "another update rule"),
        ({"function": penalised(1e-9)}, {"function": penalised(2e-9)}, "another loss"),
        (
            NUMBERED | {"function": weighted(ONES)},
            {"function": weighted(one_more(ONES))},
            "another l",
        ),
        (PLAIN | {"function": weighted(ONES)}, {"function": weighted(one_more(ONES))}, "another l"),
        (NUMBERED | {"function": branching(2)}, {"function": branching(3)}, "another loss"),
        ({"jac": slopes(1)}, {"jac": slopes(2)}, "another gradient"),
    ],
)
def test_a_change_is_named_and_the_same_training_resumes(tmp_path, options, change, words):
    options = {"epochs": 3} | options
    train(checkpoint=(path := tmp_path / "run.npz"), **options)
    assert_refused(path, words, **options | change)
    options.pop("maxtime", None)
    assert_same(train(checkpoint=path, **options), train(**options))


@pytest.mark.parametrize(
    "options",
    [{"schedule": falling}, {"schedule": "cosine", "period": 50}, {"dtype": "f4", "trace": False}],
)
def test_more_epochs_and_more_patience_go_on(tmp_path, options):
    train(3, checkpoint=(path := tmp_path / "run.npz"), patience=1, min_delta=1.0, **options)
    assert_same(
        train(6, checkpoint=path, min_delta=1.0, **options), train(6, **options, min_delta=1.0)
    )


def test_a_noisy_loss_resumes(tmp_path):
    for epochs in (1, 2):
        result = train(epochs, noisy, jac=slopes(1), checkpoint=tmp_path / "run.npz")
    assert "resumed" in result.message


def test_a_schedule_with_a_state_is_refused(tmp_path):
    factors = iter(np.linspace(1, 0, 100))
    with pytest.raises(ValueError, match="a new factor each time"):
        train(3, schedule=lambda _: next(factors), checkpoint=tmp_path / "run.npz")


def test_another_process_knows_the_same_loss_and_rule(tmp_path):
    call = "train({}, penalised(0.1), method=heavy_ball(0.9), checkpoint=path)"
    code = f"from tests.learn.test_checkpoints import *; path = sys.argv[1]; {call.format(1)}"
    subprocess.run(
        [sys.executable, "-c", code, path := tmp_path / "run"], env=ENVIRONMENT, check=True
    )
    assert "resumed" in train(2, penalised(0.1), method=heavy_ball(0.9), checkpoint=path).message


def test_a_checkpoint_is_of_the_data_as_a_callback_left_them(tmp_path):
    def shrinking(labels):
        return {"data": (X, labels), "callback": lambda _: np.multiply(labels, 0.9, out=labels)}

    train(2, checkpoint=(path := tmp_path / "run.npz"), **shrinking(labels := y.copy()))
    assert_refused(path, r"other data\[1\]. If the callback", 4, **shrinking(y.copy()))
    assert_same(train(4, checkpoint=path, **shrinking(labels)), train(4, **shrinking(y.copy())))


def test_the_header_lies_where_stored_files_have_it():
    """Checkpoints and pickles hold it as 72 floats."""
    state = TrainingState(np.zeros(1), np.dtype(float), 0)
    state.header.steps, state.header.loss_sum, state.header.carry[0] = 1, 2, 3
    assert HEADER_FLOATS == 72 and state.memory[[0, 1, 8]].tolist() == [1, 2, 3]
