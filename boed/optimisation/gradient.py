"""A stochastic gradient of the EIG with respect to the design, without automatic differentiation.

The derivative of a log evidence is the posterior mean of that of the log-likelihood, so a few
posterior draws for each outcome stand in for the whole inner sum. Continuous readings are moved
with the design, holding their noise; discrete ones are held and reweighted. Changes are kept
apart by reading, so settings that touch different readings can be nudged at once.
"""

from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, shares
from boed.estimators.adaptive import top_level
from boed.estimators.base import Size
from boed.estimators.pools import Pools
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, Outer
from boed.evidence.integrand import Integrand
from boed.evidence.meter import Meter
from boed.evidence.rivals import fitted_rivals, pool_rivals
from boed.evidence.targets import Given
from boed.model.variables import Design
from boed.sampling import Seed

_RIVALS = 3


@dataclass(frozen=True, eq=False)
class Probe:
    experiment: Experiment
    nudged: list[Design]
    pooled: bool  # rivals come from a pool, not from fitted proposals
    size: Size
    seed: Seed


def reading_terms(experiment: Experiment, draws: Draws, given: Given) -> Array:
    """Each reading's log-likelihood, `(readings, n_inner, n_outer)`."""
    scope = experiment.scope(draws, given)
    terms = [d.log_prob(value) for d, value in experiment.outcome_factors(scope, given)]
    experiment.keep(draws, scope)
    return np.concatenate(
        [np.broadcast_to(t, (*t.shape[:-2], *draws.shape)).reshape(-1, *draws.shape) for t in terms]
    )


def changes(probe: Probe) -> tuple[Array, Meter]:
    """The change in EIG through each reading for each nudged design, `(designs, readings)`."""
    experiment = probe.experiment.metered(meter := Meter(by_calls=probe.experiment.per_draw))
    with experiment.problem.working():
        pools = Pools(experiment, probe.size, probe.seed)
        outer = pools.outer(widen_noise=False)
        weights, noise = shares(outer.log_weight), pools.noise
        level = 0 if probe.pooled else min(top_level(probe.size), 1)

        def fitted(outcome: bool, goal: bool) -> tuple[Draws, Array]:
            integrand = Integrand(experiment, outcome, goal)
            return fitted_rivals(integrand, outer, level, _RIVALS, probe.seed.spawn(outcome, goal))

        rivals, log_evidence = (
            pool_rivals(
                experiment, pools.own, outer.given, _RIVALS * experiment.moves_smoothly, probe.seed
            )
            if probe.pooled
            else fitted(True, False)
        )
        allies, log_known = (
            (outer.draws, outer.own) if experiment.targets.everything else fitted(True, True)
        )
        if experiment.moves_smoothly:

            def terms(moved_to: Experiment) -> Array:
                given = moved_to.outcomes(outer.draws, noise)
                return reading_terms(moved_to, allies, given).mean(axis=1) - reading_terms(
                    moved_to, rivals, given
                ).mean(axis=1)

        else:
            if not experiment.targets.everything:
                log_known = log_known - fitted(False, True)[1]
            information = np.nan_to_num(log_known - log_evidence, posinf=0, neginf=0)
            weights = weights * (information - weights @ information)

            def terms(moved_to: Experiment) -> Array:
                return reading_terms(moved_to, outer.draws, outer.given)[:, 0]

        base = terms(experiment)
        moved = (terms(experiment.at(design).metered(meter)) - base for design in probe.nudged)
        return (
            np.array([np.nan_to_num(change, posinf=0, neginf=0) @ weights for change in moved]),
            meter,
        )


def touched(experiment: Experiment, nudged: Design, outer: Outer) -> Array:
    """Which readings a nudge of the design changes."""
    before, after = (
        reading_terms(each, outer.draws, outer.given)
        for each in (experiment, experiment.at(nudged))
    )
    return (before != after).any(axis=(1, 2))
