"""Distributions cut off at limits: truncated (never seen beyond) and censored (seen as beyond)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from boed.arrays import Array, Shape, own_shape, varies
from boed.distributions.base import (
    LOG_ROOT_TWO_PI,
    ONE,
    Costs,
    Distribution,
    MatrixForm,
    Rule,
    Score,
    within,
)
from boed.distributions.bounded import SMALLEST
from boed.formula.functions import common_shape

_LEAST_LOG_CHANCE = -1e8
_LOG_UNDERFLOW = -600.0  # of a chance that a double may not hold
_LOG_SLIVER = -12.0  # of a mass that is too small to be had as one less its tails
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
    @property
    def costs(self) -> Costs:
        draw, density, tail = self.base.costs
        mass = 2 * tail if any(map(varies, self.arrays())) else 0
        return Costs(draw + mass + 50, density + mass, 2 * tail)

    def rules(self) -> list[Rule]:
        log_mass = self._log_mass
        held = Rule(
            "the chance between the limits", np.exp(log_mass), log_mass > -np.inf, "above 0"
        )
        return [*super().rules(), held]

    @cached_property
    def _log_below(self) -> Array:
        unlimited = (self.low == -np.inf).all()
        return self.low if unlimited else self.base.log_cdf(self._just_under(self.low))

    @cached_property
    def _log_above(self) -> Array:
        return -self.high if (self.high == np.inf).all() else self.base.log_sf(self.high)

    @cached_property
    def _log_mass(self) -> Array:
        return self._log_between(
            self._just_under(self.low), self.high, self._log_below, self._log_above
        )

    def _log_between(self, bottom: Array, top: Array, below: Array, above: Array) -> Array:
        """Of `(bottom, top]`, given the tails beyond: what they leave, if that keeps its digits."""
        left = np.log(-np.expm1(np.minimum(np.logaddexp(below, above), 0)))
        if not (left < _LOG_SLIVER).any():
            return left
        sliver = np.where(
            below < np.log(0.5),
            _log_difference(self.base.log_cdf(top), below),
            _log_difference(self.base.log_sf(bottom), above),
        )
        return np.where(left < _LOG_SLIVER, sliver, left)

    def _moved(self, z: Array) -> Array:
        """The base's coordinate for the same draw, from its nearer tail."""
        deepest = self._log_mass.min(initial=0) - np.square(z).max(initial=0) / 2
        if deepest > _LOG_UNDERFLOW:  # five times faster than in logs
            mass, tail = np.exp(self._log_mass), special.ndtr(-np.abs(z))
            under = np.exp(self._log_below) + mass * np.where(z < 0, tail, 1 - tail)
            over = np.exp(self._log_above) + mass * np.where(z < 0, 1 - tail, tail)
            return np.copysign(special.ndtri(np.minimum(under, over) + SMALLEST), under - over)
        under = np.logaddexp(self._log_below, self._log_mass + special.log_ndtr(z))
        over = np.logaddexp(self._log_above, self._log_mass + special.log_ndtr(-z))
        return np.where(under < over, 1, -1) * special.ndtri_exp(np.minimum(under, over))

    def from_normal(self, z: Array) -> Array:
        ends = (
            (np.ceil(self.low), np.floor(self.high)) if self.is_discrete else (self.low, self.high)
        )
        return np.clip(self.base.from_normal(self._moved(z)), *ends)

    def log_prob(self, x: Array) -> Array:
        log_mass = self._log_mass
        return within(self._admits(x) & (log_mass > -np.inf), self.base.log_prob(x) - log_mass)

    def _admits(self, x: Array) -> Array:
        return (x >= self.low) & (x <= self.high)

    def matrix_form(self, x: Array) -> MatrixForm | None:
        pairs = None if varies(self.low) or varies(self.high) else self.base.matrix_form(x)
        if pairs is None:
            return None
        pairs += [(ONE, -self._log_mass), (within(self._admits(x), 0 * ONE), ONE)]
        each = np.ones((*self.shape, 1, 1))  # the limits may have more elements than the base
        return [(feature * each, argument) for feature, argument in pairs]

    def log_cdf(self, x: Array) -> Array:
        top = np.minimum(x, self.high)
        ends = self._just_under(self.low), top, self._log_below, self.base.log_sf(top)
        return self._log_between(*ends) - self._log_mass

    def log_sf(self, x: Array) -> Array:
        bottom = np.maximum(x, self._just_under(self.low))
        ends = bottom, self.high, self.base.log_cdf(bottom), self._log_above
        return self._log_between(*ends) - self._log_mass

    def guide(self, x: Array) -> Array:
        log_mass, fixed = self._log_mass, not varies(self.low) and not varies(self.high)
        inside = (log_mass > -np.inf) & (self._admits(x) | (not fixed))
        return within(inside, self.base.guide(x) - log_mass)

    def coordinates(self, x: Array) -> list[Array] | None:
        inherited = None if varies(self.low) or varies(self.high) else self.base.coordinates(x)
        return inherited and [*inherited, self._log_mass]

    def scores(self, x: Array) -> list[Score]:
        return [*self.base.scores(x), Score(-ONE, 0 * ONE)]


