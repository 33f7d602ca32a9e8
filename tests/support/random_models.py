"""Random functions with loops and solvers. `python -m tests.support.random_models 600` fuzzes.

Values are compared with plain calls, whose solvers have tight tolerances. Those are too slow and
too noisy to take differences of, so derivatives are compared with differences of the traced values.
"""

import math
import re
import textwrap
from unittest.mock import patch

import numpy as np
import scipy.linalg as sl
import scipy.special as sp
from scipy import integrate, optimize

from talweg import TraceError
from talweg.problem import pointwise
from tests.support import model_templates as templates
from tests.support.edges import quietly
from tests.support.fuzzing import define, fuzz, why_untraced
from tests.support.tracing import Inconclusive, assert_close, evaluator_of, slope

PARAMETERS = ["a", "b", "c"]
STEPS = 1e-3 * 0.3 ** np.arange(4)  # Long enough for an integrator's error of 1e-9 not to show.
VALUE_ERROR, SLOPE_ERROR = 1e-6, 1e-4
STEEPEST = 1 / STEPS[-1]  # A loop that is steeper is unstable, and any step leaves its course.
TIGHT = {"epsabs": 1e-12, "epsrel": 1e-12, "limit": 2000}
SPLIT = TIGHT.copy()
"""For an integrand that may jump. `quad` misses a jump that lies close to the end of a piece, so
after a mismatch it is given other pieces."""
LIBRARIES = {
    "np": np,
    "sl": sl,
    "sp": sp,
    "math": math,
    "integrate": integrate,
    "optimize": optimize,
}


