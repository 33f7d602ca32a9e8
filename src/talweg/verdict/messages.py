"""A finding in words: the evidence and the next step, in the user's own names."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from talweg.methods.method import Method
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.parameters import Layout
from talweg.verdict.finding import UNJUDGED, Evidence, Finding
from talweg.verdict.verdict import Test, Verdict

_LISTED = 6
"""How many names a message lists."""
_ILL_CONDITIONED = 100.0
"""The condition number from which a message mentions ill-conditioning."""

_MINIMISING = {"best": "minimum", "worst": "maximum", "better": "lower", "on": "down", "off": "up"}
_MINIMISING |= {"improves": "falls", "worsens": "rises", "improve": "lower"}
_MAXIMISING = {"best": "maximum", "worst": "minimum", "better": "higher", "on": "up", "off": "down"}
_MAXIMISING |= {"improves": "rises", "worsens": "falls", "improve": "raise"}


def explain(finding: Finding, layout: Layout, sign: float) -> str:
    """Return the evidence and the next step in words, for the function times `sign`."""
    if (evidence := finding.evidence) is None:
        return Message(finding, layout, sign).text()
    sentences = [*_under_constraints(finding, evidence, layout, sign), *evidence.remarks]
    return " ".join(filter(None, sentences))


def _under_constraints(
    finding: Finding, evidence: Evidence, layout: Layout, sign: float
) -> Iterator[str]:
    (active, violation, violated, _), inner = evidence, finding.inner
    best = "minimum" if sign > 0 else "maximum"
    if finding.verdict is Verdict.INFEASIBLE and finding.is_asked:
        yield "This point is infeasible."
    elif finding.verdict is Verdict.INFEASIBLE:
        verb = "cannot hold" if len(violated) == 1 else "cannot all hold"
        names = list(layout.names())
        within = f" within the bounds on {listed([names[i] for i in finding.held])}"
        yield f"The problem is infeasible: {listed(violated)} {verb}{within * bool(finding.held)}."
        yield f"This point violates the constraints least, by {violation:.3g}."
        yield "Check their signs, or loosen one."
        yield "If they are not convex, another start may help."
        return
    elif inner is not None and inner.cause and finding.verdict is not Verdict.UNVERIFIED:
        yield "" if finding.verdict is Verdict.MINIMUM else f"This is not a {best}."
        yield inner.cause
    elif inner is not None:
        yield explain(inner, layout, sign)
    elif finding.verdict is Verdict.MINIMUM:
        within = "within the tolerance"
        exactly = within if has_met_tolerance(finding) else "as nearly as rounding allows"
        yield f"Found a local {best}, {exactly}:"
        yield "the optimality (KKT) conditions hold, and no feasible direction improves it."
        yield "It is not unique: other points nearby are as good." if len(finding.flat) else ""
    elif violated and finding.verdict is Verdict.STALLED:
        yield f"This is not a {best}, because it is not feasible."
    else:
        yield Message(finding, layout, sign).text()
    if violated:
        yield f"It violates {listed(violated)}, by up to {violation:.3g}."
    elif finding.verdict in UNJUDGED:
        yield f"The largest violation of a constraint is {violation:.3g}."
    else:
        yield f"Active: {listed(active)}." if active else "No constraint is active."


class Message:
    """Writes the sentences for one finding about `sign` times the user's function."""

    def __init__(self, finding: Finding, layout: Layout, sign: float) -> None:
        self.finding, self.run, self.layout, self.sign = finding, finding.run, layout, sign
        words = _MINIMISING if sign > 0 else _MAXIMISING
        self.best, self.worst, self.better = words["best"], words["worst"], words["better"]
        self.on, self.off = words["on"], words["off"]
        self.improves, self.worsens = words["improves"], words["worsens"]
        self.improve = words["improve"]

    def text(self) -> str:
        sentences = {
            Verdict.MINIMUM: self._minimum,
            Verdict.SADDLE: self._saddle,
            Verdict.MAXIMUM: self._saddle,
            Verdict.PLATEAU: self._plateau,
            Verdict.STALLED: self._stalled,
            Verdict.UNVERIFIED: self._unverified,
            Verdict.UNBOUNDED: self._unbounded,
            Verdict.DIVERGED: self._diverged,
            Verdict.UNDEFINED: self._undefined,
            Verdict.BUDGET: self._budget,
            Verdict.INTERRUPTED: self._interrupted,
        }[self.finding.verdict]
        with np.errstate(all="ignore"):
            return " ".join(sentences()).strip()

    def _minimum(self) -> Iterator[str]:
        finding, opening = self.finding, f"Found a local {self.best}"
        if Test.GAUSS_NEWTON in finding.tests:
            is_early = any(getattr(self.run.method, name) for name in ("fall", "stride"))
            how = "within the tolerance" if is_early else "to full precision"
            if finding.is_noisy:
                how = f"as nearly as their noise of {finding.noise:.1g} allows"
            yield f"{opening} of the squares, {how}."
        elif has_met_tolerance(self.finding):
            yield f"{opening}, within the tolerance: {self._tolerance_met()}."
        elif finding.is_approximate:
            yield f"{opening}, to about 5 digits or more."
        elif finding.is_noisy:
            yield f"{opening}, as nearly as the values' noise of {finding.noise:.1g} allows."
        else:
            yield f"{opening}, as nearly as rounding allows."
        if finding.is_approximate and finding.remaining > 0:
            yield f"Going on would {self.improve} the value by about {finding.remaining:.2g}."

        if finding.is_kinked and not finding.is_noisy:
            yield f"The function has a kink here, and no direction leads {self.on} from it."
        elif math.isfinite(self._condition()[0]):
            free = "free " if len(finding.held) else ""
            yield f"It curves {self.off} in every {free}direction ({self._condition()[1]})."
        if Test.DIRECTIONS in finding.tests:
            yield f"It curves {self.off} along the conjugate directions of the search;"
            yield f"the whole Hessian of {self.run.n:,} variables was not checked."
        if Test.REGRESSION in finding.tests:
            yield "The limit on evaluations cut the usual tests short. The evidence is a quadratic"
            yield f"that fits the nearest points, and curves {self.off} in every direction."
        if len(finding.flat):
            yield from self._flat()
        if len(finding.stepped):
            yield f"It depends on {self._list(finding.stepped)} only in steps,"
            yield f"and no other step that was tried is {self.better}."
        if len(finding.held):
            yield f"Bounds are active on {self._list(finding.held)}."
        if len(finding.cliffs):
            yield (
                f"The function jumps or is undefined right beside this point, along "
                f"{self._list(finding.cliffs)}: state that limit as a bound or a constraint."
            )
        if finding.checked is not None:
            yield (
                f"The Lanczos process found no direction {self.on} in {finding.checked:,} steps, "
                f"but had not converged; the whole Hessian of {self.run.n:,} variables was not "
                "checked."
            )
        elif Test.LANCZOS in finding.tests and not (finding.is_kinked or len(finding.flat)):
            yield f"The Lanczos process shows that it curves {self.off} in every free direction."
        yield from self._wrong_gradient()

    def _flat(self) -> Iterator[str]:
        flat, names = self.finding.flat, self._list(self.finding.undetermined)
        if len(flat) <= 2:
            where = " and ".join(map(self._direction, flat))
        else:
            where = f"{len(flat)} directions"
        yield f"It is flat along {where}, where no probe found a {self.better} point:"
        yield f"the problem determines {names or 'the variables'} weakly or not at all."

    def _saddle(self) -> Iterator[str]:
        is_saddle = self.finding.verdict is Verdict.SADDLE
        kind = "saddle point" if is_saddle else f"local {self.worst}"
        yield f"This is a {kind}, not a {self.best}: the gradient vanishes, but"
        yield f"the direction {self._direction(self.finding.direction)} leads {self.on}."
        yield "Start again a little way along it, or use the default method, which does so itself."

    def _plateau(self) -> Iterator[str]:
        finding = self.finding
        if finding.is_fading:
            yield f"There is no {self.best} here, only a plateau: the function levels off along"
            yield f"{self._direction(finding.direction)} and never {self.worsens} again."
            yield "If the variables should stay finite, add bounds or a penalty."
        elif finding.lower is None and len(finding.stepped):
            yield f"This is a plateau: the value depends on {self._list(finding.stepped)} only in"
            yield f"steps. No step that was tried is {self.better}, but others may be."
            yield "Smooth the function, or compare many starts with multistart."
        elif finding.lower is None:
            yield "This is a plateau: the value changes in no direction, or only by jumps."
            yield "Check that the function depends on its variables, or start where it does."
        else:
            is_early = has_met_tolerance(finding)
            why = self._tolerance_met() if is_early else "the gradient vanishes"
            yield f"This is a plateau, not a {self.best}: {why}, but {self._lower_point()}."
            advice = ", lower gtol" if is_early else ""
            yield f"Start from there{advice} or use the default method."

    def _stalled(self) -> Iterator[str]:
        finding = self.finding
        if finding.wrong_slopes:
            yield f"This is not a {self.best}."
            yield from self._wrong_gradient()
            return
        if finding.lower is None:
            yield f"The search stalled short of a {self.best}."
            return
        yield f"This is not a {self.best}: {self._lower_point()}."
        if has_met_tolerance(self.finding):
            yield f"The search stopped because {self._tolerance_met()}; tighten that tolerance."
        if finding.is_kinked:
            yield "The function has a kink here."
        elif finding.is_noisy:
            yield f"The values have noise of about {finding.noise:.1g}."
        elif len(finding.cliffs):
            yield f"The function jumps or is undefined along {self._list(finding.cliffs)}."
        else:
            yield from self._ill_conditioning()
        yield "Go on from there, with the default method if this was another."

    def _unverified(self) -> Iterator[str]:
        finding = self.finding
        yield f"No {self.better} point was found, but this one"
        yield f"could not be verified as a {self.best}:"
        if finding.cause:
            yield f"{finding.cause.rstrip('.')}."
        elif finding.is_kinked:
            yield "the function has kinks here, in too many directions to test them all."
            yield "Smooth them, or state them as bounds or constraints."
        else:
            yield "the function has no curvature in some direction, along which it could not be"
            yield "followed far enough."
        yield from self._wrong_gradient()

    def _unbounded(self) -> Iterator[str]:
        x, value = self.finding.lower or (self.run.x, self.run.value)
        if self.finding.is_pole:
            yield f"There is no {self.best} here, only a pole at {self._point(x)}:"
            yield f"the function {self.improves} until rounding stops it."
            yield "If a width or a variance has collapsed, give it a lower bound."
            return
        yield f"The function {self.improves} without end."
        if not np.array_equal(x, self.run.x0):
            yield f"It reaches {self.sign * value:.3g} at {self._point(x)}."
        yield "Check its sign, or add bounds."

    def _diverged(self) -> Iterator[str]:
        run = self.run
        yield f"The iterates diverged: the value reached {self.sign * run.value:.3g}."
        if self.finding.safe_rate is None:
            yield "Take smaller steps, or use the default method."
        else:
            rate, curvature = self.finding.safe_rate
            yield f"With a curvature of {curvature:.3g}, the largest safe rate is {rate:.3g}:"
            yield "choose lr below that."

    def _undefined(self) -> Iterator[str]:
        if not math.isfinite(self.run.value):
            value, cause = self.sign * self.run.value, self.finding.cause
            yield f"The function is {value} at {self._point(self.run.x)}.\n{cause}"
            return
        what = "value" if np.isfinite(self.run.gradient).all() else "value or its gradient"
        yield f"The search stopped where the {what} is undefined,"
        yield f"at or just beyond {self._point(self.run.x)}."
        advice = "Add bounds that keep it out, or use the default method, which steps back."
        yield f"{advice}\n{self.finding.cause}"

    def _budget(self) -> Iterator[str]:
        limits = {Stop.EVALUATIONS: ("evaluations", "maxfev"), Stop.TIME: ("time", "maxtime")}
        what, option = limits.get(self.finding.stop, ("iterations", "maxiter"))
        if getattr(self.run.method, "maxiter_counts_calls", False) and option == "maxfev":
            option = "maxiter (or maxfev, if you gave it)"
        slope = self.run.progress.slope
        evidence = f", with the gradient norm at {slope:.2g}" if math.isfinite(slope) else ""
        yield f"The limit on {what} was reached before a {self.best} was confirmed{evidence}."
        if self.finding.is_cycle:
            yield "It oscillates for ever between two points, so more iterations would not help."
            yield "Lower lr, or give it a schedule."
            return
        if self.finding.safe_rate is not None:
            rate, curvature = self.finding.safe_rate
            yield f"The steps overshoot: along the last, the curvature is {curvature:.3g},"
            yield f"at which no rate above {rate:.3g} is stable. Lower lr."
            return
        if self.finding.descent < -abs(self.run.value + self.finding.descent):
            yield "The value is far worse than at the start, so the steps are too long."
            return
        yield from self._ill_conditioning()
        yield f"Raise {option}, or pass this result as x0 to go on."

    def _interrupted(self) -> Iterator[str]:
        who = "The callback" if self.finding.stop is Stop.CALLBACK else "An interrupt"
        yield f"{self.finding.cause or who} stopped the search. Pass this result as x0 to go on."

    def _ill_conditioning(self) -> Iterator[str]:
        condition = self.finding.condition
        if not self._learns_curvature and _ILL_CONDITIONED <= condition < math.inf:
            yield "In the variables' own units, the point lies in a ravine with condition number"
            yield f"{condition:.3g}, which slows any method that does not learn the curvature."

    @property
    def _learns_curvature(self) -> bool:
        return type(self.run.method).inverse_hessian is not Method.inverse_hessian

    def _condition(self) -> tuple[float, str]:
        """Return the condition number that affects the method, and that in words."""
        if self._learns_curvature:
            condition = self.finding.scaled_condition
            return condition, f"scaled condition number {condition:.3g}"
        condition = self.finding.condition
        return condition, f"in the variables' own units, condition number {condition:.3g}"

    def _wrong_gradient(self) -> Iterator[str]:
        wrong = self.finding.wrong_slopes
        if wrong:
            variable, given, measured = wrong[0]
            yield f"The gradient from jac is wrong in {self._list([w.variable for w in wrong])}:"
            yield f"for {self._name(variable)} it gives {self.sign * given + 0.0:.6g}, where the"
            yield f"function's derivative is {self.sign * measured + 0.0:.6g}."
            yield "Correct jac, or leave it out."

    def _tolerance_met(self) -> str:
        progress = self.run.progress
        if self.finding.stop is Stop.GRADIENT:
            return _below("the gradient norm", progress.slope, "gtol", progress.gtol)
        if self.finding.stop is Stop.STEP:
            return _below("the step", progress.step_length, "xtol", progress.xtol)
        return f"the change in value is below ftol = {progress.ftol:.3g}"

    def _lower_point(self) -> str:
        lower = self.finding.lower
        assert lower is not None
        if not np.abs(lower.x).max() < 1e100 or not math.isfinite(lower.value):
            way = self._direction(self.finding.direction)
            return f"the value {self.improves} without limit along {way}"
        gain = self.finding.remaining
        return f"the value is {self.better} by {gain:.3g} at {self._point(lower.x)}"

    def _point(self, x: Floats) -> str:
        """Return the variables that have moved most from the end, or else from the start."""
        change = x - (self.run.x0 if np.array_equal(x, self.run.x) else self.run.x)
        shown = np.sort(np.argsort(-np.abs(change), kind="stable")[:_LISTED])
        text = ", ".join(f"{self._name(i)} = {x[i] + 0.0:.8g}" for i in shown)
        return text + (", ..." if len(x) > _LISTED else "")

    def _direction(self, v: Floats | None) -> str:
        assert v is not None
        large = np.flatnonzero(np.abs(v) > 1e-4 * np.abs(v).max())
        shown = np.sort(large[np.argsort(-np.abs(v[large]), kind="stable")[:_LISTED]])
        text = ", ".join(f"{self._name(i)}: {v[i]:+.3g}" for i in shown)
        return f"({text}{', ...' if len(large) > _LISTED else ''})"

    def _list(self, variables: Sequence[int]) -> str:
        return listed([self._name(i) for i in variables[:_LISTED]], len(variables))

    def _name(self, variable: int) -> str:
        if len(self.layout.shape) == 1 and not self.layout.labels:
            return f"x[{variable}]"  # Quick, however many there are.
        return next(islice(self.layout.names(), variable, None))


def has_met_tolerance(finding: Finding) -> bool:
    """Whether the run ended because of a tolerance that the user or the method has set."""
    progress = finding.run.progress
    tolerances = {Stop.GRADIENT: progress.gtol, Stop.STEP: progress.xtol, Stop.VALUE: progress.ftol}
    return tolerances.get(finding.stop, 0.0) > 0


def listed(names: Sequence[str], count: int = 0) -> str:
    """Return the first few of these names, or of so many, as a list in words."""
    shown, more = list(names[:_LISTED]), max(count, len(names)) - _LISTED
    shown += [f"{more:,} more"] * (more > 0)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _below(what: str, measure: float, option: str, tolerance: float) -> str:
    """Say that a measure has met its tolerance, with as many digits as show it."""
    texts = (f"{measure:.{digits}g} " for digits in range(2, 9))
    shown = next((text for text in texts if float(text) < tolerance), "")
    return f"{what} {shown}is below {option} = {tolerance:.3g}"
