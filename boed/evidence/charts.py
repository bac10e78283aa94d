"""Conditioning on smooth formulas of the parameters, g = f(z).

The draws with one value of `g` form a surface. A chart covers part of it: given the other
coordinates, Newton's method from a fixed start solves for a few "pivot" coordinates, and the change
of variables gives the density. One chart is enough when `f` is monotone in its pivots. Otherwise
charts are added until they cover the belief, and a point belongs to the first chart that finds it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boed.algebra import Program, Term
from boed.arrays import Array, pick
from boed.model.graph import Model, Scope

_STEP = 1e-4  # of the central differences that take a coordinate to its parameters
_REACH = 7.9  # prior sds from the belief's centre, at which a search for a root is given up
_LAST_STEP = 1e-4  # in prior sds; the error that is left after it is about its square
_UNCOVERED = 1e-4  # share of the belief that may be left out, which moves an EIG by as little
_MOST_CHARTS = 24
_TRIES_PER_CHART = 12  # options tried in the hope of one chart fewer, which later runs would repay


def term_values(program: Program, scope: Scope) -> dict[Term, Array]:
    return program.values(_leaves(program, scope))


def _leaves(program: Program, scope: Scope) -> dict[Term, Array]:
    return program.at_leaves(lambda source: source.evaluate(scope.needing(source.names)))


def stacked(terms: Iterable[Term], values: Mapping[Term, Array], draws: tuple[int, ...]) -> Array:
    return np.reshape([np.broadcast_to(values[term], draws) for term in terms], (-1, *draws))


@dataclass(frozen=True, eq=False)
class Points:
    """A row of draws: `z` is `(dimension, n)`, and `pinned` is as a `Scope` takes it."""

    model: Model
    inputs: Mapping[str, Any]
    z: Array
    state: Array
    pinned: Mapping[str, tuple[Array, Array]]

    def some(self, which: Array) -> "Points":
        pinned = {name: (mask, pick(value, which)) for name, (mask, value) in self.pinned.items()}
        return Points(self.model, self.inputs, self.z[:, which], self.state[which], pinned)

    def scope(self, offsets: Array | float = 0.0) -> Scope:
        return Scope(
            self.model, self.inputs, self.z[:, None] + offsets, self.state[None], self.pinned
        )

    def linearised(self, program: Program, rows: Sequence[int]) -> tuple[Array, Array]:
        """The program's terms `(k, n)`, and their slopes in these coordinates `(k, rows, n)`."""
        count, n = len(rows), len(self.state)
        offsets = np.zeros((len(self.z), 1 + 2 * count, 1))
        offsets[rows, range(1, 1 + count)] = _STEP
        offsets[rows, range(1 + count, 1 + 2 * count)] = -_STEP
        leaves = {
            leaf: np.broadcast_to(value, (1 + 2 * count, n))
            for leaf, value in _leaves(program, self.scope(offsets)).items()
        }
        values = program.values({leaf: value[:1] for leaf, value in leaves.items()})
        moves = {leaf: v[1 : 1 + count] - v[1 + count :] for leaf, v in leaves.items()}
        slopes = stacked(program.terms, program.changes(values, moves), (count, n)) / (2 * _STEP)
        return stacked(program.terms, values, (1, n))[:, 0], slopes


@dataclass(frozen=True, eq=False)
class Scale:
    """Logs or inverse sines, on which Newton's method takes few steps. It changes no root."""

    sign: Array  # 0 for a term that is not logged
    centre: Array
    spread: Array

    @classmethod
    def of(cls, values: Array) -> "Scale":
        lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75], axis=1, keepdims=True)
        one_sign = (values * np.sign(median) > 0).all(axis=1, keepdims=True)
        nears_zero = np.abs(values).min(axis=1, keepdims=True) < 0.5 * np.abs(median)
        return cls(np.sign(median) * one_sign * nears_zero, median, 4 * (upper - lower) + 1e-300)

    def miss(self, goal: Array, values: Array) -> tuple[Array, Array]:
        """How far there is to go on this scale, and to first order in the terms' units."""
        logged = (self.sign * goal > 0) & (self.sign * values > 0)
        there, here = ((each - self.centre) / self.spread for each in (goal, values))
        miss = np.where(logged, np.log(goal / values), np.arcsinh(there) - np.arcsinh(here))
        own = miss * np.where(logged, values, self.spread * np.hypot(1, here))
        return miss, np.where(np.abs(miss) < 1e-3, goal - values, own)


