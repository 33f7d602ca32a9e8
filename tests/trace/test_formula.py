"""Formulas: what they mean, what is refused, and how they meet a starting point."""

import math
import pickle
from collections import namedtuple

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import talweg as tw
from talweg.trace.formula import Formula, FormulaError, constraint_functions, objective_function
from talweg.trace.formula.functions import FUNCTIONS
from talweg.trace.formula.parser import MAX_DEPTH
from talweg.trace.formula.tokens import MAX_LENGTH

x, y, z = 0.7, 1.9, -0.4
POINT = {"x": x, "y": y, "z": z, "x1": 3, "x2": 5, "α": 2, "lambda": 4, "gamma": 6, "a b": 8}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def value(text):
    return Formula(text).of_dict()(POINT)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x^2 + y**3", x**2 + y**3),
        ("-x^2", -(x**2)),
        ("2^-x", 2**-x),
        ("2^y^2", 2 ** (y**2)),
        ("x - y - z", x - y - z),
        ("x/y/z", x / y / z),
        ("x/y*z", x / y * z),
        ("x*-y + +z - -1", x * -y + z + 1),
        ("2x + 5y^2", 2 * x + 5 * y**2),
        ("2(x+1)(y-2)", 2 * (x + 1) * (y - 2)),
        ("x y", x * y),
        ("x -y", x - y),
        ("x(y+1)", x * (y + 1)),
        ("x^2y", x**2 * y),
        ("xy^2 + xyz", x * y**2 + x * y * z),
        ("x1x2", 15),
        ("αx + α + x", 2 * x + 2 + x),
        ("xe^x", x * math.exp(x)),
        ("e^-x^2 y", math.exp(-(x**2)) * y),
        ("e^{-x}[y + 1]", math.exp(-x) * (y + 1)),
        ("2xsin(y)", 2 * x * math.sin(y)),
        ("2 sin(x)^2 + cos²x + tan^2(y)", 1 + math.sin(x) ** 2 + math.tan(y) ** 2),
        ("sin 2x cos y", math.sin(2 * x) * math.cos(y)),
        ("x ln x + sinhx", x * math.log(x) + math.sinh(x)),
        ("log(y) + log(8, 2) + log₂(4)", math.log(y) + 5),
        ("2πx + pi", 2 * math.pi * x + math.pi),
        ("1e-3x + 2e + 2e-x + 1.E2 + .5 + 1_000", 1e-3 * x + 4 * math.e - x + 1100.5),
        ("x² − y⁻¹ + x₁¹⁰", x**2 - 1 / y + 3**10),
        ("2×x·y÷z", 2 * x * y / z),
        ("𝑥\u00a0+\n𝑦", x + y),
        ("1/2 x^2 + ½y - 3/4 (z)", x**2 / 2 + y / 2 - 0.75 * z),
        ("√x + 2√(x+y) + ∛z", x**0.5 + 2 * (x + y) ** 0.5 - 0.4 ** (1 / 3)),
        ("2|z||x| + ||z| - 1| + |x - (2|y|)|", 0.8 * x + 0.6 + abs(x - 2 * y)),
        ("lambda + gamma + gamma(x1) + x1!", 4 + 6 + 2 + 6),
        ("np.exp(x) + math.pi + scipy.special.erf(y)", math.exp(x) + math.pi + math.erf(y)),
        ("max(x, y, z) + min(x, 1, z) + hypot(x, y, z)", y + z + math.hypot(x, y, z)),
        ("x.^2 .* y", x**2 * y),
        ("`a b`^2", 64),
        ("f(x, y) = x - y", x - y),
        ("cost = 2x", 2 * x),
    ],
)
def test_meaning(text, expected):
    assert value(text) == pytest.approx(expected, rel=1e-14)


