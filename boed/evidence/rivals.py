"""Draws from each outcome's posterior, with the generating draw among those to choose from."""

import numpy as np

from boed.arrays import Array, log_sum_exp, shares, spans
from boed.evidence.draws import Draws
from boed.evidence.effort import Effort
from boed.evidence.experiment import Experiment, Outer, chosen
from boed.evidence.integrand import Integrand, Points
from boed.evidence.kernel import Sums
from boed.evidence.mixture import as_points
from boed.evidence.pool import pool_tiles
from boed.evidence.proposals import Fitter
from boed.evidence.targets import Given
from boed.sampling import Seed


def resampled(weights: Array, count: int, generator: np.random.Generator) -> Array:
    """Systematic picks `(count, n)` from the rows of `(m, n)` weights."""
    edges = np.cumsum(weights, axis=0)
    columns = np.arange(weights.shape[1])
    edges = edges / np.maximum(edges[-1], 1e-300) + columns
    levels = (np.arange(count)[:, None] + generator.random(len(columns))) / count + columns
    picks = np.searchsorted(edges.T.ravel(), levels) - len(weights) * columns
    return np.clip(picks, 0, len(weights) - 1)


def pool_rivals(
    experiment: Experiment, pool: Draws, given: Given, count: int, seed: Seed
) -> tuple[Draws, Array]:
    """`count` members of a pool for each outcome, and the log evidence."""
    generator, n_outer = seed.spawn("rivals").generator(), max(v.shape[-1] for v in given.values())
    sums, members = Sums(n_outer), np.zeros((count, n_outer), int)
    for tile, rows, _ in pool_tiles(experiment, pool, given, sums.peak):
        terms, added = sums.add(tile)
        # A reservoir: each pick is replaced by one from this tile with the tile's share so far.
        pick, outcome = np.nonzero(
            generator.random((count, len(added))) * sums.mass[tile.outcomes] < added
        )
        if len(pick):
            members[pick, tile.outcomes.start + outcome] = rows[
                _one_each(terms.T[outcome], generator)
            ]
    return Draws(pool.z[:, members, 0], pool.state[members, 0], np.zeros((1, 1))), sums.log_evidence


def _one_each(weights: Array, generator: np.random.Generator) -> Array:
    """A pick from each row, in two steps, which spares a running sum over the whole row."""
    if weights.shape[1] % 16:
        return resampled(weights.T.astype(float), 1, generator)[0]
    blocks = weights.reshape(len(weights), 16, -1)
    block = resampled(
        (blocks @ np.ones(blocks.shape[2], blocks.dtype)).T.astype(float), 1, generator
    )[0]
    inside = blocks[np.arange(len(weights)), block]
    return block * blocks.shape[2] + resampled(inside.T.astype(float), 1, generator)[0]


def fitted_rivals(
    integrand: Integrand, outer: Outer, level: int, count: int, seed: Seed, among: int | None = None
) -> tuple[Draws, Array]:
    """`count` draws for each outcome, resampled from `among` draws, and the log evidence."""
    generator, n_outer = seed.generator(), outer.draws.shape[1]
    own, effort = integrand.own_points(outer, generator), Effort(level, integrand.dimension)
    u, state = np.empty((integrand.dimension, count, n_outer)), np.empty((count, n_outer), int)
    log_evidence, among = np.empty(n_outer), among or effort.draws
    for part in spans(n_outer, effort.batch(integrand.n_states)):
        given, length = chosen(outer.given, part), part.stop - part.start
        if integrand.dimension:
            fitter = Fitter(integrand, given, length, effort, generator)
            draws = fitter.weigh(fitter.fit(), among, own.columns(part))
            points, log_weight = (
                as_points(draws.u, draws.state),
                draws.log_weight.T - np.log(among + 1),
            )
        else:
            states = np.repeat(np.arange(integrand.n_states)[:, None], length, axis=1)
            points = Points(np.zeros((0, *states.shape)), states)
            log_weight = integrand.log_weights(points, given)[0]
        picks, columns = resampled(shares(log_weight), count, generator), np.arange(length)
        u[..., part], state[:, part] = points.u[:, picks, columns], points.state[picks, columns]
        log_evidence[part] = log_sum_exp(log_weight)
    return whole_draws(integrand, Points(u, state), outer), log_evidence


def whole_draws(integrand: Integrand, points: Points, outer: Outer) -> Draws:
    """Parameters that the integrand does not involve keep the values that they were drawn with."""
    placed, _ = integrand.place(points, outer.given)
    idle = sorted({*range(len(placed.z))} - {*integrand.involved})
    placed.z[idle] = outer.draws.z[idle]
    return placed
