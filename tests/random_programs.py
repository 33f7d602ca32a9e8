"""Random NumPy programs over random shapes and strides. `python random_programs.py 600` fuzzes."""

import sys
import time

import numpy as np
from tracing import check

UNARY = [
    np.sin, np.cos, np.tanh, np.arctan, np.negative, np.square,
    lambda a: np.exp(np.sin(a)), lambda a: np.log(1 + a * a), lambda a: np.sqrt(1 + a**2),
    lambda a: np.logaddexp(0, a), lambda a: np.where(a > 0.1, (a - 0.1) ** 4, 0), np.copy,
]  # fmt: skip
BINARY = [
    np.add, np.subtract, np.multiply, lambda a, b: a / (2 + np.sin(b)),
    lambda a, b: (2 + np.cos(a)) ** np.tanh(b), lambda a, b: np.hypot(2 + np.sin(a), b),
]  # fmt: skip


def data(rng, shape):
    """Return an array of a random type, lying in memory in a random way."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 2, -1], len(shape))
    room = rng.normal(size=[shape[axis] * abs(step) for axis, step in zip(order, steps)]) * 2
    room = np.asarray(room).astype(rng.choice(["f8", "f8", "f4", "i8", "?"]))
    array = room[(*(slice(None, None, step) for step in steps), ...)]
    return array.transpose(np.argsort(order))


def _slices(rng, shape):
    ends = [np.sort(rng.choice(n + 1, 2, replace=False)).tolist() for n in shape]
    return tuple(
        slice(*end, int(rng.choice([1, 1, 2]))) if rng.random() < 0.7 else slice(None, None, -1)
        for end in ends
    )


def _step(rng, values):
    """Return a function of the list of values so far, which makes one more or changes one."""
    i, j = (len(values) - 1 - min(int(rng.exponential(2)), len(values) - 1) for _ in "ij")
    a, b = values[i], values[j]
    kind = rng.integers(14) if a.ndim else rng.integers(3)
    axis = int(rng.integers(max(a.ndim, 1)))
    unary, binary = UNARY[rng.integers(len(UNARY))], BINARY[rng.integers(len(BINARY))]
    if kind == 0:
        return lambda v: unary(v[i])
    if kind == 1:
        extra = (int(rng.integers(1, 12)),) if a.size < 3000 and a.ndim < 4 else ()
        other = data(rng, extra + tuple(n if rng.random() < 0.7 else 1 for n in a.shape))
        return lambda v: (
            binary(v[i], other + np.float64(0) if other.dtype != float else other) * other
        )
    if kind == 2:
        same = a.shape == b.shape
        return lambda v: binary(v[i], v[j] if same else np.mean(v[j]))
    if kind == 3:
        reduction, keep = [np.sum, np.mean, np.var][rng.integers(3)], bool(rng.integers(2))
        return lambda v: reduction(v[i], axis=axis, keepdims=keep) / np.sqrt(a.shape[axis])
    if kind == 4:
        key = _slices(rng, a.shape)
        return lambda v: v[i][key]
    if kind == 5:
        order = rng.permutation(a.ndim).tolist()
        return lambda v: v[i].transpose(order)
    if kind == 6:
        return lambda v: v[i].reshape(a.shape[axis], -1).copy()
    if kind == 7:
        key = (slice(None),) * axis + (
            rng.integers(-a.shape[axis], a.shape[axis], rng.integers(1, 20)),
        )
        return lambda v: v[i][key]
    if kind == 8 and a.size < 50_000:
        join = np.stack if a.ndim < 4 and rng.integers(2) else np.concatenate
        return lambda v: join([v[i], unary(v[i])], axis=axis)
    if kind == 9:
        matrix = data(rng, (a.shape[-1], int(rng.integers(1, 12)))[: rng.integers(1, 3)])
        return lambda v: v[i] @ matrix / a.shape[-1]
    if kind == 10:
        return lambda v: np.cumsum(v[i], axis) / a.shape[axis]
    if kind == 11:
        key = _slices(rng, a.shape)

        def write(v):
            v[i][key] = binary(v[i][key], np.mean(v[j]))
            return v[i]

        return write
    if kind == 12:
        count = int(rng.choice([3, 120]))

        def loop(v):
            flat, state = v[i].flatten(), np.mean(v[j])
            for k in range(count):
                state = np.tanh(binary(state, flat[k % len(flat)])) / 2
                flat[-k % len(flat)] += state / 9
            return flat

        return loop
    return lambda v: v[i] - np.mean(v[i], axis=axis, keepdims=True)


def check_program(seed, large=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rng.integers(1, 4, rng.integers(1, 3)))
    rows = data(
        rng, (int(rng.integers(3000, 30_000)) if large else int(rng.integers(1, 20)), x.shape[0])
    )

    def first_values(x):
        return [x * 1.0, np.sin(rows @ x)]

    values, steps = first_values(x), []
    for _ in range(rng.integers(1, 14)):
        steps.append(_step(rng, values))
        values.append(steps[-1](values))

    def objective(x):
        values = first_values(x)
        for step in steps:
            values.append(step(values))
        return sum(np.mean(np.sin(a.ravel() + np.arange(a.size) % 7)) for a in values[-3:])

    check(objective, x, compiled=True, tolerance=1e-4)


if __name__ == "__main__":
    deadline, seed, failures = time.monotonic() + float(sys.argv[1]), int(time.time()), 0
    first = seed
    while time.monotonic() < deadline:
        seed += 1
        try:
            check_program(seed, large=seed % 4 == 0)
        except Exception as error:
            failures += 1
            print(seed, repr(error)[:300], flush=True)
    print(f"{seed - first} programs, {failures} failures")
