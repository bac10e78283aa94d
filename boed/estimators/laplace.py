"""The Laplace approximation (Long et al. 2013): each posterior is taken to be Gaussian.

    EIG ~ mean_n log det(1 + Fisher information at z_n) / 2,  in normal coordinates z

It is exact for a linear Gaussian model and its bias has no known sign otherwise: it overlooks
every mode but one. It bounds nothing, so its interval is open. It costs N x (2d + 3) model runs.
"""

import numpy as np

from boed.arrays import spans
from boed.estimators.adaptive import fitting_obstacle, fitting_work
from boed.estimators.base import Estimator, Size, Terms, starting
from boed.evidence.bounds import Bounds
from boed.evidence.experiment import Experiment, chosen
from boed.evidence.integrand import Integrand
from boed.evidence.slopes import curvature
from boed.sampling import Seed

_MOST_ELEMENTS = 2**21  # of the information matrices held at once


def obstacle(experiment: Experiment) -> str | None:
    integrand = Integrand(experiment, outcome=True, goal=False)
    if integrand.n_states > 1 or integrand.has_counts or not integrand.dimension:
        return "the readings must depend on continuous parameters, and on no others"
    if experiment.problem.data or experiment.targets.names:
        return "it needs a prior, not data, and targets that are plain parameters"
    return fitting_obstacle(experiment)


def terms(experiment: Experiment, size: Size, seed: Seed) -> Terms:
    outer = experiment.outer(seed.spawn("outer"), size.n_outer, widen=False)
    integrand = Integrand(experiment, outcome=True, goal=False)
    z, count = outer.draws.z[integrand.free, 0].T, size.n_outer
    held = experiment.targets.held
    kept = [
        k for k, row in enumerate(integrand.free) if experiment.targets.everything or row in held
    ]
    value = np.empty(count)
    for part in spans(count, _MOST_ELEMENTS // integrand.dimension**2):
        state, given = outer.draws.state[:, part], chosen(outer.given, part)
        covariance = np.linalg.inv(curvature(integrand, z[part], state, given))[:, kept][:, :, kept]
        value[part] = -np.linalg.slogdet(covariance)[1] / 2
    return Terms(Bounds(np.full(count, -np.inf), np.full(count, np.inf)), outer.log_weight, value)


LAPLACE = Estimator(
    "laplace",
    terms,
    "either",
    "neither",
    "a Gaussian approximation to each posterior",
    obstacle=obstacle,
    runs=lambda experiment, size: size.n_outer * (2 * experiment.model.dimension + 3),
    overhead=lambda experiment, size: 1e6 + size.n_outer * fitting_work(experiment),
    first=starting(Size(64, 1), Size(8, 1)),
    inner_step=1,
    growth=(4, 1),
)
