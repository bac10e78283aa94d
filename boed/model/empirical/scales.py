"""The scale on which one column is most like a few Gaussians, given its skew, bounds and tails."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from scipy import special

from boed.arrays import Array
from boed.gaussians import fit_gaussians
from boed.model.empirical.columns import sides, thinned
from boed.sampling import Seed

_SEARCHED_ROWS = 5_000
_HEAVINESS = (0.05, 0.1, 0.15, 0.22, 0.3, 0.45, 0.7, 1.0, 1.5)  # 1 is like Cauchy's
_HEAVY = 1.0  # excess kurtosis from which power-law tails are always tried
_SKEW_BOUNDS = ((-1, 1.5), (-1.5, 1.5), (-0.9, 0.4))  # log width, shift and log power
_JARQUE_BERA, _LILLIEFORS = 9.2, 1.04  # the 99% points of these tests of normality


@dataclass(frozen=True)
class Tails:
    """Tukey's h transform, which gives a normal variable power-law tails of index 1 / h."""

    centre: float
    width: float
    heaviness: float

    def stretched(self, free: Array) -> Array:
        growth = np.minimum(self.heaviness * free**2 / 2, 100)  # far past any row, yet finite
        return self.centre + self.width * free * np.exp(growth)

    def shrunk(self, value: Array) -> tuple[Array, Array]:
        """The inverse, with the log of its slope."""
        offset = (value - self.centre) / self.width
        power = special.wrightomega(np.log(self.heaviness * offset**2 + 1e-300))
        return offset * np.exp(-power / 2), -power / 2 - np.log1p(power) - np.log(self.width)


@dataclass(frozen=True)
class Skew:
    """The sinh-arcsinh transform (Jones and Pewsey 2009), for a slight skew or kurtosis."""

    centre: float
    width: float
    shift: float
    power: float

    @classmethod
    def fitted(cls, values: Array, weights: Array) -> "Skew":
        centre = float(weights @ values)
        spread = np.sqrt(weights @ (values - centre) ** 2)

        def skew(x: Array) -> Skew:
            return cls(centre, spread * np.exp(x[0]), x[1], np.exp(x[2]))

        def loss(x: Array) -> float:
            free, log_slope = skew(x).shrunk(values)
            variance = weights @ (free - weights @ free) ** 2
            return np.log(variance) / 2 - weights @ (log_slope + np.log(spread))

        found = scipy.optimize.minimize(loss, np.zeros(3), bounds=_SKEW_BOUNDS, tol=1e-5)
        return skew(found.x)

    def stretched(self, free: Array) -> Array:
        return self.centre + self.width * np.sinh((np.arcsinh(free) + self.shift) / self.power)

    def shrunk(self, value: Array) -> tuple[Array, Array]:
        """The inverse, with the log of its slope."""
        offset = (value - self.centre) / self.width
        free = np.sinh(self.power * np.arcsinh(offset) - self.shift)
        return free, np.log((1 + free**2) / (1 + offset**2)) / 2 + np.log(self.power / self.width)


@dataclass(frozen=True)
class Scale:
    """A map from the real line onto `(low, high)`. A "plain" one is linear across the data."""

    kind: Literal["plain", "above", "below", "logit", "probit"]
    low: float = -np.inf
    high: float = np.inf
    edge: float = 0.0  # how far from a bound a plain scale starts to bend
    fitted_bounds: int = 0
    warp: Tails | Skew | None = None

    def value(self, free: Array) -> Array:
        free = self.warp.stretched(free) if self.warp else free
        if self.kind == "plain":
            for bound, sign in ((self.low, 1), (self.high, -1)):
                if np.isfinite(bound):
                    past = sign * (free - bound) / self.edge
                    bent = bound + sign * self.edge / (2 - np.minimum(past, 1))
                    free = np.where(past < 1, bent, free)
            return free
        if self.kind in ("above", "below"):
            return self.low + np.exp(free) if self.kind == "above" else self.high - np.exp(-free)
        share = special.expit(free) if self.kind == "logit" else special.ndtr(free)
        return self.low + (self.high - self.low) * share

    def free(self, value: Array) -> tuple[Array, Array]:
        """The inverse, with the log of its slope."""
        free, log_slope = self._unbounded(value)
        free, log_shrinkage = self.warp.shrunk(free) if self.warp else (free, 0.0)
        return free, log_slope + log_shrinkage

    def _unbounded(self, value: Array) -> tuple[Array, Array]:
        if self.kind == "plain":
            return value, np.zeros_like(value)
        if self.kind in ("above", "below"):
            log = np.log(value - self.low if self.kind == "above" else self.high - value)
            return (log if self.kind == "above" else -log), -log
        width = self.high - self.low
        share = (value - self.low) / width
        if self.kind == "logit":
            return special.logit(share), -np.log(width * share * (1 - share))
        free = special.ndtri(share)
        return free, free**2 / 2 + np.log(np.sqrt(2 * np.pi) / width)


