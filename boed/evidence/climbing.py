"""Finding the modes of many posteriors at once, and the curvature at each."""

from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, spans
from boed.evidence.experiment import chosen
from boed.evidence.integrand import Integrand, Points, height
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
            value, slope, curvature, settled = self._local(
                here, states, given, precision[active], turn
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

    def slope(self, at: Array, state: Array, information: Array) -> Array:
        """Of the posterior, at one point for each outcome."""
        return self._local(at, state, self.given, information + np.eye(at.shape[1]), 0)[1] - at

    def curvature(self, at: Array, state: Array) -> Array:
        """The precision at one point for each outcome, with differences rescaled until they fit."""
        unit = np.eye(at.shape[1])
        precision = np.tile(10 * unit, (len(at), 1, 1))
        for turn in range(10):
            *_, information, settled = self._local(at, state, self.given, precision, turn)
            precision = information + unit
            if turn and settled.all():
                break
        return precision

    def _local(
        self, at: Array, state: Array, given: Given, precision: Array, turn: int
    ) -> tuple[Array, Array, Array, Array]:
        """Height, slope, information, and whether the differences were taken at a fitting scale."""
        trial = Points(np.repeat(at[:1].T[:, None], 2, axis=1), state[:, :1])
        scored = self.integrand.has_scores(trial, chosen(given, slice(1)))
        count, dimension = at.shape
        local = self._scoring if scored else self._secants
        parts = [
            local(at[part], state[:, part], chosen(given, part), precision[part], turn)
            for part in spans(count, self.integrand.batch // (dimension + 1 if scored else 4))
        ]
        value, slope, information, settled = (
            np.concatenate(own) for own in zip(*parts, strict=True)
        )
        broken = ~(np.isfinite(slope).all(axis=1) & (np.abs(information).max(axis=(1, 2)) < 1e28))
        slope[broken], information[broken] = 0, 0
        # Keeps the matrix positive definite when its entries span more than a double's digits.
        np.einsum("nii->ni", information)[...] *= 1 + 1e-13
        return value, slope, information, settled

    def _scoring(
        self, at: Array, state: Array, given: Given, precision: Array, turn: int
    ) -> tuple[Array, ...]:
        count, dimension = at.shape
        # A fixed share of the posterior's width moves the output clear of its rounding.
        width = np.einsum("nii->in", precision) ** -0.5
        step = np.minimum(0.03 * width, 1e-3)
        probes = at.T[:, None] + np.eye(dimension, dimension + 1, 1)[:, :, None] * step[:, None]
        factors = self.integrand.every_factor(Points(probes, state), given)
        bases = [(distribution.first_inner(), value) for distribution, value in factors]
        slope, rows = np.zeros((dimension, count)), [np.zeros((0, dimension, count))]
        for (distribution, value), (base, _) in zip(factors, bases, strict=True):
            for coordinate, score in zip(
                distribution.coordinates(value) or [], base.scores(value), strict=True
            ):
                if coordinate.shape[-2] == 1:
                    continue
                change = coordinate[..., 1:, :] - coordinate[..., :1, :]
                if not np.isfinite(change).all():
                    change[~np.isfinite(change)] = 0
                shape = np.broadcast_shapes(change.shape, score.slope.shape, (1, 1, count))
                slope += (
                    np.broadcast_to(change * score.slope, shape)
                    .reshape(-1, dimension, count)
                    .sum(axis=0)
                )
                if score.information.any():
                    rows.append(
                        np.broadcast_to(change * np.sqrt(score.information), shape).reshape(
                            -1, dimension, count
                        )
                    )
        jacobian = np.concatenate(rows)
        if dimension <= 4:
            information = np.einsum("rin,rjn->ijn", jacobian, jacobian).transpose(2, 0, 1)
        else:
            jacobian = np.ascontiguousarray(jacobian.transpose(2, 0, 1))
            information = jacobian.swapaxes(1, 2) @ jacobian
        self.integrand.experiment.meter.add(jacobian.size * (4 + dimension / 4))
        information = information / (step.T[:, :, None] * step.T[:, None])
        value = np.broadcast_to(height(bases)[0], count)
        return value, (slope / step).T, information, np.ones(count, bool)

    def _secants(
        self, at: Array, state: Array, given: Given, precision: Array, turn: int
    ) -> tuple[Array, ...]:
        """Differences one posterior sd apart, which see through kinks, steps and walls."""
        count, dimension = at.shape
        factor, unit = np.linalg.cholesky(precision), np.eye(dimension)
        first, second = np.triu_indices(dimension, 1)
        pattern = np.concatenate(
            [np.zeros((1, dimension)), unit, -unit, unit[first] + unit[second]]
        )
        probes = at[:, None] + pattern @ np.linalg.inv(factor)
        heights = self.integrand.heights(
            Points(np.ascontiguousarray(probes.T), state), given, count
        ).T
        change = np.nan_to_num(heights[:, 1:] - heights[:, :1], nan=0, neginf=-3, posinf=0)
        up, down, both = np.split(change, [dimension, 2 * dimension], axis=1)
        curvature = -(up + down)[:, :, None] * unit
        curvature[:, first, second] = curvature[:, second, first] = (
            up[:, first] + up[:, second] - both
        )
        values, vectors = np.linalg.eigh(curvature)
        # Widen slowly: flat ground may only mean that the probes fell between two steps.
        values = np.clip(np.abs(values), 0.2, 1e8)
        root = factor @ vectors * np.sqrt(values)[:, None]
        information = root @ root.swapaxes(1, 2)
        growth = np.einsum("nii->ni", information + unit) / np.einsum("nii->ni", precision)
        settled = (np.abs(np.log(growth)).max(axis=1) < 0.7) | (turn > 8)
        self.integrand.experiment.meter.add(count * (1500 + 150 * dimension**2))
        return heights[:, 0], (factor @ (up - down)[..., None])[..., 0] / 2, information, settled
