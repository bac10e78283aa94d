"""Readings already taken, and their likelihood."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boed.arrays import Array, Shape, own_shape, total
from boed.distributions.base import Distribution, Rule, Score
from boed.distributions.limited import Censored
from boed.distributions.repeats import Counted
from boed.errors import InputError, located
from boed.formula import Tally
from boed.model.graph import Model, Scope
from boed.model.plugins import PluginLikelihood

Factor = tuple[Distribution, Array]


@dataclass(frozen=True, eq=False)
class Row:
    """A value is NaN if missing; its side is -1 for `<value` and 1 for `>value`."""

    file: str | None
    place: str
    design: Mapping[str, Array]
    values: Mapping[str, Array]
    sides: Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class _ByRow(Distribution):
    """A distribution laid out as `(..., rows, draws)`, seen with the usual two draw axes."""

    base: Distribution
    draws: Shape

    def _unfold(self, array: Array) -> Array:
        return array.reshape(*array.shape[:-1], *(self.draws if array.shape[-1] > 1 else (1, 1)))

    def rules(self) -> list[Rule]:
        return self.base.rules()

    def log_prob(self, x: Array) -> Array:
        return self._unfold(self.base.log_prob(x))

    def guide(self, x: Array) -> Array:
        return self._unfold(self.base.guide(x))

    def coordinates(self, x: Array) -> list[Array] | None:
        folded = self.base.coordinates(x)
        return folded and [self._unfold(coordinate) for coordinate in folded]

    def scores(self, x: Array) -> list[Score]:
        return [Score(*map(self._unfold, score)) for score in self.base.scores(x)]

    def first_inner(self) -> "_ByRow":
        n_outer = self.draws[1]
        return _ByRow(self.base.map(lambda array: array[..., :n_outer]), (1, n_outer))


class _Batch:
    """Rows of one layout, along the inner draw axis, so that one evaluation serves them all."""

    def __init__(self, rows: Sequence[Row]) -> None:
        same = _grouped(rows, lambda row: _contents(row.design, row.values, row.sides))
        self.rows = [group[0] for group in same]
        self.count = np.array([[len(group)] for group in same], float)
        self.design = {
            name: value[..., :1, :] if (value == value[..., :1, :]).all() else value
            for name, value in _stacked([row.design for row in self.rows]).items()
        }
        self.values = _stacked([row.values for row in self.rows])
        self.sides = _stacked([row.sides for row in self.rows])

    def factors(self, scope: Scope, inputs: Mapping[str, Any]) -> list[Factor]:
        assert scope.z is not None and scope.state is not None
        draws = np.broadcast_shapes(scope.z.shape[1:], scope.state.shape)

        def flat(array: Array) -> Array:
            shape = own_shape(array)
            return np.broadcast_to(array, (*shape, *draws)).reshape(*shape, 1, math.prod(draws))

        pinned = {name: (mask, flat(value)) for name, (mask, value) in scope.pinned.items()}
        inputs = {**inputs, **self.design}
        by_row = Scope(scope.model, inputs, flat(scope.z), flat(scope.state), pinned, scope.tally)
        factors: list[Factor] = []
        for name in (name for name in scope.model.observations if name in self.values):
            law = by_row.law(name)
            value, side = (self._fitted(name, law, a[name]) for a in (self.values, self.sides))
            missing = np.isnan(value)
            by_row.values[name] = value = np.where(missing, np.nanmax(value), value)
            if side.any():
                law = _censored(law, value, side)
            if law.vector and missing.any():
                raise InputError(f"'{name}' is one reading, so none of its elements can be missing")
            count = self.count if law.vector else self.count * ~missing
            factors.append((_ByRow(Counted(law, count), draws), value))
            if scope.tally:
                scope.tally.add(
                    np.broadcast_to(0.0, (*own_shape(value), 1, 2)), law.costs.density + 1
                )
        return factors

    @staticmethod
    def _fitted(name: str, law: Distribution, array: Array) -> Array:
        if isinstance(law, PluginLikelihood):
            return array
        wanted, given = math.prod(law.shape), math.prod(own_shape(array))
        if wanted != given:
            raise InputError(
                f"at this design '{name}' has {wanted} elements, but the row gives {given};"
                f" give them in columns {name}[0], {name}[1], ..."
            )
        return array.reshape(*law.shape, *array.shape[-2:])


def _censored(law: Distribution, value: Array, side: Array) -> Distribution:
    """Also moves censored counts in `value` to the limit that they stand for."""
    if law.vector:
        raise InputError("only readings of one variable can be censored")
    unlimited = np.full_like(value, np.inf)
    stated = law if isinstance(law, Censored) else Censored(law, -unlimited, unlimited)
    # A count "<3" is at most 2, unless 3 is the model's own limit, which records 3 or fewer.
    shift = law.is_discrete & (value != stated.low) & (value != stated.high)
    value[...] = np.where(shift & (side < 0), np.ceil(value) - 1, value)
    value[...] = np.where(shift & (side > 0), np.floor(value) + 1, value)
    low, high = np.where(side < 0, value, stated.low), np.where(side > 0, value, stated.high)
    return Censored(stated.base, low, high)


class Readings:
    def __init__(self, model: Model | None = None, rows: Sequence[Row] = ()) -> None:
        self.rows = tuple(rows)
        self.batches: list[_Batch] = []
        for group in _grouped([row for row in rows if row.values], _layout):
            assert model is not None
            with located(group[0].place, group[0].file):
                _require_columns(model, group[0])
                self.batches += _batches(model, group)

    def __bool__(self) -> bool:
        return bool(self.batches)

    @property
    def observed(self) -> set[str]:
        return {name for batch in self.batches for name in batch.values}

    @property
    def longest(self) -> int:
        return max((len(batch.rows) for batch in self.batches), default=1)

    def factors(self, scope: Scope, inputs: Mapping[str, Any]) -> list[Factor]:
        """The data's likelihood at the scope's draws; `inputs` holds users' functions."""
        return [factor for batch in self.batches for factor in batch.factors(scope, inputs)]

    def impossible_row(self, scope: Scope, inputs: Mapping[str, Any]) -> InputError | None:
        """An error for the first row that none of the scope's draws could have given."""
        for batch in self.batches:
            for distribution, value in batch.factors(scope, inputs):
                guide = distribution.guide(value)
                by_row = total(guide.reshape(*guide.shape[:-2], -1))
                for position in np.flatnonzero(~(by_row > -np.inf).any(axis=1)):
                    row = batch.rows[position]
                    return InputError("the model cannot give this reading", row.place, row.file)
        return None


