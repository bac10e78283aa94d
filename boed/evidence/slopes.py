"""The height, slope and curvature of many log-likelihoods at once, by finite differences."""

from typing import NamedTuple

import numpy as np

from boed.arrays import Array, spans
from boed.evidence.experiment import chosen
from boed.evidence.integrand import Integrand, Points, height
from boed.evidence.targets import Given
from boed.model.readings import Factor

_MOST_ELEMENTS = 2**21  # of the probes held at once; secants take dimension^3 / 2 for each point


class LocalShape(NamedTuple):
    """For each point. `settled` says that its differences were taken at a fitting scale."""

    height: Array
    slope: Array
    information: Array
    settled: Array


def local_shape(
    integrand: Integrand, at: Array, state: Array, given: Given, precision: Array, turn: int = 0
) -> LocalShape:
    """At `(n, dimension)` points, one for each outcome. `precision` is a guess, to set the scale.

    It uses Fisher's information, or secants where a likelihood or a count has no derivatives.
    """
    trial = Points(np.repeat(at[:1].T[:, None], 2, axis=1), state[:, :1])
    scored = integrand.has_scores(trial, chosen(given, slice(1)))
    measure, probes = (_by_scores, at.shape[1] + 1) if scored else (_by_secants, 4)
    parts = [
        measure(integrand, at[part], state[:, part], chosen(given, part), precision[part])
        for part in spans(len(at), integrand.batch // probes)
    ]
    value, slope, information, settled = map(np.concatenate, zip(*parts, strict=True))
    broken = ~(np.isfinite(slope).all(axis=1) & (np.abs(information).max(axis=(1, 2)) < 1e28))
    slope[broken], information[broken] = 0, 0
    # Keeps the matrix positive definite when its entries span more than a double's digits.
    np.einsum("nii->ni", information)[...] *= 1 + 1e-13
    return LocalShape(value, slope, information, settled | (turn > 8))


def curvature(integrand: Integrand, at: Array, state: Array, given: Given) -> Array:
    """The posterior's precision at these points, with differences rescaled until they fit."""
    unit = np.eye(at.shape[1])
    precision = np.tile(10 * unit, (len(at), 1, 1))
    for turn in range(10):
        shape = local_shape(integrand, at, state, given, precision, turn)
        precision = shape.information + unit
        if turn and shape.settled.all():
            break
    return precision


def _by_scores(
    integrand: Integrand, at: Array, state: Array, given: Given, precision: Array
) -> LocalShape:
    count, dimension = at.shape
    # A fixed share of the posterior's width moves the output clear of its rounding.
    step = np.minimum(0.03 * np.einsum("nii->in", precision) ** -0.5, 1e-3)
    probes = at.T[:, None] + np.eye(dimension, dimension + 1, 1)[:, :, None] * step[:, None]
    factors = integrand.every_factor(Points(probes, state), given)
    bases = [(distribution.first_inner(), value) for distribution, value in factors]
    rise, jacobian = _changes(factors, bases, dimension, count)
    if dimension <= 4:
        information = np.einsum("rin,rjn->ijn", jacobian, jacobian).transpose(2, 0, 1)
    else:
        jacobian = np.ascontiguousarray(jacobian.transpose(2, 0, 1))
        information = jacobian.swapaxes(1, 2) @ jacobian
    integrand.experiment.meter.add(jacobian.size * (4 + dimension / 4))
    information = information / (step.T[:, :, None] * step.T[:, None])
    value = np.broadcast_to(height(bases)[0], count)
    return LocalShape(value, (rise / step).T, information, np.ones(count, bool))


def _changes(
    factors: list[Factor], bases: list[Factor], dimension: int, count: int
) -> tuple[Array, Array]:
    """From the first probe to each other: the height's rise, and each coordinate's move in sds."""

    def by_row(array: Array) -> Array:
        shape = np.broadcast_shapes(array.shape, (1, dimension, count))
        return np.broadcast_to(array, shape).reshape(-1, dimension, count)

    rise, rows = np.zeros((dimension, count)), [np.zeros((0, dimension, count))]
    for (distribution, value), (base, _) in zip(factors, bases, strict=True):
        coordinates = distribution.coordinates(value) or []
        for coordinate, score in zip(coordinates, base.scores(value), strict=True):
            if coordinate.shape[-2] == 1:
                continue
            change = coordinate[..., 1:, :] - coordinate[..., :1, :]
            if not np.isfinite(change).all():
                change[~np.isfinite(change)] = 0
            rise += by_row(change * score.slope).sum(axis=0)
            if score.information.any():
                shape = np.broadcast_shapes(change.shape, score.slope.shape)
                rows.append(by_row(np.broadcast_to(change * np.sqrt(score.information), shape)))
    return rise, np.concatenate(rows)


def _by_secants(
    integrand: Integrand, at: Array, state: Array, given: Given, precision: Array
) -> LocalShape:
    """Differences one posterior sd apart, which see through kinks, steps and walls."""
    count, dimension = at.shape
    factor, unit = np.linalg.cholesky(precision), np.eye(dimension)
    first, second = np.triu_indices(dimension, 1)
    steps = np.linalg.inv(factor)
    moves = np.concatenate([np.zeros((count, 1, dimension)), steps, -steps], axis=1)
    # Each probe adds two moves, of which the second is none for those along one axis.
    along = np.arange(2 * dimension + 1)
    one, other = np.append(along, first + 1), np.append(0 * along, second + 1)
    heights = np.empty((count, len(one)))
    for part in spans(len(one), _MOST_ELEMENTS // at.size):
        probes = at[:, None] + (moves[:, one[part]] + moves[:, other[part]])
        points = Points(np.ascontiguousarray(probes.T), state)
        heights[:, part] = integrand.heights(points, given, count).T
    change = np.nan_to_num(heights[:, 1:] - heights[:, :1], nan=0, neginf=-3, posinf=0)
    up, down, both = np.split(change, [dimension, 2 * dimension], axis=1)
    bend = -(up + down)[:, :, None] * unit
    bend[:, first, second] = bend[:, second, first] = up[:, first] + up[:, second] - both
    values, vectors = np.linalg.eigh(bend)
    # Widen slowly: flat ground may only mean that the probes fell between two steps.
    root = factor @ vectors * np.sqrt(np.clip(np.abs(values), 0.2, 1e8))[:, None]
    information = root @ root.swapaxes(1, 2)
    growth = np.einsum("nii->ni", information + unit) / np.einsum("nii->ni", precision)
    integrand.experiment.meter.add(count * (1500 + 150 * dimension**2))
    slope = (factor @ (up - down)[..., None])[..., 0] / 2
    return LocalShape(heights[:, 0], slope, information, np.abs(np.log(growth)).max(axis=1) < 0.7)
