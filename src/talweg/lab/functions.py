"""The classic test functions, in plain NumPy.

>>> import talweg as tw
>>> from talweg.lab.functions import himmelblau
>>> result = tw.minimize(himmelblau.fun, himmelblau.start)
>>> len(himmelblau.minima), himmelblau.distance(result.x) < 1e-6
(4, True)
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.errors import unknown_name
from talweg.methods.options import POSITIVE, numbers, whole
from talweg.native.kernel import Floats

Point = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class TestFunction:
    """A test function with what is known of it. Call it, or its `fun`, on an array.

    Attributes
    ----------
    formula : str
        The function of x and y as text that `minimize` accepts, or a sum over i.
    box : tuple
        The usual (low, high) of each variable.
    start : tuple of float
        The usual starting point.
    minima : tuple
        The global minima. At each, the value is 0.
    parameters : dict
        What `using` can change.
    """

    name: str
    fun: Callable[[Floats], Any]
    formula: str
    box: tuple[tuple[float, float], ...]
    start: Point
    minima: tuple[Point, ...]
    parameters: Mapping[str, float] = field(default_factory=dict)

    __test__ = False  # It is no case for pytest.

    def __call__(self, x: Floats) -> float:
        return self.fun(x)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the variables."""
        n = len(self.start)
        return ("x", "y") if n == 2 else tuple(f"x{i + 1}" for i in range(n))

    @property
    def by_name(self) -> Callable[[Mapping[str, Any]], Any]:
        """The function of a dict that has the `names`."""
        fun, names = self.fun, self.names
        return lambda named: fun(np.array([named[key] for key in names]))

    def distance(self, x: ArrayLike) -> float:
        """Return the distance from x to the nearest global minimum, or NaN if there is none."""
        distances = (float(np.linalg.norm(np.subtract(x, minimum))) for minimum in self.minima)
        return min(distances, default=np.nan)

    def using(self, **parameters: float) -> "TestFunction":
        """Return the function with other parameters, such as `rosenbrock.using(b=1, n=10)`."""
        for name in parameters.keys() - self.parameters.keys():
            raise unknown_name(f"parameter of {self.name}", name, self.parameters or ["(none)"])
        return _FAMILIES[self.name](**{**self.parameters, **parameters}) if parameters else self


def _bowl(x: Floats, k: float) -> Any:
    return x[0] ** 2 + k * x[1] ** 2


def _well(x: Floats) -> Any:
    return -np.expm1(-10 * x[0] ** 2 - x[1] ** 2)


def _rosenbrock(x: Floats, a: float, b: float) -> Any:
    return np.sum((a - x[:-1]) ** 2 + b * (x[1:] - x[:-1] ** 2) ** 2)


def _ackley(x: Floats) -> Any:
    radius = np.linalg.norm(x) / len(x) ** 0.5
    return -20 * np.expm1(-0.2 * radius) - np.e * np.expm1(np.mean(np.cos(2 * np.pi * x)) - 1)


def _himmelblau(x: Floats) -> Any:
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def _matyas(x: Floats) -> Any:
    return 0.26 * (x[0] ** 2 + x[1] ** 2) - 0.48 * x[0] * x[1]


def _beale(x: Floats) -> Any:
    return sum((c - x[0] + x[0] * x[1] ** k) ** 2 for k, c in ((1, 1.5), (2, 2.25), (3, 2.625)))


def _booth(x: Floats) -> Any:
    return (x[0] + 2 * x[1] - 7) ** 2 + (2 * x[0] + x[1] - 5) ** 2


def _rastrigin(x: Floats) -> Any:
    return np.sum(x**2 + 20 * np.sin(np.pi * x) ** 2)


def _saddle(x: Floats) -> Any:
    return x[0] ** 2 - x[1] ** 2


def _square(reach: float, n: int = 2) -> tuple[tuple[float, float], ...]:
    return ((-reach, reach),) * n


def _make_bowl(k: float) -> TestFunction:
    k = POSITIVE.check("k", k)
    formula, fun = f"x^2 + {k:.15g}*y^2", partial(_bowl, k=k)
    return TestFunction("bowl", fun, formula, _square(6.0), (5.0, 5.0), ((0.0, 0.0),), {"k": k})


