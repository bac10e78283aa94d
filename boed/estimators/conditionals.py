"""Bounds on the density of an outcome given the goal, for outcomes that come from a pool."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from boed.arrays import Array, product, shares, spans
from boed.estimators.base import Size
from boed.estimators.pools import Pools
from boed.evidence.bounds import Bounds
from boed.evidence.crossings import by_neighbours, by_values, few_values
from boed.evidence.experiment import Experiment, Outer, chosen
from boed.evidence.integrand import Integrand
from boed.evidence.kernel import BLOCK
from boed.evidence.pool import scan
from boed.evidence.sets import InnerSets
from boed.evidence.targets import LABELS, Given
from boed.model.graph import FUTURE

_DEFENCE = 2e-5  # it costs the lower bound at most as many nats
_UNLIKELY = 1e-12  # a chance at which a term, which may have underflowed, is left out
_MOST_SCORING = 60.0  # work to score an outcome, above which a block costs more than it saves


def nuisance_draws(size: Size) -> int:
    """Inner draws for each value of the targets. Each is a model run, so they are fewer."""
    return max(size.n_inner // 64, 4)


def block_size(experiment: Experiment, size: Size) -> int:
    """Each draw of a block scores every outcome again, which must be cheap beside a model run."""
    dear = experiment.has_plugin_likelihood or experiment.scoring_cost > _MOST_SCORING
    return 1 if dear else math.gcd(size.n_outer, BLOCK)


def conditionals(pools: Pools, outer: Outer, outcomes: Sequence[Given], marginal: Array) -> Bounds:
    """On log p(outcome | each draw's goal), `(outcomes, n_outer)`, given the lower marginal."""

    def on_pools(experiment: Experiment, given: Given) -> Bounds:
        ends = []
        for pool in (pools.fresh, pools.own):
            scanned = partial(scan, experiment, pool, copies=pools.parts, goal=True)
            alone = scanned(given, outcome=False).log_evidence
            joint = [scanned({**given, **outcome}).log_evidence for outcome in outcomes]
            ends.append(np.fmax(np.array(joint) - alone, -np.inf))
        return Bounds(*ends)

    return _defended(_by_kind(pools, outer, outcomes, on_pools), marginal)


def averaged_conditional(pools: Pools, outer: Outer, both: bool) -> tuple[Bounds, Bounds]:
    """Bounds on log p(outcome | goal), and on log p(outcome).

    The first is averaged over other goals that the outcome might have come with, by their exact
    chances on the pool. That removes noise which is far larger than a small EIG.
    """
    experiment, targets = pools.experiment, pools.experiment.targets
    readings = {name: outer.given[name] for name in experiment.model.observations}
    labels = None
    if targets.separable and FUTURE not in outer.given:
        labels = few_values(
            targets.observe(experiment.scope(pools.own.transposed(), run=False), {})
        )
    if labels:
        chances, known, marginal = _over_labels(pools, readings, labels[0])
    else:
        chances, known, marginal = _over_neighbours(pools, outer, readings, both)
    chances[chances < _UNLIKELY] = 0
    return Bounds(
        *(product(chances, end).sum(axis=0) for end in (known.lower, known.upper))
    ), marginal


def _over_labels(pools: Pools, readings: Given, labels: Given) -> tuple[Array, Bounds, Bounds]:
    (fresh, _), (own, log_chances) = (
        by_values(pools.experiment, pool, readings, labels, pools.parts)
        for pool in (pools.fresh, pools.own)
    )
    marginal = pools.rescued(Bounds(fresh.marginal, own.marginal), readings)
    chances = shares(own.conditional + log_chances.repeat(len(own.marginal) // pools.parts, axis=1))
    return chances, _defended(Bounds(fresh.conditional, own.conditional), marginal.lower), marginal


def _over_neighbours(
    pools: Pools, outer: Outer, readings: Given, both: bool
) -> tuple[Array, Bounds, Bounds]:
    experiment, n_outer = pools.experiment, len(outer.log_weight)
    others = np.arange(n_outer) ^ np.arange(block_size(experiment, pools.size))[:, None]
    outcomes, marginals = [chosen(readings, order) for order in others], []

    def swapped(array: Array) -> Array:
        """Between rows for each draw's outcomes, and rows for each outcome's draws."""
        return np.take_along_axis(array, others, axis=1)

    def on_pools(labelled: Experiment, given: Given) -> Bounds:
        fresh, own = (
            by_neighbours(labelled, pool, given, others, pools.parts)
            for pool in (pools.fresh, pools.own)
        )
        marginals.append(pools.rescued(Bounds(fresh.marginal, own.marginal), readings))
        return Bounds(swapped(fresh.conditional), swapped(own.conditional))

    known = _by_kind(pools, outer, outcomes, on_pools)
    known = Bounds(swapped(known.lower), swapped(known.upper))
    marginal = marginals[0] if marginals else pools.marginal(readings, both)[0]
    log_chances = np.tile(outer.log_weight - outer.noise_weight, (len(others), 1))
    for part in spans(n_outer * (len(others) > 1), experiment.batch):
        some = (chosen(outcome, part) for outcome in outcomes)
        for k, each in enumerate(experiment.likelihoods(outer.draws.columns(part), some)):
            log_chances[k, part] += each[0]
    blind = both or marginals
    return (
        shares(swapped(log_chances)),
        _defended(known, marginal.lower) if blind else known,
        marginal,
    )


def _by_kind(
    pools: Pools,
    outer: Outer,
    outcomes: Sequence[Given],
    on_pools: Callable[[Experiment, Given], Bounds],
) -> Bounds:
    """Goals that many members of a pool share are scored on it; others get their own sets."""
    experiment, targets = pools.experiment, pools.experiment.targets

    def on_sets(about: Experiment, draws: Outer, scored: Sequence[Given]) -> Bounds:
        integrand, seed = Integrand(about, outcome=True, goal=True), pools.seed.spawn("nuisance")
        return InnerSets(integrand, draws, nuisance_draws(pools.size), seed, sobol=True).bounds(
            scored
        )

    if targets.separable:
        return on_pools(experiment, outer.given)
    if not targets.atoms:
        return on_sets(experiment, outer, outcomes)
    labelled, smooth = targets.parted
    labels = labelled.observe(experiment.scope(outer.draws, run=False), {})
    bounds = on_pools(experiment.about(labelled), {**outer.given, **labels})
    if (rest := np.flatnonzero(labels[LABELS][0, 0] == 0)).size:
        some = [chosen(outcome, rest) for outcome in outcomes]
        found = on_sets(experiment.about(smooth), outer.some(rest), some)
        bounds.lower[:, rest], bounds.upper[:, rest] = found.lower, found.upper
    return bounds


def _defended(known: Bounds, marginal: Array) -> Bounds:
    """A share of any density that is blind to the outcome keeps a miss finite."""
    lower = np.logaddexp(known.lower + math.log1p(-_DEFENCE), marginal + math.log(_DEFENCE))
    return Bounds(lower, known.upper)
