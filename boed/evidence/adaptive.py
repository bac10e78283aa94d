"""Evidence by importance sampling from a proposal fitted to each outcome."""

import numpy as np

from boed.arrays import Array, log_sum_exp, product, shares, spans
from boed.evidence.annealing import CHAINS, annealed
from boed.evidence.bounds import Bounds
from boed.evidence.effort import Effort
from boed.evidence.experiment import Outer, chosen
from boed.evidence.integrand import Integrand, Points
from boed.evidence.ladder import Evidence, Rung, climb_ladder
from boed.evidence.proposals import Fitter
from boed.evidence.targets import Given
from boed.sampling import Seed

_ANNEALING_LEVEL = 3
_ANNEALED_DIMENSIONS = 7  # in fewer, more draws do better


def adaptive_evidence(integrand: Integrand, outer: Outer, top_level: int, seed: Seed) -> Evidence:
    if not integrand.dimension:
        return _summed(integrand, outer.given, outer.draws.shape[1])
    own = integrand.own_points(outer, seed.spawn("own").generator())
    return sampled_evidence(integrand, outer.given, own, outer.log_weight, top_level, seed)


def sampled_evidence(
    integrand: Integrand, given: Given, own: Points, log_weight: Array, top_level: int, seed: Seed
) -> Evidence:
    generator = seed.generator()

    def attempt(level: int, active: Array) -> Rung:
        effort = Effort(level, integrand.dimension)
        parts = (active[part] for part in spans(len(active), effort.batch(integrand.n_states)))
        rungs = [
            _rung(Fitter(integrand, chosen(given, p), len(p), effort, generator), own.columns(p))
            for p in parts
        ]
        return Rung(*np.concatenate(rungs, axis=1))

    return climb_ladder(attempt, log_weight, top_level, seed)


def _summed(integrand: Integrand, given: Given, n_outer: int) -> Evidence:
    states = np.arange(integrand.n_states)[:, None]
    log_weight, log_likelihood = integrand.log_weights(
        Points(np.zeros((0, len(states), n_outer)), states), given
    )
    mean = product(shares(log_weight), log_likelihood).sum(axis=0)
    exact = Bounds.exactly(log_sum_exp(log_weight))
    return Evidence(exact, mean, np.zeros(n_outer), np.full(n_outer, np.inf))


def _rung(fitter: Fitter, own: Points) -> Rung:
    mixture, effort, integrand = fitter.fit(), fitter.effort, fitter.integrand
    draws = fitter.weigh(mixture, effort.draws, own)
    rung = Rung.of(draws.log_weight, draws.log_likelihood, fitter.favour(mixture, draws.u))
    if effort.level < _ANNEALING_LEVEL or integrand.dimension < _ANNEALED_DIMENSIONS:
        return rung
    assert fitter.last_trial
    # Judged on the trial draws, which know nothing of the generating one.
    lopsided = np.square(shares(fitter.last_trial.log_weight, axis=1)).sum(axis=1) > 0.25
    if (stuck := np.flatnonzero(lopsided)).size:
        chains = Fitter(
            integrand, chosen(fitter.given, stuck), len(stuck), effort, fitter.generator
        )
        steps = 2 * effort.draws // CHAINS
        better = Rung.of(*annealed(chains, mixture.outcomes(stuck), steps, own.columns(stuck)))
        for field, values in zip(rung, better, strict=True):
            field[stuck] = values
    return rung
