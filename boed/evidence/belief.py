"""What is known before the experiment, as a source of weighted draws."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from boed import sampling
from boed.arrays import Array, log_sum_exp, spans
from boed.distributions.base import LOG_ROOT_TWO_PI
from boed.gaussians import Gaussians
from boed.model.graph import Model

_WIDENING = 1.4  # the second moment of the weights that is spent on reaching the tails
_MOST_ELEMENTS = 2**18  # of components' offsets at once, which then stay in a cache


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
        z, order = np.empty(spread.shape), np.argsort(component, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(component[order])) + 1):
            k = component[members[0]]
            z[:, members] = (
                self.fitted.means[k, :, None] + self.fitted.roots[k] @ spread[:, members]
            )
        state = self.states[component]
        log_density = [log_sum_exp(parts) for _, parts in self.log_parts(z, state)]
        return z, state, log_standard_normal(z) - np.concatenate(log_density)

    def log_parts(self, z: Array, state: Array) -> Iterator[tuple[slice, Array]]:
        """Each component's weighted density, `(components, draws)`, some draws at a time."""
        assert self.fitted is not None and self.states is not None
        for part in spans(len(state), max(_MOST_ELEMENTS // (self.fitted.means.size + 1), 256)):
            parts = self.fitted.log_parts(z[:, part].T)
            yield part, np.where(self.states[:, None] == state[part], parts, -np.inf)

    @property
    def cost(self) -> float:
        """Of one draw."""
        return 0.0 if self.fitted is None else len(self.fitted.shares) * (8.0 + 2 * len(self.mean))

    def conditional(self, free: list[int], held: list[int]) -> tuple[Array, Array, Array]:
        """A Gaussian for the free coordinates given the held: offset, slope and Cholesky factor."""
        cross = self.covariance[np.ix_(free, held)]
        slope = np.linalg.solve(self.covariance[np.ix_(held, held)], cross.T).T
        rest = self.covariance[np.ix_(free, free)] - slope @ cross.T
        return self.mean[free] - slope @ self.mean[held], slope, np.linalg.cholesky(rest)
