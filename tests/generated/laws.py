"""Distributions of one variable, on scipy.stats. Arguments are columns: a row for each point."""

import itertools

import numpy as np
from scipy import special, stats


class Unresolved(Exception):
    """A draw is out of range, not representable in doubles, or too hard for the quadrature."""


# The cost of one value of a distribution function, where the normal's is 1.
_PRICES = {"t": 4, "gamma": 3, "poisson": 3, "beta": 5, "betaprime": 6, "binom": 3, "nbinom": 7}


class Law:
    low, high = -np.inf, np.inf  # limits of truncation or censoring
    name = None

    def at_score(self, z):
        """The quantile at the normal score `z`, from the tail in which it keeps its digits."""
        if self.discrete:
            return self.ppf(special.ndtr(np.clip(z, -7, 7)))
        tail = special.ndtr(-np.abs(z))
        return self._from_tail(z < 0, tail, tail)

    def _from_tail(self, lower, under, over):
        """Quantiles are slow, and scipy skips those of NaN."""
        under, over = np.where(lower, under, np.nan), np.where(lower, np.nan, over)
        return np.where(lower, self.ppf(under), self.isf(over))

    def masses(self, top):
        """Of the counts from 0 to `top`."""
        return np.exp(self.log_density(np.arange(top + 1.0)[None]))


class Plain(Law):
    def __init__(self, family, *arguments, **keywords):
        self.family, self.arguments, self.keywords = family, arguments, keywords
        self.name, self.price = family.name, _PRICES.get(family.name, 1)
        self.discrete = isinstance(family, stats.rv_discrete)

    def __getattr__(self, method):
        """As a frozen distribution, which takes a millisecond to make."""
        if method == "log_density":
            method = "logpmf" if self.discrete else "logpdf"
        return lambda *x: getattr(self.family, method)(*x, *self.arguments, **self.keywords)


class Beta(Plain):
    """scipy's survival function is ten times as slow as its distribution function."""

    def __init__(self, a, b):
        super().__init__(stats.beta, a, b)

    def sf(self, x):
        a, b = self.arguments
        small = x < 1e-4  # 1 - x would lose its digits
        exact = self.family.sf(np.where(small, x, np.nan), a, b)
        return np.where(small, exact, self.family.cdf(1 - x, b, a))


class Odds(Plain):
    """Of a beta variable, which keep their digits where it is near 1."""

    def __init__(self, a, b):
        super().__init__(stats.betaprime, a, b)

    def cdf(self, x):
        a, b = self.arguments
        x, small = np.maximum(x, 0), x < 1
        tail = special.betainc(
            np.where(small, a, b), np.where(small, b, a), np.minimum(x, 1) / (1 + x)
        )
        return np.where(small, tail, 1 - tail)


class Counts(Plain):
    """Poisson or binomial. Quantiles only place cells, limits and data, so they may be rough."""

    def _quantile(self, exact, q, z):
        mean, sd = self.mean(), self.std()
        vast = sd > 300  # scipy's quantiles are then slow, and at last NaN
        return np.where(vast, np.round(mean + sd * z), exact(np.where(vast, np.nan, q)))

    def ppf(self, q):
        return self._quantile(self.__getattr__("ppf"), q, special.ndtri(q))

    def isf(self, q):
        return self._quantile(self.__getattr__("isf"), q, -special.ndtri(q))


class Truncated(Law):
    def __init__(self, base, low, high):
        self.base, self.discrete, self.price = base, base.discrete, 2 * base.price + 1
        if self.discrete:
            low, high = np.ceil(low), np.floor(high)
        self.low, self.high = np.maximum(low, base.low), np.minimum(high, base.high)
        under = self.low - self.discrete
        self.below, self.above = base.cdf(under), base.sf(self.high)
        self.from_low, self.to_high = base.sf(under), base.cdf(self.high)
        self.upper = self.below > 0.5
        mass = np.where(self.upper, self.from_low - self.above, self.to_high - self.below)
        self.mass = np.where(mass > 1e-290, mass, np.nan)

    def cdf(self, x):
        part = np.where(self.upper, self.from_low - self.base.sf(x), self.base.cdf(x) - self.below)
        return np.clip(part / self.mass, 0, 1)

    def sf(self, x):
        lower = self.above > 0.5
        part = np.where(lower, self.to_high - self.base.cdf(x), self.base.sf(x) - self.above)
        return np.clip(part / self.mass, 0, 1)

    def _quantile(self, under, over):
        under, over = self.below + under * self.mass, self.above + over * self.mass
        x = self.base._from_tail(under < over, under, over)
        return np.clip(x, self.low, self.high)

    def ppf(self, q):
        return self._quantile(q, 1 - q)

    def isf(self, q):
        return self._quantile(1 - q, q)

    def log_density(self, x):
        inside = (x >= self.low) & (x <= self.high)
        return np.where(inside, self.base.log_density(x), -np.inf) - np.log(self.mass)


class Censored(Law):
    def __init__(self, base, low, high):
        self.base, self.discrete, self.price = base, base.discrete, base.price
        self.low, self.high = low, high

    def cdf(self, x):
        return np.where(x < self.low, 0, np.where(x >= self.high, 1, self.base.cdf(x)))

    def sf(self, x):
        return np.where(x < self.low, 1, np.where(x >= self.high, 0, self.base.sf(x)))

    def at_score(self, z):
        return np.clip(self.base.at_score(z), self.low, self.high)

    def log_density(self, x):
        inside = np.where((x > self.low) & (x < self.high), self.base.log_density(x), -np.inf)
        inside = np.where(x == self.low, np.log(self.base.cdf(self.low)), inside)
        return np.where(x == self.high, np.log(self.base.sf(self.high - self.discrete)), inside)


class Listed(Law):
    """Outcomes numbered from 0, with a column of `chances` for each."""

    discrete, price = True, 1

    def __init__(self, chances):
        self.chances = np.atleast_2d(chances)

    def _total(self, chosen, x):
        return sum(p[:, None] * chosen(k, x) for k, p in enumerate(self.chances.T))

    def cdf(self, x):
        return self._total(np.less_equal, x)

    def sf(self, x):
        return self._total(np.greater, x)

    def log_density(self, x):
        return np.log(self._total(np.equal, x))

    def ppf(self, q):
        return sum(1.0 * (c[:, None] < q) for c in self.chances.cumsum(1).T[:-1])

    def isf(self, q):
        return self.ppf(1 - q)


def columns(*values):
    return np.hstack(np.broadcast_arrays(*map(np.atleast_2d, values)))


def tallies(n, kinds):
    """Every way to share `n` among `kinds`, a row each."""
    firsts = itertools.product(range(n + 1), repeat=kinds - 1)
    return np.array([(*first, n - sum(first)) for first in firsts if sum(first) <= n])


def multinomial(n, chances):
    counts = tallies(n, chances.shape[1])
    ways = special.gammaln(n + 1) - special.gammaln(counts + 1).sum(1)
    return Listed(np.exp(ways + np.log(np.maximum(chances, 1e-300)) @ counts.T))
