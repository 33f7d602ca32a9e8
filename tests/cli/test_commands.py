"""The `talweg` command, from its arguments to its output and exit status."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import talweg as tw
from talweg.cli import main
from talweg.cli.parsing import read_bounds, read_method, read_point
from talweg.methods.registry import METHODS

ROSENBROCK = "(1-x)^2 + 100*(y-x^2)^2"
BOWL = "(x-1)^2 + 5(y+2)^2"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def talweg(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(arguments)
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


def near(expected):
    return pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "text", ["-1.5,2", " -1.5, 2 ", "[-1.5, 2]", "(-1.5,2)", "-1.5 2", "−1.5,2", "-3/2,max(1,2)"]
)
def test_points(text):
    assert read_point(text, "--start") == [-1.5, 2]


def test_bounds():
    assert read_bounds(["x₁=-pi:1", "y=:inf,w[0, 1]=2:"]) == {
        "x1": (-math.pi, 1),
        "y": (-math.inf, math.inf),
        "w[0, 1]": (2, math.inf),
    }


@pytest.mark.parametrize("betas", ["0.8,0.9", "(0.8, 0.9)", "[0.8,0.9]"])
def test_method_options(betas):
    assert read_method(f"adam:betas={betas},lr=1e-2,flag=True,step=1/L,n=5") == (
        "adam",
        {"betas": (0.8, 0.9), "lr": 0.01, "flag": True, "step": "1/L", "n": 5},
    )


@pytest.mark.parametrize("start", ["-1.2,1", "y=1,x=-1.2"])
def test_the_main_job(talweg, start):
    outcome = talweg("minimize", ROSENBROCK, "--start", start, "--json")
    assert (outcome.status, outcome.json["verdict"]) == (0, "minimum")
    assert outcome.json["x"] == near({"x": 1, "y": 1})


def test_the_summary_has_a_line_for_each_variable(talweg):
    status, out, _ = talweg("minimize", "(`[red]`-1)^2 + (y+2)^2", "--start", "[red]=0,y=0")
    found = {line.split()[-3]: float(line.split()[-1]) for line in out.splitlines()[2:4]}
    assert (status, found) == (0, near({"[red]": 1, "y": -2}))


@pytest.mark.parametrize(
    "arguments",
    [
        ("-h^2 + 2h", "--maximize", "--start", "-3"),
        ("--maximize", "-h^2+2h", "--start=-3"),
        ("--start", "-3", "--maximize", "--", "-h^2+2h"),
    ],
)
def test_a_formula_may_begin_with_a_minus_sign(talweg, arguments):
    found = talweg("minimize", "--json", *arguments).json
    assert (found["x"], found["fun"], found["verdict"]) == (near({"h": 1}), near(1), "maximum")


@pytest.mark.parametrize(
    ("arguments", "x"),
    [
        ("Rosenbrock", {"x": 1, "y": 1}),
        ("rosenbrock:a=2,b=1", {"x": 2, "y": 4}),
        ("rosenbrock --start 0,0,0", [1, 1, 1]),
        ("booth --start y=0,x=0", {"x": 1, "y": 3}),
        ("sinx --start 0", {"x": -math.pi / 2}),
        ("cost --start 3 --bounds 2:", {"cost": 2}),
    ],
)
def test_an_objective_of_one_word(talweg, arguments, x):
    assert talweg("minimize", *arguments.split(), "--json").json["x"] == near(x)


def test_no_success_exits_with_1(talweg):
    outcome = talweg("minimize", ROSENBROCK, "--start", "-1.2,1", "--maxiter", "3", "--json")
    assert (outcome.status, outcome.json["verdict"], outcome.json["nit"]) == (1, "budget", 3)


def test_a_method_with_options(talweg):
    method = "gd:lr=0.01,gtol=1e-6,norm=2"
    outcome = talweg("minimize", "x^2 + 5y^2", "--start", "5,5", "--method", method, "--json")
    assert (outcome.json["method"], outcome.json["nit"]) == ("gd", 798)


def test_json_has_null_for_what_is_not_a_number(talweg):
    outcome = talweg("diagnose", "sqrt(x)", "--at", "-1", "--json")
    assert (outcome.status, outcome.json["fun"]) == (1, None)


@pytest.mark.parametrize(("bounds", "x"), [("y=-1:", 1), (":,-1:", 1), ("-1:0.5", 0.5)])
def test_minimize_within_bounds(talweg, bounds, x):
    outcome = talweg("minimize", BOWL, "--start", "0,0", "--bounds", bounds, "--json")
    assert (outcome.status, outcome.json["x"]) == (0, near({"x": x, "y": -1}))


def test_constraints_may_bring_in_variables(talweg):
    constraints = "--subject-to", "x^2 + y^2 <= 25", "--subject-to", "-y = 3"
    outcome = talweg("minimize", "-x", "--start", "1,1", *constraints, "--json")
    assert (outcome.status, outcome.json["x"]) == (0, near({"x": 4, "y": -3}))


@pytest.mark.parametrize(("start", "x"), [("0,0", [3, 3]), ("a=0,b=0", {"a": 3, "b": 3})])
def test_a_function_in_a_file(talweg, start, x):
    Path("my models").mkdir()
    Path("my models/cli_neighbour.py").write_text("TARGET = 3\n")
    Path("my models/json.py").write_text(
        "from cli_neighbour import TARGET\n"
        "print('loading')\n"
        "def loss(p):\n"
        "    return sum((v - TARGET)**2 for v in (p.values() if isinstance(p, dict) else p))\n"
        "if __name__ == '__main__':\n"
        "    raise RuntimeError\n"
    )
    outcome = talweg("minimize", "my models/json.py:loss", "--start", start, "--json")
    assert (outcome.json["x"], outcome.err) == (near(x), "loading\n")


def test_ctrl_c_prints_the_result_so_far(talweg):
    Path("slow.py").write_text(
        "import signal\n"
        "def loss(x, calls=[]):\n"
        "    calls.append(1)\n"
        "    if len(calls) == 30:\n"
        "        signal.default_int_handler(signal.SIGINT, None)\n"
        "    return (1 - x[0])**2 + 100 * (x[1] - x[0]**2)**2\n"
    )
    outcome = talweg("minimize", "slow.py:loss", "--start", "-1.2,1", "--json")
    assert (outcome.status, outcome.json["verdict"]) == (130, "interrupted")
    assert outcome.json["fun"] < 24


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("x+[/red] --start 1", "x+[/red]"),
        ("x+y", "--start x=1,y=1"),
        ("x+y --start 1", "2 variables (x, y)"),
        ("x+y --start 1,one", "'one' is not a number"),
        ("x+y --start 1,", "'' is not a number"),
        ("x+y --start 1,nan", "y starts at nan"),
        ("x+y --start x=1,2", "needs a name"),
        ("x+y --start x=1,x=2", "'x' twice"),
        ("ln(x) --start -1", "start"),
        ("x^2 --start 1 --method bgfs", "Did you mean 'bfgs'"),
        ("x^2 --start 1 --method bfgs:c3=1", "c3"),
        ("x^2 --start 1 --method gd:0.1", "needs a name"),
        ("x^2 --start 1 --maxiter -1", "maxiter"),
        ("x^2 --start 1 --bounds 0,1", "low:high"),
        ("x^2 --start 1 --subject-to x", "needs one of"),
        ("x^2 --strat 1", "--start"),
        ("rosenbrok", "Did you mean 'rosenbrock'"),
        ("rosenbrock:c=1", "parameter of rosenbrock 'c'"),
        ("booth --start 1,2,3", "variables of booth: x, y"),
        ("booth --start x=1,z=2", "variables of booth: x, y"),
        ("missing.py:loss --start 1", "no file missing.py"),
        ("model.py --start 1", "model.py:loss"),
        ("model.py:los --start 1", "Did you mean 'loss'"),
        ("model.py:loss", "--start"),
        ("model.py:loss --start 1", "model.py:2 raised KeyError: 'rate'"),
        ("broken.py:loss --start 1", "line 1"),
        ("script.py:loss --start 1", "script.py:1 raised SystemExit"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(talweg, arguments, says):
    Path("model.py").write_text("def loss(x):\n    return {}['rate']\n")
    Path("broken.py").write_text("def loss(x:\n")
    Path("script.py").write_text("raise SystemExit(0)\n")
    status, out, err = talweg("minimize", *arguments.split(), "--json")
    assert (status, out) == (2, "")
    assert says in err


@pytest.mark.parametrize(
    ("formula", "status", "verdict"), [("x²+y²", 0, "minimum"), ("x²-y²", 1, "saddle")]
)
def test_diagnose(talweg, formula, status, verdict):
    outcome = talweg("diagnose", formula, "--at", "0,0", "--json")
    assert (outcome.status, outcome.json["verdict"]) == (status, verdict)


def test_methods_come_from_the_registry(talweg):
    assert [method["name"] for method in talweg("methods", "--json").json] == list(METHODS)
    assert [line.split()[0] for line in talweg("methods").out.splitlines()[:-2]] == list(METHODS)


@pytest.mark.parametrize("name", METHODS)
def test_the_defaults_shown_can_be_typed_back(talweg, name):
    defaults = METHODS[name].defaults()
    options = talweg("methods", name).out.partition("options  ")[2]
    shown = [word for word in options.split() if word.partition("=")[0] in defaults and "=" in word]
    assert METHODS[name](**read_method(f"{name}:{','.join(shown)}")[1]) == METHODS[name]()
    assert len(shown) == len(defaults)


def test_version(talweg):
    assert talweg("--version") == (0, f"talweg {tw.__version__}\n", "")


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "talweg", "minimize", "--help"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert b"The initial point" in done.stdout
    assert b"numpy" not in done.stderr


def test_output_survives_an_ascii_terminal():
    command = [sys.executable, "-m", "talweg", "minimize", "(σ - 2)²", "--start", "0"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, env=environment, capture_output=True, encoding="ascii")
    assert done.returncode == 0, done.stderr
    assert r"\u03c3 = " in done.stdout