@dataclass(frozen=True, eq=False)
class Censored(_Limited):
    plain = False
    moves_smoothly = False

    @property
    def costs(self) -> Costs:
        draw, density, tail = self.base.costs
        return Costs(draw, density + tail, tail)

    @cached_property
    def _whole_ends(self) -> dict[bool, Array]:
        """Each limit's log chance, kept once it has been needed at every draw."""
        return {}

    def from_normal(self, z: Array) -> Array:
        return np.clip(self.base.from_normal(z), self.low, self.high)

    def largest(self) -> Array | None:
        return None if (self.low > 0).any() else super().largest()  # values must start from 0

    def _ends(self, x: Array) -> list[tuple[Array, Array]]:
        """For each limit that some reading is at: which readings, and the log chance of that."""
        ends = ((x <= self.low, False), (x >= self.high, True))
        return [(there, self._end_at(there, upper)) for there, upper in ends if there.any()]

    def _end(self, upper: bool) -> Array:
        tail = (
            self.base.log_sf(self._just_under(self.high)) if upper else self.base.log_cdf(self.low)
        )
        return np.where(self.low < self.high, tail, 0.0)

    def _end_at(self, there: Array, upper: bool) -> Array:
        """Tail chances are dear, so where few readings need one, the rest are given 0."""
        shape = np.broadcast_shapes(*(array.shape for array in self.arrays()))
        few = shape[-1] >= 64 and there.shape[-2] == 1 and there.mean() < 0.3
        few &= not self.has_category_axis
        if not few and upper not in self._whole_ends:
            self._whole_ends[upper] = self._end(upper)
        if upper in self._whole_ends:
            return self._whole_ends[upper]
        result = np.zeros(shape := np.broadcast_shapes(shape, there.shape))
        *elements, outer = np.nonzero(np.broadcast_to(there[..., 0, :], (*shape[:-2], shape[-1])))
        places = (*elements, np.arange(shape[-2])[:, None], outer)
        result[places] = self.map(lambda array: np.broadcast_to(array, shape)[places])._end(upper)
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
        return inherited and [*inherited, *(_probit(end) for _, end in self._ends(x))]

    def scores(self, x: Array) -> list[Score]:
        inside = self._inside(x)
        scores = [Score(*(np.where(inside, part, 0) for part in s)) for s in self.base.scores(x)]
        for there, end in self._ends(x):
            log_chance, probit = np.maximum(end, _LEAST_LOG_CHANCE), _probit(end)
            hazard = there * np.exp(-(probit**2) / 2 - LOG_ROOT_TWO_PI - log_chance)
            scores.append(Score(hazard, np.clip(hazard * (hazard + probit), 0, 1)))
        return scores


def _probit(log_chance: Array) -> Array:
    return special.ndtri_exp(np.clip(log_chance, _LEAST_LOG_CHANCE, -1e-20))
