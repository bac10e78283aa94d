"""Adding to a posterior's proposal the modes and ridges that it lacks."""

import numpy as np

from boed.arrays import Array, log_sum_exp, shares
from boed.errors import InputError
from boed.evidence.belief import Belief
from boed.evidence.integrand import Integrand
from boed.evidence.modes import ModeFinder
from boed.evidence.refitting import effective_size, mixed, prior_part, tempered, weighted, widened
from boed.gaussians import Gaussians, fit_gaussians
from boed.model.graph import Model
from boed.sampling import Seed

_STARVED = 30.0  # times the mean weight, at which a region is as good as never drawn
_NEGLIGIBLE, _TOLERABLE = 1e-3, 0.02  # shares of the posterior: the aim, and the most left unfitted
_IDLE = 1e-4  # share of the proposal, in all, that may be dropped with its lightest components
_DRAWS_PER_MODE = 16
_REACHED, _LEAST_REACHED = 1e-3, 100  # effective share and size at which prior draws will serve


def with_every_mode(integrand: Integrand, fit: Belief, count: int) -> Belief:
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
            z, state, log_weight = weighted(experiment, wider, draws, Seed(0).spawn("modes"))
            if (missed := _missed(belief, wider, z, state, log_weight)) > _NEGLIGIBLE:
                belief = _reweighted(wider, z, state, log_weight)
        if missed <= _NEGLIGIBLE and finder.thorough:
            return belief
    if missed < _TOLERABLE and (not finder.rugged or finder.found_the_top_again):
        return belief
    prior = _about_the_prior(experiment.model)
    if not experiment.setup.slow:
        z, state, log_weight = weighted(experiment, prior, finder.sweep, Seed(0).spawn("prior"))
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
    parts += widened(Gaussians(masses, means, roots), 1.0)
    states = np.concatenate([fit.states, *[finder.states[heavy]] * 2])
    return Belief(fit.chances, fit.mean, fit.covariance, mixed(parts), states)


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
    weights = tempered(log_weight)
    explained = sum(shares(parts) @ weights[part] for part, parts in wider.log_parts(z, state))
    portions = 0.8 * explained + 0.18 * wider.fitted.shares
    kept = portions > _IDLE / len(portions)
    parts = [(portions[kept], wider.fitted.means[kept], wider.fitted.roots[kept])]
    every = np.arange(len(wider.chances))
    parts += [prior_part(len(z), len(every))] * len(every)
    overall = fit_gaussians(z.T, weights, 1, Seed(0))
    chances = np.bincount(state, weights, len(wider.chances))
    covariance = overall.roots[0] @ overall.roots[0].T
    return Belief(
        chances, overall.means[0], covariance, mixed(parts), np.append(wider.states[kept], every)
    )
