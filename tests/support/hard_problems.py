"""Small problems of the kinds on which optimisers report false success or needless failure."""

import math
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Case:
    """A problem and its answer: the point `x` (or one of a list), or else the `value`."""

    fun: object
    x0: object
    x: object = None
    value: float | None = None
    rtol: float = 1e-6
    atol: float = 0.0
    keywords: dict = field(default_factory=dict)

    def is_answer(self, result):
        if self.x is None:
            return abs(result.fun - self.value) <= self.atol + 1e-9 * abs(self.value)
        answers = self.x if isinstance(self.x, list) else [self.x]
        return any(np.allclose(result.x, x, self.rtol, self.atol) for x in answers)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def well(x):
    return 1 - np.exp(-10 * x[0] ** 2 - x[1] ** 2)


def ackley(x):
    ripples = np.exp(np.mean(np.cos(2 * np.pi * x)))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - ripples


def peak_misfit(p):
    t = np.linspace(-4, 6, 41)
    flux = 1e-15 * np.exp(-0.5 * ((t - 1) / 1.5) ** 2)
    return np.sum((1e-15 * np.exp(-0.5 * ((t - p[0]) / p[1]) ** 2) - flux) ** 2)


def mixed_scales(x):
    u, v = x / np.array([1e-9, 1e9]) - np.array([2.0, 3.0])
    return u**2 + u * v + v**2


def normal_likelihood(p):
    sample = np.array([0.97, 0.99, 1.0, 1.01, 1.03])
    return np.sum(np.log(p[1]) + 0.5 * ((sample - p[0]) / p[1]) ** 2)


def only_in_unit_box(x):
    if np.any(x < 0) or np.any(x > 1):
        raise SystemExit(f"evaluated outside the bounds, at {x}")  # No probe may swallow this.
    return x[0] ** 1.5 + x[0] + (1 - x[1]) ** 1.5 - x[1] + (x[2] - 0.25) ** 2


SHEAR = 20 * np.array([[1, (1 + 33**0.5) / 8], [1, (1 - 33**0.5) / 8]])


def mckinnon(x):
    u, v = SHEAR @ (x - 1)
    return (360 if u < 0 else 6) * u**2 + v + v**2


def powell_singular(x):
    a, b, c, d = x
    return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4


def shifted(x):
    x -= np.array([1.0, 2.0])
    return x @ x


def rippled(size, frequency):
    def fun(x):
        ripple = size * np.sin(frequency * (x[0] + 1.7 * x[1]))
        return (x[0] - 2) ** 2 + 3 * (x[1] + 1) ** 2 + ripple

    return fun


def guarded(penalty, is_allowed, fun):
    return lambda x: fun(x) if is_allowed(x) else penalty


_rng = np.random.default_rng(5)
INPUTS = _rng.normal(size=(30, 3))
TARGETS = INPUTS @ [1.0, -2.0, 0.5] + 0.3 * _rng.normal(size=30)
OUTLIERS = INPUTS @ [1.0, -2.0, 0.5] + np.where(np.arange(30) % 7 == 0, 9.0, 0.0)
LABELS = np.sign(INPUTS @ [1.0, -2.0, 0.5])
_DESIGN = np.c_[INPUTS, np.ones(30)]
BEST_LINEAR_LOSS = np.mean((_DESIGN @ np.linalg.lstsq(_DESIGN, TARGETS)[0] - TARGETS) ** 2)
POWERS = np.vander(np.linspace(1, 3, 25), 7)
SPARSE = np.array([3.0, -0.2, 0.4, -2.0, 0.0, 0.7, -5.0, 0.1])
DAYS = np.linspace(0, 100, 21)
ROTATION = np.linalg.qr(_rng.normal(size=(20, 20)))[0]


def linear_network(p):
    hidden = INPUTS @ p[:6].reshape(3, 2) + p[6:8]
    return np.mean((hidden @ p[8:10] + p[10] - TARGETS) ** 2)


def hidden_saddle(x):
    y = ROTATION @ x
    return np.sum(y[1:] ** 2) + (y[0] ** 2 - 1) ** 2


