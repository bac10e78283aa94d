"""Where each outcome's climbs begin: the best points of a pool, from different cells of it."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from boed import sampling
from boed.arrays import Array
from boed.evidence.belief import log_standard_normal
from boed.evidence.draws import Draws
from boed.evidence.effort import GROWTH, Effort
from boed.evidence.integrand import Integrand, Points
from boed.evidence.kernel import Tile
from boed.evidence.pool import pool_tiles
from boed.evidence.targets import Given
from boed.sampling import Seed


def best_starts(
    integrand: Integrand, given: Given, n_outer: int, effort: Effort
) -> tuple[Array, Array]:
    """Points `(n_outer, starts, dimension)`, and their states."""
    n_states, cells = integrand.n_states, 1 if effort.starts == 1 else 2 * effort.starts
    size = min((256 if integrand.separable else 8) * GROWTH**effort.level, 2**16)
    size = max(size // 2 ** int(np.log2(n_states) / 2), cells)
    centre, root = integrand.reference(given)
    white = np.tile(_cells(integrand.dimension, size, cells), n_states)
    u, states = centre[:, None] + (root @ white)[:, :, None], np.repeat(np.arange(n_states), size)
    scored = _scored(integrand, Points(u, states[:, None]), given, n_outer)
    best, member = _best_of_cells(scored, n_states * cells, size // cells, n_outer)
    count = min(effort.starts * min(n_states, 4 if effort.level == 0 else 2), len(best))
    # Every state's best cell goes first, since a poor start may hide a good mode.
    by_state = best.reshape(n_states, cells, -1)
    leads = (by_state == by_state.max(axis=1, keepdims=True)).reshape(best.shape)
    first = leads & np.isfinite(best) & (n_states <= count)
    winners = np.take_along_axis(member, np.lexsort((-best, ~first), axis=0)[:count], axis=0)
    start = u[:, winners, np.arange(n_outer) if u.shape[2] > 1 else 0]
    return start.T, states[winners].T


def _scored(
    integrand: Integrand, points: Points, given: Given, n_outer: int
) -> Iterator[tuple[Tile, Array]]:
    """Tiles of heights, each with its points' positions; by matrix products where that can be."""
    experiment, log_weight = integrand.experiment, log_standard_normal(points.u)
    if not integrand.separable or experiment.problem.data:
        heights = integrand.heights(points, given, n_outer) + log_weight
        yield Tile(slice(None), slice(None), heights, np.zeros(n_outer)), np.arange(len(heights))
        return
    draws, _ = integrand.place(points, given)
    pool = Draws(draws.z, draws.state, log_weight + np.log(experiment.belief.chances)[points.state])
    unshifted, terms = np.full(n_outer, -np.inf), (integrand.outcome, integrand.goal)
    for tile, members, _ in pool_tiles(experiment, pool, given, unshifted, *terms):
        yield tile, members


def _best_of_cells(
    scored: Iterator[tuple[Tile, Array]], cells: int, each: int, n_outer: int
) -> tuple[Array, Array]:
    """The best height in each cell for each outcome, and the position of its point."""
    best = np.full((cells, n_outer), -np.inf)
    member = np.repeat(each * np.arange(cells)[:, None], n_outer, axis=1)
    for (_, part, heights, shift), members in scored:
        cell = members // each
        for begin, end in itertools.pairwise(np.flatnonzero(np.diff(cell, prepend=-1, append=-1))):
            winner = begin + heights[begin:end].argmax(axis=0)
            height = heights[winner, np.arange(len(winner))] + shift
            better = height > best[cell[begin], part]
            best[cell[begin], part][better] = height[better]
            member[cell[begin], part][better] = members[winner[better]]
    return best, member


@lru_cache(maxsize=64)
def _cells(dimension: int, size: int, cells: int) -> Array:
    """Fixed normal points, ordered so that each run of `size / cells` is a compact cell."""
    points = sampling.normals(Seed(0), dimension, size)
    for depth in range(int(np.log2(cells))):
        groups = points.reshape(dimension, 2**depth, -1)
        order = np.argsort(groups[depth % dimension], axis=1)
        points = np.take_along_axis(groups, order[None], axis=2).reshape(dimension, size)
    return points * (1 + 0.5 / dimension)
