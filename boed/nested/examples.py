"""The nests with known values from Rainforth et al. (2016, 2018)."""

import math

import numpy as np

from boed.nested.expectation import Level

_KERNEL = Level(
    lambda rng, n, y: rng.standard_normal(n),
    lambda y, z: math.sqrt(2 / math.pi) * np.exp(-2 * (y - z) ** 2),
)

ANALYTIC = [Level(lambda rng, n: rng.uniform(-1, 1, n), lambda y, mean: np.log(mean)), _KERNEL]
ANALYTIC_VALUE = math.log(2 / (5 * math.pi)) / 2 - 2 / 15

# The analytic nest without its logarithm.
LINEAR = [Level(ANALYTIC[0].sample, lambda y, mean: mean, linear=True), _KERNEL]
LINEAR_VALUE = math.erf(math.sqrt(2 / 5)) / 2

TWICE_NESTED = [
    Level(lambda rng, n: rng.random(n), lambda y0, mean: np.log(mean)),
    Level(
        lambda rng, n, y0: rng.standard_normal(n),
        lambda y0, y1, mean: np.exp(-(y0 - y1 - np.log(mean)) / 2),
    ),
    Level(
        lambda rng, n, y0, y1: rng.standard_normal(n), lambda y0, y1, y2: np.exp(y2 - (y0 + y1) / 2)
    ),
]
TWICE_NESTED_VALUE = -3 / 32
