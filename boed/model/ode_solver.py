"""Solving an ODE for a batch of draws as one banded system."""

import itertools
import math
import warnings
from collections.abc import Callable

import numpy as np
from scipy.integrate import RK45, ODEintWarning, odeint

from boed.arrays import Array, Shape, lift, own_shape, spans, varies
from boed.errors import InputError, located
from boed.formula import Tally, Values
from boed.formula.functions import common_shape
from boed.model.nodes import shown
from boed.model.ode import Dose, Ode

FAILED = "the solver failed: the solution blows up or a rate is not a number"

_TOLERANCE = 1e-7
_MOST_STEPS = 20_000
_MOST_EXPLICIT = 3_000  # evaluations between two doses
_MOST_FAILURES = 8
_BATCH_STATES = 2**14  # larger systems leave the cache, and all take the hardest one's steps
_EVALUATIONS = 400  # of the rates in a typical solve, for planning work


def solve(ode: Ode, values: Values, tally: Tally | None) -> dict[str, Array]:
    return _Solver(ode, values, tally).solution()


class _Solver:
    def __init__(self, ode: Ode, values: Values, tally: Tally | None) -> None:
        self.ode, self.values, self.failures, self.stiff = ode, values, 0, False
        asked = values[ode.time]
        if asked.dtype.kind == "U" or not ((asked >= 0) & (asked < np.inf)).all():
            raise InputError(
                "the solution starts at time 0, so times must be 0 or more", "ode.time"
            )
        self.times, where = np.unique(asked, return_inverse=True)
        self.where = where.reshape(asked.shape)
        self.start = {}
        for name in ode.rates:
            with located(f"ode.initial.{name}"):
                self.start[name] = ode.initial[name].evaluate(values, tally).astype(float)
        with located("ode.doses"):
            self.doses = [given for dose in ode.doses for given in self._schedule(dose, tally)]
        with located("ode.rates"):
            self.shapes = self._shapes(tally)
        varying = [*self.start.values(), *(amount for *_, amount in self.doses)]
        varying += [values[name] for name in ode.inputs]
        self.draws = np.broadcast_shapes(*(array.shape[-2:] for array in varying))
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.size = sum(sizes)
        # Uncoupled elements are separate systems; side by side they keep the band narrow.
        self.interleaved = not ode.coupled and len(set(self.shapes.values())) == 1
        self.band = (len(sizes) if self.interleaved else self.size) - 1
        ends = np.cumsum([0, *sizes])
        self.columns = {
            name: slice(k, None, len(sizes)) if self.interleaved else slice(ends[k], ends[k + 1])
            for k, name in enumerate(self.shapes)
        }

    def _schedule(self, dose: Dose, tally: Tally | None) -> list[tuple[float, str, Array]]:
        at, amount = (e.evaluate(self.values, tally).astype(float) for e in (dose.at, dose.amount))
        if varies(at) or len(own_shape(at)) > 1 or not (at >= 0).all():
            raise InputError(
                "'at' must be a time or a list of times, 0 or more, free of parameters"
            )
        one_each = bool(own_shape(at)) and own_shape(amount) == own_shape(at)
        return [
            (t, dose.state, amount[k] if one_each else amount) for k, t in enumerate(at.ravel())
        ]

    def _shapes(self, tally: Tally | None) -> dict[str, Shape]:
        """A state takes the shape of its start, its doses and its rate, which uses other states."""
        shapes = {name: own_shape(value) for name, value in self.start.items()}
        for _, name, amount in self.doses:
            shapes[name] = common_shape(shapes[name], own_shape(amount))
        for _ in range(len(shapes) + 1):
            own = Tally()
            trial = {name: np.ones((*shape, 1, 2)) for name, shape in shapes.items()}
            inputs = {
                n: v[..., :1, :1] if isinstance(v, np.ndarray) else v
                for n, v in self.values.items()
            }
            rates = self.ode.derivatives({**inputs, **trial, self.ode.time: lift(0)}, own)
            grown = {
                n: common_shape(s, own_shape(r))
                for (n, s), r in zip(shapes.items(), rates, strict=True)
            }
            if grown == shapes:
                break
            shapes = grown
        if tally:
            size = sum(map(math.prod, shapes.values()))
            tally.cost += _EVALUATIONS * (own.cost + 10 * size) * (1 + len(self.doses) / 2)
            tally.width = max(tally.width, size)
        return shapes

    def solution(self) -> dict[str, Array]:
        """Each state at the times asked for. A draw whose solve fails is NaN."""
        flat = {name: self._flat(self.values[name]) for name in self.ode.inputs}
        count = math.prod(self.draws)
        start = np.empty((count, self.size))
        for name, value in self.start.items():
            self._view(start, name)[...] = self._flat(value)
        doses = [(time, name, self._flat(amount)) for time, name, amount in self.doses]
        parts = [
            self._bisected(part, start, flat, doses)
            for part in spans(count, max(_BATCH_STATES // self.size, 1))
        ]
        solved = np.concatenate(parts, axis=1)
        return {name: self._at_times(name, solved) for name in self.shapes}

    def _flat(self, array: Array) -> Array:
        if not varies(array):
            return array
        shape = own_shape(array)
        return np.broadcast_to(array, (*shape, *self.draws)).reshape(*shape, 1, -1)

    def _view(self, packed: Array, name: str) -> Array:
        """One state of `(draws, size)`, in the model's layout, sharing memory."""
        return packed[:, self.columns[name]].T.reshape(
            *self.shapes[name], 1, len(packed), copy=False
        )

    def _at_times(self, name: str, solved: Array) -> Array:
        shape, asked = self.shapes[name], own_shape(self.where)
        by_time = np.moveaxis(solved[:, :, self.columns[name]], 1, -1)
        by_time = by_time.reshape(len(self.times), *shape, *self.draws)
        pairs = zip(shape[::-1], asked[::-1], strict=False)
        if not all(own == 1 or (own == n and not self.ode.coupled) for own, n in pairs):
            by_time = by_time.reshape(len(self.times), *shape, *[1] * len(asked), *self.draws)
        depth = max(by_time.ndim - 1, self.where.ndim)
        values, positions = (
            a.reshape(len(a), *[1] * (depth + 1 - a.ndim), *a.shape[1:])
            for a in (by_time, self.where[None])
        )
        return np.take_along_axis(values, positions, axis=0)[0]

    def _bisected(
        self,
        part: slice,
        start: Array,
        flat: dict[str, Array],
        doses: list[tuple[float, str, Array]],
    ) -> Array:
        def cut(array: Array) -> Array:
            return array[..., part] if varies(array) else array

        inputs = {**self.values, **{name: cut(value) for name, value in flat.items()}}
        solved = self._solve(start[part], inputs, [(t, n, cut(amount)) for t, n, amount in doses])
        if solved is not None:
            return solved
        if part.stop - part.start == 1:
            self.failures += 1
            if self.failures > _MOST_FAILURES:
                raise self._failure(inputs)
            return np.full((len(self.times), 1, self.size), np.nan)
        middle = (part.start + part.stop) // 2
        halves = slice(part.start, middle), slice(middle, part.stop)
        return np.concatenate([self._bisected(half, start, flat, doses) for half in halves], axis=1)

    def _failure(self, inputs: Values) -> InputError:
        names = sorted(self.ode.inputs)
        given = ", ".join(f"{name} = {shown(inputs[name][..., 0, 0])}" for name in names)
        return InputError(
            f"{FAILED} by time {self.times[-1]:g}, at many draws such as {given}", "ode"
        )

    def _solve(
        self, start: Array, inputs: dict[str, Array], doses: list[tuple[float, str, Array]]
    ) -> Array | None:
        """`(times, draws, size)`, to a tolerance that follows each state's own scale."""
        given = [np.abs(start).max(), *(np.abs(amount).max() for *_, amount in doses)]
        floor = np.full(start.shape, (max(given) or 1e-3) * _TOLERANCE * 1e-2)
        for _ in range(4):
            solved = self._integrate(start, inputs, doses, floor)
            if solved is None:
                return None
            reach = np.maximum(np.abs(solved).max(axis=0), np.abs(start))
            typical = np.median(reach, axis=0)
            too_coarse = (typical > 0) & (floor[0] > 1e-5 * typical)
            if not too_coarse.any():
                break
            floor = np.where(too_coarse, np.maximum(typical * _TOLERANCE, floor * 1e-6), floor)
        return solved

    def _integrate(
        self,
        start: Array,
        inputs: dict[str, Array],
        doses: list[tuple[float, str, Array]],
        floor: Array,
    ) -> Array | None:
        change = np.empty_like(start)
        targets = [self._view(change, name) for name in self.shapes]

        def rates(packed: Array, time: float) -> Array:
            packed = packed.reshape(start.shape)
            inputs.update({name: self._view(packed, name) for name in self.shapes})
            inputs[self.ode.time] = np.full((1, 1), time)
            for target, rate in zip(targets, self.ode.derivatives(inputs), strict=True):
                target[...] = rate
            return change.ravel()

        last = self.times[-1]
        breaks = {0.0, *(time for time, *_ in doses), *self.ode.switch_times(self.values)}
        marks = [*sorted(mark for mark in breaks if 0 <= mark < last), last]
        solved = np.repeat(start[None], len(self.times), axis=0)
        current = start.copy()
        for begin, end in itertools.pairwise(marks):
            for name, amount in ((name, amount) for time, name, amount in doses if time == begin):
                self._view(current, name)[...] += amount
            inside = (self.times > begin) & (self.times <= end)
            grid = np.array([begin, *self.times[inside], end])
            grid[grid - begin < 1e-13 * end] = begin  # LSODA refuses a step lost in rounding
            path = self._segment(rates, current.ravel(), grid, floor.ravel())
            if path is None or not np.isfinite(path).all():
                return None
            path = path.reshape(len(grid), *start.shape)
            solved[inside], current = path[1:-1], path[-1]
        return solved

    def _segment(
        self, rates: Callable[[Array, float], Array], start: Array, grid: Array, floor: Array
    ) -> Array | None:
        """By explicit steps, which are far cheaper, until the system shows itself to be stiff."""
        path, longest = np.repeat(start[None], len(grid), axis=0), self.times[-1] / 8
        if grid[-1] == grid[0]:
            return path
        # This solver's error is a root mean square, which can hide one system's among the others.
        strictness = 10 / len(start) ** 0.25
        solver = RK45(
            lambda time, packed: rates(packed, time).copy(),
            grid[0],
            start,
            grid[-1],
            rtol=_TOLERANCE * strictness,
            atol=floor * strictness,
            max_step=longest,
        )
        while not self.stiff and solver.status == "running":
            solver.step()
            self.stiff = solver.status == "failed" or solver.nfev > _MOST_EXPLICIT
            if not self.stiff and (passed := (grid > solver.t_old) & (grid <= solver.t)).any():
                path[passed] = solver.dense_output()(grid[passed]).T
        if not self.stiff:
            return path
        with warnings.catch_warnings(action="ignore", category=ODEintWarning):
            path, report = odeint(
                rates,
                start,
                grid,
                ml=self.band,
                mu=self.band,
                rtol=_TOLERANCE,
                atol=floor,
                mxstep=_MOST_STEPS,
                hmax=longest,
                full_output=True,
            )
        # A failed call returns stale numbers, not an error.
        return path if report["message"] == "Integration successful." else None
