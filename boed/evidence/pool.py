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

_BLOCK = 4096


def pool_tiles(
    experiment: Experiment,
    pool: Draws,
    given: Given,
    peak: Array,
    outcome: bool = True,
    goal: bool = False,
) -> Iterator[tuple[kernel.Tile, Array, Array]]:
    """Tiles over a column of draws, each with its draws' positions and normalised log weights."""
    model = experiment.model
    log_weight = pool.log_weight - log_sum_exp(pool.log_weight)
    names = model.observations if outcome else []
    late = [name for name in names if model.follows_outcomes(name)]
    early = [name for name in names if name not in late]
    alive = np.flatnonzero(log_weight > -80)
    for part in spans(len(alive), min(_BLOCK, experiment.batch)):
        members = alive[part]
        block = pool if len(members) == len(log_weight) else pool.rows(members)
        scope = experiment.scope(block, run=outcome)
        repaired = experiment.screened(
            block, [*model.parameters, *early], np.exp(log_weight[members]), scope
        )
        if repaired:
            members = members[repaired.log_weight[:, 0] > -np.inf]
            scope = experiment.scope(block := pool.rows(members), run=outcome)
        experiment.keep(block, scope)
        factors = [(scope.distribution(name), given[name]) for name in early]
        factors += experiment.targets.factors(scope, given) if goal else []

        def following(outcomes: slice, scope: Scope = scope) -> list[Factor]:
            own = chosen(given, outcomes)
            child = scope.extended({name: own[name] for name in names})
            return [(child.distribution(name), own[name]) for name in late]

        weights = log_weight[members, 0]
        for tile in kernel.tiles(
            factors, following if late else None, weights, peak, experiment.meter
        ):
            yield tile, members[tile.draws], weights[tile.draws]


def scan(
    experiment: Experiment,
    pool: Draws,
    given: Given,
    outcome: bool = True,
    goal: bool = False,
    moments: bool = False,
) -> kernel.Sums:
    """Sum each outcome's likelihood over a pool, whose weights are normalised."""
    sums = kernel.Sums(max(value.shape[-1] for value in given.values()))
    for tile, _, log_weight in pool_tiles(experiment, pool, given, sums.peak, outcome, goal):
        sums.add(tile, log_weight if moments else None)
    return sums
