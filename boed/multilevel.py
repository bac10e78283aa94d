"""Antithetic multilevel Monte Carlo for nested expectations (Giles 2015; Goda et al. 2020).

Level `l` uses `first * 2**l` inner draws. Its correction is the estimate from all of them, less the
mean of the estimates from each half. The corrections' means telescope to the limit of infinitely
many inner draws, and their variance falls about fourfold a level, so deep levels need few outer
draws.
"""

import math
from collections.abc import Callable

import numpy as np

from boed.arrays import Array

THINNING = 2**-1.5  # of the outer draws from one level to the next: the best for these rates


def antithetic(estimate: Callable[[slice], Array], count: int) -> Array:
    """A level's correction, given the estimate from any run of its `count` inner draws."""
    halves = estimate(slice(count // 2)), estimate(slice(count // 2, count))
    return estimate(slice(count)) - (halves[0] + halves[1]) / 2


def truncated_counts(n_outer: int, levels: int, least: int = 2) -> list[tuple[int, float]]:
    """For levels 1 to `levels`: how many outer draws to take, and the weight of each."""
    counts = [max(math.ceil(n_outer * THINNING**level), least) for level in range(1, levels + 1)]
    return [(count, 1 / count) for count in counts]


def randomised_counts(n_outer: int, generator: np.random.Generator) -> list[tuple[int, float]]:
    """Counts that thin at random with no last level, which removes the bias (Rhee and Glynn 2015).

    The variance is finite only if that of the corrections falls faster than the counts do.
    """
    counts: list[tuple[int, float]] = []
    count = n_outer
    while count := int(generator.binomial(count, THINNING)):
        counts.append((count, 1 / (n_outer * THINNING ** (len(counts) + 1))))
    return counts
