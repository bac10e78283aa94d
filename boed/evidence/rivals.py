"""Draws from each outcome's posterior, with the generating draw among those to choose from."""

import numpy as np

from boed.arrays import Array, log_sum_exp, shares, spans
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, Outer, chosen
from boed.evidence.integrand import Integrand, Points
from boed.evidence.mixture import as_points
from boed.evidence.pool import pool_tiles
from boed.evidence.proposals import Effort, Fitter
from boed.evidence.targets import Given
from boed.sampling import Seed


def resampled(weights: Array, count: int, generator: np.random.Generator) -> Array:
    """Systematic picks `(count, n)` from the rows of `(m, n)` weights."""
    edges = np.cumsum(weights, axis=0)
    columns = np.arange(weights.shape[1])
    edges = edges / np.maximum(edges[-1], 1e-30) + columns
    levels = (np.arange(count)[:, None] + generator.random(len(columns))) / count + columns
    picks = np.searchsorted(edges.T.ravel(), levels) - len(weights) * columns
    return np.clip(picks, 0, len(weights) - 1)


def pool_rivals(experiment: Experiment, pool: Draws, given: Given, count: int, seed: Seed) -> tuple[Draws, Array]:
    """`count` members of a pool for each outcome, and the log evidence."""
    generator, n_outer = seed.spawn("rivals").generator(), max(v.shape[-1] for v in given.values())
    log_evidence, members = np.full(n_outer, -np.inf), np.zeros((count, n_outer), int)
    for own, part, tile, offset, _ in pool_tiles(experiment, pool, given):
        top = np.maximum(tile.max(axis=0), -1e30)
        tile -= top
        np.exp(np.maximum(tile, -80, out=tile), out=tile)
        log_mass = np.log(tile.sum(axis=0)) + top + offset
        log_evidence[part] = np.logaddexp(log_evidence[part], log_mass)
        # A reservoir: each pick is replaced by one from this tile with the tile's share so far.
        pick, outcome = np.nonzero(np.log(generator.random((count, len(top)))) < log_mass - log_evidence[part])
        if len(pick):
            members[pick, part.start + outcome] = own[resampled(tile[:, outcome], 1, generator)[0]]
    return Draws(pool.z[:, members, 0], pool.state[members, 0], np.zeros((1, 1))), log_evidence


def fitted_rivals(integrand: Integrand, outer: Outer, level: int, count: int, seed: Seed) -> tuple[Draws, Array]:
    """`count` importance draws for each outcome, resampled, and the log evidence."""
    generator, n_outer = seed.generator(), outer.draws.shape[1]
    own, effort = integrand.own_points(outer, generator), Effort(level, integrand.dimension)
    u, state = np.empty((integrand.dimension, count, n_outer)), np.empty((count, n_outer), int)
    log_evidence = np.empty(n_outer)
    for part in spans(n_outer, effort.batch(integrand.n_states)):
        given, length = chosen(outer.given, part), part.stop - part.start
        if integrand.dimension:
            fitter = Fitter(integrand, given, length, effort, generator)
            draws = fitter.weigh(fitter.fit(), effort.draws, own.columns(part))
            points, log_weight = as_points(draws.u, draws.state), draws.log_weight.T - np.log(effort.draws + 1)
        else:
            states = np.repeat(np.arange(integrand.n_states)[:, None], length, axis=1)
            points = Points(np.zeros((0, *states.shape)), states)
            log_weight = integrand.log_weights(points, given)[0]
        picks, columns = resampled(shares(log_weight), count, generator), np.arange(length)
        u[..., part], state[:, part] = points.u[:, picks, columns], points.state[picks, columns]
        log_evidence[part] = log_sum_exp(log_weight)
    placed, _ = integrand.place(Points(u, state), outer.given)
    # Parameters that this term does not involve keep the values that they were drawn with.
    idle = sorted({*range(len(placed.z))} - {*integrand.involved})
    placed.z[idle] = outer.draws.z[idle]
    return placed, log_evidence
