"""Random NumPy programs, traced and checked. `python -m tests.support.random_programs 600` fuzzes.

A program is source text, grown a statement at a time from templates. Each statement is tried on
NumPy, and dropped if it raises or its result is unfit, so templates need not be careful.
"""

import copy
import math
import re
import textwrap
import warnings

import numpy as np
import scipy.linalg as sl
import scipy.special as sp
from scipy import integrate, signal, stats

from talweg import TraceError
from tests.support.fuzzing import define, fuzz, why_untraced
from tests.support.program_templates import TEMPLATES, WORDS
from tests.support.tracing import Inconclusive, assert_close, assert_gradient, check

LIBRARIES = {module.__name__.split(".")[-1]: module for module in (math, integrate, signal, stats)}
LARGEST_ARRAY, LARGEST_VALUE = 300_000, 100


def data(rng, shape):
    """Return an array of a random type, lying in memory in a random way."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 2, -1], len(shape))
    room = rng.normal(size=[shape[axis] * abs(step) for axis, step in zip(order, steps)]) * 2
    room = np.asarray(room).astype(rng.choice(["f8", "f8", "f8", "f4", "i8", "i4", "i2", "?"]))
    array = room[(*(slice(None, None, step) for step in steps), ...)]
    return array.transpose(np.argsort(order))


class _Blanks(dict):
    """The text for each capitalised word of one template, chosen to suit the result A."""

    def __init__(self, rng, values, inputs):
        def recent(names):
            return names[-1 - min(int(rng.exponential(2)), len(names) - 1)]

        a = recent(list(values))
        self.rng, self.inputs, self.a = rng, inputs, np.asarray(values[a])
        alike = [name for name, b in values.items() if np.shape(b) in (self.a.shape, ())]
        super().__init__(A=a, B=recent(alike if rng.integers(3) else list(values)))
        self["RESULT"] = f"v{len(values)}"

    def __missing__(self, word):
        choices = WORDS.get(word)
        self[word] = str(
            self.rng.choice(choices.split()) if choices else getattr(self, word.lower())()
        )
        return self[word]

    def _input(self, value):
        name = f"d{len(self.inputs)}"
        self.inputs[name] = value
        return name

    def number(self):
        return self._input(self.rng.normal())

    def data(self):
        extra = self.rng.choice([0, 1, 3, 9], int(self.rng.random() < 0.3 and self.a.size < 9999))
        lengths = [n if self.rng.random() < 0.8 else 1 for n in self.a.shape]
        return self._input(data(self.rng, (*extra, *lengths)))

    def matrix(self):
        shape = (*self.a.shape[-1:], self.rng.integers(1, 20))[: self.rng.integers(1, 3)]
        return self._input(data(self.rng, shape))

    def mask(self):
        return self._input(np.asarray(self.rng.random(self.a.shape) < 0.5))

    def places(self, length=None):
        length = length or min(self.a.shape, default=1) or 1
        return self._input(self.rng.integers(-length, length, self.rng.choice([1, 5, 40])))

    def ramp(self):
        """What breaks ties, among which NumPy's order is its own affair."""
        return self._input(self.rng.normal(size=self.a.shape))

    def axis(self):
        return self.rng.integers(-self.a.ndim, self.a.ndim) if self.a.ndim else None

    def order(self):
        return self.rng.permutation(self.a.ndim).tolist()

    def shape(self):
        return (*self.rng.permutation([*self.a.shape[1:], 1]).tolist()[:2], -1)

    def element(self):
        return f"np.ravel({self['A']})[{self.rng.integers(self.a.size or 1)}]"

    def square(self):
        """A matrix that is well conditioned, and as long as A."""
        a = f"np.reshape(np.sin({self['A']}), (len({self['A']}), -1))"
        small = self.a.ndim and len(self.a) < 70
        return f"({a} @ {a}.T / 9 + 2 * np.eye({len(self.a)}))" if small else None

    def key(self):
        parts = []
        for n in self.a.shape[: self.rng.integers(1, 4)]:
            i, j = np.sort(self.rng.integers(n + 1, size=2))
            forms = [f"{i}:{j}", f"{i}:", ":", "::-1", f"{i}::2", i - 1, ":, None", [j - 1, 0]]
            parts.append(
                str(forms[self.rng.integers(8)] if self.rng.integers(9) else self.places(n))
            )
        return ", ".join(parts).replace("np.int64", "") or "..."


