"""The steps by which a proposal for the posterior is fitted again to its own weighted draws."""

import dataclasses

import numpy as np
import scipy

from boed import sampling
from boed.arrays import Array, shares
from boed.evidence.belief import Belief
from boed.evidence.experiment import Experiment
from boed.gaussians import Gaussians
from boed.sampling import Seed


def weighted(
    experiment: Experiment, belief: Belief, count: int, seed: Seed
) -> tuple[Array, Array, Array]:
    trial = Experiment(dataclasses.replace(experiment.setup, belief=belief), experiment.design)
    draws = trial.weighted(sampling.normals(seed, belief.dimension, count))
    return draws.z[..., 0], draws.state[:, 0], draws.log_weight[:, 0]


def effective_size(log_weight: Array) -> float:
    return float(1 / np.square(shares(log_weight)).sum()) if (log_weight > -np.inf).any() else 0.0


def tempered(log_weight: Array) -> Array:
    """Weights flattened until enough draws count to fit to."""
    wanted = min(len(log_weight) / 10, np.isfinite(log_weight).sum() / 2)
    if effective_size(log_weight) >= wanted:
        return shares(log_weight)
    power = scipy.optimize.brentq(
        lambda log: effective_size(np.exp(log) * log_weight) - wanted, -700, 0, xtol=0.05
    )
    return shares(np.exp(power) * log_weight)


def widened(fit: Gaussians, share: float) -> list[tuple[Array, Array, Array]]:
    """Two wider copies, which with the prior keep the weights bounded in the tails."""
    root = max(fit.means.shape[1], 1) ** 0.5
    return [
        (portion * share * fit.shares, fit.means, (1 + widening / root) * fit.roots)
        for portion, widening in ((0.8, 0.3), (0.18, 2))
    ]


def prior_part(dimension: int, n_states: int) -> tuple[Array, Array, Array]:
    return np.array([0.02 / n_states]), np.zeros((1, dimension)), np.eye(dimension)[None]


def mixed(parts: list[tuple[Array, Array, Array]]) -> Gaussians:
    portions, means, roots = (np.concatenate(each) for each in zip(*parts, strict=True))
    return Gaussians(portions / portions.sum(), means, roots)
