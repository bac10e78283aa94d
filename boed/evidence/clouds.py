"""Estimates of information from clouds of points whose unit is the noise's standard deviation.

Each gives `(2, samples, points)` scores. The weighted mean of the first is the estimate, and the
second is each point's influence on it, whose spread gives the standard error.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from boed.arrays import Array, spans
from boed.sampling import Seed

_GROUP = 128  # points that are compared with one another; it caps the estimate at 4.9 nats
_NEIGHBOURS = 6
NEIGHBOUR_VARIANCE = 1 / (_NEIGHBOURS - 0.5)  # of a score, where the density is flat
_MOST_AXES = 12
_EXACT_AXES = 4  # with more, a tree finds exact neighbours too slowly
_VISIBLE = 0.3  # variance, in units of the noise's, under which an axis shows no fine structure


@dataclass(frozen=True, eq=False)
class Cloud:
    """`points` is `(samples, points, axes)`. Each sample's `weights` sum to one."""

    points: Array
    weights: Array
    labels: tuple[str, ...]

    @classmethod
    def of(cls, axes: list[tuple[str, Array]], weights: Array) -> "Cloud":
        points = np.array([values for _, values in axes]).T.reshape(*weights.shape, len(axes))
        return cls(points, weights, tuple(label for label, _ in axes))

    def part(self, axis: int) -> "Cloud":
        return Cloud(self.points[..., [axis]], self.weights, (self.labels[axis],))

    def joined(self, other: "Cloud") -> "Cloud":
        points = np.concatenate([self.points, other.points], axis=2)
        return Cloud(points, self.weights, self.labels + other.labels)

    def pooled(self, first: int) -> "Cloud":
        """The samples from `first` on, as one."""
        weights = self.weights[first:].reshape(1, -1)
        points = self.points[first:].reshape(*weights.shape, -1)
        return Cloud(points, weights / max(weights.sum(), 1e-300), self.labels)

    def magnified(self, factor: float) -> "Cloud":
        return replace(self, points=factor * self.points)

    def noisy(self, turn: int = 0) -> "Cloud":
        """Every sample gets the same noise, so that little of it is left in their differences."""
        noise = Seed(turn).spawn(*self.labels).generator().standard_normal(self.points.shape[1:])
        return replace(self, points=self.points + noise)

    def mean(self, scores: Array) -> Array:
        return (self.weights * scores).sum(axis=1)

    def variance(self, scores: Array) -> Array:
        return self.mean(np.square(scores - self.mean(scores)[:, None]))

    def tamed(self) -> tuple[Array, Array]:
        """All the samples' centred points, with the farthest drawn in, and their weights."""
        points, weights = self.points.reshape(self.weights.size, -1), self.weights.ravel()
        weights = weights / max(weights.sum(), 1e-300)
        low, centre, high = np.quantile(points[:: len(points) // 2048 + 1], [0.05, 0.5, 0.95], 0)
        # A whole point is drawn in, which keeps it on any plane that all lie on.
        reach = (np.abs(points - centre) / (2 * (high - low) + 1)).max(axis=1, keepdims=True)
        weights = weights / np.maximum(reach[:, 0], 1) ** 2
        weights = weights / max(weights.sum(), 1e-300)
        return points - weights @ points, weights


def kernel_scores(cloud: Cloud) -> Array:
    """Minus the log of a point's mean overlap with the others (Kolchinsky and Tracey 2017).

    The overlap is `exp(-distance^2 / 4)`, which makes the estimate exact for a small EIG.
    """
    scores = np.zeros((2, *cloud.weights.shape))
    for group in spans(cloud.weights.shape[1], _GROUP):
        weights = cloud.weights[:, group] + 1e-300
        weights = weights / weights.sum(axis=1, keepdims=True)
        distance = scipy.spatial.distance.cdist
        squares = np.array([distance(p, p, "sqeuclidean") for p in cloud.points[:, group]])
        overlap = np.exp(-np.minimum(squares / 4, 50).astype(np.float32))
        means = (overlap @ weights[..., None].astype(np.float32))[..., 0] + 1e-30
        scores[:, :, group] = -np.log(means)
        scores[1, :, group] -= (overlap @ (weights / means)[..., None].astype(np.float32))[..., 0]
    return scores


def whitened(cloud: Cloud, turn: int = 0) -> Cloud:
    """With noise added, on the principal axes that stand out from it, each of unit variance."""
    points, weights = cloud.tamed()
    _, spreads, axes = np.linalg.svd(np.linalg.qr(points * np.sqrt(weights)[:, None], "r"), False)
    visible = np.flatnonzero(spreads**2 > _VISIBLE)
    if len(visible) > _MOST_AXES:  # the widest, and the narrowest, along which relations show
        visible = np.r_[visible[: _MOST_AXES // 2], visible[-_MOST_AXES // 2 :]]
    turned = (points @ axes[visible].T).reshape(*cloud.weights.shape, len(visible))
    noisy = Cloud(turned, cloud.weights, cloud.labels[:1] * len(visible)).noisy(turn)
    return replace(noisy, points=noisy.points / np.hypot(1, spreads[visible]))


def neighbour_scores(cloud: Cloud, shaped: bool = False) -> Array:
    """Entropy from the distance to near neighbours (Kozachenko and Leonenko), up to a constant.

    If `shaped`, from the volume of their own ellipsoid, which shows a sheet far thinner than the
    points are apart.
    """
    scores, axes = np.zeros(cloud.weights.shape), len(cloud.labels)
    count = 1 + _NEIGHBOURS + shaped * axes
    for sample, (points, weights) in enumerate(zip(cloud.points, cloud.weights, strict=True)):
        # Points of next to no weight would only crowd out the neighbours that count.
        live = np.flatnonzero(weights > 0.01 * np.square(weights).sum())
        for group in spans(len(live) * bool(axes), len(live) if axes <= _EXACT_AXES else 1024):
            members = live[group]
            tree = scipy.spatial.cKDTree(points[members], balanced_tree=False)
            distances, nearest = tree.query(points[members], min(count, len(members)))
            mass = weights[members][nearest[:, 1:]].sum(axis=1) / weights[members].sum()
            log_volume = axes * np.log(distances[:, -1] + 1e-300)
            if shaped:
                offsets = points[members][nearest]
                offsets -= offsets.mean(axis=1, keepdims=True)
                log_volume = np.linalg.slogdet(offsets.swapaxes(1, 2) @ offsets)[1] / 2
            scores[sample, members] = log_volume - np.log(mass)
        scores[sample, weights <= 0.01 * np.square(weights).sum()] = scores[sample, live].mean()
    return np.stack([scores, scores])


def gaussian_error(readings: Cloud, goal: Cloud | None) -> tuple[float, float]:
    """For n rows of a Gaussian cloud: the EIG's spread times sqrt(n), and its bias times n."""
    points, weights = (readings if goal is None else readings.joined(goal)).tamed()
    covariance, count = (points.T * weights) @ points, len(readings.labels)
    blocks = [(1, slice(count))]
    blocks += [] if goal is None else [(1, slice(count, None)), (-1, slice(None))]
    slope, bias = np.zeros(covariance.shape), 0.0
    for sign, block in blocks:
        variances, axes = np.linalg.eigh(covariance[block, block])
        variances = np.maximum(variances, 0)
        slope[block, block] += sign * (axes / (1 + variances)) @ axes.T
        signal = variances / (1 + variances)
        bias += sign * (signal.sum() ** 2 + np.square(signal).sum() + 2 * signal.sum()) / 4
    moved = slope @ covariance
    return float(np.sqrt(max((moved * moved.T).sum(), 0) / 2)), abs(bias)
