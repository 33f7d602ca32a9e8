"""Random formulas, checked against mpmath. `python -m tests.support.random_formulas 600` fuzzes.

A formula grows together with its meaning, so the reference never reads the text. Each is then
damaged at random, and must still be a function or a `FormulaError`.
"""

import operator
import random
import re
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

from talweg.trace.formula import Formula, FormulaError, objective_function
from tests.support.fuzzing import fuzz
from tests.support.tracing import assert_close, evaluator_of

SUM, PRODUCT, SIGN, POWER, ATOM = range(5)
"""How tightly a piece of text holds together."""

VARIABLES = {"x": ["x"], "y": ["y"], "x1": ["x1", "x₁"], "σ": ["σ"], "a b": ["`a b`"]}
NUMBERS = {"2": 2, "3": 3, "0.25": 0.25, "15e-1": 1.5, "½": 0.5, "pi": mp.pi, "π": mp.pi, "e": mp.e}

# The spellings, how tightly the result holds, how tightly each operand must, and the meaning.
FORMS = [
    (["{} + {}", "{}+{}"], SUM, [SUM, PRODUCT], operator.add),
    (["{} - {}", "{}−{}"], SUM, [SUM, PRODUCT], operator.sub),
    (["{}*{}", "{} × {}", "{}·{}"], PRODUCT, [PRODUCT, SIGN], operator.mul),
    (["({})({})", "({}) ({})"], PRODUCT, [SUM, SUM], operator.mul),
    (["{}/{}", "{} ÷ {}"], PRODUCT, [PRODUCT, SIGN], operator.truediv),
    (["2({})", "2 ({})"], PRODUCT, [SUM], lambda a: 2 * a),
    (["1/2 ({})"], PRODUCT, [SUM], lambda a: a / 2),
    (["-{}", "−{}"], SIGN, [SIGN], operator.neg),
    (["{}^{}", "{}**{}"], POWER, [ATOM, SIGN], operator.pow),
    (["{}²", "{}^2"], POWER, [ATOM], lambda a: a * a),
    (["{}⁻¹"], POWER, [ATOM], lambda a: 1 / a),
    (["{}!"], POWER, [ATOM], mp.factorial),
    (["√{}"], SIGN, [ATOM], mp.sqrt),
    (["sin²({})", "sin^2({})"], POWER, [SUM], lambda a: mp.sin(a) ** 2),
    (["({})", "{{{}}}"], ATOM, [SUM], operator.pos),
    (["(|({})|)", "abs({})"], ATOM, [SUM], abs),
]
NAMED_ALIKE = """sqrt exp expm1 ln log log10 log1p sin cos tan sec csc cot asin acos atan sinh cosh
tanh sech coth asinh acosh atanh erf erfc gamma digamma""".split()
FUNCTIONS = {
    **{name: getattr(mp, name) for name in NAMED_ALIKE},
    "cbrt": lambda a: mp.sign(a) * mp.cbrt(abs(a)),
    "lgamma": lambda a: mp.log(abs(mp.gamma(a))),
    "relu": lambda a: max(a, 0),
    "softplus": lambda a: mp.log1p(mp.exp(a)),
    "sigmoid": lambda a: 1 / (1 + mp.exp(-a)),
    "np.arctan": mp.atan,
}
OF_TWO = {"atan2": mp.atan2, "hypot": mp.hypot, "log": mp.log, "max": max, "min": min}
CALLS = [([f"{name}({{}})"], ATOM, [SUM], meaning) for name, meaning in FUNCTIONS.items()] + [
    ([f"{name}({{}}, {{}})"], ATOM, [SUM, SUM], meaning) for name, meaning in OF_TWO.items()
]
FRAGMENTS = [*"xye12.,+-*/^()[]{}|!²⁻₁√π½=<` _", "sin", "max", "log", "gamma", "np.", "xy", "1e"]


class Term(NamedTuple):
    text: str
    tightness: int
    meaning: Callable


A_VARIABLE = r"(?<![a-z])[xyσ`]"


def _term(rng, depth):
    if depth == 0 and rng.random() < 0.3:
        text = rng.choice(list(NUMBERS))
        return Term(text, ATOM, lambda point: mp.mpf(NUMBERS[text]))
    if depth == 0:
        name = rng.choice(list(VARIABLES))
        return Term(rng.choice(VARIABLES[name]), ATOM, operator.itemgetter(name))
    spellings, tightness, needs, function = rng.choice(FORMS if rng.random() < 0.7 else CALLS)
    parts = [_term(rng, rng.randrange(depth)) for _ in needs]
    texts = [p.text if p.tightness >= need else f"({p.text})" for p, need in zip(parts, needs)]
    if function is operator.pow and len(parts) == 2 and re.search(A_VARIABLE, parts[1].text):
        function = _power_of_positive  # An exponent that varies is whole only by chance.
    return Term(
        rng.choice(spellings).format(*texts),
        tightness,
        lambda point: _ordinary(function(*(part.meaning(point) for part in parts))),
    )


def _power_of_positive(base, exponent):
    return mp.exp(exponent * _ordinary(mp.log(base)))


def _ordinary(number):
    """Pass on a real number that is far from the edges of domains and of float64."""
    if isinstance(number, mp.mpc) or not 1e-3 < abs(number) < 1e3 or abs(abs(number) - 1) < 1e-6:
        raise ArithmeticError
    return number


def _reference(term, point):
    """Return the value and the gradient, with more digits than differences can lose."""

    def meaning(*values):
        return term.meaning(dict(zip(point, values)))

    with mp.workdps(40):
        values = [mp.mpf(value) for value in point.values()]
        slopes = [
            mp.diff(meaning, values, order) for order in np.eye(len(values), dtype=int).tolist()
        ]
        return float(meaning(*values)), np.array(slopes, float)


def _check_meaning(term, point):
    if not re.search(A_VARIABLE, term.text):
        return "without variables"
    function = objective_function(term.text, point)
    evaluator, x = evaluator_of(function, point)
    gradient = np.empty_like(x)
    traced = evaluator.value_and_gradient(x, gradient)
    try:
        value, slopes = _reference(term, point)
    except (ArithmeticError, ValueError):
        return "near the edge of a domain"
    assert_close([function(point), traced], [value, value], 1e-8, floor=1e-2 * abs(slopes).max())
    assert_close(gradient, slopes, 1e-7, floor=abs(value))
    return "agreed"


def _check_damaged(rng, text):
    letters = list(text)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(letters) + 1)
        noise = rng.choice(FRAGMENTS) if rng.random() < 0.9 else chr(rng.randrange(0x2400))
        letters[at : at + rng.randrange(3)] = noise * rng.choice([0, 1, 1, 1, 1, 2, 300])
    try:
        formula = Formula(text := "".join(letters))
        assert isinstance(formula.of_array()(np.ones(len(formula.names))), float)
    except FormulaError:
        pass
    except Exception as error:
        error.add_note(f"Damaged: {text!r}")
        raise


def check_formula(seed):
    """Check one formula and some damaged copies, and return how far that got."""
    rng = random.Random(seed)
    term = _term(rng, rng.randint(1, 9))
    try:
        for _ in range(10):
            _check_damaged(rng, term.text)
        return _check_meaning(term, {name: rng.uniform(-0.5, 2) for name in VARIABLES})
    except Exception as error:
        error.add_note(term.text)
        raise


if __name__ == "__main__":
    fuzz(check_formula)
