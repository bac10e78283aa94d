"""Repeated readings of one distribution, reduced to sufficient statistics if it has them.

A sufficient statistic carries all the information of its readings, so the EIG is unchanged, and
a thousand repeats cost no more than one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from boed.arrays import Array, Shape, own_shape, product
from boed.distributions.base import ONE, Distribution, MatrixForm, Rule, Score
from boed.distributions.bounded import LogGamma, log_gamma_quantile
from boed.distributions.continuous import Normal, Uniform, barrier
from boed.distributions.discrete import Binomial, Categorical, NegativeBinomial, Poisson
from boed.distributions.multivariate import Multinomial
from boed.distributions.quantiles import tabulated
from boed.formula.functions import check_size, common_shape


def summarised(base: Distribution, count: Array, known_spread: bool) -> Distribution:
    """The distribution of a sufficient statistic of `count` readings, or else of all of them.

    `known_spread` says that the sd, shape or dispersion depends on nothing uncertain.
    """
    some = np.maximum(count, 1)
    match base:
        case Binomial(n, p):
            return Binomial(n * count, p)
        case Poisson(rate):
            return counted(Poisson(rate * some), count > 0)
        case NegativeBinomial(mean, dispersion) if known_spread:
            return counted(NegativeBinomial(mean * some, dispersion * some), count > 0)
        case Categorical(probs):
            return Multinomial(count[..., None, :, :], probs)
        case Multinomial(n, probs):
            return Multinomial(n * count[..., None, :, :], probs)
        case LogGamma(concentration, rate) if known_spread:
            return counted(LogGamma(concentration * some, rate * some), count > 0)
        case Normal(mean, sd) if known_spread:
            return counted(Normal(mean, sd / np.sqrt(some)), count > 0)
        case Normal():
            return NormalSample(base, count)
        case Uniform():
            return UniformSample(base, count)
    return stacked(base, count)


def stacked(base: Distribution, count: Array) -> Distribution:
    """Every reading, along a new first axis."""
    elements = base.shape[:-1] if base.vector else base.shape
    depth = len(common_shape(elements, own_shape(count)))
    most = max(int(count.max(initial=0)), 1)
    check_size((most, *base.shape))
    return Counted(base, (np.arange(most).reshape(-1, *[1] * (depth + 2)) < count).astype(float))


def counted(base: Distribution, count: Array) -> Distribution:
    plain = not own_shape(count) and (count == 1).all()
    return base if plain else Counted(base, count.astype(float))


@dataclass(frozen=True, eq=False)
class Counted(Distribution):
    """Each element's log density counts `count` times. A reading that is not taken is 0."""

    plain = False
    base: Distribution
    count: Array

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    @property
    def vector(self) -> bool:  # type: ignore[override]
        return self.base.vector

    @property
    def moves_smoothly(self) -> bool:
        return self.base.moves_smoothly

    @property
    def _by_element(self) -> Array:
        return self.count[..., None, :, :] if self.base.vector else self.count

    @property
    def shape(self) -> Shape:
        return common_shape(self.base.shape, own_shape(self._by_element))

    def unbounded(self) -> Distribution:
        return Counted(self.base.unbounded(), self.count)

    def rules(self) -> list[Rule]:
        return self.base.rules()

    def from_normal(self, z: Array) -> Array:
        return np.where(self._by_element > 0, self.base.from_normal(z), 0.0)

    def log_prob(self, x: Array) -> Array:
        return product(self.count, self.base.log_prob(x))

    def guide(self, x: Array) -> Array:
        return product(self.count, self.base.guide(x))

    def matrix_form(self, x: Array) -> MatrixForm | None:
        pairs = self.base.matrix_form(x)
        return pairs and [(product(self._by_element, feature), rest) for feature, rest in pairs]

    def coordinates(self, x: Array) -> list[Array] | None:
        return self.base.coordinates(x)

    def scores(self, x: Array) -> list[Score]:
        return [Score(*(product(self._by_element, p) for p in s)) for s in self.base.scores(x)]

    def largest(self) -> Array | None:
        top = self.base.largest()
        return None if top is None else top * (self._by_element > 0)


@dataclass(frozen=True, eq=False)
class _Sample(Distribution):
    """Two statistics of `count` readings, along a new first axis.

    `log_prob` is that of the readings themselves, which differs from the statistics' own by a
    term that is free of the parameters and cancels in the EIG.
    """

    plain = False
    base: Distribution
    count: Array

    @property
    def shape(self) -> Shape:
        return (2, *common_shape(self.base.shape, own_shape(self.count)))

    def rules(self) -> list[Rule]:
        return self.base.rules()


@dataclass(frozen=True, eq=False)
class NormalSample(_Sample):
    """The mean of the readings, and their sum of squares about it."""

    base: Normal

    def from_normal(self, z: Array) -> Array:
        mean = self.base.from_normal(z[0] / np.sqrt(np.maximum(self.count, 1)))
        chi_square = 2 * np.exp(
            tabulated(log_gamma_quantile, z[1], np.maximum(self.count - 1, 1) / 2)
        )
        squares = (self.count > 1) * chi_square * self.base.sd**2
        return np.stack(np.broadcast_arrays((self.count > 0) * mean, squares))

    def log_prob(self, x: Array) -> Array:
        return self.count * self.base.log_prob(x[0]) - x[1] * (0.5 / self.base.sd**2)

    def matrix_form(self, x: Array) -> MatrixForm:
        (square, precision), (linear, pull), (_, rest) = self.base.matrix_form(x[0])
        squares = self.count * square + x[1]
        return [(squares, precision), (self.count * linear, pull), (self.count, rest)]

    def coordinates(self, x: Array) -> list[Array]:
        return self.base.coordinates(x[0])

    def scores(self, x: Array) -> list[Score]:
        mean, sd = (Score(*(self.count * part for part in s)) for s in self.base.scores(x[0]))
        return [mean, Score(sd.slope + x[1] / self.base.sd**3, sd.information)]


@dataclass(frozen=True, eq=False)
class UniformSample(_Sample):
    """The smallest and the largest reading."""

    base: Uniform

    def from_normal(self, z: Array) -> Array:
        top = np.exp(special.log_ndtr(z[0]) / np.maximum(self.count, 1))
        spread = np.exp(special.log_ndtr(z[1]) / np.maximum(self.count - 1, 1)) * (self.count > 1)
        ends = np.stack([top * (1 - spread), top])
        low, high = self.base.low, self.base.high
        return (self.count > 0) * np.minimum(low + (high - low) * ends, high)

    def log_prob(self, x: Array) -> Array:
        return product(self.count, np.minimum(self.base.log_prob(x[0]), self.base.log_prob(x[1])))

    def guide(self, x: Array) -> Array:
        under, over, log_width = self.coordinates(x)
        return (self.count > 0) * (barrier(under) + barrier(over)) - self.count * log_width

    def coordinates(self, x: Array) -> list[Array]:
        return [self.base.coordinates(x[0])[0], *self.base.coordinates(x[1])[1:]]

    def scores(self, x: Array) -> list[Score]:
        walls = self.base.scores(x[0])[0], self.base.scores(x[1])[1]
        taken = [Score(*((self.count > 0) * part for part in wall)) for wall in walls]
        return [*taken, Score(-self.count, 0 * ONE)]
