"""The design space as flat vectors, with a unit cube to draw from and a way back to feasibility."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy

from boed.arrays import Array
from boed.errors import InputError
from boed.model.problem import Problem
from boed.model.variables import Design, Margin, Variable
from boed.optimisation.structure import conform, snapped

Point = Array  # every design value, end to end; a choice is its position in the list


class Space:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.variables = problem, list(problem.variables.values())
        ends = np.cumsum([0, *(v.low.size for v in self.variables)])
        spans = itertools.starmap(slice, itertools.pairwise(ends.tolist()))
        self.spans = dict(zip(problem.variables, spans, strict=True))
        self.size = int(ends[-1])
        self.owner = [v for v in self.variables for _ in range(v.low.size)]
        self.labels = [v.label(element) for v in self.variables for element in np.ndindex(v.shape)]
        self.low = np.concatenate([v.low.ravel() for v in self.variables])
        self.high = np.concatenate([snapped(v, v.high).ravel() for v in self.variables])
        self.choice = np.array([v.choices is not None for v in self.owner])
        self.log = np.array([v.log for v in self.owner])
        self.step = np.where(self.choice, 1, [v.grid_step or 0 for v in self.owner])
        self.free = self.high > self.low
        self.real = self.free & (self.step == 0)
        # Half a step beyond each end gives the end values their full share of the cube.
        margin = np.where(self.log, 0, self.step / 2)
        self._start = self._scaled(self.low - margin)
        self._span = np.where(self.free, self._scaled(self.high + margin) - self._start, 1)

    def _scaled(self, point: Point) -> Array:
        return np.where(self.log, np.log(np.where(self.log, point, 1)), point)

    def unit(self, point: Point) -> Array:
        return (self._scaled(point) - self._start) / self._span

    def from_unit(self, unit: Array) -> Point:
        """Within bounds, but not yet feasible."""
        scaled = self._start + unit * self._span
        point = np.where(self.log, np.exp(np.where(self.log, scaled, 0)), scaled)
        inside = np.clip(point, self.low, self.high)
        return np.where(unit <= 0, self.low, np.where(unit >= 1, self.high, inside))

    def _parts(self, point: Array) -> Iterator[tuple[Variable, Array]]:
        return ((v, point[self.spans[v.name]].reshape(v.shape)) for v in self.variables)

    def design(self, point: Point) -> Design:
        return {
            v.name: part if v.choices is None else np.asarray(v.choices[part.astype(int)])
            for v, part in self._parts(point)
        }

    def point(self, design: Design) -> Point:
        """A design as a point, its arrays stretched to the searched size."""
        parts = []
        for variable in self.variables:
            value = design[variable.name]
            if variable.choices is not None:
                value = (value[..., None] == variable.choices).argmax(axis=-1)
            nearest = (
                np.linspace(0, n - 1, size).round().astype(int)
                for n, size in zip(value.shape, variable.shape, strict=True)
            )
            parts.append(np.ravel(value[np.ix_(*nearest)]))
        return np.concatenate(parts).astype(float)

    def is_feasible(self, point: Point) -> bool:
        return not self.problem.breaks(self.design(point))

    def conformed(self, point: Point, pinned: Array) -> Point:
        parts = zip(self._parts(point), self._parts(pinned), strict=True)
        return np.concatenate([np.ravel(conform(v, value, pin)) for (v, value), (_, pin) in parts])

    def feasible(
        self, point: Point, pinned: Array | None = None, repair: bool = True
    ) -> Point | None:
        """A feasible point near this one, or None. `repair` allows the dearer search for one."""
        pinned = np.zeros(self.size, bool) if pinned is None else pinned
        point = self.conformed(point, pinned)
        moves = (self._projected, self._stepped, self._projected, self._kicked) if repair else ()
        for move in moves:
            if self.is_feasible(point):
                return point
            point = move(point, pinned)
        return point if self.is_feasible(point) else None

    def margins(self, point: Point) -> list[Margin]:
        """The constraints, with the variables' gaps and totals among them."""
        design = self.design(point)
        structural = [margin for v in self.variables for margin in v.margins(design[v.name])]
        return structural + self.problem.margins(design)

    def violation(self, point: Point) -> float:
        return sum(margin.violation for margin in self.margins(point))

    def _projected(self, point: Point, pinned: Array) -> Point:
        """The nearest feasible point, moving real values only."""
        moving = self.real & ~pinned
        if not moving.any():
            return point
        unit = self.unit(point)
        equal = np.concatenate([np.full(m.values.size, m.equal) for m in self.margins(point)])

        def placed(x: Array) -> Point:
            moved = unit.copy()
            moved[moving] = x
            return np.where(moving, self.from_unit(moved), point)

        def margins(x: Array) -> Array:
            return np.concatenate([margin.values for margin in self.margins(placed(x))])

        start = unit[moving]
        inside = np.clip(start, 1e-3, 1 - 1e-3)
        slopes = scipy.optimize.approx_fprime(inside, margins, 1e-6).reshape(len(equal), -1)
        scale = np.linalg.norm(slopes, axis=1)

        def scaled(x: Array, rows: Array, inset: float) -> Array:
            return margins(x)[rows] / scale[rows] - inset

        # Aiming just inside keeps the result feasible after rounding.
        kinds = ("eq", equal & (scale > 0), 0), ("ineq", ~equal & (scale > 0), 1e-8)
        constraints = [
            {"type": kind, "fun": scaled, "args": (rows, inset)}
            for kind, rows, inset in kinds
            if rows.any()
        ]
        found = scipy.optimize.minimize(
            lambda x: (np.square(x - start).sum() / 2, x - start),
            inside,
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * len(start),
            constraints=constraints,
            options={"maxiter": 25, "ftol": 1e-13},
        )
        return placed(np.clip(found.x, 0, 1)) if np.isfinite(found.x).all() else point

    def _stepped(self, point: Point, pinned: Array) -> Point:
        """Greedy moves of grid values and choices, each lowering the violation the most."""
        worst = self.violation(point)
        movable = np.flatnonzero(self.free & ~self.real & ~pinned)
        for turn in range(40):
            best = None
            for k in np.roll(movable, -16 * turn)[:16]:
                for moved in self._steps_from(point, pinned, k):
                    if (violation := self.violation(moved)) < worst:
                        best, worst = moved, violation
                    if not worst:
                        return moved
            if best is None and 16 * (turn + 1) >= len(movable):
                break
            point = point if best is None else best
        return point

    def _steps_from(self, point: Point, pinned: Array, k: int) -> Iterator[Point]:
        """Value `k` moved up and down: to each of a few choices, or else by doubling strides."""
        low, high, step = self.low[k], self.high[k], self.step[k]
        count = round((high - low) / step)
        few = self.choice[k] and count < 32
        strides = np.arange(1, count + 1) if few else 2 ** np.arange(count.bit_length())
        for stride in np.ravel([strides, -strides], order="F"):
            moved, held = point.copy(), pinned.copy()
            moved[k], held[k] = point[k] + stride * step, True
            if low - step / 2 <= moved[k] <= high + step / 2:
                yield self.conformed(moved, held)

    def _kicked(self, point: Point, pinned: Array) -> Point:
        """An equality in whole numbers may need one value to step away for others to meet it."""
        movable = np.flatnonzero(self.free & ~self.real & ~pinned)
        if not 2 <= len(movable) <= 8:
            return point
        if not any(m.equal and m.violation for m in self.problem.margins(self.design(point))):
            return point
        kicks = itertools.product(range(1, 9), (1, -1), movable)
        for distance, sign, k in itertools.islice(kicks, 24):
            alone = np.arange(self.size) == k
            kicked = self.conformed(point + sign * distance * self.step * alone, pinned | alone)
            if self.is_feasible(kicked := self._stepped(kicked, pinned | alone)):
                return kicked
        return point

    def some_feasible(self, units: Array, wanted: int) -> list[Point]:
        """Feasible points from rows of the unit cube, repairing the nearest misses if need be."""
        found: list[Point] = []
        missed: list[Point] = []
        for unit in units:
            point = self.conformed(self.from_unit(unit), np.zeros(self.size, bool))
            (found if self.is_feasible(point) else missed).append(point)
            if len(found) == wanted:
                return found
        attempts = max(wanted - len(found), 0 if found else 24)
        for point in sorted(missed, key=self.violation)[:attempts]:
            if (repaired := self.feasible(point)) is not None:
                found.append(repaired)
        return found

    def no_room(self) -> InputError:
        nearest = self.conformed(self.from_unit(np.full(self.size, 0.5)), np.zeros(self.size, bool))
        nearest = self._projected(self._stepped(nearest, ~self.free), ~self.free)
        broken = "; ".join(self.problem.breaks(self.design(nearest)))
        key = "goal.constraints" if self.problem.goal.constraints else "design"
        return InputError(
            "no feasible design was found: the bounds and constraints seem to leave none (the"
            f" nearest breaks: {broken})",
            key,
        )

    def every_point(self, most: int) -> list[Point] | None:
        """All feasible points, or None if there are, or might be, more than `most` to try."""
        if self.real.any():
            return None
        lists: list[list[Any]] = []
        for variable in self.variables:
            lists.append(list(itertools.islice(_values(variable), most + 1)))
            if math.prod(map(len, lists)) > most or (lists[-1] and lists[-1][-1] is None):
                return None
        points = (np.concatenate(parts) for parts in itertools.product(*lists))
        return [point for point in (self._on_grid(p) for p in points) if self.is_feasible(point)]

    def _on_grid(self, point: Point) -> Point:
        if not (self.step % 1).any():
            return point
        return np.concatenate([np.ravel(snapped(*part)) for part in self._parts(point)])

    def tidy(self, point: Point) -> Point:
        """Without digits that no experimenter could set, if that stays feasible."""
        size = np.where(self.log, point, self.high - self.low)
        digits = 4 - np.ceil(np.log10(np.where(self.real, size, 1)) - 0.5).astype(int)
        short = [round(x, int(n)) for x, n in zip(point.tolist(), digits, strict=True)]
        rounded = np.where(self.real, short, point)
        if self.is_feasible(rounded):
            return rounded
        spaced = np.array([float(f"{x:.12g}") for x in self.conformed(rounded, ~self.free)])
        return spaced if self.is_feasible(spaced) else point


def _values(variable: Variable) -> Iterator[Array | None]:
    """A variable's values that keep its own rules; a None at the end means that it gave up."""
    low, high = variable.low.ravel(), snapped(variable, variable.high).ravel()
    step, length = variable.grid_step or 1.0, variable.shape[-1] if variable.shape else 1
    gap = 1.0 if variable.distinct else variable.min_gap
    pending: list[tuple[float, ...]] = [()]
    for _ in range(300_000):
        if not pending:
            return
        start = pending.pop()
        if (k := len(start)) == len(low):
            yield np.array(start)
            continue
        least, most = low[k], high[k]
        if gap is not None and (k if variable.distinct else k % length):
            least = max(least, start[-1] + gap)
        if variable.total is not None:
            left = variable.total - sum(start)
            least = max(least, left - high[k + 1 :].sum())
            most = min(most, left - low[k + 1 :].sum())
        first = math.ceil((least - low[k]) / step - 1e-9)
        last = math.floor((most - low[k]) / step + 1e-9)
        if last - first + len(pending) > 100_000:
            break
        pending += [(*start, low[k] + step * n) for n in range(last, first - 1, -1)]
    yield None
