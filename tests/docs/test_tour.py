"""The script of the guided tour, and what the tour says of its experiments."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

DOCS = Path(__file__).parents[2] / "docs"


def make(page, folder):
    """Return what the examples of a page define, having checked that they draw its pictures."""
    made = runpy.run_path(str(DOCS / "tour.py"))["make"](page, folder)
    shown = set(re.findall(r"\(images/(.*?)\)", (folder / page).read_text("utf-8")))
    assert shown == {path.name for path in (folder / "images").iterdir()}
    assert shown <= {path.name for path in (DOCS / "images").iterdir()}
    return made


def test_the_tour_is_made_and_its_claims_hold(tmp_path):
    made = make("tour.md", tmp_path)
    assert made["rates"].verdicts.tolist() == ["minimum"] * 3 + ["diverged"]
    assert made["momenta"].best == {"momentum": 0.75}
    assert [result.nit for result in made["ahead"]] == [317, 228]
    assert np.isnan(made["decays"].iterations[:, 0]).all()
    values = made["zigzag"]["exact"].history.fun
    assert values[1:10] / values[:9] == pytest.approx(4 / 9)
    assert [result.nit for result in made["flat"]] == [17452, 297]
    assert [result.verdict for result in made["stuck"]] == ["plateau"] * 2
    assert [result.fun < 1e-3 for result in made["rugged"]] == [False, False, True]
    assert made["classics"].races[2]["newton"].nit == 1
    assert {"saddle", "maximum"} <= set(made["pure"].failures)


def test_the_tour_of_learning_is_made(tmp_path, monkeypatch):
    pytest.importorskip("sklearn")
    monkeypatch.setenv("MPLBACKEND", "agg")
    made = make("tour-learning.md", tmp_path)  # Its examples assert most of their claims.
    losses = [row["loss"] for row in made["five"].table.rows]
    assert losses[0] > 2 * max(losses[1:])
