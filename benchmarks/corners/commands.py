"""Each command, as a whole process, beside the script that a user would write otherwise."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from benchmarks.corners.case import Case, Solver
from benchmarks.corners.estimates import FORMULA, TRUTH, pulse
from benchmarks.corners.rows import SIZES, ringing
from benchmarks.corners.variables import Smoothing

MINIMIZE = """
import json, sys, numpy as np
from scipy.optimize import minimize
y = np.array(json.loads(sys.argv[1]))
f = lambda x: np.sum(np.sqrt(1 + (x - y) ** 2)) + 4 * np.sum(np.diff(x) ** 2)
found = minimize(f, np.full(len(y), 0.5), method="L-BFGS-B", options={"maxfun": 10**7})
print(json.dumps({"fun": found.fun}))
"""
FIT = """
import json, sys, numpy as np, pandas
from scipy.optimize import curve_fit
table = pandas.read_csv(sys.argv[1])
model = lambda t, a, k, w, c: a * np.exp(-k * t) * np.cos(w * t) + c
p = curve_fit(model, table.t.to_numpy(), table.y.to_numpy(), [1.5, 0.4, 2.2, 0])[0]
print(json.dumps({"x": dict(zip("akwc", p))}))
"""
ODR = """
import sys, numpy as np, pandas
from odrpack import odr_fit
table = pandas.read_csv(sys.argv[1])
model = lambda t, p: p[0] * t * np.exp(-p[1] * t) + p[2]
p = odr_fit(model, table.t.to_numpy(), table.y.to_numpy(), [50.0, 1, 5], weight_x=100).beta
print(p)
"""
COUNTS = """
import sys, numpy as np, pandas
from iminuit import Minuit
table = pandas.read_csv(sys.argv[1])
t, y = table.t.to_numpy(), table.y.to_numpy()
def deviance(a, k, c):
    means = a * t * np.exp(-k * t) + c
    return 2 * np.sum(means - y * np.log(means))
print(Minuit(deviance, 50, 1, 5).migrad().hesse().minos().values)
"""
SHARED = """
import sys, numpy as np, pandas
from scipy.optimize import least_squares
t, y, g = pandas.read_csv(sys.argv[1]).to_numpy().T
g = g.astype(int)
misfits = lambda p: p[1::2][g] * t * np.exp(-p[0] * t) + p[2::2][g] - y
print(least_squares(misfits, [1] + [50, 5] * (g.max() + 1)).x)
"""
TRAIN = """
import json, pickle, sys, pandas
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
table = pandas.read_csv(sys.argv[1])
X, held, y, truth = train_test_split(table[["t"]], table.y, test_size=0.2, random_state=0)
network = MLPRegressor(hidden_layer_sizes=64, batch_size=32, learning_rate_init=0.003, max_iter=3)
model = make_pipeline(StandardScaler(), network).fit(X, y)
with open(sys.argv[2], "wb") as file:
    pickle.dump(model, file)
print(json.dumps({"score": model.score(held, truth)}))
"""
PREDICT = """
import pickle, sys, pandas
with open(sys.argv[1], "rb") as file:
    model = pickle.load(file)
pandas.DataFrame({"y": model.predict(pandas.read_csv(sys.argv[2])[["t"]])}).to_csv(sys.argv[3])
"""


def process(*arguments: Any) -> Solver:
    """Return a run of Python, which gives what it prints."""
    environment = os.environ.copy()
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def talweg(*arguments: Any) -> Solver:
    return process("-m", "talweg", *arguments)


def formulas(n: int) -> Iterator[Case]:
    p = Smoothing(n)
    start, size = ",".join(map(str, p.x0)), f"{n:,} variables"
    ours = talweg("minimize", p.formula(), "--start", start, "--json")
    peers = {"SciPy script": process("-c", MINIMIZE, p.readings.tolist())}
    yield Case("`minimize`", size, ours, peers, lambda out: np.log(json.loads(out)["fun"]), 1e-6)
    found = json.loads(ours())["x"]
    best = ",".join(map(str, found.values() if isinstance(found, dict) else found))
    yield Case("`diagnose`", size, talweg("diagnose", p.formula(), "--at", best))


def files(m: int, folder: Path) -> Iterator[Case]:
    t, size, data = np.linspace(0, 4, m), f"{m:,} rows", folder / "data.csv"
    y = ringing(t, 2, 0.6, 2, 0.3) + np.random.default_rng(m).normal(0, 0.04, m)
    pandas.DataFrame({"t": t, "y": y}).to_csv(data, index=False, float_format="%.7f")

    def misfit(out: bytes) -> float:
        return np.log(np.sum((ringing(t, **json.loads(out)["x"]) - y) ** 2))

    model = "y ~ a*exp(-k*t)*cos(w*t) + c"
    ours = talweg("fit", data, model, "--start", "a=1.5,k=0.4,w=2.2,c=0", "--json")
    yield Case("`fit`", size, ours, {"SciPy script": process("-c", FIT, data)}, misfit, 1e-6)
    if 1000 <= m <= 100_000:
        saved, pickled, out = folder / "model.npz", folder / "model.pickle", folder / "out.csv"
        ours = talweg("train", data, "--target", "y", "--epochs", 3, "--save", saved, "--json")
        peers = {"scikit-learn script": process("-c", TRAIN, data, pickled)}
        yield Case("`train`, 3 epochs", size, ours, peers)
        peers = {"scikit-learn script": process("-c", PREDICT, pickled, data, out)}
        yield Case("`predict`", size, talweg("predict", saved, data, "--out", out), peers)


def counted(m: int, folder: Path) -> Iterator[Case]:
    t, data = np.linspace(0, 8, m), folder / "counts.csv"
    y = np.random.default_rng(m).poisson(pulse(t, *TRUTH))
    pandas.DataFrame({"t": t, "y": y, "g": np.arange(m) % 10}).to_csv(data, index=False)
    for options, name, script in (
        ("--loss poisson --profile", "iminuit script", COUNTS),
        ("--sigma-x 0.1", "odrpack script", ODR),
        ("--by g --shared k", "SciPy script", SHARED),
    ):
        ours = talweg("fit", data, FORMULA, "--start", "a=50,k=1,c=5", "--json", *options.split())
        yield Case(f"`fit {options}`", f"{m:,} rows", ours, {name: process("-c", script, data)})


def cases() -> Iterator[Case]:
    for n in (1, 10, 1000):
        yield from formulas(n)
    with tempfile.TemporaryDirectory() as name:
        for m in SIZES:
            yield from files(m, Path(name))
        for m in (100, 100_000):
            yield from counted(m, Path(name))
        for command in (
            ("compare", "beale"),
            ("sweep", "beale", "--method", "adam", "--vary", "lr=0.01,0.1,1"),
            ("basins", "beale", "--method", "bfgs"),
        ):
            ours = talweg(*command, "--out", Path(name, "figure.png"))
            yield Case(f"`{command[0]}`, to a picture", "2 variables", ours)
    yield Case("`methods`", "", talweg("methods"))
