"""A mixture of Gaussians fitted to weighted points, which scikit-learn's cannot take."""

from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, log_sum_exp, shares
from boed.sampling import Seed


@dataclass(frozen=True, eq=False)
class Gaussians:
    """`means` is `(components, dimension)`; `roots` holds the covariances' Cholesky factors."""

    shares: Array
    means: Array
    roots: Array
    criterion: float = np.inf  # BIC

    def log_parts(self, points: Array) -> Array:
        """Each component's weighted log density at `(n, dimension)` points: `(components, n)`."""
        white = (points - self.means[:, None]) @ np.linalg.inv(self.roots).swapaxes(1, 2)
        log_volume = np.log(np.diagonal(self.roots, axis1=1, axis2=2) * np.sqrt(2 * np.pi)).sum(1)
        return (np.log(self.shares) - log_volume)[:, None] - np.einsum(
            "knd,knd->kn", white, white
        ) / 2


def fit_gaussians(points: Array, weights: Array, most: int, seed: Seed) -> Gaussians:
    """Add components while BIC improves. `weights` sum to one."""
    effective = 1 / np.square(weights).sum()
    best = _expectation_maximisation(points, weights, np.ones((1, len(points))))
    white = np.linalg.solve(best.roots[0], (points - best.means[0]).T).T
    generator, misses = seed.generator(), 0
    for count in range(2, most + 1):
        if effective < 5 * count * (points.shape[1] + 1) or misses == 2:
            break
        starts = [_scattered(white, weights, count, generator)]
        starts += [] if misses else [_split(best, points, weights)]
        fits = (_expectation_maximisation(points, weights, start) for start in starts)
        fit = min(fits, key=lambda fit: fit.criterion)
        best, misses = (fit, 0) if fit.criterion < best.criterion else (best, misses + 1)
    return best


def refitted(fit: Gaussians, points: Array, weights: Array) -> Gaussians:
    """The same components, moved to suit other points."""
    return _expectation_maximisation(points, weights, shares(fit.log_parts(points)))


def _scattered(white: Array, weights: Array, count: int, generator: np.random.Generator) -> Array:
    """Memberships about random centres, spread out as k-means++ does."""
    centres = white[[generator.choice(len(white), p=weights)]]
    while len(centres) < count:
        pull = weights * np.square(white - centres[:, None]).sum(axis=2).min(axis=0) + 1e-300
        centres = np.vstack([centres, white[generator.choice(len(white), p=pull / pull.sum())]])
    nearest = np.square(white - centres[:, None]).sum(axis=2).argmin(axis=0)
    return 1.0 * (nearest == np.arange(count)[:, None])


def _split(fit: Gaussians, points: Array, weights: Array) -> Array:
    """Memberships with one component cut in two, where its points look most like two modes.

    That is where kurtosis less squared skewness is least: 3 for a normal, 1 for two points.
    """
    membership, options = shares(fit.log_parts(points)), []
    for k, (mean, root) in enumerate(zip(fit.means, fit.roots, strict=True)):
        mass = membership[k] * weights / max(membership[k] @ weights, 1e-300)
        white = np.linalg.solve(root, (points - mean).T)
        fourth = (white * mass * np.square(white).sum(axis=0)) @ white.T
        along = np.vstack([root, np.linalg.eigh(fourth)[1].T]) @ white
        square = along * along
        spread = square @ mass + 1e-300
        shape = (square * square) @ mass / spread**2 - ((square * along) @ mass) ** 2 / spread**3
        best = np.nan_to_num(shape, nan=np.inf).argmin()
        options.append(((shape[best] - 3) * np.sqrt(fit.shares[k]), k, along[best] > 0))
    _, k, side = min(options, key=lambda option: option[0])
    halves = [membership[k] * side, membership[k] * ~side]
    return np.vstack([np.delete(membership, k, axis=0), *halves])


def _expectation_maximisation(points: Array, weights: Array, membership: Array) -> Gaussians:
    effective, dimension = 1 / np.square(weights).sum(), points.shape[1]
    spread = np.average(np.square(points - weights @ points), axis=0, weights=weights)
    ridge = np.diag(1e-12 * spread + 1e-300)
    previous = -np.inf
    for _ in range(100):
        mass = membership * weights
        portions = mass.sum(axis=1) + 1e-300
        means = mass @ points / portions[:, None]
        offsets = points - means[:, None]
        scatter = (offsets * mass[:, :, None]).swapaxes(1, 2) @ offsets
        # One borrowed point keeps a component from collapsing onto a few rows.
        covariances = (scatter + scatter.sum(axis=0) / effective) / (portions + 1 / effective)[
            :, None, None
        ]
        fit = Gaussians(portions, means, np.linalg.cholesky(covariances + ridge))
        parts = fit.log_parts(points)
        density = log_sum_exp(parts)
        membership, fitness = np.exp(parts - density), effective * float(weights @ density)
        if len(portions) == 1 or fitness - previous < 1e-4 * effective:
            break
        previous = fitness
    free = len(portions) * (dimension + 1) * (dimension + 2) / 2
    return Gaussians(fit.shares, fit.means, fit.roots, free * np.log(effective) - 2 * fitness)
