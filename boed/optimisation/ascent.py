"""Polish in many dimensions: stochastic gradient ascent with Adam, kept feasible."""

import numpy as np

from boed import sampling
from boed.arrays import Array
from boed.estimators import AUTO_CHOICES
from boed.evidence.experiment import Experiment
from boed.optimisation.gradient import Probe, changes, touched
from boed.optimisation.space import Point, Space
from boed.optimisation.state import Search

_NUDGE = 1e-5
_PROBES = 2  # fixed, so that the result does not depend on the number of workers
_MOST_STEPS = 600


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
    pattern[axes] = np.any([own for own in patterns if own.shape == patterns[0].shape], axis=0)
    pattern[axes[~pattern[axes].any(axis=1)]] = True  # unseen here, so assume the worst
    teams: list[Array] = []
    for k in axes:
        team = next((t for t in teams if not (pattern[t].any(axis=0) & pattern[k]).any()), None)
        if team is None:
            teams.append(team := np.zeros(space.size, bool))
        team[k] = True
    return teams, pattern


def ascend(search: Search, until: float, rate: float) -> None:
    """Steps shrink from `rate`, a share of each range; the later points are averaged."""
    space, objective, problem = search.space, search.objective, search.setup.problem
    teams, pattern = _teams(search)
    level = next((k for k in (3, 2, 1) if search.affordable(k, until) * 2**k > 1500), 0)
    size, _ = objective.gauge.at(level, objective.reference)
    point, begin, mask = search.best, search.progress, movable(space)
    unit, recent = space.unit(point), []
    momentum, power = np.zeros((2, space.size))
    seed, work = search.seed.spawn("ascent", search.evaluations), 3 * objective.gauge.work
    for step in range(1, _MOST_STEPS + 1):
        share = max((search.progress - begin) / max(until - begin, 1e-9), step / _MOST_STEPS)
        if share >= 1:
            break
        nudged, nudges = zip(*(_nudged(space, point, team) for team in teams), strict=True)
        experiment, designs = (
            objective.reference.at(space.design(point)),
            [space.design(n) for n in nudged],
        )
        probes = [
            Probe(experiment, designs, objective.gauge, size, seed.spawn(step, k))
            for k in range(_PROBES)
        ]
        found = search.runner.map(changes, probes, work)
        work = objective.charge([meter for _, meter in found])
        search.count(1)
        slope = np.zeros(space.size)
        for team, nudge, change in zip(
            teams, nudges, np.mean([c for c, _ in found], axis=0), strict=True
        ):
            slope[team] = pattern[team] @ change / nudge[team]
        for k in np.flatnonzero(mask) if problem.goal.nats_per_cost else ():
            moved, nudge = _nudged(space, point, np.arange(space.size) == k)
            slope[k] -= (
                problem.penalty(space.design(moved)) - problem.penalty(experiment.design)
            ) / nudge[k]
        if step > 5:  # one wild outcome must not throw the design
            slope = np.clip(
                slope, *(sign * 5 * np.sqrt(power / (1 - 0.98**step)) for sign in (-1, 1))
            )
        momentum, power = 0.8 * momentum + 0.2 * slope, 0.98 * power + 0.02 * slope**2
        # Under a shared constraint the steps must keep their proportions.
        scale = np.sqrt(
            (power[mask].mean() if _coupled(space) else (power + 0.1 * np.median(power[mask])))
            / (1 - 0.98**step)
        )
        unit = np.clip(
            unit + rate * (1 - 0.95 * share) ** 2 * momentum / (1 - 0.8**step) / (scale + 1e-300),
            0,
            1,
        )
        if (stepped := space.feasible(np.where(mask, space.from_unit(unit), point))) is not None:
            point = stepped
        unit = np.where(
            space.real | (np.abs(space.from_unit(unit) - point) > space.step),
            space.unit(point),
            unit,
        )
        recent += [space.unit(point)] if share > 0.7 else []
    average = (
        space.feasible(np.where(mask, space.from_unit(np.mean(recent, axis=0)), point))
        if recent
        else None
    )
    search.archive.append(search.best)
    # A gain too small to show in a few draws is still likely; only a clear loss is refused.
    search.challenge(point if average is None else average, 2, -3)


def _coupled(space: Space) -> bool:
    return bool(space.problem.goal.constraints) or any(
        v.total is not None or v.min_gap for v in space.variables
    )
