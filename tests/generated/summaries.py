"""Sufficient statistics, which keep many repeated readings to a few dimensions."""

import numpy as np
from scipy import stats

from .laws import Counts, Listed, Odds, Plain, Unresolved, multinomial

_MOST_APART = 3  # readings that can be integrated over one by one
_MOST_KINDS = 4  # of count, for their tallies to be listed


def _normal(n, roles, mean, sd):
    """The mean and the sum of squares."""
    if "location" not in roles:
        return [Plain(stats.gamma, n / 2, 0, sd**2)]
    return [Plain(stats.norm, mean, sd / np.sqrt(n))] + [
        Plain(stats.gamma, (n - 1) / 2, 0, sd**2)
    ] * ("scale" in roles)


# By scipy's name: the roles that parameters may have, and the statistics' laws.
_SUMMARIES = {
    "norm": ({"location", "scale"}, _normal),
    "lognorm": ({"location", "scale"}, lambda n, roles, s, _, m: _normal(n, roles, np.log(m), s)),
    "halfnorm": ({"scale"}, lambda n, roles, _, sd: _normal(n, roles, 0, sd)),
    "laplace": ({"scale"}, lambda n, roles, _, scale: [Plain(stats.gamma, n, 0, scale)]),
    "gamma": ({"scale"}, lambda n, roles, k, _, scale: [Plain(stats.gamma, n * k, 0, scale)]),
    "poisson": ({"scale"}, lambda n, roles, rate: [Counts(stats.poisson, n * rate)]),
    "binom": ({"chance"}, lambda n, roles, trials, p: [Counts(stats.binom, n * trials, p)]),
    "nbinom": ({"scale"}, lambda n, roles, r, p: [Plain(stats.nbinom, n * r, p)]),
}


def summary(law, n, roles):
    """The laws of independent statistics that teach what `n` readings from `law` do."""
    if law.name == "beta":
        law = Odds(*law.arguments)
    if n <= 1:
        return [law] * n
    allowed, statistics = _SUMMARIES.get(law.name, (set(), None))
    if roles <= allowed:
        return statistics(n, roles, *law.arguments)
    if n <= _MOST_APART:
        return [law] * n
    if isinstance(law, Listed) and n <= 40:
        return [multinomial(n, law.chances)]
    if law.discrete and law.high - (low := max(law.low, 0)) < _MOST_KINDS and n <= 12:
        return [multinomial(n, law.masses(law.high)[:, int(low) :])]
    raise Unresolved("no sufficient statistic")
