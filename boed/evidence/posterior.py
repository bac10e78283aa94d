"""A proposal for the posterior given the data so far. Replicates draw from it afresh."""

import dataclasses

import numpy as np

from boed import sampling
from boed.arrays import Array
from boed.errors import InputError
from boed.evidence.belief import Belief
from boed.evidence.completion import with_every_mode
from boed.evidence.draws import Draws
from boed.evidence.effort import Effort
from boed.evidence.experiment import Experiment, log_density
from boed.evidence.integrand import Integrand
from boed.evidence.modes import TILED_DIMENSIONS
from boed.evidence.proposals import Fitter, Weighted
from boed.evidence.refitting import effective_size, mixed, prior_part, tempered, weighted, widened
from boed.gaussians import fit_gaussians
from boed.sampling import Seed

_GOOD = 0.35  # effective share of the draws at which refitting stops
_NEAR_THE_EDGE, _MOST_MOVES = 7.0, 12  # prior sds from the centre of an integrand's reach
_LEAST_SETTLED = 5  # effective draws; a fit to fewer may stand still only because it is stuck


def fit_posterior(experiment: Experiment) -> Belief:
    """`experiment` has the prior as its belief; its design plays no part."""
    model, slow = experiment.model, experiment.setup.slow
    integrand = Integrand(experiment, outcome=False, goal=False)
    count = 256 if slow else 2048 * (1 + model.dimension // 8)
    z = np.array(sampling.normals(Seed(0), model.dimension, count))
    if integrand.dimension:
        integrand, trial = _first_trial(integrand, count)
        z[integrand.free], state, log_weight = trial.u[0], trial.state[0], trial.log_weight[0]
    else:
        state = np.arange(count) % model.n_states
        scope = experiment.scope(Draws(z[:, None], state[None], np.zeros((1, 1))), run=False)
        log_weight = np.broadcast_to(log_density(experiment.background(scope))[0], count)
    if not (log_weight > -np.inf).any():
        z, state, _ = experiment.belief.propose(
            sampling.normals(Seed(0), experiment.belief.dimension, 256)
        )
        scope = experiment.scope(Draws(z[:, None], state[None], np.zeros((1, 1))), run=False)
        file = experiment.problem.data.rows[0].file
        raise experiment.problem.data.impossible_row(scope, {}) or InputError(
            "no values of the parameters could have given all these readings", file=file
        )
    best, best_share, centre = experiment.belief, 0.0, experiment.belief.mean
    for turn in range(3 if slow else 25):
        belief = _fitted(z.T, state, tempered(log_weight), model.n_states)
        z, state, log_weight = weighted(experiment, belief, count, Seed(0).spawn(turn))
        if (share := effective_size(log_weight) / count) > best_share:
            best, best_share = belief, share
        # What a fit that has stopped travelling lacks in a few dimensions, the modes will supply.
        arrived = (np.square(belief.mean - centre) < np.diag(belief.covariance)).all()
        arrived &= share * count > _LEAST_SETTLED
        centre, tiled = belief.mean, arrived and integrand.dimension <= TILED_DIMENSIONS
        if share > _GOOD or (turn > 3 and best_share > 0.1) or (turn and tiled and not slow):
            break
    return with_every_mode(integrand, best, count) if integrand.dimension else best


def _first_trial(integrand: Integrand, count: int) -> tuple[Integrand, Weighted]:
    """Draws of a mixture at some modes. Data that pull past the integrand's reach move it."""
    for _ in range(_MOST_MOVES):
        experiment, belief = integrand.experiment, integrand.experiment.belief
        level = 1 if experiment.setup.slow else 3 if experiment.data_cost < 100 else 2
        fitter = Fitter(integrand, {}, 1, Effort(level, integrand.dimension), Seed(0).generator())
        trial, centre = fitter.weigh(fitter.fit(), count), belief.mean.copy()
        centre[integrand.free] = trial.u[0, :, trial.log_weight[0].argmax()]
        if np.abs(centre - belief.mean).max() < _NEAR_THE_EDGE or trial.log_weight.max() == -np.inf:
            break
        setup = dataclasses.replace(
            experiment.setup, belief=dataclasses.replace(belief, mean=centre)
        )
        integrand = Integrand(Experiment(setup, experiment.design), outcome=False, goal=False)
    return integrand, trial


def _fitted(z: Array, state: Array, weights: Array, n_states: int) -> Belief:
    dimension = z.shape[1]
    chances = np.bincount(state, weights, n_states)
    overall = fit_gaussians(z, weights, 1, Seed(0))
    parts, states = [], []
    for each in range(n_states):
        members = (state == each) & (weights > 0)
        share = 0.9 * chances[each] + 0.1 * np.sqrt(chances[each]) / np.sqrt(chances).sum()
        fit = overall
        if members.any() and effective_size(np.log(weights[members])) > 4 * dimension > 0:
            fit = fit_gaussians(z[members], weights[members] / chances[each], 8, Seed(0))
        parts += [*widened(fit, share), prior_part(dimension, n_states)]
        states += [each] * (2 * len(fit.shares) + 1)
    covariance = overall.roots[0] @ overall.roots[0].T
    return Belief(chances, overall.means[0], covariance, mixed(parts), np.array(states))
