"""Variational bounds from fitted densities (Barber and Agakov 2003; Foster et al. 2019).

    E[ log q(g | y) - log p(g) ]  <=  EIG  <=  E[ log p(y | theta) - log q(y) ]

Both hold for any `q`, and are as tight as its fit. Each `q` is fitted to M simulations and scored
on N fresh ones, for N + M model runs. The lower bound needs no likelihood, only simulation. The
upper one is given for continuous readings with a density; for targets it bounds the EIG about all
the parameters, which is at least theirs. A hierarchical model's targets get `ceiling` instead.
"""

import dataclasses
from functools import partial

import numpy as np

from boed.arrays import Array, log_sum_exp, shares, spans
from boed.estimators.base import Estimator, Size, Terms, most_held, starting
from boed.estimators.ceiling import ceiling
from boed.estimators.summaries import flat, normal_scores, summaries_of
from boed.evidence.belief import log_standard_normal
from boed.evidence.bounds import Bounds
from boed.evidence.experiment import Experiment, Outer
from boed.evidence.targets import HELD, LABELS, VALUES
from boed.gaussians import Gaussians, fit_gaussians
from boed.model.graph import FUTURE
from boed.sampling import Seed

_MOST_COMPONENTS = 8
_MOST_FITTED = 4096
_MOST_SUMMARIES = 48
_GROUP = 128
# A fit costs the square of its dimension for each draw, and learns nothing from fewer draws.
_MOST_MIXED = 100  # dimensions, beyond which one Gaussian is fitted
_MOST_COORDINATES, _DRAWS_PER_COORDINATE = 128, 8
_MOST_JOINT_READINGS, _DRAWS_PER_READING = 512, 2
_LEAST_TRAINING = 32


def _fit(points: Array, weights: Array, seed: Seed) -> Gaussians:
    some = slice(-_MOST_FITTED, None)
    most = _MOST_COMPONENTS if points.shape[1] <= _MOST_MIXED else 1
    return fit_gaussians(points[some], weights[some] / weights[some].sum(), most, seed)


def _log_density(fit: Gaussians, points: Array) -> Array:
    """With a wide copy of the fit, so that one stray point cannot sink the mean."""
    dimension = points.shape[1]
    part = dataclasses.replace(
        fit, means=fit.means[:, :dimension], roots=fit.roots[:, :dimension, :dimension]
    )
    wide = dataclasses.replace(part, shares=0.005 * part.shares, roots=4 * part.roots)
    return log_sum_exp(
        np.concatenate([np.log(0.995) + part.log_parts(points), wide.log_parts(points)])
    )


def _goal(experiment: Experiment, outer: Outer) -> Array:
    targets, given = experiment.targets, outer.given
    if targets.everything:
        return flat(
            [
                outer.draws.z,
                *[1.0 * (outer.draws.state == k) for k in range(1, experiment.model.n_states)],
            ]
        )
    return flat(
        [given[name] for name in (HELD, LABELS, VALUES, FUTURE, *targets.pinned) if name in given]
    )


