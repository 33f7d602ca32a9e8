"""A quadratic model of a function around a point, in directions that suit the function."""

import math
from functools import cached_property

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.verdict.probe import MATTERS, VISIBLE, Probe
from talweg.verdict.sections import Section, Shape, equalised, read_section

_PASSES = 4
_UNCURVED = (Shape.LEVEL, Shape.STRAIGHT, Shape.CLIFF)


class Survey:
    """Sections through x along independent directions, and the curvature between them.

    The matrix H is the Hessian in the basis V, whose rows are scaled to make its diagonal ±1
    wherever there is curvature to see.
    """

    def __init__(self, probe: Probe, sections: list[Section], axes: Floats | None = None) -> None:
        sections = equalised(probe, sections)
        self.probe, self.sections = probe, sections
        self.axes = axes
        """The curvature along each variable, in a survey that has been rotated from them."""
        self.curved = np.array([section.shape not in _UNCURVED for section in sections])
        self.stiff = np.array([section.is_stiff for section in sections])
        # Where nothing bends, a wider step has the better chance of showing a saddle like x*y.
        self.steps = np.array([s.step * (30 if s.shape is Shape.LEVEL else 1) for s in sections])
        bends = np.array([section.bend for section in sections])
        faintest = VISIBLE * (probe.noise + EPS * np.abs([s.slope for s in sections]))
        couplings = self._couplings()
        couplings[~np.isfinite(couplings)] = 0.0
        np.fill_diagonal(couplings, np.where(self.curved, bends, 0.0))
        self.weights = np.sqrt(np.where(self.curved, np.abs(bends), faintest))
        if not self.curved.all():
            # A direction without a bend takes its weight from its strongest coupling.
            sizes = np.abs(couplings)
            implied = np.where(self.curved, sizes / self.weights, np.sqrt(sizes)).max(axis=1)
            self.weights = np.where(self.curved, self.weights, np.maximum(self.weights, implied))
        self.V = self.steps / self.weights[:, None]
        self.slopes = np.array([section.slope for section in sections]) / self.weights
        self.H = couplings / self.weights / self.weights[:, None]
        self.H[~np.isfinite(self.H)] = self.slopes[~np.isfinite(self.slopes)] = 0.0
        self.curvatures, self.modes = np.linalg.eigh(self.H)

    def is_resolved(self) -> bool:
        """Whether no mixture of the directions curves down, or too faintly to be trusted."""
        errors = [
            (section.error + MATTERS * self.probe.noise) / section.bend
            for section, stiff in zip(self.sections, self.stiff)
            if stiff
        ]
        exact = self.stiff.all()
        doubt = min(30 * max(errors) * len(errors) ** 0.5 + 1e-7, 0.2) if exact else 0.2
        diagonal = self.H.diagonal()
        return all(
            (self.curvatures < level).sum() <= (diagonal < level).sum() for level in (doubt, -0.2)
        )

    def rotated(self) -> "Survey":
        """Return a survey in which the weak mixtures of these directions have their own sections.

        Stiff directions stay as they are. The others are made conjugate to them by elimination,
        and then to each other as the eigenvectors of what is left.
        """
        probe, H, V = self.probe, self.H.copy(), self.V.copy()
        is_left = np.ones(len(V), dtype=bool)
        for i in np.argsort(np.abs(V / probe.sizes).max(axis=1)):
            if self.stiff[i] and H[i, i] > 0.3:
                is_left[i] = False
                shares = H[i] / H[i, i]
                V, H = V - np.outer(shares, V[i]), H - np.outer(shares, H[i])
        if not is_left.any():
            H, V, is_left = self.H, self.V, ~is_left
        sections = [section for section, left in zip(self.sections, is_left) if not left]
        curvatures, modes = np.linalg.eigh(H[np.ix_(is_left, is_left)])
        bend, widest = float(np.median(self.weights)) ** 2, np.abs(self.steps).max(axis=0)
        narrow = widest if self.axes is None else 0 * widest
        # Beyond this room, a level line would only show the error in its own direction.
        room = np.maximum(np.maximum(probe.sizes, np.abs(probe.x0)), 100 * narrow)
        for curvature, mode in zip(curvatures, modes.T):
            step = (mode @ V[is_left]) * math.sqrt(bend / max(abs(curvature), 1e-4))
            step /= max(float(np.abs(step / np.maximum(widest, 1e-3 * probe.sizes)).max()), 1.0)
            sections.append(read_section(probe, step, float(10 / np.abs(step / room).max())))
        return Survey(probe, sections, self._axis_curvatures() if self.axes is None else self.axes)

    def _axis_curvatures(self) -> Floats:
        is_axis = self.stiff & (np.count_nonzero(self.V, axis=1) == 1)
        lengths = np.abs(self.V[is_axis]).sum(axis=0)
        return np.where(lengths > 0, lengths**-2.0, 0.0)

    @cached_property
    def root(self) -> Floats:
        """The matrix R for which R'R is the inverse Hessian, made positive, where it is curved."""
        return self._whitening @ self.V[self.curved]

    @cached_property
    def gain(self) -> float:
        """How far the value falls in a Newton step that ignores the bounds."""
        return float(np.sum((self._whitening @ self.slopes[self.curved]) ** 2)) / 2

    @cached_property
    def _whitening(self) -> Floats:
        curvatures, modes = np.linalg.eigh(self.H[np.ix_(self.curved, self.curved)])
        return (modes / np.sqrt(np.maximum(np.abs(curvatures), 1e-9))).T

    def newton_step(self) -> Floats:
        """Return the step to the model's lowest point in the curved directions, within bounds."""
        probe, root = self.probe, self.root
        step = -(self._whitening @ self.slopes[self.curved]) @ root
        for _ in range(0 if probe.box is None else len(root)):
            # Stop the variable that oversteps most at its bound, and let the others make up.
            excess = probe.inside(probe.x + step) - (probe.x + step)
            spread = np.linalg.norm(root, axis=0)
            urgency = np.where(spread > 0, np.abs(excess) / spread, 0.0)
            i = int(urgency.argmax())
            if not urgency[i] > 0.01 * math.sqrt(probe.noise):
                break
            column = root[:, i] / spread[i]
            step = step + (column @ root) * (excess[i] / spread[i])
            root = root - np.outer(column, column @ root)
            root[:, i] = 0.0
        return step

    def settle(self, z: Floats, value: float) -> tuple[Floats, float]:
        """Return a point on the valley floor near z, which is reached in stiff directions."""
        probe, stiff = self.probe, self.stiff
        if not stiff.any():
            return z, value
        steps, V = self.steps[stiff], self.V[stiff]
        for _ in range(6):
            if probe.has_gradient:
                slopes = V @ probe.gradient(z)
            else:
                offset = z - probe.x
                changes = [probe.rise(offset + v) - probe.rise(offset - v) for v in steps]
                slopes = np.array(changes) / (2 * self.weights[stiff])
            shares = self._stiff_inverse @ slopes
            gain = shares @ slopes / 2
            if not probe.noise < gain < math.inf:
                break
            nearer = probe.inside(z - shares @ V)
            lower = probe.value(nearer)
            if not lower < value:
                break
            z, value, left = nearer, lower, lower - probe.f
            if left <= probe.noise or left > 10 * gain:
                break
        return z, value

    @cached_property
    def _stiff_inverse(self) -> Floats:
        return np.linalg.pinv(self.H[np.ix_(self.stiff, self.stiff)], 1e-9, hermitian=True)

    def _couplings(self) -> Floats:
        """Return the mixed second differences between the steps."""
        probe, steps = self.probe, self.steps
        if probe.has_gradient and len(steps) > 1:
            changes = np.array([self._gradient_change(step) for step in steps])
            changes[:, ~steps.any(axis=0)] = 0.0  # A held variable's slope may be infinite.
            measured = changes @ steps.T
            if np.isfinite(measured).all():
                # A stiff direction's probe knows better, as a flat one's is wide and less linear.
                trust = np.where(self.stiff, 1.0, 1e-3)[:, None]
                return (trust * measured + (trust * measured).T) / (trust + trust.T)
        H = np.zeros((len(steps), len(steps)))
        for i, first in enumerate(self.sections):
            for j, second in enumerate(self.sections[:i]):
                both = steps[i] + steps[j]
                together = probe.rise(both) + probe.rise(-both)
                if self.stiff[i] and self.stiff[j]:
                    H[i, j] = H[j, i] = (together - first.bend - second.bend) / 2
                else:
                    apart = steps[i] - steps[j]
                    H[i, j] = H[j, i] = (together - probe.rise(apart) - probe.rise(-apart)) / 4
        return H

    def _gradient_change(self, step: Floats) -> Floats:
        """Return the Hessian times `step`, from a centre that shifts inward if bounds need it."""
        probe = self.probe
        ahead, behind = probe.x + step, probe.x - step
        if probe.box is not None:
            shift = (probe.inside(ahead) - ahead) + (probe.inside(behind) - behind)
            ahead, behind = probe.inside(ahead + shift), probe.inside(behind + shift)
        return (probe.gradient(ahead) - probe.gradient(behind)) / 2


def resolve(probe: Probe, sections: list[Section]) -> Survey:
    """Return a survey that is rotated until each weak direction has a section of its own."""
    survey = Survey(probe, sections)
    for _ in range(_PASSES - 1):
        if survey.is_resolved():
            break
        rotated = survey.rotated()
        if not np.isfinite(rotated.V).all() or not rotated.V.any(axis=1).all():
            break
        survey = rotated
    return survey
