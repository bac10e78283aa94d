"""A proposal for the posterior given the data so far. Replicates draw from it afresh."""

import numpy as np
import scipy

from boed import sampling
from boed.arrays import Array, shares
from boed.errors import InputError
from boed.evidence.belief import Belief
from boed.evidence.draws import Draws
from boed.evidence.effort import Effort
from boed.evidence.experiment import Experiment, log_density
from boed.evidence.integrand import Integrand
from boed.evidence.proposals import Fitter
from boed.evidence.setup import Setup
from boed.gaussians import Gaussians, fit_gaussians
from boed.sampling import Seed

_GOOD = 0.35  # effective share of the draws at which refitting stops


def fit_posterior(experiment: Experiment) -> Belief:
    """`experiment` has the prior as its belief; its design plays no part."""
    model, slow = experiment.model, experiment.setup.slow
    integrand = Integrand(experiment, outcome=False, goal=False)
    count = 256 if slow else 2048 * (1 + model.dimension // 8)
    z = np.array(sampling.normals(Seed(0), model.dimension, count))
    if integrand.dimension:
        level = 1 if slow else 3 if experiment.data_cost < 100 else 2
        fitter = Fitter(integrand, {}, 1, Effort(level, integrand.dimension), Seed(0).generator())
        trial = fitter.weigh(fitter.fit(), count)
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
    best, best_share = experiment.belief, 0.0
    for turn in range(3 if slow else 25):
        belief = _fitted(z.T, state, _tempered(log_weight), model.n_states)
        trial_run = Experiment(
            Setup(experiment.problem, belief, experiment.targets, slow), experiment.design
        )
        draws = trial_run.weighted(sampling.normals(Seed(0).spawn(turn), belief.dimension, count))
        z, state, log_weight = draws.z[..., 0], draws.state[:, 0], draws.log_weight[:, 0]
        if (share := effective_size(log_weight) / count) > best_share:
            best, best_share = belief, share
        if share > _GOOD or (turn > 3 and best_share > 0.1):
            break
    return best


def effective_size(log_weight: Array) -> float:
    return float(1 / np.square(shares(log_weight)).sum()) if (log_weight > -np.inf).any() else 0.0


def _tempered(log_weight: Array) -> Array:
    """Weights flattened until enough draws count to fit to."""
    wanted = min(len(log_weight) / 10, np.isfinite(log_weight).sum() / 2)
    if effective_size(log_weight) >= wanted:
        return shares(log_weight)
    power = scipy.optimize.brentq(
        lambda log: effective_size(np.exp(log) * log_weight) - wanted, -700, 0, xtol=0.05
    )
    return shares(np.exp(power) * log_weight)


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
        # Wider copies, and the prior, keep the weights bounded in the tails.
        for portion, scale in (
            (0.8, 1 + 0.3 / max(dimension, 1) ** 0.5),
            (0.18, 1 + 2 / max(dimension, 1) ** 0.5),
        ):
            parts.append((portion * share * fit.shares, fit.means, scale * fit.roots))
        parts.append(
            (np.array([0.02 / n_states]), np.zeros((1, dimension)), np.eye(dimension)[None])
        )
        states += [each] * (2 * len(fit.shares) + 1)
    portions, means, roots = (np.concatenate(each) for each in zip(*parts, strict=True))
    mixture = Gaussians(portions / portions.sum(), means, roots)
    return Belief(
        chances, overall.means[0], overall.roots[0] @ overall.roots[0].T, mixture, np.array(states)
    )
