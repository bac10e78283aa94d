"""Posteriors of simulated experiments, made without the draws that generated them.

A sample that holds the generating draw collapses onto it when it fails, and so looks both sharp and
right. Without that draw a failure shows, and the draw is left over to check the sample against.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, shares, spans
from boed.estimators.grouped import plates_of
from boed.evidence.draws import Draws
from boed.evidence.effort import Effort
from boed.evidence.experiment import Experiment, Outer, chosen
from boed.evidence.hierarchy import posterior_points
from boed.evidence.integrand import Integrand, Points
from boed.evidence.mixture import as_points
from boed.evidence.plates import Plates
from boed.evidence.pool import pool_tiles
from boed.evidence.proposals import Fitter
from boed.evidence.rivals import resampled
from boed.results import Plan
from boed.sampling import Seed

_DRAWS = 512  # of each posterior
_FEWEST_OUTCOMES, _MOST_OUTCOMES = 32, 256  # fewer could not show a posterior to be wrong
_MOST_ELEMENTS = 2**25  # of all the posteriors' draws
_FITTING_WORK = 2e9


@dataclass(frozen=True, eq=False)
class Posteriors:
    """`draws` are `(draws, outcomes)`, equally weighted; `sizes` are their effective numbers."""

    outer: Outer
    draws: Draws
    sizes: Array


def _outcomes(experiment: Experiment, seed: Seed, wanted: float) -> Outer:
    by_memory = _MOST_ELEMENTS / _DRAWS / max(experiment.model.dimension, experiment.readings, 1)
    count = min(max(min(wanted, by_memory), _FEWEST_OUTCOMES), _MOST_OUTCOMES)
    return experiment.outer(seed.spawn("outcomes"), 2 ** int(math.log2(count)), widen=False)


def _picked(log_weights: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    """Rows for each column of weights, and the column's effective size."""
    found = np.isfinite(log_weights).any(axis=0)
    weights = shares(np.where(found, log_weights, 0))
    return resampled(weights, _DRAWS, generator), found / np.square(weights).sum(axis=0)


def _whole(integrand: Integrand, points: Points, outer: Outer, seed: Seed) -> Draws:
    """Parameters that no reading involves keep their prior."""
    placed, _ = integrand.place(points, outer.given)
    idle = sorted({*range(len(placed.z))} - {*integrand.involved})
    placed.z[idle] = seed.spawn("idle").generator().standard_normal(placed.z[idle].shape)
    return placed


def _from_pool(experiment: Experiment, members: int, seed: Seed) -> Posteriors:
    outer = _outcomes(experiment, seed, 128 if experiment.setup.slow else _MOST_OUTCOMES)
    exact, count = not experiment.model.dimension, outer.draws.shape[1]
    pool = experiment.every_state() if exact else experiment.sample(seed.spawn("pool"), members)
    log_weights = np.full((len(pool.state), count), -np.inf)
    for tile, rows, _ in pool_tiles(experiment, pool, outer.given, np.full(count, -np.inf)):
        log_weights[rows, tile.outcomes] = tile.values + tile.shift
    picks, sizes = _picked(log_weights, seed.spawn("picks").generator())
    draws = Draws(pool.z[:, picks, 0], pool.state[picks, 0], np.zeros((1, 1)))
    return Posteriors(outer, draws, np.full(count, np.inf) if exact else sizes)


def _from_fits(integrand: Integrand, level: int, seed: Seed) -> Posteriors:
    experiment, generator = integrand.experiment, seed.spawn("fits", level).generator()
    outer = _outcomes(experiment, seed, _FITTING_WORK / (1500 * (experiment.cost_per_run + 200)))
    effort, parts = Effort(level, integrand.dimension), []
    for part in spans(outer.draws.shape[1], effort.batch(integrand.n_states)):
        columns = np.arange(part.stop - part.start)
        fitter = Fitter(integrand, chosen(outer.given, part), len(columns), effort, generator)
        weighted = fitter.weigh(fitter.fit(), max(_DRAWS, effort.draws))
        picks, sizes = _picked(weighted.log_weight.T, generator)
        points = as_points(weighted.u, weighted.state)
        parts.append((points.u[:, picks, columns], points.state[picks, columns], sizes))
    u, state, sizes = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    return Posteriors(outer, _whole(integrand, Points(u, state), outer, seed), sizes)


def _from_groups(integrand: Integrand, plates: Plates, seed: Seed) -> Posteriors:
    experiment = integrand.experiment
    outer = _outcomes(experiment, seed, 0 if experiment.solving else 128)
    points = posterior_points(integrand, plates, outer, _DRAWS, seed.spawn("groups"))
    # Resampling repeats a draw in proportion to its weight.
    repeats = (np.unique(each, return_counts=True)[1] for each in points.u[plates.shared[0]].T)
    sizes = np.array([_DRAWS**2 / np.square(counts).sum() for counts in repeats])
    return Posteriors(outer, _whole(integrand, points, outer, seed), sizes)


def attempts(experiment: Experiment, plan: Plan, seed: Seed) -> Iterator[Posteriors]:
    """The way that suited the ranking first, then dearer ones for as long as more are asked for."""
    integrand = Integrand(experiment, outcome=True, goal=False)
    plates = plates_of(experiment, False) if plan.estimator == "grouped" else None
    if plates and len(plates.shared):
        yield _from_groups(integrand, plates, seed)
    elif experiment.setup.slow:
        yield from (_from_pool(experiment, members, seed) for members in (1024, 4096))
    else:
        if plan.estimator in ("pool", "enumerate") or not integrand.dimension:
            yield _from_pool(experiment, int(np.clip(8 * plan.n_inner, 4096, 2**15)), seed)
        first = 2 if plan.estimator == "adaptive" and plan.n_inner > 128 else 1
        for level in (first, first + 1) if integrand.dimension else ():
            yield _from_fits(integrand, level, seed)
