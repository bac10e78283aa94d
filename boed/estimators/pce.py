"""Prior contrastive estimation (Foster et al. 2020).

Nested Monte Carlo with the generating draw among the M inner ones. It is biased down, can never
exceed log M, and costs N x M model runs. The same draws give the nested upper bound.
"""

from boed.estimators.base import Estimator, Size, Terms
from boed.estimators.nmc import nested_bounds
from boed.evidence.experiment import Experiment
from boed.sampling import Seed


def terms(experiment: Experiment, size: Size, seed: Seed) -> Terms:
    outer, known, marginal = nested_bounds(experiment, size, seed)
    bounds = known - marginal
    return Terms(bounds, outer.log_weight, value=bounds.lower)


PCE = Estimator("pce", terms, "down", summary="the prior contrastive lower bound")
