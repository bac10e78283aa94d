"""Families of counts."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from boed.arrays import Array, Shape, own_shape, varies
from boed.distributions.base import (
    ONE,
    Costs,
    Distribution,
    MatrixForm,
    Rule,
    Score,
    counting,
    positive,
    within,
)
from boed.distributions.quantiles import beta_tail, count_quantile
from boed.distributions.stirling import is_huge, log_poisson
from boed.errors import InputError

_ROUNDING = 1e-9
_TINY = 1e-12


def _is_count(x: Array) -> Array:
    return (x >= 0) & (x == np.floor(x))


def _log_factorial(x: Array) -> Array:
    """Infinite where `x` is no count, which gives such a value no probability."""
    return np.where(_is_count(x), special.gammaln(x + 1), np.inf)


def _searched(counts: Distribution, cost: float) -> float:
    """The cost of a draw, unless all draws share one distribution and are looked up."""
    return cost if any(array.size > 1 for array in counts.arrays()) else 30


def probability(value: Array) -> Array:
    """Forgive rounding just outside [0, 1], and leave real mistakes for the rules to find."""
    if value.size and value.min() >= 0 and value.max() <= 1:
        return value
    clipped = np.clip(value, 0, 1)
    return np.where(np.abs(value - clipped) < _ROUNDING, clipped, value)


@dataclass(frozen=True, eq=False)
class Binomial(Distribution):
    """With `n` of 1, the Bernoulli."""

    discrete = True
    n: Array
    p: Array

    @property
    def costs(self) -> Costs:
        return Costs(15, 8, 350) if (self.n == 1).all() else Costs(_searched(self, 900), 25, 350)

    def rules(self) -> list[Rule]:
        in_range = (self.p >= 0) & (self.p <= 1)
        return [counting("n", self.n), Rule("p", self.p, in_range, "between 0 and 1")]

    def from_normal(self, z: Array) -> Array:
        if (self.n == 1).all():
            return (special.ndtr(-z) < self.p) * self.n
        mean = self.n * self.p
        cumulants = mean, mean * (1 - self.p), 1 - 2 * self.p
        return count_quantile(z, cumulants, _binomial_tail, self.n, self.p)

    def log_prob(self, x: Array) -> Array:
        if (self.n == 1).all():
            chance = np.where(x == 1, self.p, 1 - self.p) * self.n
            return within((x == 0) | (x == 1), np.log(np.where(chance > 1, np.nan, chance)))
        failures = self.n - x
        if is_huge(self.n):
            both = log_poisson(x, self.n * self.p) + log_poisson(failures, self.n * (1 - self.p))
            return within(_is_count(x) & (failures >= 0), both - log_poisson(self.n, self.n))
        ways = special.gammaln(self.n + 1) - _log_factorial(x) - _log_factorial(failures)
        pairs = (x, np.log(self.p)), (np.maximum(failures, 0), np.log1p(-self.p))
        return ways + sum(np.where(count == 0, 0, count * log) for count, log in pairs)

    def matrix_form(self, x: Array) -> MatrixForm | None:
        if self.n.shape[-2] > 1 or is_huge(self.n):
            return None
        ways = special.gammaln(self.n + 1) - _log_factorial(x) - _log_factorial(self.n - x)
        return [(x, np.log(self.p)), (self.n - x, np.log1p(-self.p)), (ways, ONE)]

    def log_cdf(self, x: Array) -> Array:
        return np.log(_binomial_tail(np.floor(x), False, self.n, self.p))

    def log_sf(self, x: Array) -> Array:
        return np.log(_binomial_tail(np.floor(x), True, self.n, self.p))

    def coordinates(self, x: Array) -> list[Array]:
        return [special.logit(np.clip(self.p, 1e-300, 1 - 2**-53))]

    def scores(self, x: Array) -> list[Score]:
        mean = self.n * self.p
        return [Score(x - mean, mean * (1 - self.p))]

    def largest(self) -> Array:
        return self.n


def _binomial_tail(k: Array, upper: bool, n: Array, p: Array) -> Array:
    a, b = np.maximum(k + 1, 1), np.maximum(n - k, 1)
    inside = beta_tail(a, b, p, 1 - p) if upper else beta_tail(b, a, 1 - p, p)
    return np.where(k < 0, upper, np.where(k >= n, not upper, inside))


def _poisson_tail(k: Array, upper: bool, rate: Array) -> Array:
    return np.where(
        k < 0, upper, (special.pdtrc if upper else special.pdtr)(k.clip(0, 1e300), rate)
    )


def _negative_binomial_tail(k: Array, upper: bool, mean: Array, size: Array) -> Array:
    a, p, q = k.clip(0, 1e300) + 1, mean / (mean + size), size / (mean + size)
    inside = beta_tail(a, size, p, q) if upper else beta_tail(size, a, q, p)
    return np.where(k < 0, upper, np.where(k == np.inf, not upper, inside))


@dataclass(frozen=True, eq=False)
class Poisson(Distribution):
    discrete = True
    rate: Array

    @property
    def costs(self) -> Costs:
        return Costs(_searched(self, 400), 12, 150)

    def rules(self) -> list[Rule]:
        return [Rule("rate", self.rate, (self.rate >= 0) & (self.rate < np.inf), "0 or more")]

    def from_normal(self, z: Array) -> Array:
        return count_quantile(z, (self.rate, self.rate, ONE), _poisson_tail, self.rate)

    def log_prob(self, x: Array) -> Array:
        if is_huge(x):
            return within(_is_count(x), log_poisson(x, self.rate))
        return super().log_prob(x)

    def matrix_form(self, x: Array) -> MatrixForm | None:
        if is_huge(x):
            return None
        return [(x, np.log(self.rate)), (ONE, -self.rate), (-_log_factorial(x), ONE)]

    def log_cdf(self, x: Array) -> Array:
        return np.log(_poisson_tail(np.floor(x), False, self.rate))

    def log_sf(self, x: Array) -> Array:
        return np.log(_poisson_tail(np.floor(x), True, self.rate))

    def coordinates(self, x: Array) -> list[Array]:
        return [np.log(np.maximum(self.rate, 1e-300))]

    def scores(self, x: Array) -> list[Score]:
        return [Score(x - self.rate, self.rate)]


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Distribution):
    discrete = True
    mean: Array
    dispersion: Array

    @property
    def costs(self) -> Costs:
        return Costs(_searched(self, 1500), 50, 400)

    def rules(self) -> list[Rule]:
        usable = (self.mean >= 0) & (self.mean < np.inf)
        return [
            Rule("mean", self.mean, usable, "0 or more"),
            positive("dispersion", self.dispersion),
        ]

    def from_normal(self, z: Array) -> Array:
        excess = self.mean / self.dispersion
        cumulants = self.mean, self.mean * (1 + excess), 1 + 2 * excess
        return count_quantile(z, cumulants, _negative_binomial_tail, self.mean, self.dispersion)

    def _pairs(self, x: Array) -> MatrixForm:
        size = self.dispersion
        ways = special.gammaln(np.abs(x) + size) - special.gammaln(size) - _log_factorial(x)
        log_odds = np.log(self.mean / (self.mean + size))
        return [(x, log_odds), (ONE, -size * np.log1p(self.mean / size)), (ways, ONE)]

    def log_prob(self, x: Array) -> Array:
        size = self.dispersion
        if is_huge(x, size):
            scale = (size + x) / (size + self.mean)
            both = log_poisson(x, scale * self.mean) + log_poisson(size, scale * size)
            return within(_is_count(x), both - log_poisson(size + x, size + x) - np.log1p(x / size))
        (_, log_odds), (_, rest), (ways, _) = self._pairs(x)
        return np.where(x == 0, 0, x * log_odds) + rest + ways

    def matrix_form(self, x: Array) -> MatrixForm | None:
        return None if varies(self.dispersion) or is_huge(x, self.dispersion) else self._pairs(x)

    def log_cdf(self, x: Array) -> Array:
        return np.log(_negative_binomial_tail(np.floor(x), False, self.mean, self.dispersion))

    def log_sf(self, x: Array) -> Array:
        return np.log(_negative_binomial_tail(np.floor(x), True, self.mean, self.dispersion))

    def coordinates(self, x: Array) -> list[Array]:
        return [np.log(np.maximum(self.mean, 1e-300)), np.log(self.dispersion)]

    def scores(self, x: Array) -> list[Score]:
        mean, size = self.mean, self.dispersion
        share = size / (mean + size)
        slope = special.digamma(x + size) - special.digamma(size) + np.log(share)
        return [
            Score((x - mean) * share, mean * share),
            # The information in the dispersion has no closed form; this is its normal limit.
            Score(size * slope + (mean - x) * share, (1 - share) ** 2 / 2),
        ]


def simplex_rules(probs: Array) -> list[Rule]:
    if not own_shape(probs):
        raise InputError("probs must be a list of probabilities")
    sums = probs.sum(axis=-3)
    return [
        Rule("probs", probs, probs >= 0, "0 or more"),
        Rule("the sum of probs", sums, np.abs(sums - 1) < 1e-6, "1"),
    ]


@dataclass(frozen=True, eq=False)
class Categorical(Distribution):
    """The categories run along the last own axis of `probs`."""

    discrete = True
    has_category_axis = True
    probs: Array

    @property
    def shape(self) -> Shape:
        return own_shape(self.probs)[:-1]

    def rules(self) -> list[Rule]:
        return simplex_rules(self.probs)

    def from_normal(self, z: Array) -> Array:
        edges = np.cumsum(self.probs, axis=-3)[..., :-1, :, :]
        return (special.ndtr(z)[..., None, :, :] > edges).sum(axis=-3, dtype=float)

    def _labels(self) -> Array:
        return np.arange(self.probs.shape[-3])[:, None, None]

    def _mass(self, chosen: Array) -> Array:
        return (chosen * self.probs).sum(axis=-3)

    def log_prob(self, x: Array) -> Array:
        return np.log(self._mass(x[..., None, :, :] == self._labels()))

    def matrix_form(self, x: Array) -> MatrixForm:
        logs = np.moveaxis(np.log(self.probs), -3, 0)
        support = within(_is_count(x) & (x < len(logs)), 0 * ONE)
        return [*(((x == label) * 1.0, log) for label, log in enumerate(logs)), (support, ONE)]

    def log_cdf(self, x: Array) -> Array:
        return np.log(self._mass(self._labels() <= x[..., None, :, :]))

    def log_sf(self, x: Array) -> Array:
        return np.log(self._mass(self._labels() > x[..., None, :, :]))

    def coordinates(self, x: Array) -> list[Array]:
        return list(np.moveaxis(np.log(np.maximum(self.probs, _TINY)), -3, 0))

    def scores(self, x: Array) -> list[Score]:
        chances = np.moveaxis(self.probs, -3, 0)
        return [Score((x == label) - chance, chance) for label, chance in enumerate(chances)]

    def largest(self) -> Array:
        return ONE * (self.probs.shape[-3] - 1)


@dataclass(frozen=True, eq=False)
class Exactly(Distribution):
    """All the mass on one value: how a discrete target is observed.

    Where the value moves with continuous parameters, climbing cannot follow it and ignores it.
    """

    discrete = True
    value: Array
    steers: bool

    def log_prob(self, x: Array) -> Array:
        return np.where(x == self.value, 0.0, -np.inf)

    def guide(self, x: Array) -> Array:
        return self.log_prob(x) if self.steers else 0 * ONE

    def coordinates(self, x: Array) -> list[Array]:
        return []

    def scores(self, x: Array) -> list[Score]:
        return []