def partly_separable(w):
    # The second predictor separates its three cases, and the first does not.
    margins = np.array([w[0], -w[0], 2 * w[0], w[0] + w[1], w[1] - w[0], 2 * w[1]])
    return np.sum(np.log1p(np.exp(-margins)))


def bounded(*bounds):
    return {"bounds": list(bounds)}


SOLVABLE = {
    # Scales and offsets
    "tiny_objective": Case(peak_misfit, [0.5, 1.0], [(1, 1.5), (1, -1.5)]),
    "huge_objective": Case(lambda x: 1e100 * rosenbrock(x), [-1.2, 1], (1, 1)),
    "mixed_scales": Case(mixed_scales, [1e-9, 1e9], (2e-9, 3e9)),
    "mixed_scales_from_zero": Case(mixed_scales, [0, 0], (2e-9, 3e9)),
    "mixed_scales_from_one": Case(mixed_scales, [1, 1], (2e-9, 3e9)),
    "precision_loss": Case(
        lambda p: 1e7 * np.sum(np.exp(p) - np.array([3, 5, 8]) * p), [0, 0, 0], np.log([3, 5, 8])
    ),
    "large_offset": Case(lambda x: 1e9 + rosenbrock(x), [-1.2, 1], (1, 1), rtol=3e-3),
    "tiny_guess": Case(lambda x: (x[0] - 30) ** 2 + (x[1] - 4) ** 2, [1e-12, 1], (30, 4)),
    "restart_near_zero": Case(
        lambda x: np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x)), [-1e-22, 1e-21], (0, 0), atol=1e-8
    ),
    "distant_start": Case(lambda x: np.sqrt(1 + (x[0] - 1) ** 2), [1e9], (1,)),
    "line_against_dates": Case(
        lambda p: np.sum((p[0] + p[1] * (1e7 + np.arange(6.0)) - [0, 1, 2.5, 2.5, 4, 5]) ** 2),
        [1, 1],
        value=0.5 - 0.25 / 17.5,
        atol=1e-6,
    ),
    "timestamp": Case(
        lambda x: -np.exp(-((x[0] - 1.7e9) ** 2)), [1.7e9 + 0.8], (1.7e9,), rtol=1e-13
    ),
    "brown_badly_scaled": Case(
        lambda x: (x[0] - 1e6) ** 2 + (x[1] - 2e-6) ** 2 + (x[0] * x[1] - 2) ** 2,
        [1, 1],
        (1e6, 2e-6),
    ),
    "powell_badly_scaled": Case(
        lambda x: (1e4 * x[0] * x[1] - 1) ** 2 + (np.exp(-x[0]) + np.exp(-x[1]) - 1.0001) ** 2,
        [0, 1],
        value=0.0,
        atol=1e-24,
    ),
    "polynomial_fit": Case(
        lambda c: np.sum((POWERS @ (c - 1)) ** 2), np.zeros(7), np.ones(7), rtol=1e-5
    ),
    "huge_exponential": Case(
        lambda p: np.sum((p[0] * np.exp(p[1] * DAYS) - 4 * np.exp(0.05 * DAYS)) ** 2),
        [1, 0.3],
        (4, 0.05),
    ),
    # Undefined regions and penalties
    "steep_penalty": Case(
        lambda x: x[0] + 1e4 * max(1 - x[0], 0.0) ** 2,
        [10.0],
        (1 - 0.5e-4,),
        keywords=bounded((0, None)) | {"jac": lambda x: np.array([1 - 2e4 * max(1 - x[0], 0.0)])},
    ),
    "nan_region": Case(normal_likelihood, [0.9, 0.5], (1, 0.02)),
    "near_the_edge": Case(lambda x: x[0] - 1e-12 * np.log(x[0]), [1.0], (1e-12,)),
    "domain_error": Case(lambda x: x[0] - 0.01 * math.log(x[0]), [5.0], (0.01,)),
    "on_the_edge": Case(lambda x: np.sqrt(x[0]) + (x[1] - 1) ** 2, [1, 0], (0, 1), atol=1e-6),
    "on_a_penalty": Case(
        guarded(1e10, lambda x: x[0] >= 1, lambda x: x[0] ** 2 + (x[1] - x[0]) ** 2), [3, 0], (1, 1)
    ),
    "on_a_slanted_penalty": Case(
        guarded(np.inf, lambda x: x[0] + 2 * x[1] >= 5, lambda x: x @ x), [4, 4], (1, 2), rtol=1e-4
    ),
    "round_a_penalty": Case(
        guarded(1e10, lambda x: x[1] > -0.1 and x[0] + x[1] > -0.22, rosenbrock), [-1.2, 1], (1, 1)
    ),
    # Bounds
    "undefined_outside_bounds": Case(
        only_in_unit_box, [1, 0, 1], (0, 1, 0.25), atol=1e-6, keywords=bounded(*[(0, 1)] * 3)
    ),
    "level_at_a_bound": Case(
        lambda x: x[0] ** 2 + (x[1] - x[0] - 1) ** 2,
        [2, 2],
        (0, 1),
        atol=1e-6,
        keywords=bounded((0, 5), (0, 5)),
    ),
    "maximum_on_a_bound": Case(lambda x: -(x[0] ** 2), [0.0], (2,), keywords=bounded((0, 2))),
    "saddle_in_a_corner": Case(
        lambda x: -x[0] * x[1], [0, 0], (1, 1), keywords=bounded((0, 1), (0, 1))
    ),
    "saddle_cut_off": Case(lambda x: x[0] * x[1], [0, 0], (0, 0), keywords=bounded((0, 1), (0, 1))),
    "linear_in_a_box": Case(
        lambda x: 1e-9 * x[0] - 1e9 * x[1] * 1e-12, [1, 1], (0, 3), keywords=bounded((0, 2), (0, 3))
    ),
    "just_inside_a_bound": Case(
        lambda x: (x[0] - 1 - 1e-7) ** 2, [3.0], (1 + 1e-7,), 1e-10, keywords=bounded((1, 5))
    ),
    "infinite_slope_at_a_bound": Case(
        lambda x: np.sqrt(x[0]) + (x[1] - 2) ** 2, [1, 1], (0, 2), keywords=bounded((0, 9), (0, 9))
    ),
    "all_fixed": Case(rosenbrock, [0, 0], (2, 3), keywords=bounded((2, 2), (3, 3))),
    "fading_to_a_bound": Case(
        lambda x: 1 + np.exp(-x[0]), [0.0], value=1.0, keywords=bounded((0, 1000))
    ),
    # Noise and number types
    "noisy_objective": Case(rippled(1e-6, 1e9), [0.5, 0.5], (2, -1), atol=1e-2),
    "coarse_ripples": Case(rippled(1e-3, 1e6), [0.5, 0.5], (2, -1), atol=5e-2),
    "noisy_ravine": Case(
        lambda x: rosenbrock(x) + 1e-7 * np.sin(1e10 * x[0]) * np.cos(3e10 * x[1]),
        [-1.2, 1],
        (1, 1),
        atol=1e-2,
    ),
    "rounded_values": Case(
        lambda x: round(float((x[0] - 2) ** 2 + 3 * (x[1] + 1) ** 2), 4), [0, 0], (2, -1), atol=2e-2
    ),
    "float32_objective": Case(
        lambda x: 10 + rosenbrock(x.astype(np.float32)), [-1.2, 1], (1, 1), rtol=1e-2
    ),
    "float32_inside": Case(
        lambda x: float(rosenbrock(x.astype(np.float32))), [-1.2, 1], (1, 1), rtol=1e-3
    ),
    "float32_start": Case(rosenbrock, np.array([-1.2, 1], np.float32), (1, 1)),
    "integer_start": Case(
        lambda x: np.sum((x - np.array([0.5, -1.25])) ** 2), np.array([3, 4]), (0.5, -1.25)
    ),
    "mutates_argument": Case(shifted, [0.0, 0.0], (1, 2)),
    "cancellation": Case(
        lambda x: x[0] ** 2 - 2 * x[0] + 1 + 1 - np.cos(x[1]), [3, 1], value=0.0, atol=1e-14
    ),
    # Stationary points that are no minima
    "start_at_maximum": Case(lambda x: (x[0] ** 2 - 4) ** 2, [0.0], [(2,), (-2,)]),
    "start_at_flat_maximum": Case(lambda x: (x[0] ** 4 - 1) ** 2, [0.0], [(1,), (-1,)]),
    "start_at_inflection": Case(lambda x: 1 + x[0] ** 3 + x[0] ** 4, [0.0], (-0.75,)),
    "past_an_inflection": Case(lambda x: 1 + x[0] ** 3 + x[0] ** 4 / 100, [1.0], (-75,)),
    "towards_a_saddle": Case(
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [1, 0], [(0, 1), (0, -1)], atol=1e-7
    ),
    "product_saddle": Case(lambda x: (x[0] * x[1] - 1) ** 2, [0, 0], value=0.0, atol=1e-20),
    "triple_product": Case(lambda x: (np.prod(x) - 1) ** 2, [0, 0, 0], value=0.0, atol=1e-20),
    "peano": Case(
        lambda x: (x[1] - x[0] ** 2) * (x[1] - 3 * x[0] ** 2) + x[0] ** 6, [0, 0], value=-4 / 27
    ),
    "hidden_saddle": Case(hidden_saddle, np.zeros(20), value=0.0, atol=1e-15),
    "network_at_zero": Case(linear_network, np.zeros(11), value=BEST_LINEAR_LOSS),
    "plateau_of_a_well": Case(well, [2, 2], (0, 0), atol=1e-6),
    "simplex_collapse": Case(mckinnon, [1, 1], 1 + np.linalg.solve(SHEAR, [0, -0.5])),
    # Flat minima
    "quartic": Case(lambda x: np.sum(x**4), [1, -2], (0, 0), atol=1e-6),
    "shifted_quartic": Case(lambda x: 1 + np.sum((x - 3) ** 4), [1, -2], (3, 3), atol=1e-3),
    "tenth_power": Case(lambda x: 1 + (x[0] - 1) ** 10, [3.0], (1,), atol=0.1),
    "powell_singular": Case(powell_singular, [3, -1, 0, 1], value=0.0, atol=1e-20),
    "straight_valley": Case(lambda x: 5 + (x[0] + 2 * x[1] - 3) ** 2, [4, 4], value=5.0),
    "expanded_valley": Case(
        lambda x: x[0] ** 2 - 2 * x[0] * x[1] + x[1] ** 2, [0.3, 1.7], value=0.0, atol=1e-13
    ),
    "circular_valley": Case(lambda x: (x @ x - 1) ** 2, [2, 1], value=0.0, atol=1e-24),
    "unused_variable": Case(lambda x: (x[0] - 1) ** 2, [0, 7], (1, 7)),
    "dead_zone": Case(
        lambda x: np.sum(np.maximum(np.abs(x) - 1, 0) ** 2), [3, -4], value=0.0, atol=1e-20
    ),
    "one_sided": Case(lambda x: np.maximum(1 - x[0], 0) ** 2, [-2.0], value=0.0, atol=1e-20),
    "separable_hinge": Case(
        lambda w: np.sum(np.maximum(1 - LABELS * (INPUTS @ w), 0)), [0, 0, 0], value=0.0
    ),
    "linear_network": Case(linear_network, np.linspace(-1, 1.2, 11), value=BEST_LINEAR_LOSS),
    # Kinks
    "absolute_value": Case(lambda x: abs(x[0] - 0.3), [2.0], (0.3,)),
    "absolute_values": Case(
        lambda x: np.sum(np.abs(x - np.arange(5))), np.full(5, 0.5), np.arange(5), atol=1e-8
    ),
    "slanted_ridge": Case(
        lambda x: 10 * abs(x[0] - x[1]) + (x[0] + x[1] - 2) ** 2, [-3, -3], (1, 1), rtol=1e-5
    ),
    "curved_ridge": Case(
        lambda x: 10 * abs(x[1] - x[0] ** 2) + (1 - x[0]) ** 2, [-1.2, 1], (1, 1), rtol=1e-5
    ),
    "cone": Case(lambda x: np.linalg.norm(x - np.array([1, 2, 3])), [0, 0, 0], (1, 2, 3)),
    "ackley_tip": Case(ackley, [0.2, -0.1], (0, 0), atol=1e-9),
    "largest_error": Case(lambda w: np.max(np.abs(INPUTS @ (w - 1))), [0, 3, -2], (1, 1, 1)),
    "least_deviations": Case(
        lambda w: np.sum(np.abs(INPUTS @ w - OUTLIERS)), [0, 0, 0], (1, -2, 0.5)
    ),
    "lasso": Case(
        lambda w: np.sum((w - SPARSE) ** 2) / 2 + np.sum(np.abs(w)) / 2,
        np.ones(8),
        np.sign(SPARSE) * np.maximum(np.abs(SPARSE) - 0.5, 0),
        atol=1e-5,
    ),
    "start_on_a_crest": Case(lambda x: (abs(x[0]) - 1) ** 2, [0.0], [(1,), (-1,)]),
    "kink_in_a_corner": Case(
        lambda x: 3 * abs(x[0] - x[1]) + x[0], [5, 5], (1, 1), keywords=bounded((0, 5), (1, 5))
    ),
    "kink_on_a_bound": Case(
        lambda x: 3 * abs(x[0] - x[1]) + x[0] + abs(x[2]),
        [4, 2, 1],
        (1, 1, 0),
        atol=1e-8,
        keywords=bounded((0, 5), (1, 5), (-1, 1)),
    ),
}

