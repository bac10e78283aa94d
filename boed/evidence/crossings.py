"""The density of each outcome given several values of the goal, on a pool that they all share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boed.arrays import Array, log_sum_exp, pick
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, chosen, log_density
from boed.evidence.kernel import Sums
from boed.evidence.pool import normalised_weights, pool_tiles, scan
from boed.evidence.targets import LABELS, Given
from boed.model.graph import FUTURE

PAIR_COST = 8.0  # of a member and an outcome, when every outcome has goals of its own
_FEW_VALUES = 64  # which are then each scored once


class Crossing(NamedTuple):
    """For each outcome: its log density, and that given each of some goals, `(goals, outcomes)`."""

    marginal: Array
    conditional: Array


def few_values(given: Given) -> tuple[Given, Array] | None:
    """The distinct values of these draws' goal, and which one each has, unless they are many."""
    goal = {name: given[name] for name in (LABELS, FUTURE) if name in given}
    table = np.vstack([value.reshape(-1, value.shape[-1]) for value in goal.values()])
    if len(np.unique(table[0])) > _FEW_VALUES:
        return None
    _, first, kind = np.unique(table, axis=1, return_index=True, return_inverse=True)
    return (chosen(goal, first), kind.ravel()) if len(first) <= _FEW_VALUES else None


def by_values(
    experiment: Experiment, pool: Draws, given: Given, values: Given, copies: int
) -> tuple[Crossing, Array]:
    """Given each of a few values; also their log chances, `(values, copies)`."""
    count = max(value.shape[-1] for value in values.values())
    factors = experiment.targets.factors(experiment.scope(pool, run=False), values)
    log_odds = np.broadcast_to(log_density(factors), (len(pool.state), count))
    by_copy = (log_odds + normalised_weights(pool, copies)).reshape(copies, -1, count)
    log_chances = log_sum_exp(by_copy, axis=1)
    odds = np.nan_to_num(np.exp(log_odds - np.repeat(log_chances, by_copy.shape[1], axis=0)))

    def crossed(members: Array, outcomes: slice, terms: Array) -> Array:
        experiment.meter.add(terms.size * (0.5 + count / 16))
        return odds[members].T @ terms

    return _crossing(experiment, pool, given, copies, count, crossed), log_chances.T


def by_neighbours(
    experiment: Experiment, pool: Draws, given: Given, others: Array, copies: int
) -> Crossing:
    """Given the goals of `others`, in which row k and column n is n ^ k."""
    if few := few_values(given):
        found, _ = by_values(experiment, pool, given, few[0], copies)
        return Crossing(found.marginal, np.take_along_axis(found.conditional, few[1][others], 0))
    alone = scan(experiment, pool, given, copies, outcome=False, goal=True).log_evidence
    factors = experiment.targets.factors(experiment.scope(pool, run=False), given)
    block = len(others)

    def crossed(members: Array, outcomes: slice, terms: Array) -> Array:
        experiment.meter.add(PAIR_COST * terms.size)
        log_odds = log_density((law.rows(members), pick(x, outcomes)) for law, x in factors)
        odds = np.broadcast_to(np.exp(np.fmax(log_odds - alone[outcomes], -np.inf)), terms.shape)
        left, right = (each.reshape(len(each), -1, block) for each in (odds, terms))
        products = left.transpose(1, 2, 0) @ right.transpose(1, 0, 2)
        return products[:, others[:, :block], np.arange(block)].swapaxes(0, 1).reshape(block, -1)

    return _crossing(experiment, pool, given, copies, block, crossed)


def _crossing(
    experiment: Experiment,
    pool: Draws,
    given: Given,
    copies: int,
    count: int,
    crossed: Callable[[Array, slice, Array], Array],
) -> Crossing:
    """`crossed` sums a tile's terms, times each member's odds for each of `count` goals."""
    n_outer = max(value.shape[-1] for value in given.values())
    sums, joint = Sums(n_outer), np.zeros((count, n_outer))
    for tile, members, _ in pool_tiles(experiment, pool, given, sums.peak, copies=copies):
        part, before = tile.outcomes, sums.peak[tile.outcomes].copy()
        terms, added = sums.add(tile)
        terms = terms.astype(float)
        joint[:, part] *= np.nan_to_num(np.exp(before - sums.peak[part]))
        joint[:, part] += crossed(members, part, terms) * (added / terms.sum(axis=0))
    return Crossing(sums.log_evidence, np.log(joint) + sums.peak)