class Program:
    """The `source` of an objective, the `inputs` that it reads as globals, and a point `x`."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        is_large = seed % 5 == 0
        lengths = [1, 2, 3, 4, 7] if rng.integers(8) else [17, 70]
        self.x = rng.normal(size=rng.choice(lengths, rng.integers(1, 3)))
        rows = rng.integers(3000, 30_000) if is_large else rng.integers(1, 40)
        self.inputs = {"d0": data(rng, (rows, len(self.x)))}
        self._statements = ["v0 = x * 1.0", "v1 = np.sin(d0 @ x)"]
        for _ in range(rng.integers(2, 25)):
            self._grow()
        results = ", ".join(list(self._run(self._statements))[-4:])
        ending = "sum(np.sum(np.sin(np.ravel(a) + np.arange(np.size(a)) % 7)) / (1 + np.size(a))"
        body = "\n".join([*self._statements, f"return {ending} for a in [{results}])"])
        self.source = "def objective(x):\n" + textwrap.indent(body, "    ")
        self.scope = self._scope()
        define("objective", self.source, seed, self.scope)

    def _scope(self):
        return {"np": np, "sp": sp, "sl": sl, **LIBRARIES, **self.inputs}

    def _run(self, statements):
        scope = self._scope() | {"x": self.x.copy()}
        exec("\n".join(statements), scope)
        return {name: value for name, value in scope.items() if re.fullmatch(r"v\d+", name)}

    def _grow(self):
        values = self._run(self._statements)
        blanks = _Blanks(self.rng, values, self.inputs)
        template = TEMPLATES[self.rng.integers(len(TEMPLATES))]
        statement = re.sub(r"(?<![\w.'])[A-Z]+\b", lambda word: blanks[word[0]], template)
        is_pairwise = re.search(
            "outer|kron|inner|dot|@|conv|corr|cov|diag|tril|einsum|poly|for a", template
        )
        size = max(np.size(values[blanks[name]]) for name in "AB")
        if is_pairwise and "MATRIX" not in template and size > 500:
            return
        try:
            results = self._run([*self._statements, statement]).values()
        except Exception:
            return
        if all(map(_is_fit, results)):
            self._statements.append(statement)

    def change_inputs(self):
        """Give the inputs other values: some in place, and some by binding the name anew."""
        for name, value in self.inputs.items():
            if isinstance(value, float):
                self.scope[name] = value * 1.01
            elif self.rng.integers(2):
                value[...] = np.roll(value, 1)
            else:
                self.scope[name] = np.roll(value, 1)


def _is_fit(value):
    array = np.asarray(value)
    is_small = array.size <= LARGEST_ARRAY and array.ndim < 6
    return array.dtype == float and is_small and np.all(abs(array) < LARGEST_VALUE)


def _is_defined(objective, x):
    try:
        return math.isfinite(objective(x.copy()))
    except Exception:  # Shapes that came from a mask may no longer fit.
        return False


def _check_elsewhere(evaluator, objective, x):
    """Check the value and the gradient at a point where branches may go another way."""

    def real(point):
        return objective(evaluator.function.layout.build(point.copy()))

    if _is_defined(real, x):
        ours = np.empty_like(x)
        assert_close(evaluator.value_and_gradient(x, ours), real(x), 1e-9, floor=1)
        assert_gradient(ours, real, x, 1e-5)


def check_program(seed):
    """Check one program, and return how far that got."""
    with warnings.catch_warnings(action="ignore"):
        program = Program(seed)
        objective, x, before = program.scope["objective"], program.x, copy.deepcopy(program.inputs)
        try:
            evaluator = check(objective, x, compiled=seed % 4 == 0, tolerance=1e-5)
            _check_elsewhere(evaluator, objective, x.ravel() + program.rng.normal(size=x.size) / 3)
            np.testing.assert_equal(program.inputs, before)
            program.change_inputs()
            if _is_defined(objective, x):
                check(objective, x, second_order=False, tolerance=1e-5)
        except Inconclusive:
            return "too rough for differences"
        except Exception as error:
            if isinstance(error, TraceError) and (reason := why_untraced(error)):
                return reason
            error.add_note(program.source)
            raise
    return "agreed"


if __name__ == "__main__":
    fuzz(check_program)