def scales(values: Array) -> list[Scale]:
    """The scales worth trying, the plain one first."""
    ordered = np.unique(values)
    least, most, near = ordered[0], ordered[-1], min(5, len(ordered) - 1)
    # Were there a hard bound, it would lie about one spacing beyond the last draw.
    low, high = least - (ordered[near] - least) / near, most + (most - ordered[-1 - near]) / near
    floor, ceiling = sides(values)
    edge = max(min(least - floor, ceiling - most, most - least), 1e-9 * (most - least))
    # A side that is only a few spacings away is the bound itself.
    low = floor if 0 < least - floor < ordered[near] - least else low
    high = ceiling if 0 < ceiling - most < most - ordered[-1 - near] else high
    found = [Scale("plain", floor, ceiling, edge), Scale("probit", low, high, fitted_bounds=2)]
    if np.isinf(ceiling):
        found.append(Scale("above", low, fitted_bounds=1))
        if least > 0:
            found.append(Scale("above", 0.0))
    if np.isinf(floor):
        found.append(Scale("below", high=high, fitted_bounds=1))
        if most < 0:
            found.append(Scale("below", high=0.0))
    if least > 0 and most < 1:
        found += [Scale("logit", 0.0, 1.0), Scale("probit", 0.0, 1.0), Scale("above", 0.0)]
    return found


def best_scale(column: Array, weights: Array) -> Scale:
    """By BIC, with up to three Gaussians unless one will do."""
    rows, weights = thinned(weights, _SEARCHED_ROWS)
    values, effective = column[rows], 1 / np.square(weights).sum()

    def criterion(scale: Scale, components: int) -> float:
        free, log_slope = scale.free(values)
        fit = fit_gaussians(free[:, None], weights, components, Seed(0))
        fitted = scale.fitted_bounds + 0.2 * (scale.kind != "plain") + 2 * bool(scale.warp)
        return fit.criterion - 2 * effective * (weights @ log_slope) + fitted * np.log(effective)

    options = scales(column)
    best = min(options, key=lambda scale: criterion(scale, 1))
    if _seems_normal(free := best.free(values)[0], weights):
        return best
    options.append(dataclasses.replace(best, warp=Skew.fitted(free, weights)))
    if _seems_normal(options[-1].free(values)[0], weights) and _shape(free, weights)[1] < _HEAVY:
        return options[-1]
    for scale in [scale for scale in options if not (scale.fitted_bounds or scale.warp)]:
        free = scale.free(values)[0]
        low, centre, high = np.quantile(
            free, special.ndtr([-1, 0, 1]), weights=weights, method="inverted_cdf"
        )
        if _shape(free, weights)[1] > 0 and high > low:
            tails = (Tails(centre, (high - low) / 2 * np.exp(-h / 2), h) for h in _HEAVINESS)
            heavy = (dataclasses.replace(scale, warp=each) for each in tails)
            options.append(min(heavy, key=lambda scale: criterion(scale, 1)))
    return min(options, key=lambda scale: criterion(scale, 3))


def _seems_normal(values: Array, weights: Array) -> bool:
    """By its moments, and by its distribution function, as a warp can match moments alone."""
    effective, order = 1 / np.square(weights).sum(), np.argsort(values)
    skew, excess = _shape(values, weights)
    offsets = values[order] - weights @ values
    below = special.ndtr(offsets / np.sqrt(weights[order] @ offsets**2))
    distance = np.abs(np.cumsum(weights[order]) - below).max() * np.sqrt(effective)
    return bool(
        effective * (skew**2 / 6 + excess**2 / 24) < _JARQUE_BERA and distance < _LILLIEFORS
    )


def _shape(values: Array, weights: Array) -> tuple[float, float]:
    """Skewness and excess kurtosis."""
    offsets = values - weights @ values
    squares = offsets**2 / (weights @ offsets**2)
    return weights @ (np.copysign(np.sqrt(squares), offsets) * squares), weights @ squares**2 - 3
