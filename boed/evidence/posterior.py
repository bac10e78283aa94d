"""A proposal for the posterior given the data so far. Replicates draw from it afresh."""

import dataclasses

import numpy as np
import scipy

from boed import sampling
from boed.arrays import Array, log_sum_exp, shares
from boed.errors import InputError
from boed.evidence.belief import Belief
from boed.evidence.draws import Draws
from boed.evidence.effort import Effort
from boed.evidence.experiment import Experiment, log_density
from boed.evidence.integrand import Integrand
from boed.evidence.modes import TILED_DIMENSIONS, ModeFinder
from boed.evidence.proposals import Fitter, Weighted
from boed.gaussians import Gaussians, fit_gaussians
from boed.model.graph import Model
from boed.sampling import Seed

_GOOD = 0.35  # effective share of the draws at which refitting stops
_STARVED = 30.0  # times the mean weight, at which a region is as good as never drawn
_NEGLIGIBLE, _TOLERABLE = 1e-3, 0.02  # shares of the posterior: the aim, and the most left unfitted
_IDLE = 1e-4  # share of the proposal, in all, that may be dropped with its lightest components
_NEAR_THE_EDGE, _MOST_MOVES = 7.0, 12  # prior sds from the centre of an integrand's reach
_LEAST_SETTLED = 5  # effective draws; a fit to fewer may stand still only because it is stuck
_DRAWS_PER_MODE = 16
_REACHED, _LEAST_REACHED = 1e-3, 100  # effective share and size at which prior draws will serve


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
        belief = _fitted(z.T, state, _tempered(log_weight), model.n_states)
        z, state, log_weight = _weighted(experiment, belief, count, Seed(0).spawn(turn))
        if (share := effective_size(log_weight) / count) > best_share:
            best, best_share = belief, share
        # What a fit that has stopped travelling lacks in a few dimensions, the modes will supply.
        arrived = (np.square(belief.mean - centre) < np.diag(belief.covariance)).all()
        arrived &= share * count > _LEAST_SETTLED
        centre, tiled = belief.mean, arrived and integrand.dimension <= TILED_DIMENSIONS
        if share > _GOOD or (turn > 3 and best_share > 0.1) or (turn and tiled and not slow):
            break
    return _with_every_mode(integrand, best, count) if integrand.dimension else best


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


def _weighted(
    experiment: Experiment, belief: Belief, count: int, seed: Seed
) -> tuple[Array, Array, Array]:
    trial = Experiment(dataclasses.replace(experiment.setup, belief=belief), experiment.design)
    draws = trial.weighted(sampling.normals(seed, belief.dimension, count))
    return draws.z[..., 0], draws.state[:, 0], draws.log_weight[:, 0]


def _with_every_mode(integrand: Integrand, fit: Belief, count: int) -> Belief:
    """A fit follows its own draws, so it can lose a mode and still look good.

    Modes are therefore sought afresh from the prior, in rounds of growing size, until a round
    finds no mass that the proposal lacks. That is measured by importance sampling.
    """
    experiment, finder, belief = integrand.experiment, ModeFinder(integrand), fit
    while finder.affords_more:
        new = finder.search()
        missed = 0.0
        if new:
            wider = _joined(fit, finder)
            draws = max(count, _DRAWS_PER_MODE * len(finder.heavy))
            z, state, log_weight = _weighted(experiment, wider, draws, Seed(0).spawn("modes"))
            if (missed := _missed(belief, wider, z, state, log_weight)) > _NEGLIGIBLE:
                belief = _reweighted(wider, z, state, log_weight)
        if missed <= _NEGLIGIBLE and finder.thorough:
            return belief
    if missed < _TOLERABLE and (not finder.rugged or finder.found_the_top_again):
        return belief
    prior = _about_the_prior(experiment.model)
    if not experiment.setup.slow:
        z, state, log_weight = _weighted(experiment, prior, finder.sweep, Seed(0).spawn("prior"))
        if effective_size(log_weight) > _REACHED * finder.sweep + _LEAST_REACHED:
            return prior
    raise InputError(
        "the posterior given these readings has more separate peaks than can be found; narrow the"
        " priors of periodic or interchangeable parameters, or give the posterior as [prior] draws",
        file=experiment.problem.data.rows[0].file,
    )


