"""Fitting a Gaussian to each of many log densities that are rough, where differences would fail.

This is Salimans and Knowles's (2013) method: draw from the present fit, and regress the log
density on a quadratic.
"""

import numpy as np

from boed.arrays import Array
from boed.evidence.climbing import Peaks
from boed.evidence.integrand import Integrand
from boed.evidence.mixture import as_points
from boed.evidence.targets import Given

_RIDGE = 1.0  # draws' worth of trust in the present fit
_LEAST_CURVATURE = 0.2  # of the present fit's, so that it widens by steps
_LEAST_PRECISION, _MOST_PRECISION = 0.7, 1e13  # the prior's is 1
_LONGEST_STEP = 4.0  # in the present fit's sds


def regressed(
    integrand: Integrand, given: Given, fit: Peaks, state: Array, generator: np.random.Generator
) -> Peaks:
    """The fit after one round, of two draws for each term of the quadratic."""
    n_outer, dimension = fit.centre.shape
    count = (dimension + 1) * (dimension + 2) + 8
    factor = np.linalg.cholesky(fit.precision)
    root = np.linalg.inv(factor).swapaxes(1, 2)
    white = generator.standard_normal((dimension, count // 2))
    white = np.hstack([white, -white])
    u = fit.centre[..., None] + root @ white
    heights = integrand.log_weights(as_points(u, state[:, None]), given)[0].T
    top = heights.max(axis=1, keepdims=True)
    drop = np.nan_to_num(top - heights, nan=np.inf, posinf=np.inf).clip(max=1e6)
    # Far below the peak a density is not quadratic, and matters little.
    weights = (1 + drop / dimension) ** -3.0
    weights /= weights.mean(axis=1, keepdims=True)
    first, second = np.triu_indices(dimension)
    terms = np.vstack([np.ones(white.shape[1]), white, white[first] * white[second]])
    ridge = _RIDGE * np.diag(np.arange(len(terms)) > 0)
    weighted = terms * weights[:, None]
    excess = np.square(white).sum(axis=0) / 2 - drop
    found = np.linalg.solve(weighted @ terms.T + ridge, weighted @ excess[..., None])[..., 0]
    integrand.experiment.meter.add(n_outer * len(terms) ** 2 * (count / 10 + len(terms) / 5))
    curvature = np.zeros((n_outer, dimension, dimension))
    curvature[:, first, second] = -found[:, 1 + dimension :]
    values, vectors = np.linalg.eigh(curvature + curvature.swapaxes(1, 2) + np.eye(dimension))
    values = values.clip(_LEAST_CURVATURE, None)
    step = vectors @ (found[:, None, 1 : 1 + dimension] @ vectors / values[:, None]).swapaxes(1, 2)
    step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / _LONGEST_STEP, 1)
    wide = factor @ vectors * np.sqrt(values)[:, None]
    moved = Peaks(fit.centre + (root @ step)[..., 0], wide @ wide.swapaxes(1, 2), top[:, 0])
    return moved.within(_LEAST_PRECISION, _MOST_PRECISION)
