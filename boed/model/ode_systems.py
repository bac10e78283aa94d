"""Many copies of one ODE, stacked and handed to SciPy's solvers as one banded system."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from boed.arrays import Array, Shape, spans
from boed.model.ode import Ode

_MOST_STEPS = 20_000
_MOST_EXPLICIT = 3_000  # evaluations between two doses
_BATCH_STATES = 2**14  # larger systems leave the cache
_WORTH_SORTING = 1024  # states, below which a batch costs little more than Python's overhead
_OVERHEAD = 4000  # of a batch, as a number of states
_EASY, _STIFF = 100, 700  # hardness is the run's length, in lifetimes of the fastest decay


class Jump(NamedTuple):
    time: float
    state: str
    amount: Array


def _some(value: Any, which: Array) -> Any:
    varying = isinstance(value, np.ndarray) and value.shape[-1] > 1
    return value[..., which] if varying else value


@dataclass(eq=False)
class Systems:
    """`start` is `(size, count)`, a column for each system. Inputs have one outer draw for each.

    `marks` are the times at which the solver must start afresh, the last of `times` included.
    """

    ode: Ode
    shapes: Mapping[str, Shape]
    start: Array
    inputs: dict[str, Any]
    jumps: list[Jump]
    times: Array
    marks: list[float]
    tolerance: float
    evaluations: int = dataclasses.field(default=0, init=False)

    @property
    def count(self) -> int:
        return self.start.shape[1]

    @cached_property
    def rows(self) -> dict[str, slice]:
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())])
        return dict(zip(self.shapes, map(slice, ends[:-1], ends[1:]), strict=True))

    def some(self, which: Array) -> "Systems":
        return dataclasses.replace(
            self,
            start=self.start[:, which],
            inputs={name: _some(value, which) for name, value in self.inputs.items()},
            jumps=[jump._replace(amount=_some(jump.amount, which)) for jump in self.jumps],
        )

    def batches(self) -> Iterator[tuple[Array, bool]]:
        """Positions to solve together, and whether they are stiff.

        A batch takes the steps of its hardest member, so like goes with like.
        """
        hardness = np.zeros(self.count)
        if self.start.size >= _WORTH_SORTING:
            hardness = np.nan_to_num(self._fastest_rate() * self.times[-1], nan=np.inf)
        order = np.argsort(hardness)
        stiff = order[(end := int((hardness < _STIFF).sum())) :]
        most = max(_BATCH_STATES // len(self.start), 1)
        yield from ((stiff[part], True) for part in spans(len(stiff), most))
        steps = _EASY + hardness[order]
        while end:
            # Cut where the steps that the easier ones are spared outweigh one more batch.
            states = np.arange(end) * len(self.start)
            saving = states * (steps[end - 1] - steps[:end]) - _OVERHEAD * steps[:end]
            cut = int(saving.argmax()) if saving.max() > 0 else 0
            yield from ((order[cut:end][part], False) for part in spans(end - cut, most))
            end = cut

    def _fastest_rate(self) -> Array:
        """Roughly the Jacobian's largest eigenvalue after the first dose, by power iteration."""
        first = min((jump.time for jump in self.jumps), default=0.0)
        here = self._jumped(self.start, first)
        base, reach = self._rates(first, here), 1e-6 * (np.abs(here).max() or 1)
        direction = np.ones_like(here)
        for _ in range(3):
            direction = (self._rates(first, here + reach * direction) - base) / reach
            growth = np.abs(direction).max(axis=0)
            direction /= np.maximum(growth, 1e-300)
        return growth

    def _state(self, packed: Array, name: str) -> Array:
        """One state in the model's layout, sharing memory."""
        rows, shape = packed[self.rows[name]], self.shapes[name]
        return rows.reshape(*shape, 1, -1, copy=False) if shape else rows

    def _jumped(self, packed: Array, time: float) -> Array:
        packed = packed.copy()
        for jump in self.jumps:
            if jump.time == time:
                self._state(packed, jump.state)[...] += jump.amount
        return packed

    def _rates(self, time: float, packed: Array) -> Array:
        self.evaluations += 1
        for name in self.shapes:
            self.inputs[name] = self._state(packed, name)
        self.inputs[self.ode.time] = np.array([[time]])
        change = np.empty_like(packed)
        for name, rate in zip(self.shapes, self.ode.derivatives(self.inputs), strict=True):
            self._state(change, name)[...] = rate
        return change

    def solved(self, stiff: bool) -> Array | None:
        """`(times, size, count)`, to a tolerance that follows each state's own scale."""
        given = [np.abs(self.start).max(), *(np.abs(jump.amount).max() for jump in self.jumps)]
        floor = np.full((len(self.start), 1), (max(given) or 1e-3) * self.tolerance * 1e-2)
        for _ in range(4):
            path = self._path(np.broadcast_to(floor, self.start.shape), stiff)
            if path is None:
                return None
            some = slice(None, None, self.count // 64 + 1)
            reach = np.maximum(np.abs(path[..., some]).max(axis=0), np.abs(self.start[:, some]))
            typical = np.median(reach, axis=1, keepdims=True)
            too_coarse = (typical > 0) & (floor > 100 * self.tolerance * typical)
            if not too_coarse.any():
                break
            floor = np.where(too_coarse, np.maximum(typical * self.tolerance, floor * 1e-6), floor)
        return path

    def _path(self, floor: Array, stiff: bool) -> Array | None:
        path, current = np.repeat(self.start[None], len(self.times), axis=0), self.start
        for begin, end in itertools.pairwise(self.marks):
            inside = (self.times > begin) & (self.times <= end)
            grid = np.array([begin, *self.times[inside], end])
            grid[grid - begin < 1e-13 * end] = begin  # LSODA refuses a step lost in rounding
            current = self._jumped(current, begin)
            segment = None if stiff else self._explicit(current, grid, floor)
            if stiff := segment is None:
                segment = self._implicit(current, grid, floor)
            if segment is None or not np.isfinite(segment).all():
                return None
            path[inside], current = segment[1:-1], segment[-1]
        return path

    def _explicit(self, start: Array, grid: Array, floor: Array) -> Array | None:
        """By steps that are far cheaper than LSODA's; None if the system proves stiff."""
        path = np.repeat(start[None], len(grid), axis=0)
        # This solver's error is a root mean square, which can hide one system's among the others.
        strictness = 10 / self.count**0.25
        solver = scipy.integrate.RK45(
            lambda time, flat: self._rates(time, flat.reshape(start.shape)).ravel(),
            grid[0],
            start.ravel(),
            grid[-1],
            rtol=self.tolerance * strictness,
            atol=floor.ravel() * strictness,
            max_step=self.times[-1] / 8,
        )
        while solver.status == "running" and grid[-1] > grid[0]:
            solver.step()
            if solver.status == "failed" or solver.nfev > _MOST_EXPLICIT:
                return None
            if (passed := (grid > solver.t_old) & (grid < solver.t)).any():
                path[passed] = solver.dense_output()(grid[passed]).T.reshape(-1, *start.shape)
            path[grid == solver.t] = solver.y.reshape(start.shape)
        return path

    def _implicit(self, start: Array, grid: Array, floor: Array) -> Array | None:
        """With each system's states side by side, which keeps the Jacobian's band narrow."""

        def rates(flat: Array, time: float) -> Array:
            return self._rates(time, flat.reshape(self.count, -1).T.copy()).T.ravel()

        with warnings.catch_warnings(action="ignore", category=scipy.integrate.ODEintWarning):
            path, report = scipy.integrate.odeint(
                rates,
                start.T.ravel(),
                grid,
                ml=len(start) - 1,
                mu=len(start) - 1,
                rtol=self.tolerance,
                atol=floor.T.ravel(),
                mxstep=_MOST_STEPS,
                hmax=self.times[-1] / 8,
                full_output=True,
            )
        if report["message"] != "Integration successful.":  # it returns stale numbers, no error
            return None
        return path.reshape(len(grid), self.count, -1).swapaxes(1, 2)
