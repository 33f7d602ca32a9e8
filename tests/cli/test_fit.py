"""`talweg fit`, and tables as people save them."""

import io
import json
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import talweg as tw
from talweg.cli import main
from talweg.cli.tables import ReadOptions, read_table

T = np.arange(12) * 0.25
Y = (2500 * np.exp(-0.8 * T) + 120 + 20 * np.random.default_rng(0).normal(size=12)).round(2)
CLEAN = "t,y\n" + "".join(f"{t},{y}\n" for t, y in zip(T, Y))
FORMULA = "y ~ a*exp(-b*t) + c"


@pytest.fixture
def fit(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(content, *arguments, formula=FORMULA, path="data.csv"):
        Path("data.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        with pytest.raises(SystemExit) as stopped:
            main(["fit", path, formula, *arguments])
        out, err = capsys.readouterr()
        return stopped.value.code, json.loads(out) if out and "--json" in arguments else out + err

    return run


def expected(rows=slice(None), **keywords):
    return tw.fit("a*exp(-b*x) + c", T[rows], Y[rows], {"a": 2e3, "b": 1, "c": 0}, **keywords)


def book(**sheets):
    with pd.ExcelWriter(file := io.BytesIO()) as writer:
        for name, rows in sheets.items():
            pd.DataFrame(rows).to_excel(writer, sheet_name=name, header=False, index=False)
    return file.getvalue()


def body(form):
    return "".join(form.format(t, y) + "\n" for t, y in zip(T, Y))


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "   t      y\n" + body("{:6}  {:8}"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": "t,y\n" + body('"{}"|"{}"').replace(".", ",").replace("|", ","),
    "thousands": "t,y\n" + body('{},"{:,}"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,\n", 3),
    "title": "Decay of y, run 3\n\n" + CLEAN,
    "title in semicolons": "Run 3, of 4;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "settings": "Operator,none\nGain,25\nRange,3\n" + CLEAN,
    "comments": '# t in s, y in 5" steps\n# by hand\n' + CLEAN.replace("1.0,", "# gap, a, b\n1.0,"),
    "header as a comment": "# made by savetxt\n# t y\n" + body("{:.18e} {:.18e}"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "old line ends": CLEAN.replace("\n", "\r"),
    "totals": CLEAN + "Total:,9000\nMean,750\n",
    "blank rows among spaces": "t y\n\n" + body(" {}\t{} \n  "),
    "upper case": CLEAN.upper(),
    "units": "T (s),y [mV]\n" + body("{},{}"),
    "units and spaces": "t (s)  y (mV)\n" + body("{} {}"),
    "row of units": "t,y\ns,mV\n" + body("{},{}"),
    "further columns": ",note,y,t,\n" + body('7,"a, b",{1},{0},'),
    "xlsx": book(
        notes=[["Read me"], ["first"]], data=[["Run 3", None], [None, None], ["T", "Y"], *zip(T, Y)]
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_form_of_the_file_gives_the_same_numbers(name, tmp_path):
    content, path = VARIANTS[name], tmp_path / "data"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(str(path), ReadOptions(FORMULA))
    found = tw.fit(FORMULA, table, p0=expected().params)
    # Older versions of pandas may round the last bit wrongly.
    np.testing.assert_allclose([found._problem.data.x, found._problem.data.y], [T, Y], rtol=1e-15)


def test_a_fit_without_a_start(fit):
    status, data = fit(CLEAN, "--json")
    assert status == 0 and data["x"] == pytest.approx(expected().params)
    assert data["stderr"] == pytest.approx(expected().errors)
    status, text = fit(CLEAN)
    assert status == 0 and f"{data['x']['b']:.7g}" in text and "12 points" in text


def test_standard_input(fit, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert fit("", "--json", path="-")[1]["x"] == pytest.approx(expected().params)


@pytest.mark.parametrize(
    "formula",
    [
        "`Signal (mV)` ~ a*exp(-b*`Elapsed time [s]`) + c",
        "Signal (mV) ~ a*exp(-b*Elapsed time [s]) + c",
        "signal = a*exp(-b*elapsed_time) + c",
    ],
)
def test_names_with_spaces_and_units(fit, formula):
    content = "Elapsed time [s],Signal (mV)\n" + body("{},{}")
    assert fit(content, "--json", formula=formula)[1]["x"] == pytest.approx(expected().params)


def test_sigma_bounds_and_fixed_values(fit):
    content = "t,y,err\n" + "".join(f"{t},{y},{1 + t}\n" for t, y in zip(T, Y))
    options = "--sigma ERR --absolute-sigma --bounds b=0:0.7 --fix c=100 --start a=1 --json"
    same = expected(sigma=1 + T, absolute_sigma=True, bounds={"b": (0, 0.7)}, fixed={"c": 100})
    _, data = fit(content, *options.split())
    assert (data["at_bound"], data["fixed"]) == (["b"], ["c"])
    assert (data["x"], data["stderr"]) == (pytest.approx(same.params), pytest.approx(same.errors))


def test_missing_values_are_counted(fit):
    content = CLEAN.replace(f",{Y[2]}", ",").replace("1.0,", "#N/A,")
    _, data = fit(content, "--json")
    assert (data["points"], data["omitted"], data["omitted_rows"]) == (10, 2, [4, 6])
    assert data["x"] == pytest.approx(expected(np.delete(np.arange(12), [2, 4])).params)
    assert "rows 4, 6" in fit(content)[1]


def test_a_plot_is_written_with_the_names_as_text(fit):
    content, formula = "t,$\\y$\n" + body("{},{}"), "`$\\y$` ~ a*exp(-b*t) + c"
    assert fit(content, "--plot", "fit.png", formula=formula)[0] == 0
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


def test_ctrl_c_ends_the_reading(fit, monkeypatch):
    press = partial(signal.default_int_handler, signal.SIGINT)
    monkeypatch.setattr("talweg.cli.tables.splitter.Splitter.read", staticmethod(press))
    assert fit(CLEAN) == (130, "")


def test_the_rows_are_accounted_for(fit):
    content = "Run 3\n" + CLEAN.replace("1.0,", "# paused\n\nNA,") + "Total,9000\nt,z\n1,2\n"
    _, data = fit(content, "--skip", "18-", "--json")
    left_out = {"above the header": [[1, 1]], "--skip": [[18, 19]], "comment": [[7, 7]]}
    left_out |= {"blank": [[8, 8]], "gaps": [[9, 9]], "totals or statistics": [[17, 17]]}
    used = [[3, 6], [10, 16]]
    assert data["table"] == {"sheet": None, "header_row": 2, "used": used, "left_out": left_out}
    assert data["x"] == pytest.approx(expected(np.arange(12) != 4).params)
    text = fit(content, "--skip", "18-")[1]
    assert "using rows 3-6, 10-16" in text and "row 17 (totals or statistics)" in text


def test_no_fit_exits_with_one(fit):
    status, data = fit(CLEAN, "--bounds", "m=1e4:", "--json", formula="y ~ a*exp(-(t-m)^2)")
    assert (status, data["success"], data["stderr"]) == (1, False, {"a": None, "m": None})


def test_a_row_of_totals_and_one_of_gaps_are_named_and_a_blank_one_is_not(fit):
    content = "site,t,y\n" + body("north,{},{}") + f",NA,NA\n,,\nTotal,{T.sum()},{Y.sum()}\n"
    _, data = fit(content, "--json")
    assert data["omitted_rows"] == [14, 16] and data["x"] == pytest.approx(expected().params)


def test_a_last_group_that_is_called_total_is_data(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("protein,t\n" + "bound,1\n" * 3 + "total,2\n" * 3)
    assert read_table(str(path), ReadOptions("protein")).labels(
        "protein"
    ).value_counts().tolist() == [
        3,
        3,
    ]


@pytest.mark.parametrize(
    ("labels", "groups", "note"),
    [
        (
            ["NORTH", "north.", "ｎｏｒｔｈ", *["north"] * 9],
            ["north"],
            "'NORTH' is taken for 'north'",
        ),
        (["Ce\u0301", "C\u00e9"] * 6, ["C\u00e9"], ""),
        (["north", "North"] * 6, ["north", "North"], "'North' and 'north' are kept apart"),
        (["aa", *["Aa"] * 11], ["aa", "Aa"], "kept apart"),
        (["01", "1.0", "NA"] * 4, ["01", "1.0", "NA"], ""),
    ],
)
def test_spellings_of_a_label(labels, groups, note, tmp_path, capsys):
    path = tmp_path / "data.csv"
    path.write_text("g,t\n" + "".join(f"{g},{t}\n" for g, t in zip(labels, T)), "utf-8")
    assert read_table(str(path), ReadOptions()).labels("g").unique().tolist() == groups
    said = capsys.readouterr().err
    assert note in said and bool(note) == bool(said)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("t,y,note\n" + body("{},{},x")[:-2] + '"x\n1,2,x\n', [], "in row 13 is never closed"),
        (CLEAN.replace("0.75,", "inf,"), [], "row 5, column 't': 'inf' is not"),
        ("title\n\n" + CLEAN.replace("0.75,", "0.7S,"), [], "row 7, column 't': '0.7S' is not"),
        (CLEAN.replace("0.75,", "0,75,"), [], "row 5: there are more cells"),
        ("t y z\n" + body("{} {} 1").replace("0.75 ", ""), [], "row 5: there are fewer cells"),
        (CLEAN, ["--skip", "5-3"], "give rows as 4,7-9,20-"),
        ("t\ty\n" + "1\t1,250\n" * 5, [], "unclear whether '1,250' has decimals or thousands"),
        (CLEAN, ["--sigma", "t"], "row 2, column 't': sigma must be positive"),
        (CLEAN, ["--sigma", "yy"], "Did you mean 'y'"),
        (CLEAN, ["--start", "aa=1"], "Did you mean 'a'"),
        (CLEAN, ["--plot", "missing/fit.png"], "--plot"),
        (CLEAN, ["--level", "95"], "between 0 and 1"),
        (CLEAN.replace("t,y", "time,y"), [], "The columns are: time, y"),
        (CLEAN.replace("t,y", "t,z"), [], "Unknown column 'y'"),
        ("t,y,y\n" + body("{0},{1},{1}"), [], "several columns named 'y'"),
        ("t,y\n" + body("{},"), [], "the column 'y' is empty"),
        ("t,y\n1,2\n2,3\n", [], "fewer points than parameters"),
        (body("{},{}"), [], "a header that names each column"),
        ("", [], "is empty"),
        (CLEAN.encode("utf-16"), [], "not UTF-8"),
        (book(data=[[1]])[:200], [], "as an xlsx file"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_is_named(fit, content, arguments, message):
    status, text = fit(content, *arguments)
    assert status == 2 and message in text


def test_ties_errors_in_x_and_profiles(fit):
    table = {"t": T, "y": Y}
    options = "--tie", "c=a/20", "--sigma-x", "0.001", "--profile", "--json"
    found = fit(CLEAN, *options)[1]
    expected = tw.fit(FORMULA, table, tied={"c": "a/20"}, sigma_x=0.001)
    assert found["tied"] == ["c"]
    assert found["intervals"]["b"] == pytest.approx(expected.intervals(profile=True)["b"])


@pytest.mark.parametrize("grouping", [(), ("--by", "g")])
def test_a_negative_count_is_named_by_its_row(fit, grouping):
    content = "g,t,y\nA,0,9\nA,1,\nA,2,4\nB,0,8\nB,1,-3\nB,2,2\n"
    code, text = fit(content, "--loss", "poisson", *grouping, formula="y ~ a*exp(-b*t)")
    assert code == 2 and "row 6, column 'y'" in text and "-3" in text


def test_groups_share_parameters_or_get_profiles(fit):
    rows = (f"{g},{t},{round(k * y)}\n" for g, k in (("A", 1), ("B", 2)) for t, y in zip(T, Y))
    content, counts = "g,t,y\n" + "".join(rows), ("--by", "g", "--loss", "poisson")
    first, second = fit(content, *counts, "--shared", "b", "--json")[1]["fits"]
    assert first["x"]["b"] == second["x"]["b"] and first["x"]["a"] < second["x"]["a"]
    text = fit(content, *counts, "--profile")[1]
    assert text.count("95% profile interval") == 2 and "deviance" in text
    assert "needs --by" in fit(content, "--shared", "b")[1]