@dataclass(frozen=True, eq=False)
class Chart:
    """It solves the terms of `program`. With no pivots there is nothing to solve."""

    program: Program
    scale: Scale | None = None
    pivots: tuple[int, ...] = ()
    start: tuple[float, ...] = ()
    centre: tuple[float, ...] = ()

    def solve(self, points: Points, goal: Array) -> tuple[Array, Array]:
        """The pivots, and the log |det| of the terms' slopes there, infinite without a root."""
        pivots, count = list(self.pivots), len(points.state)
        centre, x = (
            np.array(self.centre)[:, None],
            np.repeat(np.array(self.start)[:, None], count, 1),
        )
        if self.scale is None:
            return x, np.zeros(count)
        log_slope, best, step = np.full(count, np.inf), np.full(count, np.inf), np.zeros_like(x)
        active = np.arange(count)
        for _ in range(40):
            here = points.some(active)
            here.z[pivots] = x[:, active]
            values, slopes = here.linearised(self.program, pivots)
            miss, shortfall = self.scale.miss(goal[:, active], values)
            newton, log_det = _solved(slopes, shortfall)
            size, length = np.square(miss).sum(axis=0), np.abs(newton).max(axis=0)
            found = (length < _LAST_STEP) & np.isfinite(log_det)
            better = found | ((size < best[active]) & np.isfinite(length))
            best[active] = np.where(better, size, best[active])
            # After a step that did not help, go back half of it.
            taken = np.where(better, newton / np.maximum(length / 2, 1), -step[:, active] / 2)
            step[:, active] = np.where(better, taken, -taken)
            x[:, active] += taken
            log_slope[active[found]] = log_det[found]
            moving = np.abs(taken).max(axis=0) > np.where(better, 0, 1e-4)
            active = active[~found & moving & (np.abs(x[:, active] - centre).max(axis=0) < _REACH)]
            if not active.size:
                break
        return np.where(np.isfinite(log_slope), x, 0), log_slope

    def finds(self, points: Points, goal: Array) -> Array:
        x, log_slope = self.solve(points, goal)
        distance = np.abs(x - points.z[list(self.pivots)]).max(axis=0, initial=0)
        return np.isfinite(log_slope) & (distance < 1e-4)


def _solved(jacobian: Array, miss: Array) -> tuple[Array, Array]:
    if len(miss) == 1:
        return miss / jacobian[0], np.log(np.abs(jacobian[0, 0]))
    sizes = np.abs(jacobian).max(axis=1)  # the terms may be in very different units
    matrices = np.nan_to_num(np.moveaxis(jacobian / sizes[:, None], -1, 0))
    log_det = np.linalg.slogdet(matrices)[1] + np.log(sizes).sum(axis=0)
    singular = ~np.isfinite(log_det)
    matrices[singular] = np.eye(len(miss))
    newton = np.linalg.solve(matrices, (miss / sizes).T[..., None])[..., 0].T
    return np.where(singular, np.nan, newton), log_det


def owners(charts: Sequence[Chart], points: Points, goal: Array) -> Array:
    """For each point on its surface, the first chart that finds it, or -1."""
    owner = np.full(len(points.state), -1)
    for number, chart in enumerate(charts):
        if (left := np.flatnonzero(owner < 0)).size:
            owner[left[chart.finds(points.some(left), goal[:, left])]] = number
    return owner


def cover(options: Iterable[Chart], points: Points, goal: Array, weights: Array) -> list[Chart]:
    """Few of the options that find nearly all of these draws' weight, or none if none do."""
    found: dict[Chart, Array] = {}
    charts: list[Chart] = []
    for chart in options:
        found[chart] = chart.finds(points, goal)
        charts = _fewest(found, weights)
        if 0 < len(charts) <= 1 + len(found) // _TRIES_PER_CHART:
            break
    return charts


def _fewest(found: Mapping[Chart, Array], weights: Array) -> list[Chart]:
    charts: list[Chart] = []
    if weights @ ~np.any(list(found.values()), axis=0) > _UNCOVERED:
        return []
    while weights.sum() > _UNCOVERED:
        charts.append(max(found, key=lambda chart: weights @ found[chart]))
        weights = weights * ~found[charts[-1]]
    return charts if len(charts) <= _MOST_CHARTS else []
