"""What the engine asks of a distribution. All arrays have the layout of `boed.arrays`."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple, Self

import numpy as np

from boed.arrays import Array, Shape, own_shape, product
from boed.formula.functions import common_shape

ONE = np.ones((1, 1))
LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))

MatrixForm = list[tuple[Array, Array]]


class Rule(NamedTuple):
    """A condition on one argument, and where it holds."""

    argument: str
    value: Array
    holds: Array
    demand: str


class Score(NamedTuple):
    """Slope and expected curvature of the log density along one of `coordinates`."""

    slope: Array
    information: Array


class Costs(NamedTuple):
    """Roughly nanoseconds an element, which plan work without reading a clock."""

    draw: float = 6
    density: float = 4
    tail: float = 25


def finite(argument: str, value: Array) -> Rule:
    return Rule(argument, value, np.isfinite(value), "a finite number")


def positive(argument: str, value: Array) -> Rule:
    return Rule(argument, value, (value > 0) & (value < np.inf), "positive and finite")


def counting(argument: str, value: Array) -> Rule:
    holds = (value >= 0) & (value == np.floor(value)) & (value < np.inf)
    return Rule(argument, value, holds, "a whole number, 0 or more")


def within(inside: Array, log_density: Array) -> Array:
    return log_density if inside.all() else np.where(inside, log_density, -np.inf)


@dataclasses.dataclass(frozen=True, eq=False)
class Distribution:
    """A family needs `rules`, `from_normal`, and `matrix_form` or `log_prob`.

    `log_cdf` and `log_sf` let it be truncated or censored. `coordinates` and `scores` speed up
    the fitting of proposals.
    """

    discrete: ClassVar[bool] = False
    plain: ClassVar[bool] = True  # `log_prob` is a density of `x` itself, in all its elements
    vector: ClassVar[bool] = False  # the last own axis is one draw, not independent elements

    def rules(self) -> list[Rule]:
        raise NotImplementedError

    def from_normal(self, z: Array) -> Array:
        """The draw that standard normal coordinates stand for."""
        raise NotImplementedError

    def simulate(self, z: Array, generator: np.random.Generator) -> Array:
        return self.from_normal(z)

    def matrix_form(self, x: Array) -> MatrixForm | None:
        """Pairs (feature of `x`, feature of the arguments) whose products sum to `log_prob`."""
        return None

    def log_prob(self, x: Array) -> Array:
        pairs = self.matrix_form(x)
        if pairs is None:
            raise NotImplementedError(f"{type(self).__name__} needs log_prob or matrix_form")
        terms = sorted((product(*pair) for pair in pairs), key=np.size)
        return sum(terms[1:], terms[0])

    def log_cdf(self, x: Array) -> Array:
        raise NotImplementedError

    def log_sf(self, x: Array) -> Array:
        raise NotImplementedError

    def guide(self, x: Array) -> Array:
        """What mode finding climbs: the log density, with any hard wall made a slope."""
        return self.log_prob(x)

    def coordinates(self, x: Array) -> list[Array] | None:
        """Functions of the arguments, nearly orthogonal in information, that `guide` depends on."""
        return None

    def scores(self, x: Array) -> list[Score]:
        raise NotImplementedError

    def largest(self) -> Array | None:
        """The largest possible value, where every value is a count from 0."""
        return None

    def unbounded(self) -> "Distribution":
        """Of a one-to-one map of the draw that keeps its digits, and so all its information."""
        return self

    def unbounded_value(self, x: Array) -> Array:
        """That map, which is increasing."""
        return x

    @property
    def _wrapped(self) -> "Distribution | None":
        return next((a for a in self._arguments().values() if isinstance(a, Distribution)), None)

    @property
    def costs(self) -> Costs:
        return self._wrapped.costs if self._wrapped else Costs()

    @property
    def has_category_axis(self) -> bool:
        """Whether an argument has an axis that a draw lacks."""
        return bool(self._wrapped and self._wrapped.has_category_axis)

    @property
    def is_discrete(self) -> bool:
        return self.discrete

    @property
    def moves_smoothly(self) -> bool:
        """Whether a draw is a smooth function of the arguments, for fixed coordinates."""
        return not self.is_discrete

    @property
    def shape(self) -> Shape:
        return common_shape(*(own_shape(array) for array in self.arrays()))

    @property
    def noise_shape(self) -> Shape:
        """Own shape of the coordinates that `from_normal` takes."""
        return self.shape

    def _arguments(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def arrays(self) -> Iterator[Array]:
        for value in self._arguments().values():
            if isinstance(value, Distribution):
                yield from value.arrays()
            elif isinstance(value, np.ndarray):
                yield value

    def first_inner(self) -> Self:
        return self.rows(slice(1))

    def rows(self, part: slice | Array) -> Self:
        """At some of the inner draws."""
        return self.map(lambda array: array if array.shape[-2] == 1 else array[..., part, :])

    def map(self, change: Callable[[Array], Array]) -> Self:
        """The same family with `change` applied to each argument."""
        changed = {
            name: value.map(change) if isinstance(value, Distribution) else change(value)
            for name, value in self._arguments().items()
            if isinstance(value, Distribution | np.ndarray)
        }
        return dataclasses.replace(self, **changed)  # type: ignore[arg-type]
