"""Antithetic multilevel Monte Carlo, with inner draws from the prior (Goda et al. 2020).

`mlmc` stops at M inner draws and has the biases of `nmc` and `pce` at that M, for about N x 16
model runs rather than N x M; its error falls nearly as cost^(-1/2). `mlmc_randomised` has no last
level and no bias, but finite variance only if the likelihood has light tails under the prior.
"""

import math

import numpy as np

from boed import multilevel
from boed.arrays import Array, shares
from boed.estimators.base import Estimator, Size, Terms, needs_density, starting
from boed.estimators.nmc import nested_bounds
from boed.evidence.bounds import Bounds
from boed.evidence.experiment import Experiment
from boed.evidence.integrand import Integrand
from boed.evidence.sets import InnerSets, normalised
from boed.sampling import Seed

_FIRST, _RANDOMISED_FIRST = 16, 64


def _corrections(experiment: Experiment, count: int, n_inner: int, seed: Seed) -> Array:
    """Sums over `count` outer draws of the corrections to the lower and to the upper EIG."""
    outer = experiment.outer(seed.spawn("outer"), count, widen=False)
    sums = np.zeros((2, count))
    for goal in (False,) if experiment.targets.everything else (False, True):
        sets = InnerSets(
            Integrand(experiment, True, goal), outer, n_inner, seed.spawn(goal), sobol=False
        )
        if sets.n_inner == 1:  # summed exactly
            continue
        for part, (log_weight,), ((log_likelihood,),) in sets.scores([outer.given]):

            def fresh(some: slice, w: Array = log_weight, p: Array = log_likelihood) -> Array:
                return normalised(w[1:][some], p[1:][some])

            # With the generating draw, each half must hold it, in place of one of its own.
            def with_own(some: slice, w: Array = log_weight, p: Array = log_likelihood) -> Array:
                members = np.append(0, np.arange(1, n_inner + 1)[some][:-1])
                return normalised(w[members], p[members])

            ends = np.array([multilevel.antithetic(end, n_inner) for end in (fresh, with_own)])
            sums[:, part] += ends if goal else -ends[::-1]
    return sums @ shares(outer.log_weight) * count


def _terms(
    experiment: Experiment, size: Size, seed: Seed, first: int, counts: list[tuple[int, float]]
) -> Terms:
    outer, known, marginal = nested_bounds(experiment, Size(size.n_outer, first), seed)
    bounds, shift = known - marginal, np.zeros(2)
    for level, (count, weight) in enumerate(counts, 1):
        shift += weight * _corrections(experiment, count, first * 2**level, seed.spawn(level))
    return Terms(Bounds(bounds.lower + shift[0], bounds.upper + shift[1]), outer.log_weight)


def _levels(size: Size) -> int:
    return max(int(math.log2(size.n_inner / _FIRST)), 0)


def terms(experiment: Experiment, size: Size, seed: Seed) -> Terms:
    counts = multilevel.truncated_counts(size.n_outer, _levels(size), least=8)
    return _terms(experiment, size, seed, min(_FIRST, size.n_inner), counts)


def randomised_terms(experiment: Experiment, size: Size, seed: Seed) -> Terms:
    counts = multilevel.randomised_counts(size.n_outer, seed.spawn("levels").generator())
    return _terms(experiment, size, seed, size.n_inner, counts)


def _runs(experiment: Experiment, size: Size) -> float:
    counts = multilevel.truncated_counts(size.n_outer, _levels(size), least=8)
    return _FIRST * (size.n_outer + sum(n * 2**level for level, (n, _) in enumerate(counts, 1)))


def _variance_obstacle(experiment: Experiment) -> str | None:
    """The variance is finite only where prior draws do reach the posteriors."""
    if experiment.has_density and not experiment.setup.slow:
        _, known, marginal = nested_bounds(experiment, Size(256, _RANDOMISED_FIRST), Seed(0))
        bounds = known - marginal
        if not (bounds.upper - bounds.lower).mean() < 0.1:
            return (
                "the experiment is too informative for prior draws, so the variance is likely"
                " infinite"
            )
    return needs_density(experiment)


MLMC = Estimator(
    "mlmc",
    terms,
    "bracketed",
    summary="antithetic multilevel Monte Carlo",
    runs=_runs,
    first=starting(Size(128, 64), Size(8, _FIRST)),
)
MLMC_RANDOMISED = Estimator(
    "mlmc_randomised",
    randomised_terms,
    "none",
    summary="multilevel with random truncation",
    obstacle=_variance_obstacle,
    first=starting(Size(64, _RANDOMISED_FIRST), Size(4, _FIRST)),
    inner_step=1,
    growth=(4, 1),
)
