"""Importance sampling fitted to each simulated outcome (after Beck et al. 2018).

Each log density is bounded by M draws from a mixture at that outcome's posterior modes: from
below without the generating draw, and from above with it. The gap does not grow with the EIG. It
costs about 60 model runs an outcome where posteriors are near Gaussian; `n_inner` is the most
draws that a hard outcome can get.
"""

import math
from collections.abc import Callable

import numpy as np

from boed.arrays import log_sum_exp
from boed.estimators.base import Estimator, Size, Terms, needs_density, starting
from boed.evidence.adaptive import adaptive_evidence
from boed.evidence.bounds import Bounds
from boed.evidence.effort import FIRST_DRAWS, GROWTH
from boed.evidence.experiment import Experiment, Outer
from boed.evidence.integrand import Integrand
from boed.evidence.ladder import Evidence
from boed.sampling import Seed

_LEVEL_COST = 3.5  # of raising the top level, where the gap calls for that
_MOST_DERIVATIVES = 2**23  # of one outcome's readings by the coordinates, which are held at once


def top_level(size: Size) -> int:
    return max(round(math.log(size.n_inner / FIRST_DRAWS, GROWTH)), 0)


def fitting_obstacle(experiment: Experiment) -> str | None:
    if experiment.readings * experiment.model.dimension > _MOST_DERIVATIVES:
        return "there are too many readings and parameters to fit a posterior to each outcome"
    return needs_density(experiment)


def fitting_work(experiment: Experiment) -> float:
    """Of forming and factorising one outcome's information matrix a few times."""
    dimension = experiment.model.dimension
    return dimension**2 * (experiment.readings + dimension) / 2


def terms(
    experiment: Experiment,
    size: Size,
    seed: Seed,
    engine: Callable[[Integrand, Outer, int, Seed], Evidence] = adaptive_evidence,
    widen: bool = True,
) -> Terms:
    outer, targets = experiment.outer(seed.spawn("outer"), size.n_outer, widen), experiment.targets

    def evidence(outcome: bool, goal: bool) -> Evidence:
        integrand = Integrand(experiment, outcome, goal)
        return engine(integrand, outer, top_level(size), seed.spawn("inner", outcome, goal))

    marginal = evidence(outcome=True, goal=False)
    if targets.everything:
        # The generating draw is an inner one, so averaging over them changes only the noise.
        known = Bounds.exactly(marginal.mean_log_likelihood)
    else:
        known = evidence(outcome=True, goal=True).bounds - Bounds.exactly(marginal.luck)
        if targets.names or experiment.problem.data:  # or else the goal's own density cancels
            known -= evidence(outcome=False, goal=True).bounds
    bounds = known - marginal.bounds
    if experiment.problem.data:
        # The data's own evidence, without the weights that only widen the outcome's noise.
        draws = experiment.sample(seed.spawn("data"), 4 * max(size.n_outer, 512))
        log_weight = draws.log_weight.reshape(len(seed.copies), -1)
        surprise = np.log(log_weight.shape[1]) - log_sum_exp(log_weight, axis=1)
        bounds -= Bounds.exactly(surprise.repeat(size.n_outer))
    return Terms(bounds, outer.log_weight, effective_size=marginal.effective_size)


ADAPTIVE = Estimator(
    "adaptive",
    terms,
    "bracketed",
    summary="importance sampling fitted to each outcome",
    obstacle=fitting_obstacle,
    runs=lambda experiment, size: (
        (2 - experiment.targets.everything)
        * (40 + 8 * experiment.model.dimension)
        * size.n_outer
        * _LEVEL_COST ** top_level(size)
    ),
    overhead=lambda experiment, size: (
        fitting_work(experiment) * size.n_outer * _LEVEL_COST ** top_level(size)
    ),
    start_up=lambda experiment, size: 12 * experiment.call_overhead * 2 ** top_level(size),
    first=starting(Size(64, FIRST_DRAWS), Size(4, FIRST_DRAWS)),
    inner_step=GROWTH,
    growth=(4, 1),
    most_inner=FIRST_DRAWS * GROWTH**5,
)
