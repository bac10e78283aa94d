"""Distributions cut off at limits: truncated (never seen beyond) and censored (seen as beyond)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from boed.arrays import Array, Shape, own_shape, varies
from boed.distributions.base import (
    LOG_ROOT_TWO_PI,
    ONE,
    Distribution,
    MatrixForm,
    Rule,
    Score,
    within,
)
from boed.formula.functions import common_shape

_LEAST_LOG_CHANCE = -1e8
_FURTHEST_LIMIT = 1e8  # a log or logit that stands for a limit past every value, yet is finite


def _log_difference(larger: Array, smaller: Array) -> Array:
    gap = np.where(smaller == -np.inf, -np.inf, np.minimum(smaller - larger, 0))
    return larger + np.log(-np.expm1(gap))


@dataclass(frozen=True, eq=False)
class _Limited(Distribution):
    """A missing limit is infinite."""

    base: Distribution
    low: Array
    high: Array

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    @property
    def shape(self) -> Shape:
        return common_shape(self.base.shape, own_shape(self.low), own_shape(self.high))

    def rules(self) -> list[Rule]:
        width = self.high - self.low
        ordered = width >= 0 if self.is_discrete else width > 0
        return [*self.base.rules(), Rule("high - low", width, ordered, "positive")]

    def unbounded(self) -> Distribution:
        if (base := self.base.unbounded()) is self.base:
            return self
        low = np.minimum(self.unbounded_value(self.low), _FURTHEST_LIMIT)
        return type(self)(base, low, np.maximum(self.unbounded_value(self.high), -_FURTHEST_LIMIT))

    def unbounded_value(self, x: Array) -> Array:
        return self.base.unbounded_value(x)

    def _just_under(self, x: Array) -> Array:
        return np.ceil(x) - 1 if self.is_discrete else x

    def largest(self) -> Array | None:
        if not self.is_discrete or any((e != np.floor(e)).any() for e in (self.low, self.high)):
            return None
        unlimited = self.base.largest()
        top = (
            self.high
            if unlimited is None
            else np.minimum(np.maximum(unlimited, self.low), self.high)
        )
        return top if np.isfinite(top).all() else None


@dataclass(frozen=True, eq=False)
class Truncated(_Limited):
    def rules(self) -> list[Rule]:
        log_mass = self._log_mass(self.high)
        held = Rule(
            "the chance between the limits", np.exp(log_mass), log_mass > -np.inf, "above 0"
        )
        return [*super().rules(), held]

    def _log_mass(self, top: Array, bottom: Array | None = None) -> Array:
        """Of `(bottom, top]`, from the tail in which it keeps its digits."""
        bottom = self._just_under(self.low) if bottom is None else bottom
        below = self.base.log_cdf(bottom)
        return np.where(
            below < np.log(0.5),
            _log_difference(self.base.log_cdf(top), below),
            _log_difference(self.base.log_sf(bottom), self.base.log_sf(top)),
        )

    def from_normal(self, z: Array) -> Array:
        log_mass = self._log_mass(self.high)
        below = self.base.log_cdf(self._just_under(self.low))
        under = np.logaddexp(below, log_mass + special.log_ndtr(z))
        over = np.logaddexp(self.base.log_sf(self.high), log_mass + special.log_ndtr(-z))
        moved = np.where(under < over, 1, -1) * special.ndtri_exp(np.minimum(under, over))
        ends = (
            (np.ceil(self.low), np.floor(self.high)) if self.is_discrete else (self.low, self.high)
        )
        return np.clip(self.base.from_normal(moved), *ends)

    def log_prob(self, x: Array) -> Array:
        log_mass = self._log_mass(self.high)
        return within(self._admits(x) & (log_mass > -np.inf), self.base.log_prob(x) - log_mass)

    def _admits(self, x: Array) -> Array:
        return (x >= self.low) & (x <= self.high)

    def matrix_form(self, x: Array) -> MatrixForm | None:
        pairs = None if varies(self.low) or varies(self.high) else self.base.matrix_form(x)
        if pairs is None:
            return None
        pairs += [(ONE, -self._log_mass(self.high)), (within(self._admits(x), 0 * ONE), ONE)]
        each = np.ones((*self.shape, 1, 1))  # the limits may have more elements than the base
        return [(feature * each, argument) for feature, argument in pairs]

    def log_cdf(self, x: Array) -> Array:
        return self._log_mass(np.minimum(x, self.high)) - self._log_mass(self.high)

    def log_sf(self, x: Array) -> Array:
        bottom = np.maximum(x, self._just_under(self.low))
        return self._log_mass(self.high, bottom) - self._log_mass(self.high)

    def guide(self, x: Array) -> Array:
        log_mass, fixed = self._log_mass(self.high), not varies(self.low) and not varies(self.high)
        inside = (log_mass > -np.inf) & (self._admits(x) | (not fixed))
        return within(inside, self.base.guide(x) - log_mass)

    def coordinates(self, x: Array) -> list[Array] | None:
        inherited = None if varies(self.low) or varies(self.high) else self.base.coordinates(x)
        return inherited and [*inherited, self._log_mass(self.high)]

    def scores(self, x: Array) -> list[Score]:
        return [*self.base.scores(x), Score(-ONE, 0 * ONE)]


@dataclass(frozen=True, eq=False)
class Censored(_Limited):
    plain = False
    moves_smoothly = False

    def from_normal(self, z: Array) -> Array:
        return np.clip(self.base.from_normal(z), self.low, self.high)

    def largest(self) -> Array | None:
        return None if (self.low > 0).any() else super().largest()  # values must start from 0

    def _ends(self, x: Array, probit: bool = False) -> list[tuple[Array, Array]]:
        """For each limit that some reading is at: which readings, and the log chance of that."""

        def below(law: Censored) -> Array:
            return np.where(law.low < law.high, law.base.log_cdf(law.low), 0.0)

        def above(law: Censored) -> Array:
            return np.where(law.low < law.high, law.base.log_sf(law._just_under(law.high)), 0.0)

        scale = _probit if probit else np.asarray
        return [
            (there, self._only(there, lambda law, tail=tail: scale(tail(law))))
            for there, tail in ((x <= self.low, below), (x >= self.high, above))
            if there.any()
        ]

    def _only(self, there: Array, compute: Callable[..., Array]) -> Array:
        """Tail chances are dear, so where few readings need one, the rest are given 0."""
        shape = np.broadcast_shapes(*(array.shape for array in self.arrays()))
        if shape[-1] < 64 or there.shape[-2] > 1 or there.mean() > 0.3:
            return compute(self)
        result = np.zeros(shape := np.broadcast_shapes(shape, there.shape))
        *elements, outer = np.nonzero(np.broadcast_to(there[..., 0, :], (*shape[:-2], shape[-1])))
        places = (*elements, np.arange(shape[-2])[:, None], outer)
        result[places] = compute(self.map(lambda array: np.broadcast_to(array, shape)[places]))
        return result

    def _inside(self, x: Array) -> Array:
        return (x > self.low) & (x < self.high)

    def _with_ends(self, x: Array, log_density: Array) -> Array:
        for there, log_chance in self._ends(x):
            log_density = np.where(there, log_chance, log_density)
        return log_density

    def log_prob(self, x: Array) -> Array:
        return self._with_ends(x, self.base.log_prob(x))

    def guide(self, x: Array) -> Array:
        return self._with_ends(x, self.base.guide(x))

    def matrix_form(self, x: Array) -> MatrixForm | None:
        pairs = self.base.matrix_form(x)
        if pairs is None:
            return None
        inside = self._inside(x)
        seen = [(np.where(inside, feature, 0.0), argument) for feature, argument in pairs]
        return seen + [(there.astype(float), log_chance) for there, log_chance in self._ends(x)]

    def coordinates(self, x: Array) -> list[Array] | None:
        inherited = self.base.coordinates(x)
        return inherited and [*inherited, *(probit for _, probit in self._ends(x, probit=True))]

    def scores(self, x: Array) -> list[Score]:
        inside = self._inside(x)
        scores = [Score(*(np.where(inside, part, 0) for part in s)) for s in self.base.scores(x)]
        for (there, log_chance), (_, probit) in zip(
            self._ends(x), self._ends(x, True), strict=True
        ):
            log_chance = np.maximum(log_chance, _LEAST_LOG_CHANCE)
            hazard = there * np.exp(-(probit**2) / 2 - LOG_ROOT_TWO_PI - log_chance)
            scores.append(Score(hazard, np.clip(hazard * (hazard + probit), 0, 1)))
        return scores


def _probit(log_chance: Array) -> Array:
    return special.ndtri_exp(np.clip(log_chance, _LEAST_LOG_CHANCE, -1e-20))
