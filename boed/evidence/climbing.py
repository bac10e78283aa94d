"""Finding the modes of many posteriors at once, and the curvature at each."""

from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, spans
from boed.evidence.experiment import chosen
from boed.evidence.integrand import Integrand, Points, height
from boed.evidence.targets import Given

_LONGEST_STEP = 2.0  # in prior sds, for each coordinate
_SHORTER = np.array([0.4, 0.12, 0.03, 0.004])
_CLOSE = 0.1  # nats still to gain, at which a climb stops


@dataclass(frozen=True, eq=False)
class Peaks:
    """`centre` is `(n, dimension)`, `precision` is `(n, dimension, dimension)`."""

    centre: Array
    precision: Array
    height: Array


class Climber:
    """Damped Fisher scoring; by secants where a likelihood or a count has no derivatives."""

    def __init__(self, integrand: Integrand, given: Given) -> None:
        self.integrand, self.given = integrand, given
        self.scored: bool | None = False if integrand.has_counts else None

    def climb(
        self,
        start: Array,
        state: Array,
        outcome: Array,
        steps: int,
        anchor: Array | None = None,
        pull: Array | None = None,
    ) -> Peaks:
        """Climb from `(n, dimension)` starts, each for one of the outcomes and in a fixed state.

        The prior is replaced by a normal about `anchor` with precision `pull`. A climb anchored
        at its start slides onto a ridge but not along it, so that many of them cover the ridge.
        """
        count, dimension = start.shape
        anchor = np.zeros_like(start) if anchor is None else anchor
        pull = np.ones(count) if pull is None else pull
        centre, top = start.copy(), np.full(count, -np.inf)
        information = np.tile(9.0 * np.eye(dimension), (count, 1, 1))
        active = np.arange(count)
        for turn in range(steps):
            here, own, given = (
                centre[active],
                state[None, active],
                chosen(self.given, outcome[active]),
            )
            prior = pull[active, None, None] * np.eye(dimension)
            value, slope, curvature, settled = self._local(
                here, own, given, information[active] + prior, turn
            )
            information[active], top[active] = curvature, value
            offset = here - anchor[active]
            slope = slope - pull[active, None] * offset
            step = np.linalg.solve(curvature + prior, slope[..., None])[..., 0]
            gain = (step * slope).sum(axis=1) / 2
            step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
            self.integrand.experiment.meter.add(len(active) * (400 + 30 * dimension**2) + 2e5)
            moving = np.flatnonzero(np.isfinite(value) & ((gain > _CLOSE) | ~settled))
            improved = np.zeros(len(active), bool)
            for lengths in (np.ones(1), _SHORTER):
                if not (trying := moving[~improved[moving]]).size:
                    break
                at = active[trying]
                tried = here[trying].T[:, None] + step[trying].T[:, None] * lengths[:, None]
                heights = self.integrand.heights(
                    Points(tried, own[:, trying]), chosen(given, trying), len(at)
                )
                scores = (
                    heights - pull[at] * np.square(tried - anchor[at].T[:, None]).sum(axis=0) / 2
                )
                best, columns = scores.argmax(axis=0), np.arange(len(at))
                rise = (
                    scores[best, columns]
                    - value[trying]
                    + pull[at] * np.square(offset[trying]).sum(axis=1) / 2
                )
                better = rise > (0.25 * np.minimum(gain[trying], 1) if len(lengths) == 1 else 1e-2)
                centre[at[better]], top[at[better]] = (
                    tried[:, best, columns].T[better],
                    heights[best, columns][better],
                )
                improved[trying[better]] = True
                if len(lengths) == 1:  # a short step that gains what was forecast has arrived
                    arrived = better & (gain[trying] < 2) & (abs(rise - gain[trying]) < _CLOSE)
                    moving = np.setdiff1d(
                        moving, trying[arrived & settled[trying]], assume_unique=True
                    )
            active = active[moving[improved[moving] | ~settled[moving]]]
            if not active.size:
                break
        precision = information + pull[:, None, None] * np.eye(dimension)
        return Peaks(centre, precision, top - np.square(centre).sum(axis=1) / 2)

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
        if self.scored is None:
            trial = Points(np.repeat(at[:1].T[:, None], 2, axis=1), state[:, :1])
            factors = self.integrand.every_factor(trial, chosen(given, slice(1)))
            self.scored = all(d.coordinates(value) is not None for d, value in factors)
        count, dimension = at.shape
        local = self._scoring if self.scored else self._secants
        parts = [
            local(at[part], state[:, part], chosen(given, part), precision[part], turn)
            for part in spans(count, self.integrand.batch // (dimension + 1 if self.scored else 4))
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
