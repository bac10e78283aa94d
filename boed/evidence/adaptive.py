"""Evidence by importance sampling, with effort that rises only for the outcomes that need it.

Every outcome gets a cheap fit. Each is then promoted to a dearer one with a chance that grows
with the trouble it showed, and the change that this makes is divided by that chance. The sum is
unbiased for the bounds that the top rung would give, at a small part of its cost.
"""

from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, log_sum_exp, product, shares, spans
from boed.evidence.annealing import CHAINS, annealed
from boed.evidence.bounds import Bounds
from boed.evidence.experiment import Outer, chosen
from boed.evidence.integrand import Integrand, Points
from boed.evidence.proposals import Effort, Fitter, Weighted
from boed.evidence.targets import Given
from boed.sampling import Seed

_ANNEALING_LEVEL = 3
_COST_RATIO = 8.0  # of one rung to the one below
_TYPICAL_VARIANCE = 0.25  # of a term on the first rung, which promotion should not much add to


@dataclass(frozen=True, eq=False)
class Evidence:
    """`mean_log_likelihood` is the outcome's, under its posterior."""

    bounds: Bounds
    mean_log_likelihood: Array
    effective_size: Array


def adaptive_evidence(integrand: Integrand, outer: Outer, top_level: int, seed: Seed) -> Evidence:
    if not integrand.dimension:
        return _summed(integrand, outer.given, outer.draws.shape[1])
    own = integrand.own_points(outer, seed.spawn("own").generator())
    return climbed_ladder(integrand, outer.given, own, outer.log_weight, top_level, seed)


def climbed_ladder(
    integrand: Integrand, given: Given, own: Points, log_weight: Array, top_level: int, seed: Seed
) -> Evidence:
    generator, n_outer = seed.generator(), len(log_weight)
    importance = shares(log_weight) * n_outer
    ends, effective = np.zeros((2, n_outer)), np.ones(n_outer)
    active, factor = np.arange(n_outer), np.ones(n_outer)
    everyone = True
    for level in range(top_level + 1):
        effort = Effort(level, integrand.dimension, integrand.frugal)
        lower, upper, mean, size = _rung(
            integrand, chosen(given, active), own.columns(active), len(active), effort, generator
        )
        if everyone:  # any rung that all outcomes reach will do, and the highest is the steadiest
            mean_log_likelihood = mean
        effective[active] = size
        chance = np.zeros(len(active))
        if level < top_level:
            gap = np.nan_to_num(np.abs(upper - lower), nan=np.inf)
            trouble = np.maximum(gap, 1 / size - 1 / effort.draws)
            # An outcome may have the same fault as its neighbours without showing it.
            unseen = np.minimum(trouble, 3) @ factor / factor.sum() + 0.1 / effort.draws
            variance = trouble + trouble**2 + unseen + unseen**2
            chance = factor * np.sqrt(variance / _TYPICAL_VARIANCE / _COST_RATIO ** (level + 1))
            chance = np.where(
                gap > 1, 1, np.minimum(chance * np.maximum(importance[active], 0.3), 1)
            )
        if everyone := everyone and chance.mean() > 0.6:
            chance[:] = 1
        promoted = generator.random(len(active)) < chance
        following = np.where(promoted, factor / np.maximum(chance, 1e-300), 0)
        ends[:, active] += product(factor - following, np.array([lower, upper]))
        active, factor = active[promoted], following[promoted]
        if not active.size:
            break
    return Evidence(Bounds(*ends), mean_log_likelihood, effective)


def _summed(integrand: Integrand, given: Given, n_outer: int) -> Evidence:
    states = np.arange(integrand.n_states)[:, None]
    log_weight, log_likelihood = integrand.log_weights(
        Points(np.zeros((0, len(states), n_outer)), states), given
    )
    mean = product(shares(log_weight), log_likelihood).sum(axis=0)
    return Evidence(Bounds.exactly(log_sum_exp(log_weight)), mean, np.full(n_outer, np.inf))


def _rung(
    integrand: Integrand,
    given: Given,
    own: Points,
    n_outer: int,
    effort: Effort,
    generator: np.random.Generator,
) -> Array:
    """Rows of lower bound, upper bound, mean log-likelihood and effective sample size."""
    result = np.empty((4, n_outer))
    for part in spans(n_outer, effort.batch(integrand.n_states)):
        fitter = Fitter(integrand, chosen(given, part), part.stop - part.start, effort, generator)
        mixture, stuck = fitter.fit(), np.empty(0, int)
        if effort.level >= _ANNEALING_LEVEL and not effort.frugal and fitter.last_trial:
            stuck = np.flatnonzero(
                np.square(shares(fitter.last_trial.log_weight, axis=1)).sum(axis=1) > 0.25
            )
        result[:, part] = _ends(fitter.weigh(mixture, effort.draws, own.columns(part)))
        if stuck.size and integrand.dimension > 6:  # in few dimensions, more draws do better
            chains = Fitter(integrand, chosen(fitter.given, stuck), len(stuck), effort, generator)
            draws = annealed(
                chains,
                mixture.outcomes(stuck),
                2 * effort.draws // CHAINS,
                own.columns(part.start + stuck),
            )
            result[:, part.start + stuck] = _ends(draws)
    return result


def _ends(draws: Weighted) -> Array:
    """The first draw is the generating one."""
    with_own, fresh = draws.log_weight[:, :-1], draws.log_weight[:, 1:]
    count = fresh.shape[1]
    lower, upper = (log_sum_exp(weights, axis=1) - np.log(count) for weights in (fresh, with_own))
    mean = product(shares(with_own, axis=1), draws.log_likelihood[:, :count]).sum(axis=1)
    size = np.where(lower > -np.inf, 1 / np.square(shares(fresh, axis=1)).sum(axis=1), 1)
    return np.array([lower, upper, mean, size])
