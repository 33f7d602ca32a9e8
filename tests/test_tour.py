"""The script of the guided tour, and what the tour says of its experiments."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

DOCS = Path(__file__).parents[1] / "docs"


def test_the_tour_is_made_and_its_claims_hold(tmp_path):
    made = runpy.run_path(str(DOCS / "tour.py"))["make"]("tour.md", tmp_path)
    shown = set(re.findall(r"\(images/(.*?)\)", (tmp_path / "tour.md").read_text("utf-8")))
    assert shown == {path.name for path in (tmp_path / "images").iterdir()}
    assert shown <= {path.name for path in (DOCS / "images").iterdir()}

    assert made["rates"].verdicts.tolist() == ["minimum"] * 3 + ["diverged"]
    assert made["pushes"].best == {"momentum": 0.75}
    assert [result.nit for result in made["ahead"]] == [317, 228]
    assert np.isnan(made["memories"].iterations[:, 0]).all()
    values = made["zigzag"]["exact"].history.fun
    assert values[1:10] / values[:9] == pytest.approx(4 / 9)
    assert [result.nit for result in made["flat"]] == [17452, 297]
    assert [result.verdict for result in made["stuck"]] == ["plateau"] * 2
    assert [result.fun < 1e-3 for result in made["rugged"]] == [False, False, True]
    assert made["classics"].races[2]["newton"].nit == 1
    assert {"saddle", "maximum"} <= set(made["pure"].failures)
