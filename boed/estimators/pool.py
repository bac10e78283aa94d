"""Two shared pools of Sobol draws (after Huan and Marzouk 2013, who reuse one).

Outcomes are simulated from members of the first pool. Scored on that pool they give a lower
bound, and on the second an upper one; the gap falls at least as 1/M once M exceeds exp(EIG).
It costs N + 2M model runs, and N x M pairs in a matrix product.
"""

from functools import partial

import numpy as np

from boed.arrays import shares
from boed.estimators.base import Estimator, Size, Terms, starting
from boed.estimators.conditionals import averaged_conditional, block_size, nuisance_draws
from boed.estimators.pools import Pools
from boed.evidence.bounds import Bounds
from boed.evidence.crossings import PAIR_COST
from boed.evidence.experiment import Experiment
from boed.evidence.pool import normalised_weights
from boed.sampling import Seed


def terms(experiment: Experiment, size: Size, seed: Seed, both: bool = True) -> Terms:
    pools = Pools(experiment, size, seed)
    outer = pools.outer()
    if experiment.targets.everything:
        marginal, mean_log_likelihood = pools.marginal(outer.given, both)
        # The generating draw is one of the pool's, so averaging over them changes only the noise.
        known = Bounds.exactly(
            np.where(np.isfinite(mean_log_likelihood), mean_log_likelihood, outer.own)
        )
    else:
        known, marginal = averaged_conditional(pools, outer, both)
    effective_size = None
    if not pools.exact:
        # The generating draw's share of its posterior averages one over the effective size.
        log_weight = normalised_weights(pools.own, pools.copies)[pools.members, 0]
        share = np.exp(np.fmin(log_weight + outer.own - marginal.upper, 0))
        weights = shares(outer.log_weight.reshape(pools.copies, -1), axis=1)
        effective_size = 1 / (weights * share.reshape(weights.shape)).sum(axis=1)
    return Terms(known - marginal, outer.log_weight, effective_size=effective_size)


def runs(experiment: Experiment, size: Size) -> float:
    sets = 0 if experiment.targets.separable else 2 * size.n_outer * nuisance_draws(size)
    # A member's calls of a function are remembered, and its fit to the data is known.
    outer = size.n_outer * (not experiment.per_draw) * experiment.run_cost / experiment.cost_per_run
    return 2 * size.n_inner * bool(experiment.model.dimension) + outer + sets + 1


def overhead(experiment: Experiment, size: Size) -> float:
    members = size.n_inner if experiment.model.dimension else experiment.model.n_states
    pairs = 2 * size.n_outer * members * (1 + experiment.readings / 20)
    if experiment.targets.everything:
        return pairs
    if experiment.targets.separable:
        return pairs + 2 * size.n_outer * members * (
            1 if experiment.targets.discrete else PAIR_COST
        )
    scores = 2 * size.n_outer * nuisance_draws(size) * block_size(experiment, size)
    return pairs + scores * experiment.scoring_cost


def start_up(experiment: Experiment, size: Size) -> float:
    return 3 * experiment.call_overhead + 5e5


def most_outer(experiment: Experiment, n_inner: int) -> int:
    """More outcomes than draws only pay where outcomes are much cheaper than draws."""
    cheap = experiment.setup.slow and experiment.per_draw and experiment.targets.separable
    cheap |= experiment.data_cost > 30 * experiment.run_cost and experiment.targets.separable
    return 2**16 if not experiment.model.dimension else min(n_inner * (8 if cheap else 2), 2**16)


POOL = Estimator(
    "pool",
    terms,
    "bracketed",
    summary="two shared pools of Sobol draws",
    runs=runs,
    overhead=overhead,
    start_up=start_up,
    first=starting(Size(128, 256), Size(128, 64)),
    most_outer=most_outer,
    growth=(2, 2),
    quick_terms=partial(terms, both=False),
)
