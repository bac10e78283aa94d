"""Evidence from pools of draws that all outcomes share."""

from collections.abc import Iterator

import numpy as np

from boed.arrays import Array, log_sum_exp, spans
from boed.evidence import kernel
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, chosen
from boed.evidence.targets import Given
from boed.model.graph import Scope
from boed.model.readings import Factor

_BLOCK = 2**14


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
        later, exact = following if late else None, not model.dimension
        for tile in kernel.tiles(
            factors, later, weights, peak, edges.tolist(), experiment.meter, exact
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
