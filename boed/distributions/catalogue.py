"""The distributions that a scenario can name, and the ways to write each one's arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from boed.arrays import Array, varies
from boed.distributions.base import ONE, Distribution
from boed.distributions.bounded import Beta, Exponentiated, Gamma
from boed.distributions.continuous import HalfNormal, Laplace, Normal, StudentT, Uniform
from boed.distributions.discrete import (
    Binomial,
    Categorical,
    NegativeBinomial,
    Poisson,
    probability,
)
from boed.distributions.limited import Censored, Truncated
from boed.distributions.multivariate import Dirichlet, LogDirichlet, Multinomial, MultivariateNormal
from boed.distributions.ranges import beta_from_range, gamma_from_range
from boed.errors import InputError, suggestion
from boed.formula import Call, Expression, Tally, Values

_Z95 = float(special.ndtri(0.95))
_UNLIMITED = np.inf * ONE

_SPREADS = ("sd", "variance", "sdlog", "shape", "dispersion", "q05", "q95")

Maker = Callable[..., Distribution]


def _normal_from_range(*, q05: Array, q95: Array) -> Normal:
    if not varies(q05) and not varies(q95) and not (q95 > q05).all():
        raise InputError("q95 must be greater than q05, and both must be possible values")
    return Normal((q05 + q95) / 2, (q95 - q05) / (2 * _Z95))


def _limited(family: Callable[[Distribution, Array, Array], Distribution]) -> Maker:
    def make(
        dist: Distribution, *, low: Array = -_UNLIMITED, high: Array = _UNLIMITED
    ) -> Distribution:
        if dist.vector or isinstance(dist, Censored):
            raise InputError("only a distribution of one uncensored variable can have limits")
        return family(dist, low, high)

    return make


# A name's signatures are tried in turn; the text after `*` must be given by name.
CATALOGUE: dict[str, list[Maker]] = {
    "normal": [
        lambda mean, sd: Normal(mean, sd),
        lambda mean, *, variance: Normal(mean, np.copysign(np.sqrt(abs(variance)), variance)),
        _normal_from_range,
    ],
    "lognormal": [
        lambda meanlog, sdlog: Exponentiated(Normal(meanlog, sdlog)),
        lambda *, q05, q95: Exponentiated(_normal_from_range(q05=np.log(q05), q95=np.log(q95))),
    ],
    "halfnormal": [lambda sd: HalfNormal(sd)],
    "student_t": [lambda df, loc, scale: StudentT(df, loc, scale)],
    "laplace": [lambda loc, scale: Laplace(loc, scale)],
    "uniform": [lambda low, high: Uniform(low, high)],
    "loguniform": [lambda low, high: Exponentiated(Uniform(np.log(low), np.log(high)))],
    "beta": [lambda a, b: Beta.of(a, b), beta_from_range],
    "gamma": [
        lambda shape, *, rate: Gamma.of(shape, rate),
        lambda shape, *, scale: Gamma.of(shape, 1 / scale),
        gamma_from_range,
    ],
    "exponential": [lambda *, rate: Gamma.of(ONE, rate), lambda *, scale: Gamma.of(ONE, 1 / scale)],
    "mvnormal": [MultivariateNormal.from_covariance],
    "dirichlet": [lambda alpha: Dirichlet(LogDirichlet(alpha))],
    "bernoulli": [lambda p: Binomial(ONE, probability(p))],
    "categorical": [lambda probs: Categorical(probability(probs))],
    "binomial": [lambda n, p: Binomial(n, probability(p))],
    "poisson": [lambda rate: Poisson(rate)],
    "multinomial": [lambda n, probs: Multinomial(n[..., None, :, :], probability(probs))],
    "negative_binomial": [lambda *, mean, dispersion: NegativeBinomial(mean, dispersion)],
    "truncated": [_limited(Truncated)],
    "censored": [_limited(Censored)],
}


@dataclass(frozen=True, eq=False)
class Law:
    """A distribution whose arguments are still formulas."""

    family: str
    signature: int
    arguments: Mapping[str, "Expression | Law"]

    @classmethod
    def read(cls, expression: Expression) -> "Law":
        if not isinstance(expression, Call) or not expression.function.isidentifier():
            raise InputError("expected a distribution, such as normal(0, 1)")
        family = expression.function
        if family not in CATALOGUE:
            raise InputError(f"unknown distribution '{family}'{suggestion(family, CATALOGUE)}")
        for number, maker in enumerate(CATALOGUE[family]):
            try:
                bound = inspect.signature(maker).bind(*expression.arguments, **expression.keywords)
            except TypeError:
                continue
            given = {name: value for name, value in bound.arguments.items() if value is not None}
            if len(given) == len(bound.arguments):
                return cls(
                    family, number, {n: cls.read(v) if n == "dist" else v for n, v in given.items()}
                )
        forms = " or ".join(_usage(family, maker) for maker in CATALOGUE[family])
        raise InputError(f"wrong arguments for {family}; write {forms}")

    def expressions(self) -> list[Expression]:
        return [
            expression
            for argument in self.arguments.values()
            for expression in (argument.expressions() if isinstance(argument, Law) else [argument])
        ]

    @property
    def spread_names(self) -> frozenset[str]:
        """Those that set the sd, shape or dispersion."""
        spreads = (self.arguments.get(name) for name in _SPREADS)
        return frozenset().union(*(each.names for each in spreads if isinstance(each, Expression)))

    def evaluate(self, values: Values, tally: Tally | None = None) -> Distribution:
        arguments = {
            name: _numeric(name, argument.evaluate(values, tally))
            for name, argument in self.arguments.items()
        }
        return CATALOGUE[self.family][self.signature](**arguments)


def _numeric(name: str, value: Array | Distribution) -> Array | Distribution:
    if isinstance(value, Distribution):
        return value
    if value.dtype.kind == "U":
        raise InputError(f"{name} must be a number, not text")
    return value.astype(float, copy=False)


def _usage(family: str, maker: Maker) -> str:
    parameters = inspect.signature(maker).parameters.values()
    return f"{family}({', '.join(p.name + '=' * (p.kind is p.KEYWORD_ONLY) for p in parameters)})"
