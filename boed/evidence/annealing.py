"""Annealed importance sampling in both directions (Neal 2001; Grosse, Ghahramani and Adams 2015).

Where no mixture fits a posterior, chains bridge the difference by Metropolis moves. Fresh chains
run from the proposal to the posterior; one more runs backwards from the generating draw. Their
weights then play the part of plain importance weights, with the same two bounds.
"""

import numpy as np

from boed.arrays import Array, log_sum_exp
from boed.evidence.integrand import Points
from boed.evidence.mixture import Mixture, as_points
from boed.evidence.proposals import Fitter

CHAINS = 4


def annealed(fitter: Fitter, mixture: Mixture, steps: int, own: Points) -> tuple[Array, Array]:
    """Log weights, of which the first is the backward chain's, and log-likelihoods."""
    integrand, generator = fitter.integrand, fitter.generator
    start = fitter.weigh(mixture, CHAINS, own)
    u, state, excess = start.u, start.state, start.log_weight
    log_proposal = log_sum_exp(start.log_parts, axis=1)
    main = mixture.heaviest(1)
    # Small steps at both ends, where the bridge changes fastest.
    heat = np.sin(np.linspace(0, np.pi / 2, steps + 1)) ** 2
    heat = np.stack([heat[::-1], *[heat] * CHAINS], axis=1)
    log_weight = np.abs(heat[1] - heat[0]) * excess
    for step in range(1, steps):
        moved, log_reverse = _proposed(u, main, generator)
        parts = mixture.log_parts(moved, state, fitter.effort.freedom, integrand.n_states)
        fitter.meter.add(parts.size * (6 + 1.5 * u.shape[1]) + 60 * u.size + 1e5)
        new_proposal = log_sum_exp(parts, axis=1)
        new_excess = (
            integrand.log_weights(as_points(moved, state), fitter.given)[0].T - new_proposal
        )
        gain = new_proposal - log_proposal + heat[step] * (new_excess - excess) + log_reverse
        taken = np.log(generator.random(gain.shape)) < gain
        u = np.where(taken[:, None], moved, u)
        excess, log_proposal = (
            np.where(taken, new_excess, excess),
            np.where(taken, new_proposal, log_proposal),
        )
        log_weight += np.abs(heat[step + 1] - heat[step]) * excess
    # The generating draw's own likelihood stands for the posterior mean.
    return log_weight, start.log_likelihood[:, :1]


def _proposed(u: Array, main: Mixture, generator: np.random.Generator) -> tuple[Array, Array]:
    """Each chain tries one of two moves, at a random scale; with the log of reverse over forward.

    One turns about the main component, and suits a smooth posterior. The other redraws a few
    coordinates towards the prior, and suits switches, funnels and flat directions.
    """
    n_outer, dimension, chains = u.shape
    local = generator.random((n_outer, 1, chains)) < 0.5
    white = np.where(local, main.whitener[:, 0] @ (u - main.centre[:, 0, :, None]), u)
    size = np.exp(generator.uniform(np.log(0.1), 0, local.shape))
    few = generator.random(u.shape) < generator.choice([1.5, 4], local.shape) / dimension
    size = np.where(local, 0.7 * size, np.minimum(2 * size, 1) * few)
    turned = np.sqrt(1 - size**2) * white + size * generator.standard_normal(u.shape)
    moved = np.where(local, main.centre[:, 0, :, None] + main.root[:, 0] @ turned, turned)
    return moved, (np.square(turned) - np.square(white)).sum(axis=1) / 2