class Model:
    """The `source` of a function of three parameters, which returns an array."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.families = rng.choice(list(templates.FAMILIES), rng.integers(1, 3)).tolist()
        # Only a loop or a root may lie inside, as plain calls would take seconds otherwise.
        is_nested = self.families[0] in ("loop", "root") and rng.random() < 0.6
        self.hides_kinks = is_nested and self.families[-1] in ("integral", "ODE")
        """An integrator does not locate the kinks of an inner body, so curvatures lack a term."""
        lines, self._inner = ["a, b, c = x"], None
        for k, family in enumerate(self.families):
            lines += [f"def g{k}(u):", textwrap.indent(self._body(family), "    ")]
            self._inner = "g0" if is_nested else None
        calls = [f"g{k}({self._choose(['a', 'b', 'a * c', '0.4'])})" for k in range(k + 1)]
        lines.append(f"return np.array([{', '.join(calls)}, a * b])")
        self.source = "def model(x):\n" + textwrap.indent("\n".join(lines), "    ")
        self.function = define("model", self.source, seed, LIBRARIES | self._data())

    def _data(self):
        rng = self.rng
        D, E = rng.normal(size=(2, self._choose([90, 150, 400])))
        tolerances = {"rtol": 1e-11, "atol": 1e-12}
        return {
            "D": D,
            "E": E,
            "GAPS": np.where(E > 1, np.nan, D),
            "CHOICES": rng.integers(2, size=len(D)),
            "M": rng.uniform(-0.5, 0.5, (3, 3)),
            "TIGHT": TIGHT,
            "SPLIT": SPLIT,
            "IVP": tolerances | {"method": "DOP853", "max_step": 0.1},
            "ODEINT": tolerances | {"hmax": 0.1, "mxstep": 20_000},
        }

    def _choose(self, choices):
        return choices[self.rng.integers(len(choices))]

    def _body(self, family):
        text = self._choose(templates.FAMILIES[family])
        text = re.sub(r"\{([^{}]*)\}", lambda found: self._choose(found[1].split("|")), text)
        return re.sub(r"\$(!?)\(([\w ]*)\)", lambda found: self._hole(*found.groups()), text)

    def _hole(self, may_jump, names):
        names = names.split()
        if may_jump and self.rng.random() < 0.5:
            form = self._choose(templates.JUMPS.split("; ")).replace("NAME", names[0])
            # A threshold that followed the state could make it slide along the switch.
            form = re.sub(r"\bB\b", f"0.137 + {self._expression([], 0)}", form)
            return f"({self._filled(form, names, 1)})"
        return self._expression(names, 2)

    def _expression(self, names, depth):
        if not depth or self.rng.random() < 0.2:
            name = self._choose(names if names and self.rng.random() < 0.6 else PARAMETERS)
            if self._inner and name in names:
                inner, self._inner = self._inner, None
                return f"(np.tanh({inner}({name})) / 9)"
            return f"np.{self._choose(['sin', 'tanh', 'cos'])}({name})"
        forms = templates.BINARY if self.rng.random() < 0.7 else templates.UNARY
        return f"({self._filled(self._choose(forms.split('; ')), names, depth - 1)})"

    def _filled(self, form, names, depth):
        return re.sub(r"\b[ABC]\b", lambda _: self._expression(names, depth), form)


def _real(function, x):
    """Return the value of a plain call, which is NaN if SciPy or `math` refuses the point."""
    try:
        return function(x.copy())
    except (ArithmeticError, ValueError, IndexError):
        return math.nan
    except RuntimeError as error:  # SciPy has not converged, as `fixed_point` does not at zero.
        raise Inconclusive from error


def _check_at(evaluator, objective, x, v, second_order):
    """Check the value, and the derivatives along v."""
    real = _real(objective, x)
    ours = _real(lambda x: pointwise.value(evaluator, x), x)
    if not math.isfinite(real):
        assert not math.isfinite(ours), f"{ours} where the function is undefined"
        return
    if abs(ours - real) > VALUE_ERROR:
        with patch.dict(SPLIT, points=np.arange(-3, 9, 0.0731)):
            real = _real(objective, x)
    assert_close(ours, real, VALUE_ERROR, floor=1)

    def gradient(point):
        return pointwise.value_and_gradient(evaluator, point)[1]

    g = gradient(x)
    if STEEPEST < abs(g).max() < math.inf:
        raise Inconclusive
    allowed = SLOPE_ERROR * (1 + np.nan_to_num(abs(g)).max())
    expected = slope(evaluator.value, x, v, allowed / 4, STEPS)
    np.testing.assert_allclose(g @ v, expected, 0, allowed, err_msg="slope")
    if not second_order:
        return
    product = pointwise.hessian_times(evaluator, x, v, x)
    allowed += SLOPE_ERROR * np.nan_to_num(abs(product), posinf=0).max()
    expected = slope(gradient, x, v, allowed / 4, STEPS)
    np.testing.assert_allclose(product, expected, 0, allowed, err_msg="curvature")


def check_model(seed):
    """Check one model at its start, nearby, far off, and where a parameter is 0 or 1."""
    model = Model(seed)
    rng, function = model.rng, model.function
    x, weights = rng.normal(size=3), 1 + rng.random(len(model.families) + 1)
    special = np.where(np.arange(3) == rng.integers(3), rng.choice([0.0, 0.0, 1.0]), x)
    points = [x, x + rng.normal(size=3) / 50, 1.5 * rng.normal(size=3), special]
    points = points[::-1] if seed % 5 == 0 else points

    def objective(x):
        return weights @ function(x)

    with quietly():
        settled = 0
        try:
            if not math.isfinite(_real(objective, x := points[0])):
                return "undefined at the start"
            evaluator = evaluator_of(objective, x)[0]
            if seed % 4 == 0:
                evaluator.compile()
            if seed % 2:
                J, g = evaluator_of(function, x, vector=True)[0].jacobian(x), evaluator.gradient(x)
                assert_close(weights @ J, g, VALUE_ERROR, floor=1)
            for x in points:
                try:
                    _check_at(evaluator, objective, x, rng.normal(size=3), not model.hides_kinks)
                    settled += 1
                except Inconclusive:
                    continue
        except Inconclusive:
            pass
        except Exception as error:
            if isinstance(error, TraceError) and (reason := why_untraced(error)):
                return reason
            error.add_note(f"At {x.tolist()}\n{model.source}")
            raise
    return "agreed" if settled else "too rough for differences"


if __name__ == "__main__":
    fuzz(check_model)
