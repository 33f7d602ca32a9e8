"""`talweg train` and `talweg predict`, and learning curves in the lab."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest

import talweg as tw
from tests.cli.test_commands import talweg  # noqa: F401

# ruff: noqa: F811

MODEL = Path(__file__).parents[1] / "samples" / "model-1.npz"


def plants(count=200, seed=0):
    """Return a table whose `kind` and `mass` follow from its `height` and `soil`."""
    random, lines = np.random.default_rng(seed), ["name,height,soil,kind,mass"]
    for i in range(count):
        height, soil = random.uniform(10, 90), random.choice(["clay", "sand"])
        kind = "=fern" if soil == "sand" else "oak" if height > 50 else "moss"
        lines.append(
            f"plant {i},{height:.1f},{soil},{kind},{1000 + 3 * height + 50 * (soil == 'sand'):.1f}"
        )
    return "\n".join(lines) + "\n"


@pytest.fixture(autouse=True)
def tables(tmp_path):
    (tmp_path / "plants.csv").write_text(plants() + "lost,,clay,oak,1\nTotal,,,,9999\n")
    (tmp_path / "new.csv").write_text("Soil;Height\nclay;85,5\nclay;\nsand;20\nclay;12\n")


def test_classes_are_learnt_saved_and_predicted(talweg):
    arguments = ["train", "plants.csv", "--target", "kind", "--ignore", "mass", "--hidden", "8"]
    report = talweg(*arguments, "--save", "m.npz", "--plot", "m.svg", "--json").json
    assert report["score"]["accuracy"] > 0.9 and report["held_out_rows"] == 40
    assert (report["unused_columns"], report["omitted_rows"]) == (["name"], [202, 203])
    assert "validation loss" in Path("m.svg").read_text()
    assert "accuracy" in talweg(*arguments).out
    rows = list(csv.DictReader(io.StringIO(talweg("predict", "m.npz", "new.csv").out)))
    assert [row["prediction"] for row in rows] == ["oak", "", "'=fern", "moss"]
    assert [row["row"] for row in rows] == ["2", "3", "4", "5"]


def test_a_linear_model_predicts_in_the_units_of_the_table(talweg):
    options = ["--hidden", "0", "--method", "l-bfgs", "--ignore", "kind", "--save", "m.npz"]
    assert "R² 1.0000" in talweg("train", "plants.csv", "--target", "mass", *options).out
    rows = talweg("predict", "m.npz", "new.csv", "--json").json["rows"]
    assert [row["prediction"] for row in rows] == pytest.approx([1256.5, None, 1110, 1036], abs=0.2)


def test_a_category_of_the_model_is_no_typo_however_rare(talweg):
    Path("genes.csv").write_text("gene,size\n" + "Shh,1\nSHH,5\n" * 20)
    Path("few.csv").write_text("gene,id\n" + "Shh,1\n" * 9 + "SHH,2\n")
    linear = ["--task", "regress", "--hidden", "0", "--method", "l-bfgs"]
    talweg("train", "genes.csv", "--target", "size", *linear, "--save", "m.npz")
    rows = talweg("predict", "m.npz", "few.csv", "--json").json["rows"]
    assert [row["prediction"] for row in rows] == pytest.approx([1] * 9 + [5], abs=0.01)


def test_a_model_of_version_1_opens(talweg):
    rows = talweg("predict", str(MODEL), "new.csv", "--json").json["rows"]
    assert [row["prediction"] for row in rows] == ["oak", None, "=fern", "moss"]


def test_the_order_of_the_columns_and_the_case_of_a_label_do_not_matter(talweg):
    lines = [",".join(line.split(",")[::-1]) for line in plants().splitlines()]
    Path("turned.csv").write_text("\n".join(lines).replace("oak", "Oak", 1))
    options = "--target", "kind", "--epochs", "3", "--json"
    usual, turned = (talweg("train", name, *options) for name in ("plants.csv", "turned.csv"))
    assert turned.json["loss"] == usual.json["loss"] and "'Oak' is taken for 'oak'" in turned.err
    Path("new.csv").write_text("soil,height\nSAND,20\n")
    assert "=fern" in talweg("predict", str(MODEL), "new.csv").out


def test_a_class_of_one_row_is_named(talweg):
    Path("odd.csv").write_text(plants().replace("oak", "oka", 1))
    outcome = talweg("train", "odd.csv", "--target", "kind", "--epochs", "1")
    assert "only one row has each of 'oka'" in outcome.err


def test_a_spent_budget_is_no_success_but_exits_with_zero_and_saves(talweg):
    outcome = talweg("train", "plants.csv", "--target=mass", "--epochs=2", "--save=m.npz", "--json")
    assert outcome.status == 0 and Path("m.npz").exists()
    assert outcome.json["completed"] and not outcome.json["success"]


def test_a_failed_training_saves_nothing(talweg):
    outcome = talweg("train", "plants.csv", "--target=mass", "--method=sgd:lr=99", "--save=m.npz")
    assert outcome.status == 1 and not Path("m.npz").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train plants.csv --target knid", "Did you mean 'kind'"),
        ("train plants.csv --target kind --hidden many", "--hidden takes"),
        ("train plants.csv --target kind --task regress", "row 2, column 'kind'"),
        ("train plants.csv --target kind --save plants.csv", "would overwrite"),
        ("train plants.csv --target kind --holdout 0.99", "complete rows"),
        ("predict plants.csv new.csv", "plants.csv is not a Talweg model"),
        ("predict MODEL odd.csv", "row 3, column 'soil': the model was not trained on 'peat'"),
    ],
)
def test_bad_input_is_named(talweg, arguments, words):
    Path("odd.csv").write_text("height,soil\n1,clay\n2,peat\n")
    outcome = talweg(*(str(MODEL) if word == "MODEL" else word for word in arguments.split()))
    assert outcome.status == 2 and words in outcome.err


def test_learning_curves_show_the_median_and_the_range_over_seeds(tmp_path):
    X = np.random.default_rng(0).normal(size=(64, 3))
    data, options = (X, X[:, 0] ** 3), {"epochs": 4, "batch_size": 8, "validation": 0.25}

    def loss(w, X, y):
        return np.mean((X @ w - y) ** 2)

    methods = [tw.Adam(lr=0.1), ("sgd", {"lr": 1e30})]
    curves = tw.compare_training(loss, lambda seed: np.full(3, seed), data, methods, 3, **options)
    alone = [tw.train(loss, np.full(3, s), data, methods[0], seed=s, **options) for s in range(3)]
    losses = np.array([run.history.loss for run in alone])
    ax = curves._drawn().axes[0]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), np.median(losses, axis=0))
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {*losses.min(0), *losses.max(0)}
    rows = curves.table.rows
    assert [(row["method"], row["failures"]) for row in rows] == [
        ("adam (lr=0.1)", 0),
        ("gd (lr=1e+30)", 3),
    ]
    curves.save(tmp_path / "time.svg", "time", quantity="validation_loss")
    assert "time (" in (tmp_path / "time.svg").read_text()
