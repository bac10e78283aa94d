"""Everything that a scenario says, ready to be worked on."""

import hashlib
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from typing import Any

import numpy as np

from boed.arrays import Array, lift, own_shape
from boed.errors import InputError, located, suggestion
from boed.formula import Call, Expression, Tally
from boed.formula.functions import common_shape
from boed.model.graph import Model, Scope
from boed.model.nodes import shown
from boed.model.readings import Readings
from boed.model.user_code import neighbours
from boed.model.variables import Design, Margin, Variable

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Stated:
    """A formula with the text that the user wrote."""

    text: str
    expression: Expression


@dataclass(frozen=True, eq=False)
class Goal:
    targets: tuple[Stated, ...] = ()
    predict: str | None = None
    constraints: tuple[Stated, ...] = ()
    cost: Stated | None = None
    nats_per_cost: float = 0.0

    @property
    def description(self) -> str:
        if self.predict:
            return "the predicted outcome"
        return ", ".join(target.text for target in self.targets) or "the parameters"


@dataclass(frozen=True, eq=False)
class Source:
    """Where a problem came from."""

    file: str | None = None
    text: str | None = None
    checksums: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Problem:
    title: str
    model: Model
    variables: Mapping[str, Variable]
    goal: Goal
    source: Source
    candidates: Mapping[str, Design] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    variants: Mapping[str, Model] = field(default_factory=dict)
    data: Readings = field(default_factory=Readings)
    runs_user_code: bool = False

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the scenario, a file that it uses, the data or boed itself does."""
        rows = [(row.design, row.values, row.sides) for row in self.data.rows]
        data = [
            [(name, value.tolist()) for name, value in part.items()] for row in rows for part in row
        ]
        variant = next((name for name, model in self.variants.items() if model is self.model), None)
        origin = self.source.text or uuid.uuid4().hex  # Python objects cannot be told apart
        checksums = sorted(self.source.checksums.items()) + (
            neighbours() if self.runs_user_code else []
        )
        parts = origin, checksums, data, variant, metadata.version("boed")
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Name the file in errors, and leave NaNs to the checks that explain them."""
        with located(file=self.source.file), np.errstate(all="ignore"):
            yield

    def read_design(self, values: Mapping[str, Any], key: str = "design") -> Design:
        if not isinstance(values, Mapping):
            raise InputError("expected a value for each design variable, by name", key)
        for name in values.keys() - self.variables.keys():
            hint = suggestion(str(name), self.variables)
            raise InputError(f"unknown design variable '{name}'{hint}", key)
        design = {}
        for name, variable in self.variables.items():
            if name not in values:
                raise InputError(f"no value for the design variable '{name}'", key)
            with located(f"{key}.{name}"):
                design[name] = variable.read(values[name])
        return design

    def plain(self, design: Design) -> dict[str, Any]:
        return {name: self.variables[name].plain(value) for name, value in design.items()}

    def _scope(self, design: Design) -> Scope:
        inputs = {name: lift(value) for name, value in design.items()}
        return Scope(self.model, inputs, tally=Tally())

    def cost(self, design: Design) -> float | None:
        if self.goal.cost is None:
            return None
        expression = self.goal.cost.expression
        with located("goal.cost"):
            value = expression.evaluate(self._scope(design).needing(expression.names), Tally())
            if value.size != 1 or value.dtype.kind == "U" or not np.isfinite(value).all():
                raise InputError(
                    f"the cost must be one finite number, not {shown(value[..., 0, 0])}"
                )
        return float(value.item())

    def penalty(self, design: Design) -> float:
        """What a design's cost takes from its EIG to give its score."""
        rate = self.goal.nats_per_cost
        return rate * (self.cost(design) or 0) if rate else 0.0

    def margins(self, design: Design) -> list[Margin]:
        if not self.goal.constraints:
            return []
        scope, found = self._scope(design), []
        for number, constraint in enumerate(self.goal.constraints):
            values = scope.needing(constraint.expression.names)
            with located(f"goal.constraints[{number}]"):
                found += _margins(constraint.text, constraint.expression, values)
        return found

    def breaks(self, design: Design) -> list[str]:
        """The bounds and constraints that a design breaks, in words."""
        broken = [text for name, v in self.variables.items() for text in v.breaks(design[name])]
        return list(dict.fromkeys(broken + [m.text for m in self.margins(design) if m.violation]))


def _margins(text: str, condition: Expression, values: Mapping[str, Any]) -> list[Margin]:
    operator = condition.function if isinstance(condition, Call) else ""
    if operator == "and":
        return [margin for part in condition.children() for margin in _margins(text, part, values)]
    if operator in COMPARISONS and operator != "!=":
        left, right = (side.evaluate(values, Tally()) for side in condition.children())
        if "U" not in (left.dtype.kind, right.dtype.kind):
            return [_comparison(text, operator, left, right)]
    holds = condition.evaluate(values, Tally()) != 0
    return [Margin(text, False, np.where(holds, 1.0, -1.0).ravel(), 0.0)]


def _comparison(text: str, operator: str, left: Array, right: Array) -> Margin:
    common_shape(own_shape(left), own_shape(right))
    left, right = (side.ravel() for side in np.broadcast_arrays(1.0 * left, 1.0 * right))
    equal, strict = operator == "==", operator in ("<", ">")
    slack = _ROUNDING * np.nan_to_num(np.maximum(np.abs(left), np.abs(right)), posinf=0)
    # Against zero, rounding has no size to be judged by.
    slack += (_ROUNDING if equal else 1e-14) * ((left == 0) | (right == 0))
    difference = right - left if "<" in operator else left - right
    return Margin(text, equal, difference, -slack if strict else slack)
