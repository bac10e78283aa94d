"""Polish in many dimensions: stochastic gradient ascent with Adam, kept feasible."""

import math

import numpy as np

from boed import sampling
from boed.arrays import Array
from boed.estimators import AUTO_CHOICES, POOL
from boed.estimators.base import Size
from boed.evidence.experiment import Experiment
from boed.optimisation.gradient import Probe, changes, touched
from boed.optimisation.space import Point, Space
from boed.optimisation.state import Search

_NUDGE = 1e-5
_PROBES = 2  # fixed, so that the result does not depend on the number of workers
_MOST_STEPS = 600
_BROAD = Size(1024, 16384)


def movable(space: Space) -> Array:
    """Real values, and those on a fine grid that the model need not take as whole."""
    fine = [variable.step is not None and not variable.integer for variable in space.owner]
    return space.real | (np.array(fine) & (space.high - space.low >= 40 * space.step) & space.free)


def can_ascend(search: Search) -> bool:
    fits = (
        search.objective.gauge.estimator in AUTO_CHOICES and search.objective.reference.has_density
    )
    return fits and not search.setup.slow and movable(search.space).sum() > 6


def _nudged(space: Space, point: Point, positions: Array) -> tuple[Point, Array]:
    """Towards the middle of the range, so never out of bounds."""
    unit = space.unit(point)
    nudge = positions * np.where(unit > 0.5, -_NUDGE, _NUDGE)
    return np.where(positions, space.from_unit(unit + nudge), point), nudge


def _teams(search: Search) -> tuple[list[Array], Array]:
    """Sets of positions that touch no reading in common, and the readings that each one touches."""
    space, axes = search.space, np.flatnonzero(movable(search.space))
    anywhere = space.from_unit(0.2 + 0.6 * sampling.uniforms(search.seed, space.size, 1)[:, 0])
    patterns = []
    for point in (search.best, space.feasible(np.where(movable(space), anywhere, search.best))):
        if point is not None:
            experiment = Experiment(search.setup, space.design(point))
            outer = experiment.outer(search.seed, 32)
            nudges = (_nudged(space, point, np.arange(space.size) == k)[0] for k in axes)
            patterns.append(np.array([touched(experiment, space.design(n), outer) for n in nudges]))
    pattern = np.zeros((space.size, patterns[0].shape[1]), bool)
    pattern[axes] = np.any([seen for seen in patterns if seen.shape == patterns[0].shape], axis=0)
    pattern[axes[~pattern[axes].any(axis=1)]] = True  # unseen here, so assume the worst
    teams: list[Array] = []
    for k in axes:
        team = next((t for t in teams if not (pattern[t].any(axis=0) & pattern[k]).any()), None)
        if team is None:
            teams.append(team := np.zeros(space.size, bool))
        team[k] = True
    return teams, pattern


class _Slopes:
    """Noisy slopes of the score along the movable positions, in shares of each range."""

    def __init__(self, search: Search, until: float) -> None:
        self.search, objective = search, search.objective
        self.teams, self.pattern = _teams(search)
        level = next((k for k in (3, 2, 1) if search.affordable(k, until) * 2**k > 1500), 0)
        gauge, experiment = objective.gauge, objective.reference
        self.size, _ = gauge.at(level, experiment)
        self.pooled = gauge.estimator.quick_terms is not None
        # Slopes suffer more from noise than from bias, so many outcomes on a smaller pool do best.
        each = POOL.cost(experiment, _BROAD) / 2 / _BROAD.n_outer
        in_reach = experiment.targets.everything and gauge.eig < math.log(_BROAD.n_inner) - 0.5
        if in_reach and 3 * each < gauge.work / gauge.size.n_outer:
            self.size, self.pooled = _BROAD, True
        self.seed = search.seed.spawn("ascent", search.evaluations)
        self.work = 3 * objective.gauge.work

    def at(self, point: Point, step: int) -> Array:
        search, space, objective = self.search, self.search.space, self.search.objective
        nudged, nudges = zip(*(_nudged(space, point, team) for team in self.teams), strict=True)
        experiment = objective.reference.at(space.design(point))
        designs = [space.design(each) for each in nudged]
        seeds = (self.seed.spawn(step, k) for k in range(_PROBES))
        probes = [Probe(experiment, designs, self.pooled, self.size, seed) for seed in seeds]
        found, meters = zip(*search.runner.map(changes, probes, self.work), strict=True)
        self.work = objective.charge(list(meters))
        search.count(1)
        slope = np.zeros(space.size)
        for team, nudge, change in zip(self.teams, nudges, np.mean(found, axis=0), strict=True):
            slope[team] = self.pattern[team] @ change / nudge[team]
        return slope - _penalty_slope(space, point)


def _penalty_slope(space: Space, point: Point) -> Array:
    problem, slope = space.problem, np.zeros(space.size)
    for k in np.flatnonzero(movable(space)) if problem.goal.nats_per_cost else ():
        moved, nudge = _nudged(space, point, np.arange(space.size) == k)
        before, after = (problem.penalty(space.design(each)) for each in (point, moved))
        slope[k] = (after - before) / nudge[k]
    return slope


class _Adam:
    """Kingma and Ba's (2015) running means, which turn noisy slopes into steps of about 1."""

    def __init__(self, space: Space) -> None:
        self.mask, self.coupled, self.steps = movable(space), _coupled(space), 0
        self.momentum, self.power = np.zeros((2, space.size))

    def direction(self, slope: Array) -> Array:
        self.steps += 1
        warmth = 1 - 0.98**self.steps
        if self.steps > 5:  # one wild outcome must not throw the design
            limit = 5 * np.sqrt(self.power / warmth)
            slope = slope.clip(-limit, limit)
        self.momentum = 0.8 * self.momentum + 0.2 * slope
        self.power = 0.98 * self.power + 0.02 * slope**2
        typical = self.power[self.mask]
        # Under a shared constraint the steps must keep their proportions.
        power = typical.mean() if self.coupled else self.power + 0.1 * np.median(typical)
        return self.momentum / (1 - 0.8**self.steps) / (np.sqrt(power / warmth) + 1e-300)


def ascend(search: Search, until: float, rate: float) -> None:
    """Steps shrink from `rate`, a share of each range; the later points are averaged."""
    space, slopes, adam = search.space, _Slopes(search, until), _Adam(search.space)

    def nearest_feasible(unit: Array, last: Point) -> Point:
        point = space.feasible(np.where(adam.mask, space.from_unit(unit), last))
        return last if point is None else point

    point, begin = search.best, search.progress
    unit, recent = space.unit(point), []
    for step in range(1, _MOST_STEPS + 1):
        share = max((search.progress - begin) / max(until - begin, 1e-9), step / _MOST_STEPS)
        if share >= 1:
            break
        unit = unit + rate * (1 - 0.95 * share) ** 2 * adam.direction(slopes.at(point, step))
        point = nearest_feasible(unit := unit.clip(0, 1), point)
        # On a grid, moves of less than a step are kept so that they can add up.
        pushed = space.real | (np.abs(space.from_unit(unit) - point) > space.step)
        unit = np.where(pushed, space.unit(point), unit)
        recent += [space.unit(point)] if share > 0.7 else []
    search.archive.append(search.best)
    # A gain too small to show in a few draws is still likely; only a clear loss is refused.
    search.challenge(nearest_feasible(np.mean(recent, axis=0), point) if recent else point, 2, -3)


def _coupled(space: Space) -> bool:
    return bool(space.problem.goal.constraints) or any(
        v.total is not None or v.min_gap for v in space.variables
    )
