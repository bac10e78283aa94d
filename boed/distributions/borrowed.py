"""Frozen `scipy.stats` distributions as priors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from boed.arrays import Array, Shape, lift
from boed.distributions.base import Distribution, Rule
from boed.errors import InputError
from boed.formula import Tally, Values

_FAR_TAIL = 1e-100
_NEAR_TAIL = 2.0**-52  # the least that can be taken from 1


def borrowed(prior: Any) -> "ScipyPrior | str":
    """A SciPy distribution as a law, or as the text of the same distribution in a scenario."""
    family = type(prior).__name__.removesuffix("_frozen").removesuffix("_gen")
    if hasattr(prior, "ppf") or hasattr(prior, "icdf"):
        try:
            prior.median()
        except TypeError:
            raise InputError("give the distribution its arguments, as in stats.gamma(2)") from None
        return ScipyPrior(prior)
    if not type(prior).__module__.startswith("scipy.stats"):
        raise InputError(
            'expected a distribution, such as "normal(0, 1)"; known values go under [constants]'
        )
    if type(prior).__name__.endswith("_gen"):
        raise InputError(f"give stats.{family} its arguments")
    match family:
        case "multivariate_normal":
            return f"mvnormal({prior.mean.tolist()}, {prior.cov.tolist()})"
        case "dirichlet":
            return f"dirichlet({prior.alpha.tolist()})"
        case "multinomial":
            return f"multinomial({np.asarray(prior.n).squeeze().tolist()}, {prior.p.tolist()})"
    raise InputError(
        f"stats.{family} cannot be a prior: of SciPy's multivariate distributions only"
        " multivariate_normal, dirichlet and multinomial can. Build it from simpler parameters,"
        " or give a sample of it as [prior] draws"
    )


@dataclass(frozen=True, eq=False)
class ScipyPrior(Distribution):
    """A frozen `scipy.stats` distribution of one variable. It is its own law."""

    frozen: Any

    def evaluate(self, values: Values, tally: Tally | None = None) -> "ScipyPrior":
        return self

    @property
    def is_discrete(self) -> bool:
        """Those in the style of `stats.Normal()` have both `logpmf` and `logpdf`."""
        if hasattr(self.frozen, "logpmf") and hasattr(self.frozen, "logpdf"):
            return bool((self.frozen.logpmf(self._lower(np.array(0.5))) > -np.inf).any())
        return hasattr(self.frozen, "logpmf")

    @property
    def shape(self) -> Shape:
        return np.shape(self.frozen.median())

    def rules(self) -> list[Rule]:
        median = lift(self.frozen.median())
        return [Rule("the median", median, np.isfinite(median), "a finite number")]

    def _apply(self, method: Callable[[Array], Array], x: Array) -> Array:
        x = x * np.ones((*self.shape, 1, 1))
        return np.moveaxis(method(np.moveaxis(x, (-2, -1), (0, 1))), (0, 1), (-2, -1))

    def _lower(self, chance: Array) -> Array:
        return (getattr(self.frozen, "ppf", None) or self.frozen.icdf)(chance)

    def _upper(self, chance: Array) -> Array:
        try:
            return (getattr(self.frozen, "isf", None) or self.frozen.iccdf)(chance)
        except (TypeError, AttributeError):  # SciPy 1.17's `iccdf` fails where it must search
            return self._lower(1 - chance)

    def _quantile(self, z: Array, least_tail: float) -> Array:
        """From whichever tail keeps its digits."""
        tail = np.maximum(special.ndtr(-np.abs(z)), least_tail)
        if self.is_discrete:  # whose `isf` is often NaN in the tail, and whose steps need no digits
            return self._lower(np.where(z > 0, 1 - np.maximum(tail, _NEAR_TAIL), tail))
        if self.shape:
            return np.where(z > 0, self._upper(tail), self._lower(tail))
        result, above = np.empty(z.shape), z > 0
        result[above], result[~above] = self._upper(tail[above]), self._lower(tail[~above])
        return result

    def from_normal(self, z: Array) -> Array:
        value = self._apply(partial(self._quantile, least_tail=_FAR_TAIL), z)
        if np.isfinite(value).all():
            return value
        nearer = self._apply(partial(self._quantile, least_tail=_NEAR_TAIL), z)
        return np.where(np.isfinite(value), value, nearer)

    def log_prob(self, x: Array) -> Array:
        return self._apply(self.frozen.logpmf if self.is_discrete else self.frozen.logpdf, x)

    def largest(self) -> Array | None:
        low, high = map(lift, self.frozen.support())
        listed = hasattr(getattr(self.frozen, "dist", self.frozen), "xk")  # may not be whole
        counts = ((low >= 0) & (low % 1 == 0)).all() if np.isfinite(low).all() else False
        usable = self.is_discrete and not listed and counts and np.isfinite(high).all()
        return high if usable else None