def _batches(model: Model, rows: list[Row]) -> list[_Batch]:
    """One batch if the model can take the rows' designs side by side, or else one a design."""
    trial = Scope(
        model, {}, np.zeros((model.dimension, 1, 2)), np.zeros((1, 2), int), tally=Tally()
    )
    try:
        together = _Batch(rows)
        together.factors(trial, {})
        return [together]
    except InputError:
        apart = [_Batch(group) for group in _grouped(rows, lambda row: _contents(row.design))]
    for batch in apart:
        try:
            batch.factors(trial, {})
        except InputError as error:
            row = batch.rows[0]
            raise InputError(str(error), row.place, row.file) from None
    return apart


def _require_columns(model: Model, row: Row) -> None:
    recorded = {*model.design_names, *model.observations}
    for name in row.values:
        needed = model.ancestors(model.nodes[name].uses) & recorded
        for absent in sorted(needed - {*row.design, *row.values}):
            raise InputError(f"the reading of '{name}' needs a value for '{absent}'")
        for earlier in needed & {*row.values}:
            if np.isnan(row.values[earlier]).any():
                raise InputError(f"the reading of '{name}' needs every element of '{earlier}'")


def _grouped(rows: Sequence[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())


def _layout(row: Row) -> Hashable:
    return tuple(
        (name, value.shape) for name, value in sorted({**row.design, **row.values}.items())
    )


def _contents(*parts: Mapping[str, Array]) -> Hashable:
    return tuple(part[name].tobytes() for part in parts for name in sorted(part))


def _stacked(parts: list[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.stack([part[name] for part in parts], -1)[..., None] for name in parts[0]}
