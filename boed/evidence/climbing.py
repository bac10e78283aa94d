"""Finding the modes of many posteriors at once, and the curvature at each."""

from dataclasses import dataclass

import numpy as np

from boed.arrays import Array
from boed.evidence.experiment import chosen
from boed.evidence.integrand import Integrand, Points
from boed.evidence.slopes import local_shape
from boed.evidence.targets import Given

_LONGEST_STEP = 2.0  # in prior sds, for each coordinate
_SHORTER = np.array([[0.4], [0.12], [0.03], [0.004]])
_LONGER = np.array([[2.0], [4.0], [9.0], [20.0]])
_CLOSE = 0.1  # nats still to gain, at which a climb stops
_FORECAST = 0.3  # the same, for a climb that ends on a forecast


@dataclass(frozen=True, eq=False)
class Peaks:
    """`centre` is `(n, dimension)`, `precision` is `(n, dimension, dimension)`."""

    centre: Array
    precision: Array
    height: Array

    @property
    def log_mass(self) -> Array:
        """By Laplace's approximation."""
        return self.height - np.linalg.slogdet(self.precision)[1] / 2

    def some(self, which: Array) -> "Peaks":
        return Peaks(self.centre[which], self.precision[which], self.height[which])

    def put(self, which: Array, other: "Peaks") -> None:
        self.centre[which], self.precision[which], self.height[which] = vars(other).values()

    def within(self, least: float, most: float) -> "Peaks":
        """With the precision along every direction kept to this range."""
        values, vectors = np.linalg.eigh(self.precision)
        precision = vectors * values.clip(least, most)[:, None] @ vectors.swapaxes(1, 2)
        return Peaks(self.centre, precision, self.height)


@dataclass(frozen=True, eq=False)
class _Stride:
    """Climbs about to step: `(n, dimension)` arrays, and each one's height and forecast gain."""

    here: Array
    step: Array
    anchor: Array
    pull: Array
    height: Array
    gain: Array

    def some(self, which: Array) -> "_Stride":
        return _Stride(*(array[which] for array in vars(self).values()))


class Climber:
    """Damped Fisher scoring; by secants where a likelihood or a count has no derivatives.

    A `smooth` climber ends on a forecast from the last point that it measured, so that its peaks
    vary smoothly with the problem.
    """

    def __init__(self, integrand: Integrand, given: Given, smooth: bool = False) -> None:
        self.integrand, self.given, self.smooth = integrand, given, smooth

    def climb(
        self,
        start: Array,
        state: Array,
        outcome: Array,
        steps: int,
        anchor: Array | None = None,
        pull: Array | None = None,
        information: Array | None = None,
    ) -> Peaks:
        """Climb from `(n, dimension)` starts, each for one of the outcomes and in a fixed state.

        The prior is replaced by a normal about `anchor` with precision `pull`. A climb anchored
        at its start slides onto a ridge but not along it, so that many of them cover the ridge.
        A guess at the `information` sets the scale of the first differences.
        """
        count, dimension = start.shape
        anchor = np.zeros_like(start) if anchor is None else anchor
        pull = np.ones(count) if pull is None else pull
        prior = pull[:, None, None] * np.eye(dimension)
        guess = 9.0 * np.eye(dimension) if information is None else information
        centre, top, precision = start.copy(), np.full(count, -np.inf), guess + prior
        active = np.arange(count)
        for turn in range(steps):
            here, states = centre[active], state[None, active]
            given = chosen(self.given, outcome[active])
            value, slope, curvature, settled = local_shape(
                self.integrand, here, states, given, precision[active], turn
            )
            precision[active], top[active] = curvature + prior[active], value
            pulled = slope - pull[active, None] * (here - anchor[active])
            step = np.linalg.solve(precision[active], pulled[..., None])[..., 0]
            gain = (step * pulled).sum(axis=1) / 2
            step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
            self.integrand.experiment.meter.add(len(active) * (400 + 30 * dimension**2) + 2e5)
            close = (gain <= (_FORECAST if self.smooth else _CLOSE)) & settled
            if self.smooth:
                centre[active[close]] += step[close]
                mean_slope = slope - (curvature @ step[..., None])[..., 0] / 2
                top[active[close]] += (step * mean_slope).sum(axis=1)[close]
            if not (moving := np.flatnonzero(np.isfinite(value) & ~close)).size:
                break
            stride = _Stride(here, step, anchor[active], pull[active], value, gain).some(moving)
            at = active[moving]
            centre[at], top[at], improved, arrived = self._stepped(
                stride, states[:, moving], chosen(given, moving)
            )
            active = at[(improved & (self.smooth | ~arrived)) | ~settled[moving]]
            if not active.size:
                break
        return Peaks(centre, precision, top - np.square(centre).sum(axis=1) / 2)

    def _stepped(self, stride: _Stride, state: Array, given: Given) -> tuple[Array, ...]:
        """The points reached, their heights, which have improved, and which have arrived.

        A climb has arrived if its whole step was short, and gained what was forecast.
        """
        centre, top, rise = self._best_along(stride, np.ones(1), state, given)
        improved = rise > 0.25 * np.minimum(stride.gain, 1)
        arrived = improved & (stride.gain < 2) & (abs(rise - stride.gain) < _CLOSE)
        centre[~improved], top[~improved] = stride.here[~improved], stride.height[~improved]
        # A rise of twice the forecast means that the ground is straight, not curved.
        timid = (rise > 1.5 * stride.gain) & (rise > 1)
        if (again := np.flatnonzero(~improved | timid)).size:
            lengths = np.where(timid[again], _LONGER, _SHORTER)
            moved, heights, second = self._best_along(
                stride.some(again), lengths, state[:, again], chosen(given, again)
            )
            better = second > np.where(timid[again], rise[again], 1e-2)
            at = again[better]
            centre[at], top[at], improved[at] = moved[better], heights[better], True
        return centre, top, improved, arrived

    def _best_along(
        self, stride: _Stride, lengths: Array, state: Array, given: Given
    ) -> tuple[Array, Array, Array]:
        """The best of some multiples `(k, n)` of each step: the point, its height, and the rise."""
        count = len(stride.here)
        tried = stride.here.T[:, None] + stride.step.T[:, None] * lengths
        heights = self.integrand.heights(Points(tried, state), given, count)
        strain = np.square(tried - stride.anchor.T[:, None]).sum(axis=0)
        strain -= np.square(stride.here - stride.anchor).sum(axis=1)
        rises = heights - stride.height - stride.pull * strain / 2
        best = rises.argmax(axis=0), np.arange(count)
        return tried[:, *best].T, heights[best], rises[best]
