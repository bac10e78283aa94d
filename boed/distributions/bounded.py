"""Positive variables and proportions, each as a map from a family on the whole line.

A gamma with a small shape, or a beta near 1, has values that no double can hold. Their logs and
logits can be held, so that is where readings are simulated and scored.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from boed.arrays import Array
from boed.distributions.base import (
    ONE,
    Costs,
    Distribution,
    MatrixForm,
    Rule,
    Score,
    positive,
    within,
)
from boed.distributions.quantiles import beta_tail, by_tail, tabulated
from boed.distributions.stirling import HUGE, is_huge, log_gamma_term

SMALLEST = 1e-300  # values stop short of 0, so that their logs stay in the matrix form
_POWER_LAW = -40.0  # below this log, a lower tail is a power of the value to a double's precision


@dataclass(frozen=True, eq=False)
class _Mapped(Distribution):
    """An increasing function of `base`."""

    base: Distribution

    def unbounded(self) -> Distribution:
        return self.base

    def _log_slope(self, u: Array) -> Array:
        """Of the value, against the unbounded one."""
        raise NotImplementedError

    def rules(self) -> list[Rule]:
        return self.base.rules()

    def log_prob(self, x: Array) -> Array:
        u = self.unbounded_value(x)
        return within(~np.isinf(u), self.base.log_prob(u) - self._log_slope(u))

    def matrix_form(self, x: Array) -> MatrixForm | None:
        pairs = self.base.matrix_form(u := self.unbounded_value(x))
        return [*pairs, (-self._log_slope(u), ONE)] if pairs and np.isfinite(u).all() else None

    def guide(self, x: Array) -> Array:
        u = self.unbounded_value(x)
        return within(~np.isinf(u), self.base.guide(u) - self._log_slope(u))

    def log_cdf(self, x: Array) -> Array:
        return self.base.log_cdf(self.unbounded_value(x))

    def log_sf(self, x: Array) -> Array:
        return self.base.log_sf(self.unbounded_value(x))

    def coordinates(self, x: Array) -> list[Array] | None:
        return self.base.coordinates(self.unbounded_value(x))

    def scores(self, x: Array) -> list[Score]:
        return self.base.scores(self.unbounded_value(x))


class _Positive(_Mapped):
    def from_normal(self, z: Array) -> Array:
        return np.maximum(np.exp(self.base.from_normal(z)), SMALLEST)

    def unbounded_value(self, x: Array) -> Array:
        return np.log(np.maximum(x, 0))

    def _log_slope(self, u: Array) -> Array:
        return u


class Exponentiated(_Positive):
    """The lognormal and the loguniform."""

    def rules(self) -> list[Rule]:
        return [rule._replace(argument=f"{rule.argument} of the log") for rule in self.base.rules()]


class Gamma(_Positive):
    base: "LogGamma"

    @classmethod
    def of(cls, shape: Array, rate: Array) -> "Gamma":
        return cls(LogGamma(shape, rate))

    def unbounded_value(self, x: Array) -> Array:
        """An exponential has a density at 0, which is that just above it."""
        at_zero = (x == 0) & (self.base.concentration == 1).all()
        return super().unbounded_value(np.where(at_zero, SMALLEST, x))


class Beta(_Mapped):
    @classmethod
    def of(cls, a: Array, b: Array) -> "Beta":
        return cls(LogitBeta(a, b))

    def from_normal(self, z: Array) -> Array:
        return np.clip(special.expit(self.base.from_normal(z)), SMALLEST, 1 - 2**-53)

    def unbounded_value(self, x: Array) -> Array:
        return special.logit(np.clip(x, 0, 1))

    def _log_slope(self, u: Array) -> Array:
        return special.log_expit(u) + special.log_expit(-u)


@dataclass(frozen=True, eq=False)
class LogGamma(Distribution):
    concentration: Array
    rate: Array

    @property
    def costs(self) -> Costs:
        return Costs(*((1500, 30) if self.concentration.size > 1 else (20, 8)), 200)

    def rules(self) -> list[Rule]:
        return [positive("shape", self.concentration), positive("rate", self.rate)]

    def from_normal(self, z: Array) -> Array:
        return tabulated(log_gamma_quantile, z, self.concentration) - np.log(self.rate)

    def log_prob(self, x: Array) -> Array:
        if is_huge(self.concentration):
            return log_gamma_term(self.concentration, x + np.log(self.rate))
        return super().log_prob(x)

    def matrix_form(self, x: Array) -> MatrixForm | None:
        if is_huge(self.concentration):
            return None
        rest = self.concentration * np.log(self.rate) - special.gammaln(self.concentration)
        return [(x, self.concentration), (np.exp(x), -self.rate), (ONE, rest)]

    def _log_tail(self, x: Array, upper: bool) -> Array:
        shape, scaled = self.concentration, x + np.log(self.rate)
        tail = np.log((special.gammaincc if upper else special.gammainc)(shape, np.exp(scaled)))
        power = shape * scaled - special.gammaln(shape + 1)
        return np.where(scaled < _POWER_LAW, _complement(power) if upper else power, tail)

    def log_cdf(self, x: Array) -> Array:
        return self._log_tail(x, upper=False)

    def log_sf(self, x: Array) -> Array:
        return self._log_tail(x, upper=True)

    def coordinates(self, x: Array) -> list[Array]:
        return [np.log(self.concentration / self.rate), self.concentration]

    def scores(self, x: Array) -> list[Score]:
        shape, scaled = self.concentration, x + np.log(self.rate)
        ratio = np.exp(scaled) / shape
        slope = scaled + 1 - ratio - special.digamma(shape)
        return [Score(shape * (ratio - 1), shape), Score(slope, special.zeta(2, shape) - 1 / shape)]


def _complement(log_chance: Array) -> Array:
    return np.log(-np.expm1(log_chance))


def log_gamma_quantile(z: Array, shape: Array) -> Array:
    exact = np.log(by_tail(z, special.gammaincinv, special.gammainccinv, np.minimum(shape, HUGE)))
    power = (special.log_ndtr(z) + special.gammaln(shape + 1)) / shape
    normal = np.log(shape) + z / np.sqrt(shape)
    return np.where(shape > HUGE, normal, np.where(power < _POWER_LAW, power, exact))


@dataclass(frozen=True, eq=False)
class LogitBeta(Distribution):
    a: Array
    b: Array

    @property
    def costs(self) -> Costs:
        return Costs(*((5000, 150) if self.a.size * self.b.size > 1 else (30, 10)), 500)

    def rules(self) -> list[Rule]:
        return [positive("a", self.a), positive("b", self.b)]

    def from_normal(self, z: Array) -> Array:
        return tabulated(_logit_beta_quantile, z, self.a, self.b)

    def log_prob(self, x: Array) -> Array:
        if not is_huge(self.a, self.b):
            return super().log_prob(x)
        log_sum = np.log(self.a + self.b)
        return (
            log_gamma_term(self.a, log_sum + special.log_expit(x))
            + log_gamma_term(self.b, log_sum + special.log_expit(-x))
            - log_gamma_term(self.a + self.b, log_sum)
        )

    def matrix_form(self, x: Array) -> MatrixForm | None:
        if is_huge(self.a, self.b):
            return None
        rest = -special.betaln(self.a, self.b)
        return [(special.log_expit(x), self.a), (special.log_expit(-x), self.b), (ONE, rest)]

    def log_cdf(self, x: Array) -> Array:
        a, b = self.a, self.b
        log_cdf = np.log(beta_tail(a, b, special.expit(x), special.expit(-x)))
        log_beta = special.betaln(a, b)
        log_cdf = np.where(x + np.log1p(b) < _POWER_LAW, a * x - np.log(a) - log_beta, log_cdf)
        above = -b * x - np.log(b) - log_beta
        return np.where(np.log1p(a) - x < _POWER_LAW, _complement(above), log_cdf)

    def log_sf(self, x: Array) -> Array:
        return LogitBeta(self.b, self.a).log_cdf(-x)


def _logit_beta_quantile(z: Array, a: Array, b: Array) -> Array:
    # Solve for whichever of x and 1 - x is small, since only that one keeps its digits.
    logit = _lower_logit(z, a, b)
    if (near_one := logit > 7).any():
        z, a, b = (np.broadcast_to(array, logit.shape)[near_one] for array in (z, a, b))
        logit[near_one] = -_lower_logit(-z, b, a)
    return logit


def _lower_logit(z: Array, a: Array, b: Array) -> Array:
    normal = np.minimum(a, b) > HUGE
    shapes = np.where(normal, 1, a), np.where(normal, 1, b)
    exact = special.logit(by_tail(z, special.betaincinv, special.betainccinv, *shapes))
    power = (special.log_ndtr(z) + np.log(a) + special.betaln(a, b)) / a
    exact = np.where(power + np.log1p(b) < _POWER_LAW, power, exact)
    return np.where(normal, np.log(a / b) + z * np.sqrt(1 / a + 1 / b), exact)
