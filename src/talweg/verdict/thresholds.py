"""The thresholds of the optimality tests. Changes in value are in units of the noise."""

from talweg.native.vectors import EPS

SIGNIFICANT = 8.0
"""A reduction that noise cannot explain: a difference of two values strays by √2 times the noise,
the largest of thousands by four times that, and the noise is known only roughly."""
VISIBLE = 100.0
"""A change whose shape can be read, as noise spoils only a few percent of it."""
CLEAR = VISIBLE**2
"""The change that a probe aims for. It is still visible if the noise is a hundred times worse."""
MISFIT = 1 / 32
"""The fraction by which a function may depart from its model. A kink or a higher power departs by
a half or more, and noise in a visible change by about this much."""

FD_STEP = EPS**0.25
"""A first probe, relative to the variable's size: the usual step of a second difference."""
FAR = 1 / 16
"""The fraction of its size beyond which a variable has left the neighbourhood of the point."""
GROWTH = 16.0
"""The factor between the lengths tried for a probe, which is about √VISIBLE: a parabola that is
lost in the noise at one length is just visible at the next."""
TINY = 1e-300
"""The least noise. Smaller numbers are about to lose digits to underflow."""