def _lower(experiment: Experiment, training: Outer, outer: Outer, seed: Seed) -> Array:
    names, count = experiment.model.observations, len(training.log_weight)
    goal = np.concatenate([_goal(experiment, sample) for sample in (training, outer)])
    readings = [
        np.concatenate([sample.given[name] for sample in (training, outer)], axis=-1)
        for name in names
    ]
    # Coordinates of the prior have a known density; any other goal is judged against its rivals.
    known = not experiment.problem.data and not experiment.targets.names
    known &= experiment.model.n_states == 1 or not experiment.targets.everything
    if known:  # what is learned about a part of the goal is a lower bound too
        goal = goal[
            :, : np.clip(count // _DRAWS_PER_COORDINATE, _MOST_SUMMARIES, _MOST_COORDINATES)
        ]
    else:
        goal = goal[:, np.ptp(goal[:count], axis=0) > 0][:, :_MOST_SUMMARIES]
        goal = normal_scores(goal, count) + 0.01 * seed.generator().standard_normal(goal.shape)
    if not goal.shape[1]:
        return np.zeros(len(outer.log_weight))
    summaries = summaries_of(readings, goal[:count])
    experiment.meter.add(0)  # a look at the clock
    summaries += 1e-6 * seed.spawn("jitter").generator().standard_normal(summaries.shape)
    joint = np.hstack([summaries, goal])
    fit = _fit(joint[:count], shares(training.log_weight), seed)
    summaries, goal = summaries[count:], goal[count:]
    posterior = _log_density(fit, joint[count:]) - _log_density(fit, summaries)
    if known:
        return np.logaddexp(np.log(0.999) + posterior - log_standard_normal(goal.T), np.log(0.001))
    # The contrastive bound holds for any critic, so p(g) may be a fit too.
    prior = _fit(joint[:count, summaries.shape[1] :], shares(training.log_weight), seed)
    return _contrasted(fit, summaries, goal, outer.log_weight, _log_density(prior, goal), seed)


def _contrasted(
    fit: Gaussians, summaries: Array, goal: Array, log_weight: Array, log_prior: Array, seed: Seed
) -> Array:
    """The contrastive bound of van den Oord et al. (2018), within shuffled groups of draws."""
    order, terms = seed.spawn("groups").generator().permutation(len(goal)), np.zeros(len(goal))
    for members in np.array_split(order, max(len(goal) // _GROUP, 1)):
        rival, own = (part.ravel() for part in np.meshgrid(members, members, indexing="ij"))
        critic = _log_density(fit, np.hstack([summaries[own], goal[rival]])) - log_prior[rival]
        critic, weights = critic.reshape(len(members), -1), np.log(shares(log_weight[members]))
        terms[members] = np.diag(critic) - log_sum_exp(critic + weights[:, None])
    return terms


def _upper(experiment: Experiment, training: Outer, outer: Outer, seed: Seed) -> Array:
    known, fresh = (
        flat([sample.given[name] for name in experiment.model.observations])
        for sample in (training, outer)
    )
    terms = outer.own.copy()
    # Any density will do, so many readings get a product of fits to a block of them each.
    for block in spans(known.shape[1], _block_width(len(known))):
        experiment.meter.add(0)
        fit = _fit(known[:, block], shares(training.log_weight), seed)
        terms -= _log_density(fit, fresh[:, block])
    return terms


def _block_width(n_training: int) -> int:
    return min(n_training // _DRAWS_PER_READING, _MOST_JOINT_READINGS)


def _n_training(experiment: Experiment, size: Size) -> int:
    return min(size.n_inner, max(2 * most_held(experiment), _LEAST_TRAINING))


def _overhead(experiment: Experiment, size: Size) -> float:
    """The fits, and for each draw: making its coordinates, and summarising and scoring readings."""
    n_training, readings = _n_training(experiment, size), experiment.readings
    each_reading = 300 + min(readings, _block_width(n_training)) / 2
    each_draw = 100 * experiment.model.dimension + readings * each_reading
    return (4e4 + each_draw) * n_training + (3e3 + each_draw) * size.n_outer


def terms(experiment: Experiment, size: Size, seed: Seed, both: bool = True) -> Terms:
    training = experiment.outer(seed.spawn("training"), _n_training(experiment, size), widen=False)
    outer = experiment.outer(seed.spawn("outer"), size.n_outer, widen=False)
    experiment.meter.add(_overhead(experiment, size))
    lower = _lower(experiment, training, outer, seed)
    upper = np.full(len(lower), ceiling(experiment, seed.spawn("ceiling")) if both else np.inf)
    if both and np.isinf(upper[0]) and experiment.has_plain_density:
        upper = _upper(experiment, training, outer, seed)
    return Terms(Bounds(lower, upper), outer.log_weight, lower if np.isinf(upper[0]) else None)


VARIATIONAL = Estimator(
    "variational",
    terms,
    "bracketed",
    summary="a fitted posterior and a fitted marginal",
    obstacle=lambda experiment: None,
    runs=lambda experiment, size: size.n_outer + _n_training(experiment, size),
    overhead=_overhead,
    first=starting(Size(256, 512), Size(32, 128)),
    inner_step=4,
    growth=(2, 2),
    most_inner=8192,
    quick_terms=partial(terms, both=False),
)
