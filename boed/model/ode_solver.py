"""An ODE's states at a batch of draws, in the model's layout."""

import math

import numpy as np

from boed.arrays import Array, Shape, lift, own_shape, varies
from boed.errors import InputError, located
from boed.formula import Tally, Values
from boed.formula.functions import common_shape
from boed.model.nodes import shown
from boed.model.ode import DEFAULT_TOLERANCE, SPEND, TOLERANCE, Dose, Ode
from boed.model.ode_systems import Jump, Systems
from boed.model.user_code import one_thread

FAILED = "the solver failed: the solution blows up or a rate is not a number"

_MOST_FAILURES = 8
_CALL_COST = 14_000.0  # of Python's overhead in one evaluation of the rates
_EVALUATIONS = 300  # of the rates in a typical solve at the default tolerance, for planning work


def solve(ode: Ode, values: Values, tally: Tally | None) -> dict[str, Array]:
    """Each state at the times asked for. A system whose solve fails is NaN."""
    with one_thread:
        return _Solver(ode, values, tally).solution()


class _Solver:
    def __init__(self, stated: Ode, values: Values, tally: Tally | None) -> None:
        self.stated, self.failures = stated, 0
        self.ode, steady = stated.hoisted
        self.tolerance = values.get(TOLERANCE, DEFAULT_TOLERANCE)
        asked = values[stated.time]
        if asked.dtype.kind == "U" or not ((asked >= 0) & (asked < np.inf)).all():
            raise InputError(
                "the solution starts at time 0, so times must be 0 or more", "ode.time"
            )
        self.times, where = np.unique(asked, return_inverse=True)
        self.where = where.reshape(asked.shape)
        self.start = {}
        for name in stated.rates:
            with located(f"ode.initial.{name}"):
                self.start[name] = stated.initial[name].evaluate(values, tally).astype(float)
        with located("ode.doses"):
            self.jumps = [jump for dose in stated.doses for jump in _jumps(dose, values, tally)]
        with located("ode.rates"):
            self.values = {**values, **{n: e.evaluate(values, tally) for n, e in steady.items()}}
            self.shapes = self._shapes(tally)
        varying = [*self.start.values(), *(jump.amount for jump in self.jumps)]
        varying += [values[name] for name in stated.inputs]
        self.draws = np.broadcast_shapes(*(array.shape[-2:] for array in varying))
        # Elements that never meet, such as subjects, are systems of their own.
        self.apart = self.ode.elementwise and len(set(self.shapes.values())) == 1
        self.layout = (*next(iter(self.shapes.values())), *self.draws) if self.apart else self.draws

    def _shapes(self, tally: Tally | None) -> dict[str, Shape]:
        """A state takes the shape of its start, its doses and its rate, which uses other states."""
        shapes = {name: own_shape(value) for name, value in self.start.items()}
        for _, name, amount in self.jumps:
            shapes[name] = common_shape(shapes[name], own_shape(amount))
        inputs = self.values | {name: self.values[name][..., :1, :1] for name in self.ode.inputs}
        for _ in range(len(shapes) + 1):
            each = Tally()
            trial = {name: np.ones((*shape, 1, 2)) for name, shape in shapes.items()}
            rates = self.ode.derivatives({**inputs, **trial, self.ode.time: lift(0)}, each)
            grown = {
                name: common_shape(shape, own_shape(rate))
                for (name, shape), rate in zip(shapes.items(), rates, strict=True)
            }
            if grown == shapes:
                break
            shapes = grown
        size = sum(map(math.prod, shapes.values()))
        self.rate_cost = 0.6 * each.cost + 2.5 * size  # of one evaluation, for one draw
        if tally:
            evaluations = _EVALUATIONS * (DEFAULT_TOLERANCE / self.tolerance) ** 0.15
            tally.solving = evaluations * self.rate_cost * (1 + len(self.jumps) / 2)
            tally.cost += tally.solving
            tally.width = max(tally.width, size)
        return shapes

    def solution(self) -> dict[str, Array]:
        systems = self._systems()
        solved = np.empty((len(self.times), *systems.start.shape))
        for members, stiff in systems.batches():
            solved[..., members] = self._bisected(systems, members, stiff)
        return {name: self._at_times(name, solved[:, rows]) for name, rows in systems.rows.items()}

    def _systems(self) -> Systems:
        shapes = dict.fromkeys(self.shapes, ()) if self.apart else self.shapes
        count, last = math.prod(self.layout), self.times[-1]
        start = [
            np.broadcast_to(self._by_system(self.start[name]), (*shape, 1, count))
            for name, shape in shapes.items()
        ]
        functions = {name: value for name, value in self.values.items() if name.endswith("()")}
        breaks = {0.0, *(jump.time for jump in self.jumps), *self.ode.switch_times(self.values)}
        return Systems(
            self.ode,
            shapes,
            np.concatenate([state.reshape(-1, count) for state in start]),
            functions | {name: self._by_system(self.values[name]) for name in self.ode.inputs},
            [jump._replace(amount=self._by_system(jump.amount)) for jump in self.jumps],
            self.times,
            [*sorted(mark for mark in breaks if 0 <= mark < last), last],
            self.tolerance,
        )

    def _by_system(self, array: Array) -> Array:
        """With the systems along the outer axis, if it differs between them."""
        shape = () if self.apart else own_shape(array)
        if array.size == math.prod(shape):
            return array.reshape(*shape, 1, 1)
        return np.broadcast_to(array, (*shape, *self.layout)).reshape(*shape, 1, -1)

    def _at_times(self, name: str, solved: Array) -> Array:
        shape, asked = self.shapes[name], own_shape(self.where)
        by_time = solved.reshape(len(self.times), *shape, *self.draws)
        pairs = zip(shape[::-1], asked[::-1], strict=False)
        if not all(size == 1 or (size == n and not self.ode.coupled) for size, n in pairs):
            by_time = by_time.reshape(len(self.times), *shape, *[1] * len(asked), *self.draws)
        depth = max(by_time.ndim - 1, self.where.ndim)
        values, positions = (
            a.reshape(len(a), *[1] * (depth + 1 - a.ndim), *a.shape[1:])
            for a in (by_time, self.where[None])
        )
        return np.take_along_axis(values, positions, axis=0)[0]

    def _bisected(self, systems: Systems, members: Array, stiff: bool) -> Array:
        batch = systems.some(members)
        solved = batch.solved(stiff)
        if spend := self.values.get(SPEND):
            draws = len(members) * math.prod(self.draws) / systems.count
            spend(batch.evaluations * (_CALL_COST + draws * self.rate_cost * (1 + 2 * stiff)))
        if solved is not None:
            return solved
        if len(members) > 1:
            halves = np.array_split(members, 2)
            return np.concatenate([self._bisected(systems, half, True) for half in halves], axis=2)
        self.failures += 1
        if self.failures > _MOST_FAILURES:
            raise self._failure(int(members[0]))
        return np.full((len(self.times), len(systems.start), 1), np.nan)

    def _failure(self, system: int) -> InputError:
        inputs = {name: self._by_system(self.values[name]) for name in sorted(self.stated.inputs)}
        given = ", ".join(
            f"{name} = {shown(value[..., 0, system if varies(value) else 0])}"
            for name, value in inputs.items()
        )
        return InputError(
            f"{FAILED} by time {self.times[-1]:g}, at many draws such as {given}", "ode"
        )


def _jumps(dose: Dose, values: Values, tally: Tally | None) -> list[Jump]:
    at, amount = (e.evaluate(values, tally).astype(float) for e in (dose.at, dose.amount))
    if varies(at) or len(own_shape(at)) > 1 or not (at >= 0).all():
        raise InputError("'at' must be a time or a list of times, 0 or more, free of parameters")
    one_each = bool(own_shape(at)) and own_shape(amount) == own_shape(at)
    return [
        Jump(t, dose.state, amount[k] if one_each else amount) for k, t in enumerate(at.ravel())
    ]
