"""Textbook nested Monte Carlo (Ryan 2003; Rainforth et al. 2018).

    EIG ~ mean_n [ log p(y_n | theta_n) - log mean_m p(y_n | theta_nm) ]

with fresh prior draws `theta_nm` for each outcome. It is biased up by O(1/M), and costs N x M
model runs. The same draws give the contrastive lower bound, so its interval has both sides.
"""

from boed.estimators.base import Estimator, Size, Terms
from boed.evidence.bounds import Bounds
from boed.evidence.experiment import Experiment, Outer
from boed.evidence.integrand import Integrand
from boed.evidence.sets import InnerSets
from boed.sampling import Seed


def nested_bounds(experiment: Experiment, size: Size, seed: Seed) -> tuple[Outer, Bounds, Bounds]:
    """Outer draws, and bounds on their outcomes' log density with and without the goal."""
    outer = experiment.outer(seed.spawn("outer"), size.n_outer, widen=False)

    def evidence(goal: bool) -> Bounds:
        integrand = Integrand(experiment, outcome=True, goal=goal)
        sets = InnerSets(integrand, outer, size.n_inner, seed.spawn("inner", goal), sobol=False)
        bounds = sets.bounds([outer.given])
        return Bounds(bounds.lower[0], bounds.upper[0])

    known = Bounds.exactly(outer.own) if experiment.targets.everything else evidence(True)
    return outer, known, evidence(False)


def terms(experiment: Experiment, size: Size, seed: Seed) -> Terms:
    outer, known, marginal = nested_bounds(experiment, size, seed)
    return Terms(known - marginal, outer.log_weight, value=known.lower - marginal.lower)


NMC = Estimator("nmc", terms, "up", summary="nested Monte Carlo with fresh inner draws")
