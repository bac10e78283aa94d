"""Log densities for huge counts and shapes, where the textbook formulas cancel to nothing.

Every gamma, beta, Dirichlet and count density is a product of Poisson terms, and each of those is
computed from its distance to its own peak (Loader 2000).
"""

import numpy as np
from scipy import special

from boed.arrays import Array

HUGE = 1e9  # below this, n log n is still exact to a few millionths of a nat


def is_huge(*arrays: Array) -> bool:
    return any(array.size and np.fmax.reduce(array, axis=None) > HUGE for array in arrays)


def log_poisson_at(count: Array, log_ratio: Array | float) -> Array:
    """The log Poisson term of a positive real `count` whose mean is `count * exp(log_ratio)`."""
    direct = special.gammaln(count + 1) - count * (np.log(count) - 1)
    remainder = np.where(count < 1e4, direct, np.log(2 * np.pi * count) / 2 + 1 / (12 * count))
    series = -np.square(log_ratio) / 2 * (1 + log_ratio / 3)
    fall = np.where(np.abs(log_ratio) < 1e-5, series, log_ratio - np.expm1(log_ratio))
    return count * fall - remainder


def log_poisson(count: Array, mean: Array) -> Array:
    return np.where(count == 0, -mean, log_poisson_at(count, np.log(mean / count)))


def log_gamma_term(shape: Array, log_value: Array) -> Array:
    """The log density of the log of a gamma variable with rate 1."""
    return np.log(shape) + log_poisson_at(shape, log_value - np.log(shape))
