"""The identity of a training (options, data, loss), so that it resumes only its own checkpoint."""

import json
import math
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from talweg.learn.digest import digest, digest_of_constants
from talweg.learn.loss import Batch
from talweg.learn.trainer import Trainer
from talweg.methods.first_order.user_rule import UpdateRule
from talweg.native.kernel import Floats
from talweg.problem.parameters import Layout
from talweg.problem.traced.path import record
from talweg.trace.fingerprint import fingerprint
from talweg.trace.tape import Untraceable
from talweg.version import __version__

_RELEASE = f"{__version__} on Python {sys.version_info.major}.{sys.version_info.minor}"
"""Traces and bytecode are comparable only within one release."""
_LOOKAHEAD = 10_000  # Epochs of a schedule that are read in advance, at about 1 ms a write.
_RULE_BYTES = 1 << 26  # The most that is copied of what an update rule reads.

Arrays = dict[str, Any]


class Identity:
    """Describes a training for a checkpoint, and compares it with a saved description."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._cached: tuple[int, dict[str, Any], Arrays] | None = None
        if not np.array_equal(self._schedule_factors(), self._schedule_factors(), equal_nan=True):
            raise ValueError(
                "The schedule gives a new factor each time, so no checkpoint could resume it. "
                "Let it depend on the epoch alone."
            )

    def describe(self) -> tuple[dict[str, Any], Arrays]:
        """Return the header and the arrays that identify the training."""
        trainer = self._trainer
        if self._cached is None or self._cached[0] != trainer.changes:
            trace, branches = self._trace_digest()
            values = self._full_batch_values() if trace is None or branches else np.empty(0)
            digests = {"data": self._data_digests(), "trace": trace}
            arrays = {"at": trainer.state.x.copy(), "values": values}
            self._cached = trainer.changes, digests, arrays
        header = {
            "training": self._options(),
            "probe": self._first_batch_loss(),
            "release": _RELEASE,
        }
        header |= {"rule": self._rule_digest(), "has_schedule": trainer.config.schedule is not None}
        return header | self._cached[1], self._cached[2] | {"factors": self._schedule_factors()}

    def setting_that_differs(self, header: dict[str, Any], arrays: Arrays) -> str:
        """Name a difference in the options or the data, or return nothing."""
        trainer, saved = self._trainer, header["training"]
        for name, ours in self._options().items():
            if (theirs := saved.get(name)) == ours:
                continue
            if name == "parameters":
                return "other parameters"
            requested = trainer.config.requested
            if name == "period" and requested is not None and requested.options[name] is None:
                return (
                    f"period={theirs!r:.40}, not {ours!r}: the schedule is stretched over the "
                    "epochs, unless you give period"
                )
            return f"{name}={theirs!r:.40}, not {ours!r}"
        if header["version"] == 1:
            for name, data in (("validation", trainer.held_out), ("data", trainer.data)):
                if saved.get(name) != (data and data.digest_of_sample()):
                    return f"other {name}"
            return ""
        digests = self._data_digests()
        for name in digests | header["data"]:
            if header["data"].get(name) != digests.get(name):
                return f"other {name}"
        if header["release"] == _RELEASE and header["rule"] != self._rule_digest():
            return "another update rule, or other values in what it reads"
        if header["has_schedule"] != (trainer.config.schedule is not None):
            return f"{'a' if header['has_schedule'] else 'no'} function as its schedule"
        for epoch, (was, now) in enumerate(zip(arrays["factors"], self._schedule_factors(arrays))):
            if was != now:
                return f"another schedule, which gave {was} for epoch {epoch}, not {now}"
        return ""

    def loss_that_differs(self, header: dict[str, Any], arrays: Arrays) -> str:
        """Name a difference in the loss, or return nothing. The state must have been loaded."""
        is_single = self._trainer.state.x.dtype == np.float32
        ours, theirs = self._first_batch_loss(), header["probe"]
        if not np.isclose(ours, theirs, 1e-4 if is_single else 1e-6, 1e-12, equal_nan=True):
            return f"another loss, which gave {theirs:.7g} where this one gives {ours:.7g}"
        if header["version"] == 1:
            return ""
        with self._trainer.at(arrays["at"]):
            if header["release"] == _RELEASE and header["trace"] != self._trace_digest()[0]:
                return "another loss: its operations, or values that it reads, have changed"
            saved = arrays["values"]
            values = self._full_batch_values() if len(saved) else saved
        if len(saved) != len(values):
            return "another kind of derivatives"
        of_value = arrays["at"].dtype if self._trainer.loss.is_traced else np.float64
        for what, part, dtype in (
            ("loss", slice(1), of_value),
            ("gradient", slice(1, None), arrays["at"].dtype),
        ):
            # Another machine may sum in another order, so let a third of the digits differ.
            rounding = np.finfo(dtype).eps ** (2 / 3)
            gap = np.linalg.norm(values[part] - saved[part])
            if not gap <= rounding * np.linalg.norm(saved[part]):
                return f"another {what}, whose mean over the data differs by {gap:.2g}"
        return ""

    def _options(self) -> dict[str, Any]:
        """Return the options that affect the iterates, after a round trip through JSON."""
        config = self._trainer.config
        facts = {"method": config.method.name, "dtype": config.dtype.name}
        for name in ("batch_size", "seed", "replace", "shuffle", "min_delta", "clip"):
            facts[name] = getattr(config, name)
        facts["parameters"] = _shapes(self._trainer.loss.function.layout)
        options = {name: item for name, item in config.method.options.items() if not callable(item)}
        return json.loads(json.dumps(facts | options))

    def _data_digests(self) -> dict[str, Any]:
        data, held_out = self._trainer.data, self._trainer.held_out
        found: dict[str, Any] = {f"data[{i}]": hashed for i, hashed in enumerate(data.digests())}
        found["validation"] = held_out and [held_out.size, held_out.arrays is data.arrays]
        if held_out is not None and held_out.arrays is not data.arrays:
            found |= {f"validation[{i}]": hashed for i, hashed in enumerate(held_out.digests())}
        return found

    def _schedule_factors(self, saved: Arrays | None = None) -> Floats:
        """Return the factors of a callable learning-rate schedule, for past and coming epochs."""
        config, factors = self._trainer.config, []
        count = len(saved["factors"]) if saved else len(self._trainer.state.epochs) + _LOOKAHEAD
        with suppress(Exception):  # It is raised again if the training reaches that epoch.
            for epoch in range(min(config.epochs, count) if config.schedule else 0):
                factors.append(float(config.schedule(epoch)))  # type: ignore[misc]
        return np.array(factors)

    def _rule_digest(self) -> str | None:
        method = self._trainer.config.method
        if not isinstance(method, UpdateRule):
            return None
        code = getattr(method.direction, "__code__", None)
        return digest([code, fingerprint(method.direction, _RULE_BYTES)])

    def _first_batch(self) -> Batch:
        trainer = self._trainer
        batch = trainer.loss.batch(trainer.data, trainer.config.batch_size)
        batch.fill(trainer.data, trainer.data.rows, 0)
        return batch

    def _first_batch_loss(self) -> float:
        """Return the loss of the first rows, which any release can compare."""
        batch = self._first_batch()
        value = batch.call_function()
        return math.nan if batch.call_function() != value else value  # NaN if the loss is random.

    def _trace_digest(self) -> tuple[str | None, bool]:
        """Return a digest of all that the loss does and reads, and whether it has other paths."""
        loss, batch = self._trainer.loss, self._first_batch()
        if loss.is_traced:
            with suppress(Untraceable):
                tape = record(batch.function, loss.x)
                constants = digest_of_constants(tape, len(batch.arrays))
                return digest((tape.entries, constants)), not batch.has_one_path
        return None, False

    def _full_batch_values(self) -> Floats:
        """Return the mean loss of all the rows, then any `jac`; or nothing, if they are noisy."""
        trainer, size = self._trainer, self._trainer.config.batch_size
        loss = trainer.loss

        def measure(rows: int) -> Floats:
            gradient = np.empty(len(loss.x)) if loss.function.gives_gradient else None
            value = loss.mean(trainer.data, size, gradient, rows)
            return np.append(value, () if gradient is None else gradient)

        if np.array_equal(measure(size), measure(size)):
            if np.isfinite(values := measure(trainer.data.size)).all():
                return values
        return np.empty(0)


def _shapes(layout: Layout) -> Any:
    parts = [[str(key), _shapes(part)] for key, part in zip(layout.keys, layout.parts)]
    return parts or layout.shape
