"""Evidence from pools of draws that all outcomes share."""

from collections.abc import Iterator

import numpy as np

from boed.arrays import Array, log_sum_exp, pick, spans
from boed.evidence import kernel
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, chosen, log_density
from boed.evidence.targets import LABELS, Given
from boed.model.graph import FUTURE, Scope
from boed.model.readings import Factor

_BLOCK = 2**14
GOAL_PAIR_COST = 8.0
FEW_GOALS = 64  # distinct values, which are then scored once and not for each outcome


def normalised_weights(pool: Draws, copies: int) -> Array:
    """Log weights that sum to one within each copy's part of a column of draws."""
    by_copy = pool.log_weight.reshape(copies, -1)
    return (by_copy - log_sum_exp(by_copy, axis=1)[:, None]).reshape(-1, 1)


def pool_tiles(
    experiment: Experiment,
    pool: Draws,
    given: Given,
    peak: Array,
    outcome: bool = True,
    goal: bool = False,
    copies: int = 1,
) -> Iterator[tuple[kernel.Tile, Array, Array]]:
    """Tiles over a column of draws, each with its draws' positions and normalised log weights.

    With several `copies`, each equal part of the draws meets only its own part of the outcomes.
    """
    model = experiment.model
    log_weight = normalised_weights(pool, copies)
    names = model.observations if outcome else []
    late = [name for name in names if model.follows_outcomes(name)]
    early = [name for name in names if name not in late]
    alive = np.flatnonzero(log_weight > -80)
    for part in spans(len(alive), min(_BLOCK, experiment.batch)):
        members = alive[part]
        block = pool if len(members) == len(log_weight) else pool.rows(members)
        scope = experiment.scope(block, run=outcome)
        repaired = experiment.screened(
            block, [*model.parameters, *early], np.exp(log_weight[members]) / copies, scope
        )
        if repaired:
            members = members[repaired.log_weight[:, 0] > -np.inf]
            scope = experiment.scope(block := pool.rows(members), run=outcome)
        experiment.keep(block, scope)
        factors = [(scope.distribution(name), given[name]) for name in early]
        factors += experiment.targets.factors(scope, given) if goal else []

        def following(outcomes: slice, scope: Scope = scope) -> list[Factor]:
            seen = chosen(given, outcomes)
            child = scope.extended({name: seen[name] for name in names})
            return [(child.distribution(name), seen[name]) for name in late]

        weights = log_weight[members, 0]
        edges = np.searchsorted(members, np.arange(copies + 1) * (len(log_weight) // copies))
        for tile in kernel.tiles(
            factors, following if late else None, weights, peak, edges.tolist(), experiment.meter
        ):
            yield tile, members[tile.draws], weights[tile.draws]


def scan(
    experiment: Experiment,
    pool: Draws,
    given: Given,
    copies: int = 1,
    outcome: bool = True,
    goal: bool = False,
    moments: bool = False,
) -> kernel.Sums:
    """Sum each outcome's likelihood over a pool, whose weights are normalised."""
    sums = kernel.Sums(max(value.shape[-1] for value in given.values()))
    for tile, _, log_weight in pool_tiles(
        experiment, pool, given, sums.peak, outcome, goal, copies
    ):
        sums.add(tile, log_weight if moments else None)
    return sums


def scan_goals(
    experiment: Experiment, pool: Draws, given: Given, copies: int, block: int
) -> tuple[Array, Array]:
    """The log evidence, and log p(outcome n | the goal of draw n ^ k), as `(block, n_outer)`."""
    goal = {name: given[name] for name in (LABELS, FUTURE) if name in given}
    table = np.vstack([value.reshape(-1, value.shape[-1]) for value in goal.values()])
    n_outer, place = table.shape[1], np.arange(block)
    others = np.arange(n_outer) ^ place[:, None]
    _, first, kind = np.unique(table, axis=1, return_index=True, return_inverse=True)
    few = len(first) <= FEW_GOALS
    laws = experiment.targets.factors(
        experiment.scope(pool, run=False), chosen(goal, first) if few else goal
    )
    if few:  # each member's odds for every value, once
        log_odds = np.broadcast_to(log_density(laws), (len(pool.state), len(first)))
        by_copy = (log_odds + normalised_weights(pool, copies)).reshape(copies, -1, len(first))
        alone = np.repeat(log_sum_exp(by_copy, axis=1), by_copy.shape[1], axis=0)
        odds = np.nan_to_num(np.exp(log_odds - alone))
    else:
        alone = scan(experiment, pool, given, copies, outcome=False, goal=True).log_evidence
    sums, joint = kernel.Sums(n_outer), np.zeros((block, n_outer))
    for tile, members, _ in pool_tiles(experiment, pool, given, sums.peak, copies=copies):
        part, before = tile.outcomes, sums.peak[tile.outcomes].copy()
        terms, added = sums.add(tile)
        terms = terms.astype(float)
        if few:
            crossed = np.take_along_axis(odds[members].T @ terms, kind.ravel()[others[:, part]], 0)
        else:
            log_odds = log_density((law.rows(members), pick(value, part)) for law, value in laws)
            odds = np.exp(np.fmax(log_odds - alone[part], -np.inf))
            left, right = (
                each.reshape(len(each), -1, block) for each in np.broadcast_arrays(odds, terms)
            )
            products = left.transpose(1, 2, 0) @ right.transpose(1, 0, 2)
            crossed = products[:, place ^ place[:, None], place].swapaxes(0, 1).reshape(block, -1)
        joint[:, part] *= np.nan_to_num(np.exp(before - sums.peak[part]))
        joint[:, part] += crossed * (added / terms.sum(axis=0))
        experiment.meter.add((1 if few else GOAL_PAIR_COST) * terms.size)
    return sums.log_evidence, np.log(joint) + sums.peak