def _about_the_prior(model: Model) -> Belief:
    states, unit = np.flatnonzero(model.state_chances), np.eye(model.dimension)
    means, roots = np.zeros((len(states), len(unit))), np.tile(unit, (len(states), 1, 1))
    fitted = Gaussians(model.state_chances[states] / model.state_chances.sum(), means, roots)
    return Belief(model.state_chances, means[0], unit, fitted, states)


def _joined(fit: Belief, finder: ModeFinder) -> Belief:
    """Half the fit, and half Laplace's approximation at each heavy mode, with wider copies."""
    assert fit.fitted is not None and fit.states is not None
    heavy, free, dimension = finder.heavy, np.array(finder.integrand.free), len(fit.mean)
    peaks = finder.peaks.some(heavy)
    means, roots = np.zeros((len(heavy), dimension)), np.tile(np.eye(dimension), (len(heavy), 1, 1))
    means[:, free] = peaks.centre
    # The factor of a reversed precision gives a lower triangular root with no loss of digits.
    upper = np.linalg.cholesky(peaks.precision[:, ::-1, ::-1])[:, ::-1, ::-1]
    roots[:, free[:, None], free] = np.linalg.inv(upper).swapaxes(1, 2)
    masses = 0.9 * shares(peaks.log_mass) + 0.1 * shares(peaks.log_mass / 2)  # they are rough
    parts = [(fit.fitted.shares, fit.fitted.means, fit.fitted.roots)]
    parts += _widened(Gaussians(masses, means, roots), 1.0)
    states = np.concatenate([fit.states, *[finder.states[heavy]] * 2])
    return Belief(fit.chances, fit.mean, fit.covariance, _mixed(parts), states)


def _missed(belief: Belief, wider: Belief, z: Array, state: Array, log_weight: Array) -> float:
    """The share of the posterior, known by draws of `wider`, that `belief` all but never draws."""
    old, new = (
        np.concatenate([log_sum_exp(parts) for _, parts in each.log_parts(z, state)])
        for each in (belief, wider)
    )
    weights = shares(log_weight)
    return float(weights @ (np.log(weights * len(weights)) + new - old > np.log(_STARVED)))


def _reweighted(wider: Belief, z: Array, state: Array, log_weight: Array) -> Belief:
    """With most of each component's share set by the mass that it explains."""
    assert wider.fitted is not None and wider.states is not None
    weights = _tempered(log_weight)
    explained = sum(shares(parts) @ weights[part] for part, parts in wider.log_parts(z, state))
    portions = 0.8 * explained + 0.18 * wider.fitted.shares
    kept = portions > _IDLE / len(portions)
    parts = [(portions[kept], wider.fitted.means[kept], wider.fitted.roots[kept])]
    every = np.arange(len(wider.chances))
    parts += [_prior_part(len(z), len(every))] * len(every)
    overall = fit_gaussians(z.T, weights, 1, Seed(0))
    chances = np.bincount(state, weights, len(wider.chances))
    covariance = overall.roots[0] @ overall.roots[0].T
    return Belief(
        chances, overall.means[0], covariance, _mixed(parts), np.append(wider.states[kept], every)
    )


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
        parts += [*_widened(fit, share), _prior_part(dimension, n_states)]
        states += [each] * (2 * len(fit.shares) + 1)
    covariance = overall.roots[0] @ overall.roots[0].T
    return Belief(chances, overall.means[0], covariance, _mixed(parts), np.array(states))


def _widened(fit: Gaussians, share: float) -> list[tuple[Array, Array, Array]]:
    """Two wider copies, which with the prior keep the weights bounded in the tails."""
    root = max(fit.means.shape[1], 1) ** 0.5
    return [
        (portion * share * fit.shares, fit.means, (1 + widening / root) * fit.roots)
        for portion, widening in ((0.8, 0.3), (0.18, 2))
    ]


def _prior_part(dimension: int, n_states: int) -> tuple[Array, Array, Array]:
    return np.array([0.02 / n_states]), np.zeros((1, dimension)), np.eye(dimension)[None]


def _mixed(parts: list[tuple[Array, Array, Array]]) -> Gaussians:
    portions, means, roots = (np.concatenate(each) for each in zip(*parts, strict=True))
    return Gaussians(portions / portions.sum(), means, roots)