MARGINS = np.array([0.5, 1.0, 1.5, 2.0])

WITHOUT_MINIMUM = {
    "separable_logistic": (lambda w: np.sum(np.log1p(np.exp(-w[0] * MARGINS))), [0.0]),
    "naive_logistic": (lambda w: np.sum(np.log(1 + np.exp(-LABELS * (INPUTS @ w)))), [0, 0, 0]),
    "separable_in_three": (lambda w: np.sum(np.logaddexp(0, -LABELS * (INPUTS @ w))), [0, 0, 0]),
    "partly_separable": (partly_separable, [0, 0]),
    "slanted_tail": (lambda x: 1 + (x[0] - x[1]) ** 2 + np.exp(-x[0] - x[1]), [1, 0]),
    "exponential": (lambda x: np.exp(x[0]), [0.0]),
    "exponential_with_offset": (lambda x: 7 + np.exp(x[0]), [0.0]),
    "reciprocal": (lambda x: 1 + 1 / (1 + x[0] ** 2), [1.0]),
    "saturation": (lambda x: np.tanh(x[0]) + x[1] ** 2, [0, 1]),
    "hyperbola": (lambda x: x[0] ** 2 + (x[0] * x[1] - 1) ** 2, [1, 1]),
    "circle_through_a_line": (
        lambda p: np.sum((np.hypot(p[0] - np.arange(5.0), p[1] - np.arange(5.0)) - p[2]) ** 2) + 1,
        [1, 5, 3],
    ),
    "beales_other_valley": (
        lambda x: np.sum(
            (np.array([1.5, 2.25, 2.625]) - x[0] + x[0] * x[1] ** np.arange(1, 4)) ** 2
        ),
        [-4, 1.2],
    ),
    "logarithm": (lambda x: -np.log(x[0]), [1.0]),
    "pole": (lambda x: np.log(x[0] ** 2), [1.0]),
    "line": (lambda x: x[0] + x[1] ** 2, [0, 1]),
    "faint_line": (lambda x: 1 + 1e-12 * x[0] + x[1] ** 2, [0, 1]),
    "cubic": (lambda x: x[0] ** 3, [1.0]),
    "saddle": (lambda x: x[0] ** 2 - x[1] ** 2, [1, 0]),
    "monkey_saddle": (lambda x: x[0] ** 3 - 3 * x[0] * x[1] ** 2, [0, 0]),
    "falling_ridge": (lambda x: 5 * abs(x[0] - x[1]) + x[0] + x[1], [1, 1]),
    "constant": (lambda x: 3.0 + 0 * x[0], [1, 2]),
    "inside_a_penalty": (guarded(1e10, lambda x: abs(x[0] - 77.7) < 1e-3, np.sum), [1, 2]),
}
