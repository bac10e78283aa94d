"""What is known before the experiment, as a source of weighted draws."""

import uuid
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from boed import sampling
from boed.arrays import Array, log_sum_exp
from boed.distributions.base import LOG_ROOT_TWO_PI
from boed.gaussians import Gaussians
from boed.model.graph import Model

_WIDENING = 1.4  # the second moment of the weights that is spent on reaching the tails


def log_standard_normal(z: Array) -> Array:
    """Summed over the first axis."""
    return -0.5 * np.einsum("d...,d...->...", z, z) - len(z) * LOG_ROOT_TWO_PI


def _chosen(shares: Array, point: Array) -> Array:
    return np.minimum(np.searchsorted(np.cumsum(shares), special.ndtr(point)), len(shares) - 1)


@dataclass(frozen=True, eq=False)
class Belief:
    """A proposal: the prior with its tails and rare states oversampled, or a fit to a posterior.

    `mean` and `covariance` summarise it in the normal coordinates. A fitted proposal has one of
    `states` for each component of `fitted`.
    """

    chances: Array
    mean: Array
    covariance: Array
    fitted: Gaussians | None = None
    states: Array | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def prior(cls, model: Model) -> "Belief":
        return cls(model.state_chances, np.zeros(model.dimension), np.eye(model.dimension))

    @property
    def dimension(self) -> int:
        """Coordinates that a draw takes: one more than `z` has, if something must be chosen."""
        return len(self.mean) + (self.fitted is not None or len(self.chances) > 1)

    def propose(self, points: Array, widen: bool = True) -> tuple[Array, Array, Array]:
        """Normal points `(dimension, n)` to `z`, states, and the log of base measure over proposal.

        The base measure is standard normal in `z`, and counts states.
        """
        spread = points[len(points) - len(self.mean) :]
        if self.fitted is None or self.states is None:
            z, log_ratio = sampling.widen(spread, _WIDENING if widen else 1)
            shares = np.sqrt(self.chances) if widen else self.chances
            shares = shares / shares.sum()
            state = _chosen(shares, points[0]) if len(shares) > 1 else np.zeros(z.shape[1], int)
            return z, state, log_ratio - np.log(shares[state])
        component = _chosen(self.fitted.shares, points[0])
        z = np.empty(spread.shape)
        for k in np.unique(component):
            members = component == k
            z[:, members] = (
                self.fitted.means[k, :, None] + self.fitted.roots[k] @ spread[:, members]
            )
        state = self.states[component]
        parts = np.where(self.states[:, None] == state, self.fitted.log_parts(z.T), -np.inf)
        return z, state, log_standard_normal(z) - log_sum_exp(parts)

    def conditional(self, free: list[int], held: list[int]) -> tuple[Array, Array, Array]:
        """A Gaussian for the free coordinates given the held: offset, slope and Cholesky factor."""
        cross = self.covariance[np.ix_(free, held)]
        slope = np.linalg.solve(self.covariance[np.ix_(held, held)], cross.T).T
        rest = self.covariance[np.ix_(free, free)] - slope @ cross.T
        return self.mean[free] - slope @ self.mean[held], slope, np.linalg.cholesky(rest)