REFERENCES = {
    "square": lambda a: a * a,
    "pow": pow,
    "exp2": lambda a: 2**a,
    "log2": math.log2,
    "logaddexp": lambda a, b: math.log(math.exp(a) + math.exp(b)),
    "abs": abs,
    "round": round,
    "mod": math.fmod,
    "min": min,
    "max": max,
    "clip": lambda a, low, high: sorted([a, low, high])[1],
    "relu": lambda a: max(a, 0),
    "softplus": lambda a: math.log(1 + math.exp(a)),
    "logit": lambda a: math.log(a / (1 - a)),
    "lgamma": math.lgamma,
}
SYNONYMS = {"sgn": "sign", "minimum": "min", "maximum": "max", "expit": "sigmoid"}
SYNONYMS |= {"Γ": "gamma", "gammaln": "lgamma"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_matches_a_reference(name):
    arguments = [1.3 if name.endswith("cosh") else 0.3, 0.5, 0.8][: FUNCTIONS[name][0]]
    known = SYNONYMS.get(name, name).replace("arc", "a")
    reference = REFERENCES.get(known) or getattr(mpmath, known)
    function = Formula(f"{name}({', '.join('xyz'[: len(arguments)])})").of_array()
    copy = pickle.loads(pickle.dumps(function))
    assert copy(arguments) == pytest.approx(float(reference(*arguments)), rel=1e-13)


@pytest.mark.parametrize(
    ("text", "says", "marked"),
    [
        ("x + sni(y)", "Did you mean 'sin'", "sni"),
        ("Sin(y)", "Did you mean 'sin'", "Sin"),
        ("2 * (x + 1", "never closed", "("),
        ("(x + 1]", "no matching bracket", "]"),
        ("x + * y", "missing here", "*"),
        ("x +", "missing at the end", ""),
        ("x 2", "operator is missing", "2"),
        ("1 000x", "operator is missing", "000"),
        ("1,5x", "decimal point", ","),
        ("x, y", "one formula at a time", ","),
        ("1/2x", "unclear what divides", "/"),
        ("x/2 y", "unclear what divides", "/"),
        ("1/xy", "unclear what divides", "/"),
        ("e^2x", "exponent ends", "^"),
        ("x^yz", "exponent ends", "^"),
        ("√2x", "root ends", "√"),
        ("sin x/2", "parentheses", "sin"),
        ("exp + 1", "parentheses", "exp"),
        ("sin^-1(x)", "asin", "-"),
        ("|2|x|-1|", "bars pair up", "|"),
        ("x(1)^2", "Write x1", "x"),
        ("sin(x, y)", "takes 1 argument, not 2", "sin"),
        ("max(x)", "takes 2 arguments, not 1", "max"),
        ("x % 2", "mod", "%"),
        ("x^2 <= 1", "as a constraint", "<="),
        ("x = x^2", "as a constraint", "="),
        ("x.real", "no meaning", "."),
        ("__import__('os')", "no meaning", "'"),
        ("x + " * 500 + "$ + y" * 500, "no meaning", "$"),
    ],
    ids=lambda item: item[:20],
)
def test_an_error_names_the_cause_and_points_at_it(text, says, marked):
    with pytest.raises(FormulaError, match=says) as raised:
        Formula(text)
    _, line, marks = str(raised.value).splitlines()
    assert line[marks.index("^") : len(marks)] == marked
    assert len(line) < 100


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("y + x", ("x", "y")),
        ("x10 + x2 + x₁", ("x1", "x2", "x10")),
        ("B + a + c + A", ("a", "A", "B", "c")),
        ("f(y, x, e) = x + e", ("y", "x", "e")),
        ("a + b + ab", ("a", "b")),
        ("rate * xx + tau + t + a + u", ("a", "rate", "t", "tau", "u", "xx")),
    ],
)
def test_names(text, names):
    assert Formula(text).names == names


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9^9^9^9 + x", math.inf),
        ("1/0 + x", math.inf),
        ("1/(x - x)", math.inf),
        ("(-8)^0.5 + x", math.nan),
        ("z^0.5", math.nan),
        ("ln(z)", math.nan),
        ("x1^9999", math.inf),
        ("9" * 5000 + "x", math.inf),
    ],
    ids=lambda item: str(item)[:20],
)
@pytest.mark.filterwarnings("error")
def test_arithmetic_never_raises(text, expected):
    np.testing.assert_equal(value(text), expected)


def test_arrays_of_integers_are_evaluated_as_floats():
    function = Formula("a t^-1 + t^30").of_dict()
    np.testing.assert_allclose(function({"a": 2, "t": np.array([1, 10])}), [3, 1e30])


def test_exponents_arrive_as_plain_numbers():
    class Base:
        def __pow__(self, exponent):
            return exponent

    exponent = Formula("x^-(1+1)").of_dict()({"x": Base()})
    assert (type(exponent), exponent) == (float, -2)


@pytest.mark.parametrize(("opener", "closer"), [("(", ")"), ("sin(", ")"), ("1^", ""), ("√", "")])
def test_nesting_is_limited(opener, closer):
    assert math.isfinite(value(opener * MAX_DEPTH + "x" + closer * MAX_DEPTH))
    with pytest.raises(FormulaError, match=f"more than {MAX_DEPTH} deep"):
        Formula(opener * 10_000 + "x" + closer * 10_000)


