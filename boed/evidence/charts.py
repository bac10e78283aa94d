"""Conditioning on a formula of the parameters, g = f(z).

The draws with one value of `g` form a surface. A chart covers part of it: given the other
coordinates, Newton's method from a fixed start solves for a few "pivot" coordinates, and the change
of variables gives the density. One chart is enough when `f` is monotone in its pivots. Otherwise
charts are added until they cover the prior, and a point belongs to the first chart that finds it.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boed.arrays import Array

# (dimension, n_inner, n) coordinates and the positions of those n draws -> (k, n_inner, n)
Surface = Callable[[Array, Array], Array]

_STEP = 1e-5
_REACH = 9.0
_UNCOVERED = 3e-4
_MOST_CHARTS = 24


@dataclass(frozen=True)
class Chart:
    pivots: tuple[int, ...]
    start: tuple[float, ...]

    def solve(self, surface: Surface, z: Array, goal: Array, among: Array) -> tuple[Array, Array]:
        """For `(dimension, n)` draws: the pivots, and log |det|, infinite without a root."""
        pivots, count = list(self.pivots), z.shape[1]
        x = np.repeat(np.array(self.start)[:, None], count, axis=1)
        log_slope, best, step = np.full(count, np.inf), np.full(count, np.inf), np.zeros_like(x)
        probes = _STEP * np.eye(len(pivots), len(pivots) + 1, 1)[:, :, None]
        active = np.arange(count)
        for _ in range(40):
            points = np.repeat(z[:, None, active], len(pivots) + 1, axis=1)
            points[pivots] = x[:, None, active] + probes
            values = surface(points, among[active])
            miss = goal[:, active] - values[:, 0]
            newton, log_det = _solved((values[:, 1:] - values[:, :1]) / _STEP, miss)
            size, length = np.square(miss).sum(axis=0), np.abs(newton).max(axis=0)
            found = length < 1e-6
            better = found | ((size < best[active]) & np.isfinite(length))
            best[active] = np.where(better, size, best[active])
            # After a step that did not help, go back half of it.
            taken = np.where(better, newton / np.maximum(length / 2, 1), -step[:, active] / 2)
            step[:, active] = np.where(better, taken, -taken)
            x[:, active] += taken
            log_slope[active[found]] = log_det[found]
            moving = np.abs(taken).max(axis=0) > np.where(better, 0, 1e-4)
            active = active[~found & moving & (np.abs(x[:, active]).max(axis=0) < _REACH)]
            if not active.size:
                break
        return np.where(np.isfinite(log_slope), x, 0), log_slope

    def finds(self, surface: Surface, z: Array, goal: Array, among: Array) -> Array:
        x, log_slope = self.solve(surface, z, goal, among)
        return np.isfinite(log_slope) & (np.abs(x - z[list(self.pivots)]).max(axis=0) < 1e-4)


def _solved(jacobian: Array, miss: Array) -> tuple[Array, Array]:
    if len(miss) == 1:
        return miss / jacobian[0], np.log(np.abs(jacobian[0, 0]))
    matrices = np.nan_to_num(np.moveaxis(jacobian, -1, 0))
    log_det = np.linalg.slogdet(matrices)[1]
    singular = ~np.isfinite(log_det)
    matrices[singular] = np.eye(len(miss))
    newton = np.linalg.solve(matrices, miss.T[..., None])[..., 0].T
    return np.where(singular, np.nan, newton), log_det


def owners(
    charts: tuple[Chart, ...], surface: Surface, z: Array, goal: Array, among: Array
) -> Array:
    """For each point on its surface, the first chart that finds it, or -1."""
    owner = np.full(z.shape[1], -1)
    for number, chart in enumerate(charts):
        if (left := np.flatnonzero(owner < 0)).size:
            owner[left[chart.finds(surface, z[:, left], goal[:, left], among[left])]] = number
    return owner


def cover(
    surface: Surface, z: Array, among: Array, pivot_sets: list[tuple[int, ...]]
) -> tuple[Chart, ...]:
    """Few charts that find nearly all of these prior draws, or none if there are no such."""
    goal, size = surface(z[:, None], among)[:, 0], len(pivot_sets[0])
    starts = [(0.0,) * size, *itertools.islice(itertools.product((1.0, -1.0), repeat=size), 16)]
    starts += [(float(x),) * size for x in np.linspace(-4, 4, 24)]
    found: dict[Chart, Array] = {}
    for start, pivots in itertools.product(starts, pivot_sets):
        chart = Chart(pivots, start)
        found[chart] = chart.finds(surface, z, goal, among)
        if found[chart].mean() >= 1 - _UNCOVERED:
            return (chart,)
    charts: list[Chart] = []
    left = np.ones(z.shape[1], bool)
    while left.mean() > _UNCOVERED:
        if len(charts) == _MOST_CHARTS:
            return ()
        charts.append(max(found, key=lambda chart: int((found[chart] & left).sum())))
        left &= ~found[charts[-1]]
    return tuple(charts)
