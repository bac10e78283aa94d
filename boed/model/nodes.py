"""The kinds of named value in a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from boed.arrays import Array, Shape
from boed.distributions.base import Distribution
from boed.formula import Expression, Tally, Values


class AnyLaw(Protocol):
    def evaluate(self, values: Values, tally: Tally | None = None) -> Distribution: ...


@dataclass(frozen=True, eq=False)
class Node:
    """`key` places the node in the scenario, for messages."""

    key: str
    uses: frozenset[str]


@dataclass(frozen=True, eq=False)
class Computed(Node):
    evaluate: Callable[[Values, Tally | None], Any]
    undefined: str = "the formula gives {value}"
    expression: Expression | None = None  # if the value is a formula, and so can be read

    @classmethod
    def formula(cls, key: str, expression: Expression) -> "Computed":
        return cls(key, expression.names, expression.evaluate, expression=expression)


@dataclass(frozen=True, eq=False)
class Parameter(Node):
    law: AnyLaw
    size: Shape = ()


@dataclass(frozen=True, eq=False)
class Observation(Node):
    law: AnyLaw
    repeats: Expression | None = None


def shown(value: Array) -> str:
    """A plain value, short enough for a message."""
    if value.dtype.kind == "U" or value.size > 8:
        items = [shown(item) if value.ndim else str(item) for item in value.ravel()[:6]]
        more = ", ..." * (value.size > 6)
        return f"[{', '.join(items)}{more}]" if value.ndim else f"'{items[0]}'"
    if value.ndim:
        return f"[{', '.join(shown(item) for item in value)}]"
    return f"{float(value):.6g}"
