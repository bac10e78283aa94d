"""Frozen `scipy.stats` distributions as priors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from boed.arrays import Array, Shape, lift
from boed.distributions.base import Distribution, Rule
from boed.formula import Tally, Values


@dataclass(frozen=True, eq=False)
class ScipyPrior(Distribution):
    """A frozen `scipy.stats` distribution of one variable. It is its own law."""

    frozen: Any

    def evaluate(self, values: Values, tally: Tally | None = None) -> "ScipyPrior":
        return self

    @property
    def is_discrete(self) -> bool:
        return hasattr(self.frozen, "logpmf") and not hasattr(self.frozen, "logpdf")

    @property
    def shape(self) -> Shape:
        return np.shape(self.frozen.median())

    def rules(self) -> list[Rule]:
        median = lift(self.frozen.median())
        return [Rule("the median", median, np.isfinite(median), "a finite number")]

    def _apply(self, method: Callable[[Array], Array], x: Array) -> Array:
        x = x * np.ones((*self.shape, 1, 1))
        return np.moveaxis(method(np.moveaxis(x, (-2, -1), (0, 1))), (0, 1), (-2, -1))

    def from_normal(self, z: Array) -> Array:
        quantile = getattr(self.frozen, "ppf", None) or self.frozen.icdf
        return self._apply(quantile, np.clip(special.ndtr(z), 1e-300, 1 - 2**-53))

    def log_prob(self, x: Array) -> Array:
        return self._apply(self.frozen.logpmf if self.is_discrete else self.frozen.logpdf, x)

    def largest(self) -> Array | None:
        low, high = map(lift, self.frozen.support())
        listed = hasattr(getattr(self.frozen, "dist", self.frozen), "xk")  # may not be whole
        usable = self.is_discrete and not listed and (low >= 0).all() and np.isfinite(high).all()
        return high if usable else None
