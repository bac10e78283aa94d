"""Formula trees and their evaluation."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from boed import limits
from boed.arrays import Array, own_shape, varies
from boed.errors import InputError, suggestion
from boed.formula.functions import BUILT_IN, FUNCTIONS, OPERATORS, common_shape, fixed_integer
from boed.formula.indexing import Subscript, index

Values = Mapping[str, Any]


@dataclass
class Tally:
    """Passed to a trial evaluation, to check shapes and to learn what one draw costs."""

    cost: float = 0.0
    solving: float = 0.0  # the part of the cost that is a guess at an ODE solver's work
    elements: int = 0
    width: int = 1  # elements of the largest array that varies between draws

    def add(self, value: Array, cost: float) -> None:
        elements = math.prod(own_shape(value))
        self.elements += elements
        if self.elements > limits.MODEL_ELEMENTS:
            raise InputError(
                f"the formulas build more than {limits.MODEL_ELEMENTS:,} elements in all"
            )
        if varies(value):
            self.cost += cost * elements
            self.width = max(self.width, elements)


class Expression:
    def evaluate(self, values: Values, tally: Tally | None = None) -> Array:
        raise NotImplementedError

    def children(self) -> tuple["Expression", ...]:
        return ()

    def walk(self) -> Iterator["Expression"]:
        pending: list[Expression] = [self]
        while pending:
            yield (node := pending.pop())
            pending.extend(node.children())

    @cached_property
    def shaping_names(self) -> frozenset[str]:
        """The names whose values, and not only whose shapes, may decide the result's shape."""
        return frozenset().union(*(part.names for node in self.walk() for part in node.shaping()))

    def shaping(self) -> tuple["Expression", ...]:
        return ()

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(node.name for node in self.walk() if isinstance(node, Name))


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    value: Array

    def evaluate(self, values: Values, tally: Tally | None = None) -> Array:
        return self.value


@dataclass(frozen=True, eq=False)
class Name(Expression):
    name: str

    def evaluate(self, values: Values, tally: Tally | None = None) -> Array:
        return values[self.name]


@dataclass(frozen=True, eq=False)
class Call(Expression):
    """An operator, a function or a distribution. A keyword given as `None` holds `None`.

    A user's function is found in `values` under `"name()"`, and is called with the arguments
    and the tally.
    """

    function: str
    arguments: tuple[Expression, ...]
    keywords: Mapping[str, Expression | None] = field(default_factory=dict)

    def children(self) -> tuple[Expression, ...]:
        return (*self.arguments, *(value for value in self.keywords.values() if value))

    @property
    def elementwise(self) -> bool:
        return self.function in BUILT_IN and BUILT_IN[self.function].elementwise

    def shaping(self) -> tuple[Expression, ...]:
        open_ended = self.function in ("arange", "linspace") or self.function not in BUILT_IN
        return self.children() if open_ended or self.keywords else ()

    def check(self, own_functions: Mapping[str, Callable[..., Array]]) -> None:
        """Refuse an unknown function or the wrong arguments, before anything is evaluated."""
        name, count = self.function, len(self.arguments)
        if name in OPERATORS or (name in own_functions and not self.keywords):
            return
        if name in own_functions:
            raise InputError(f"pass the arguments of {name} by position")
        if name not in FUNCTIONS:
            known = [*FUNCTIONS, *own_functions]
            raise InputError(f"unknown function '{name}'{suggestion(name, known)}")
        function = FUNCTIONS[name]
        if name in ("min", "max") and count > 1:
            raise InputError(f"{name} reduces one array; to compare two values use {name}imum")
        least, most = function.arity
        if not least <= count <= most:
            wanted = str(least) if least == most else f"{least} to {most}"
            hint = " and axis=" if function.takes_axis else ""
            raise InputError(f"{name} takes {wanted} argument{'s' * (most > 1)}{hint}, not {count}")
        for keyword in self.keywords:
            if keyword != "axis" or not function.takes_axis:
                raise InputError(f"{name} has no argument '{keyword}'")

    def evaluate(self, values: Values, tally: Tally | None = None) -> Array:
        arguments = [argument.evaluate(values, tally) for argument in self.arguments]
        function = BUILT_IN.get(self.function)
        if function is None:
            return values[f"{self.function}()"](arguments, tally)
        for position, argument in enumerate(arguments):
            if argument.dtype.kind != "f" and not function.takes_text:
                arguments[position] = self._number(argument)
        if tally and function.elementwise:
            common_shape(*map(own_shape, arguments))
        if self.keywords:  # only ever the axis
            axis = self.keywords["axis"]
            result = function.apply(
                *arguments, axis=axis and fixed_integer(axis.evaluate(values, tally), "axis")
            )
        else:
            result = function.apply(*arguments)
        if tally:
            tally.add(result, function.cost)
        return result

    def _number(self, value: Array) -> Array:
        if value.dtype.kind == "U":
            raise InputError(f"'{self.function}' needs numbers; text can only be compared with ==")
        return value.astype(np.float64)


@dataclass(frozen=True, eq=False)
class Slice(Expression):
    ends: tuple[Expression | None, Expression | None, Expression | None]

    def children(self) -> tuple[Expression, ...]:
        return tuple(end for end in self.ends if end)

    def resolve(self, values: Values, tally: Tally | None) -> slice:
        start, stop, step = (
            end and fixed_integer(end.evaluate(values, tally), "each end of a slice")
            for end in self.ends
        )
        if step == 0:
            raise InputError("the step of a slice cannot be 0")
        return slice(start, stop, step)


@dataclass(frozen=True, eq=False)
class Index(Expression):
    """`base[subscripts]`; a subscript of `None` adds an axis."""

    base: Expression
    subscripts: tuple[Expression | None, ...]

    def children(self) -> tuple[Expression, ...]:
        return (self.base, *(subscript for subscript in self.subscripts if subscript))

    def shaping(self) -> tuple[Expression, ...]:
        return tuple(s for s in self.subscripts if s and not isinstance(s, Name | Constant))

    def resolve(self, values: Values, tally: Tally | None) -> list[Subscript]:
        return [
            s.resolve(values, tally)
            if isinstance(s, Slice)
            else s.evaluate(values, tally)
            if s
            else None
            for s in self.subscripts
        ]

    def evaluate(self, values: Values, tally: Tally | None = None) -> Array:
        result = index(self.base.evaluate(values, tally), self.resolve(values, tally))
        if tally:
            tally.add(result, 0.1)
        return result
