"""A mixture of Gaussians for each pattern of atoms in the rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from boed.arrays import Array
from boed.gaussians import Gaussians, fit_gaussians, refitted
from boed.model.empirical.columns import thinned
from boed.model.empirical.scales import Scale, best_scale, scales
from boed.model.graph import MOST_STATES
from boed.sampling import Seed

_SEARCHED_ROWS = 4_000
_MOST_COMPONENTS = 16
_LEAST_PRICE = 6  # of a parameter; BIC's own would let each of many small groups fit its noise


@dataclass(frozen=True, eq=False)
class Mixture:
    """Over the columns that have `scales`. `patterns` says which each component belongs to."""

    scales: Mapping[str, Scale]
    gaussians: Gaussians
    patterns: Array


def fit_mixture(table: Mapping[str, Array], weights: Array, pattern: Array) -> Mixture:
    """`table` has NaN where a row is at an atom. The criterion is on the table's own scale."""
    known = {name: ~np.isnan(values) for name, values in table.items()}
    chosen = {name: best_scale(table[name][at], weights[at]) for name, at in known.items()}
    # What suits each margin best can bend what is straight on the plain scales, or a sampler's.
    plain = {name: scales(table[name][at])[0] for name, at in known.items()}
    usual = {name: _unconstrained(table[name][at], plain[name]) for name, at in known.items()}
    options = [chosen]
    for option in (plain, usual) if len(table) > 1 else ():
        options += [] if option in options else [option]
    options.sort(key=lambda each: _on_scales(table, each, weights, pattern, 1).gaussians.criterion)
    fits = [_on_scales(table, options[0], weights, pattern, _MOST_COMPONENTS)]
    if len(fits[0].patterns) > pattern.max() + 1:  # one Gaussian was then no guide
        others = (option for option in options[1:] if option in (chosen, plain))
        fits += [_on_scales(table, each, weights, pattern, _MOST_COMPONENTS) for each in others]
    return min(fits, key=lambda fit: fit.gaussians.criterion)


def _unconstrained(values: Array, plain: Scale) -> Scale:
    if values.min() <= 0:
        return plain
    return Scale("logit", 0.0, 1.0) if values.max() < 1 else Scale("above", 0.0)


def _on_scales(
    table: Mapping[str, Array],
    chosen: Mapping[str, Scale],
    weights: Array,
    pattern: Array,
    most: int,
) -> Mixture:
    freed = [chosen[name].free(values) for name, values in table.items()]
    points = np.stack([free for free, _ in freed], axis=1)
    known, effective = ~np.isnan(points), 1 / np.square(weights).sum()
    log_slope = np.where(known, np.stack([slope for _, slope in freed], axis=1), 0).sum(axis=1)
    masses = np.bincount(pattern, weights)
    most = int(np.clip(MOST_STATES // len(masses), 1, most))
    pooled = _pooled(points, known, weights) if len(masses) > 1 else None
    shares, means, roots, criterion = [], [], [], -2 * effective * float(weights @ log_slope)
    for number, mass in enumerate(masses):
        members = np.flatnonzero(pattern == number)
        free = np.flatnonzero(known[members[0]])
        fit = _group(points[np.ix_(members, free)], weights[members] / mass, most, pooled, free)
        shares.append(mass * fit.shares)
        means.append(np.zeros((len(fit.shares), len(table))))
        roots.append(np.zeros((len(fit.shares), len(table), len(table))))
        means[-1][:, free], roots[-1][:, free[:, None], free] = fit.means, fit.roots
        # A group counts by its weight, as the slopes do, and not by its own number of rows.
        criterion += fit.criterion * effective * np.square(weights[members]).sum() / mass
    whole = Gaussians(np.concatenate(shares), np.vstack(means), np.vstack(roots), criterion)
    return Mixture(chosen, whole, np.repeat(np.arange(len(masses)), [len(s) for s in shares]))


def _pooled(points: Array, known: Array, weights: Array) -> tuple[Array, Array]:
    """Mean and covariance over all patterns. Gaps weaken the correlations, but keep it definite."""
    masses = weights @ known
    mean = weights @ np.where(known, points, 0) / masses
    offsets = np.where(known, points - mean, 0) / np.sqrt(masses)
    covariance = (offsets.T * weights) @ offsets
    return mean, covariance + np.diag(1e-12 * np.diag(covariance) + 1e-300)


def _group(
    points: Array, weights: Array, most: int, pooled: tuple[Array, Array] | None, free: Array
) -> Gaussians:
    """One pattern's own mixture, or the pooled covariance if its rows do not call for more."""
    effective, fits = 1 / np.square(weights).sum(), []
    if not free.size:
        return Gaussians(np.ones(1), np.zeros((1, 0)), np.zeros((1, 0, 0)), 0.0)
    if pooled is None or effective > 2 * len(free) + 2:
        rows, shares = thinned(weights, _SEARCHED_ROWS)
        fit = fit_gaussians(points[rows], shares, most, Seed(0))
        fits.append(refitted(fit, points, weights) if len(rows) < len(points) else fit)
    if pooled is not None:
        root = np.linalg.cholesky(pooled[1][np.ix_(free, free)])[None]
        for mean, fitted in ((pooled[0][free], 0), (weights @ points, len(free))):
            fitness = weights @ Gaussians(np.ones(1), mean[None], root).log_parts(points)[0]
            criterion = fitted * max(np.log(effective), _LEAST_PRICE) - 2 * effective * fitness
            fits.append(Gaussians(np.ones(1), mean[None], root, criterion))
    return min(fits, key=lambda fit: fit.criterion)