def test_length_is_limited():
    assert value("+x" * (MAX_LENGTH // 2)) == pytest.approx(x * MAX_LENGTH / 2)
    with pytest.raises(FormulaError, match="limit is 100,000"):
        Formula("x" * (MAX_LENGTH + 1))


def test_a_start_by_name_settles_what_is_a_variable():
    assert objective_function("e + xy", {"e": 0, "xy": 0})({"e": 1, "xy": 2}) == 3
    assert objective_function("ab", {"a": 0, "b": 0})({"a": 2, "b": 3}) == 6
    assert objective_function("x1 + µ", {"x₁": 0, "μ": 0})({"x₁": 2, "μ": 3}) == 5


def test_structured_starts():
    matrix = np.arange(6.0).reshape(2, 3)
    point = namedtuple("Point", "y x")(1.0, 5.0)
    assert objective_function("w[1,2] - w[0, 1]", matrix)(matrix) == 4
    assert objective_function("b w[1,2]", {"w": matrix, "b": 2})({"w": matrix, "b": 2}) == 10
    assert objective_function("x - y", point)(point) == 4


@pytest.mark.parametrize(
    ("text", "start", "says"),
    [
        ("", [1], "empty"),
        ("2 + 2", [1], "no variables"),
        ("rate^2", {"rates": 1}, "no variable 'rate'. Did you mean 'rates'"),
        ("X^2", {"x": 1}, "Did you mean 'x'"),
        ("x + y", [1], r"2 variables \(x, y\), but the start has 1 number\."),
        ("d + e", [1, 2], "e is 2.718"),
        ("a + ab + c", [1, 2], "between letters"),
        ("x[1] + x[2]", [1, 2], r"no variable 'x\[2\]'"),
        ("gamma(x)", {"gamma": 1, "x": 1}, "both a variable and a function"),
        ("x", (np.zeros(2), np.zeros(3)), "must be an array, or a dict"),
    ],
)
def test_a_start_that_does_not_fit(text, start, says):
    with pytest.raises(FormulaError, match=says):
        objective_function(text, start)


def test_relations():
    texts = ["x^2 + y^2 <= 1", "0 < y ≤ 2x", "y ≥ 1", "x == y", "x = 1"]
    objective = objective_function("x", [0, 0], texts)
    relations = constraint_functions(texts, [0, 0], objective)
    assert [(r.text, r.function([2, 3]), r.is_equality) for r in relations] == [
        ("x^2 + y^2 <= 1", -12, False),
        ("0 < y", 3, False),
        ("y ≤ 2x", 1, False),
        ("y ≥ 1", 2, False),
        ("x == y", -1, True),
        ("x = 1", 1, True),
    ]


def test_relations_follow_the_order_of_the_objective():
    objective = objective_function("f(y, x) = x + y", [0, 0])
    assert constraint_functions(["x >= 0"], [0, 0], objective)[0].function([2, 3]) == 3
    assert constraint_functions(["x[0] >= 0"], [0, 0], sum)[0].function([2, 3]) == 2


@pytest.mark.parametrize(
    ("text", "says"),
    [("x + 1", "needs one of"), ("x != 1", "must use"), ("q > 0", "no variable 'q'")],
)
def test_bad_relations(text, says):
    with pytest.raises(FormulaError, match=says):
        constraint_functions([text], {"x": 0})


@pytest.mark.parametrize("start", [{"y": 0, "x": 0}, [0, 0]])
def test_minimize_takes_a_formula(start):
    found = tw.minimize("(x - 1)² + 5(y + 2)²", start).x
    in_order = [found["x"], found["y"]] if isinstance(start, dict) else found
    np.testing.assert_allclose(in_order, [1, -2], atol=1e-6)


def test_messages_use_the_names_of_the_formula_even_with_a_flat_start():
    assert "rate" in tw.diagnose("base^2 - rate^2", [0, 0]).message


def _grow(parts):
    """Pairs of a formula and its spelling in Python, whose own grammar is the reference."""
    signs = [("+", "+"), (" − ", "-"), ("·", "*"), ("/", "/"), ("^", "**"), ("**-", "**-")]
    wrappers = [("({})", "({})"), ("-{}", "-{}"), ("(|({})|)", "abs({})"), ("cos({})", "cos({})")]
    wrappers += [("(({})²)", "(({})**2)"), ("(2({}))", "(2*({}))"), ("(x y({}+0))", "(x*y*({}+0))")]
    binary = st.builds(
        lambda *three: tuple(map("".join, zip(*three))), parts, st.sampled_from(signs), parts
    )
    unary = st.builds(lambda w, p: tuple(map(str.format, w, p)), st.sampled_from(wrappers), parts)
    return binary | unary


@seeded
@given(st.recursive(st.sampled_from([("x", "x"), ("y", "y"), ("z", "z"), ("3", "three")]), _grow))
def test_agrees_with_python(spellings):
    typed, python = spellings
    scope = dict(zip(["x", "y", "z", "three"], np.array([x, y, z, 3])), cos=np.cos)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(value(typed), eval(python, scope), rtol=1e-12)


FRAGMENTS = [*"xye12.,+-*/^()[]{}|!²⁻₁√π½=<` _", "sin", "max", "log", "gamma", "np.", "xy", "1e"]


@seeded
@given(st.lists(st.sampled_from(FRAGMENTS) | st.characters(), max_size=10).map("".join))
def test_any_text_is_a_number_or_a_formula_error(text):
    try:
        formula = Formula(text)
        function = formula.of_array()
    except FormulaError:
        return
    assert isinstance(function(np.ones(len(formula.names))), float)