def _make_rosenbrock(a: float, b: float, n: int) -> TestFunction:
    a, b = numbers("a finite number", np.isfinite).check("a", a), POSITIVE.check("b", b)
    n = whole(2).check("n", n)
    fun, start = partial(_rosenbrock, a=a, b=b), ((-1.2, 1.0) * n)[:n]
    box: tuple[tuple[float, float], ...]
    if n == 2:
        formula = f"({a:.15g} - x)^2 + {b:.15g}*(y - x^2)^2"
        box, minimum = ((min(-2.0, a - 1), max(2.0, a + 1)), (-1.0, a * a + 2)), (a, a * a)
    elif a in (0, 1):
        formula = f"sum(({a:g} - x[i])^2 + {b:.15g}*(x[i+1] - x[i]^2)^2)"
        box, minimum = _square(2.0, n), (a,) * n
    else:
        raise ValueError("With more than 2 variables, the minimum is known only if a is 0 or 1.")
    return TestFunction(
        "rosenbrock", fun, formula, box, start, (minimum,), {"a": a, "b": b, "n": n}
    )


def _make_multimodal(plane: TestFunction, formula: str, n: int) -> TestFunction:
    """Return a function of 2 variables in n instead, with all of them alike."""
    n = whole(1).check("n", n)
    box, start, minima = plane.box[:1] * n, plane.start[:1] * n, ((0.0,) * n,)
    wide = replace(plane, formula=formula, box=box, start=start, minima=minima, parameters={"n": n})
    return plane if n == 2 else wide


_ORIGIN = ((0.0, 0.0),)

bowl = _make_bowl(5)
well = TestFunction("well", _well, "1 - exp(-10*x^2 - y^2)", _square(2.5), (1.0, 1.0), _ORIGIN)
rosenbrock = _make_rosenbrock(1, 100, 2)
ackley = TestFunction(
    "ackley",
    _ackley,
    "20 + e - 20*exp(-0.2*sqrt((x^2 + y^2)/2)) - exp((cos(2*pi*x) + cos(2*pi*y))/2)",
    _square(6.0),
    (-5.0, -5.0),
    _ORIGIN,
    {"n": 2},
)
himmelblau = TestFunction(
    "himmelblau",
    _himmelblau,
    "(x^2 + y - 11)^2 + (x + y^2 - 7)^2",
    _square(5.0),
    (0.0, 0.0),
    (
        (3.0, 2.0),
        (-2.805118086952745, 3.131312518250573),
        (-3.779310253377747, -3.283185991286169),
        (3.584428340330492, -1.848126526964404),
    ),
)
matyas = TestFunction(
    "matyas", _matyas, "0.26*(x^2 + y^2) - 0.48*x*y", _square(10.0), (8.0, -3.0), _ORIGIN
)
beale = TestFunction(
    "beale",
    _beale,
    "(1.5 - x + x*y)^2 + (2.25 - x + x*y^2)^2 + (2.625 - x + x*y^3)^2",
    _square(4.5),
    (1.0, 1.0),
    ((3.0, 0.5),),
)
booth = TestFunction(
    "booth", _booth, "(x + 2*y - 7)^2 + (2*x + y - 5)^2", _square(10.0), (-8.0, -8.0), ((1.0, 3.0),)
)
rastrigin = TestFunction(
    "rastrigin",
    _rastrigin,
    "20 + x^2 + y^2 - 10*cos(2*pi*x) - 10*cos(2*pi*y)",
    _square(5.12),
    (3.3, 3.3),
    _ORIGIN,
    {"n": 2},
)
saddle = TestFunction("saddle", _saddle, "x^2 - y^2", _square(2.0), (1.0, 1.0), ())

FUNCTIONS = {
    landscape.name: landscape
    for landscape in (
        *(bowl, well, rosenbrock, ackley, himmelblau),
        *(matyas, beale, booth, rastrigin, saddle),
    )
}

_FAMILIES: dict[str, Callable[..., TestFunction]] = {
    "bowl": _make_bowl,
    "rosenbrock": _make_rosenbrock,
    "ackley": partial(
        _make_multimodal,
        ackley,
        "20 + e - 20*exp(-0.2*sqrt(mean(x[i]^2))) - exp(mean(cos(2*pi*x[i])))",
    ),
    "rastrigin": partial(_make_multimodal, rastrigin, "sum(10 + x[i]^2 - 10*cos(2*pi*x[i]))"),
}


def find_function(name: str) -> TestFunction:
    """Return the test function of this name, in any letter case."""
    if name.lower() not in FUNCTIONS:
        raise unknown_name("test function", name, FUNCTIONS)
    return FUNCTIONS[name.lower()]
