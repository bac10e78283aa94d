"""Continuous families of one variable that are set by a location and a scale."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from boed.arrays import Array, varies
from boed.distributions.base import (
    LOG_ROOT_TWO_PI,
    ONE,
    Costs,
    Distribution,
    MatrixForm,
    Rule,
    Score,
    finite,
    positive,
    within,
)
from boed.distributions.quantiles import tabulated

_WALL = 1e-4  # share of a uniform's width within which its guide stops being a log barrier


@dataclass(frozen=True, eq=False)
class Normal(Distribution):
    mean: Array
    sd: Array

    def rules(self) -> list[Rule]:
        return [finite("mean", self.mean), positive("sd", self.sd)]

    def from_normal(self, z: Array) -> Array:
        return self.mean + self.sd * z

    def log_prob(self, x: Array) -> Array:
        result = (x - self.mean) / self.sd
        np.square(result, out=result)
        result *= -0.5
        result -= np.log(self.sd) + LOG_ROOT_TWO_PI
        return result

    def matrix_form(self, x: Array) -> MatrixForm:
        # Centring keeps a large common offset out of the products, where it would cancel badly.
        centre = np.sort(x[..., :15], axis=-1)[..., [min(x.shape[-1], 15) // 2]]
        reading, mean, precision = x - centre, self.mean - centre, self.sd**-2
        pull = mean * precision
        rest = -0.5 * mean * pull - (np.log(self.sd) + LOG_ROOT_TWO_PI)
        return [(reading * reading, -0.5 * precision), (reading, pull), (ONE, rest)]

    def log_cdf(self, x: Array) -> Array:
        return special.log_ndtr((x - self.mean) / self.sd)

    def log_sf(self, x: Array) -> Array:
        return special.log_ndtr((self.mean - x) / self.sd)

    def coordinates(self, x: Array) -> list[Array]:
        return [self.mean, self.sd]

    def scores(self, x: Array) -> list[Score]:
        inverse = 1 / self.sd
        residual, precision = (x - self.mean) * inverse, inverse * inverse
        # This averages the sd's information, but grows with the misfit, so steps do not overshoot.
        misfit = residual * residual
        return [
            Score(residual * inverse, precision),
            Score((misfit - 1) * inverse, (misfit + 1) * precision),
        ]


@dataclass(frozen=True, eq=False)
class HalfNormal(Distribution):
    sd: Array

    def rules(self) -> list[Rule]:
        return [positive("sd", self.sd)]

    def from_normal(self, z: Array) -> Array:
        return self.sd * np.exp(tabulated(_log_half_normal_quantile, z))

    def matrix_form(self, x: Array) -> MatrixForm:
        constant = within(x >= 0, ONE * (np.log(2) - LOG_ROOT_TWO_PI))
        return [(x * x, -0.5 / self.sd**2), (ONE, -np.log(self.sd)), (constant, ONE)]

    def log_cdf(self, x: Array) -> Array:
        return np.log(special.erf(np.maximum(x, 0) / self.sd / np.sqrt(2)))

    def log_sf(self, x: Array) -> Array:
        return np.log(2) + special.log_ndtr(-np.maximum(x, 0) / self.sd)

    def coordinates(self, x: Array) -> list[Array]:
        return [np.log(self.sd)]

    def scores(self, x: Array) -> list[Score]:
        return [Score((x / self.sd) ** 2 - 1, 2 * ONE)]


def _log_half_normal_quantile(z: Array) -> Array:
    upper = -special.ndtri_exp(special.log_ndtr(-z) - np.log(2))
    return np.log(np.where(z > 0, upper, np.sqrt(2) * special.erfinv(special.ndtr(z))))


@dataclass(frozen=True, eq=False)
class StudentT(Distribution):
    df: Array
    loc: Array
    scale: Array

    @property
    def costs(self) -> Costs:
        return Costs(*((1500, 60) if self.df.size > 1 else (25, 12)), 300)

    def rules(self) -> list[Rule]:
        return [positive("df", self.df), finite("loc", self.loc), positive("scale", self.scale)]

    def from_normal(self, z: Array) -> Array:
        return self.loc + self.scale * np.sinh(tabulated(_arcsinh_t_quantile, z, self.df))

    def log_prob(self, x: Array) -> Array:
        width = self.scale * np.sqrt(self.df)
        constant = special.betaln(self.df / 2, 0.5) + np.log(width)
        return -(self.df + 1) / 2 * np.log(1 + np.square((x - self.loc) / width)) - constant

    def log_cdf(self, x: Array) -> Array:
        return np.log(special.stdtr(self.df, (x - self.loc) / self.scale))

    def log_sf(self, x: Array) -> Array:
        return np.log(special.stdtr(self.df, (self.loc - x) / self.scale))

    def coordinates(self, x: Array) -> list[Array] | None:
        return None if varies(self.df) else [self.loc, np.log(self.scale)]

    def scores(self, x: Array) -> list[Score]:
        residual = (x - self.loc) / self.scale
        trust = (self.df + 1) / (self.df + residual**2)  # an outlier says little about the centre
        efficiency = (self.df + 1) / (self.df + 3)
        return [
            Score(trust * residual / self.scale, trust * efficiency / self.scale**2),
            Score(trust * residual**2 - 1, 2 * self.df / (self.df + 3)),
        ]


def _arcsinh_t_quantile(z: Array, df: Array) -> Array:
    return -np.sign(z) * np.arcsinh(special.stdtrit(df, special.ndtr(-np.abs(z))))


@dataclass(frozen=True, eq=False)
class Laplace(Distribution):
    loc: Array
    scale: Array

    def rules(self) -> list[Rule]:
        return [finite("loc", self.loc), positive("scale", self.scale)]

    def from_normal(self, z: Array) -> Array:
        return self.loc - self.scale * np.sign(z) * (np.log(2) + special.log_ndtr(-np.abs(z)))

    def log_prob(self, x: Array) -> Array:
        return -np.abs(x - self.loc) / self.scale - np.log(2 * self.scale)

    def log_cdf(self, x: Array) -> Array:
        residual = (x - self.loc) / self.scale
        return np.where(residual < 0, residual - np.log(2), np.log1p(-np.exp(-abs(residual)) / 2))

    def log_sf(self, x: Array) -> Array:
        return Laplace(-self.loc, self.scale).log_cdf(-x)

    def guide(self, x: Array) -> Array:
        # Rounding the kink lets scoring steps settle.
        return -np.hypot((x - self.loc) / self.scale, 0.5) - np.log(2 * self.scale)

    def coordinates(self, x: Array) -> list[Array]:
        return [self.loc, np.log(self.scale)]

    def scores(self, x: Array) -> list[Score]:
        residual = (x - self.loc) / self.scale
        trust = 1 / np.hypot(residual, 0.5)
        return [
            Score(trust * residual / self.scale, 0.7 * trust / self.scale**2),
            Score(trust * residual**2 - 1, ONE),
        ]


@dataclass(frozen=True, eq=False)
class Uniform(Distribution):
    low: Array
    high: Array

    def rules(self) -> list[Rule]:
        return [finite("low", self.low), positive("high - low", self.high - self.low)]

    def from_normal(self, z: Array) -> Array:
        inward = (self.high - self.low) * special.ndtr(-np.abs(z))
        return np.where(z < 0, self.low + inward, self.high - inward)

    def log_prob(self, x: Array) -> Array:
        return np.where((x >= self.low) & (x <= self.high), -np.log(self.high - self.low), -np.inf)

    def log_cdf(self, x: Array) -> Array:
        return np.log(np.clip((x - self.low) / (self.high - self.low), 0, 1))

    def log_sf(self, x: Array) -> Array:
        return np.log(np.clip((self.high - x) / (self.high - self.low), 0, 1))

    def guide(self, x: Array) -> Array:
        walls = sum(barrier(slack) for slack in self.coordinates(x)[:2])
        return walls - np.log(self.high - self.low)

    def coordinates(self, x: Array) -> list[Array]:
        width = self.high - self.low
        return [(x - self.low) / width, (self.high - x) / width, np.log(width)]

    def scores(self, x: Array) -> list[Score]:
        return [*map(barrier_score, self.coordinates(x)[:2]), Score(-ONE, 0 * ONE)]


def barrier(slack: Array) -> Array:
    """A log barrier, continued as a parabola past the wall so that it can be climbed from outside.

    Its peak and curvature give the centre and shape of the region that the walls enclose.
    """
    past = np.minimum(slack / _WALL - 1, 0)
    return np.log(np.maximum(slack, _WALL)) + past - past**2 / 2


def barrier_score(slack: Array) -> Score:
    inverse = 1 / np.maximum(slack, _WALL)
    return Score(inverse * (1 - np.minimum(slack / _WALL - 1, 0)), inverse**2)
