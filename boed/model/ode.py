"""Ordinary differential equations, as a scenario states them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from boed.arrays import Array, varies
from boed.formula import Call, Expression, Name, Tally, Values
from boed.formula.tree import Index

SOLUTION = "(ode)"
TOLERANCE = "(ode tolerance)"  # an input that replaces the default
DEFAULT_TOLERANCE = 1e-7
SPEND = "(ode spend)"  # an input that is told the work of each solve, which varies too much to plan


@dataclass(frozen=True, eq=False)
class Dose:
    state: str
    at: Expression
    amount: Expression


@dataclass(frozen=True, eq=False)
class Ode:
    """`helpers` are the `[model]` formulas that the rates use and that move with the solution."""

    time: str
    initial: Mapping[str, Expression]
    rates: Mapping[str, Expression]
    doses: tuple[Dose, ...]
    helpers: Mapping[str, Expression]

    @cached_property
    def _moving(self) -> list[Expression]:
        return [*self.helpers.values(), *self.rates.values()]

    @cached_property
    def _own_names(self) -> set[str]:
        return {self.time, *self.rates, *self.helpers}

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The names that the rates take from outside."""
        return frozenset().union(*(e.names for e in self._moving)) - self._own_names

    @property
    def uses(self) -> frozenset[str]:
        given = [
            *self.initial.values(),
            *(e for dose in self.doses for e in (dose.at, dose.amount)),
        ]
        return self.inputs.union({self.time}, *(expression.names for expression in given))

    @cached_property
    def coupled(self) -> bool:
        """Whether the elements of an array-valued state can affect one another."""
        return self._mixes_elements(self._own_names - {self.time})

    @cached_property
    def elementwise(self) -> bool:
        """Whether the rates treat each element alone, in what they make of the clock too."""
        return not self._mixes_elements(self._own_names)

    def _mixes_elements(self, names: set[str]) -> bool:
        return any(
            isinstance(node, Index) or (isinstance(node, Call) and not node.elementwise)
            for expression in self._moving
            for node in expression.walk()
            if node.names & names
        )

    @cached_property
    def hoisted(self) -> tuple["Ode", dict[str, Expression]]:
        """The same ODE with a name for each part of its rates that never moves, and those parts."""
        steady: dict[str, Expression] = {}

        def hoist(node: Expression) -> Expression:
            if not node.names & self._own_names and not isinstance(node, Name):
                steady[name := f"(steady {len(steady)})"] = node
                return Name(name)
            if isinstance(node, Call):
                return dataclasses.replace(node, arguments=tuple(map(hoist, node.arguments)))
            return node

        rates, helpers = (
            {name: hoist(expression) for name, expression in formulas.items()}
            for formulas in (self.rates, self.helpers)
        )
        return dataclasses.replace(self, rates=rates, helpers=helpers), steady

    def derivatives(self, values: dict[str, Array], tally: Tally | None = None) -> list[Array]:
        for name, helper in self.helpers.items():
            values[name] = helper.evaluate(values, tally)
        return [rate.evaluate(values, tally) for rate in self.rates.values()]

    def switch_times(self, values: Values) -> list[float]:
        """Times that the rates compare the clock with: a solver could step over a short pulse."""
        times = []
        for node in (node for expression in self._moving for node in expression.walk()):
            if isinstance(node, Call) and node.function in ("<", "<=", ">", ">="):
                for clock, other in (node.arguments, node.arguments[::-1]):
                    is_clock = isinstance(clock, Name) and clock.name == self.time
                    if is_clock and not other.names & self._own_names:
                        when = other.evaluate(values)
                        times += [] if varies(when) else when.ravel().tolist()
        return times
