"""What is lost by not running exactly the recommended design, on common random numbers."""

import contextlib
import dataclasses
import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np

from boed.arrays import Array
from boed.errors import BoedError, RunError
from boed.evidence.experiment import Experiment
from boed.evidence.setup import SLOW_RUN
from boed.execution.runner import Runner
from boed.model.nodes import shown
from boed.model.variables import Design, Variable
from boed.optimisation.objective import Objective
from boed.optimisation.space import Space
from boed.optimisation.structure import conform
from boed.precision.diagnostics import finite
from boed.precision.interval import standard_error
from boed.results import Compromise, Estimate, Slice, Surface
from boed.sampling import Seed

TOLERATED_LOSS = 0.01  # of the EIG
_WORK, _SLOW_RUNS = 2e9, 900  # for the slices, and a third of that for each kind of compromise
_MOST_SETTINGS = 30
_OFFSETS = np.array([0.03, 0.1, 0.25, 0.5, 1])
_SURFACE_SIDE = 15
_WIDEST_GAP = 0.1  # of the EIG; a looser lower bound is flatter than the EIG, and so hides losses


class Slack:
    def __init__(self, experiment: Experiment, best: Estimate, runner: Runner, seed: Seed) -> None:
        self.experiment, self.design, self.eig = experiment, experiment.design, best.eig or 0.0
        self.resolved = not best.qualifier and best.interval[0] > 0
        self.runner, self.seed, self.notes = runner, seed, list[str]()
        work = _SLOW_RUNS * SLOW_RUN if experiment.setup.slow else _WORK / experiment.setup.excess
        self.budget = runner.settings.effort * work
        # A candidate may have another length than the search uses.
        variables = {}
        for name, variable in experiment.problem.variables.items():
            low, high = variable.bounds_for(shape := self.design[name].shape)
            variables[name] = dataclasses.replace(variable, shape=shape, low=low, high=high)
        self.problem = dataclasses.replace(experiment.problem, variables=variables)
        self.space = Space(self.problem)

    @cached_property
    def _calibrated(self) -> Objective | None:
        objective = Objective(self.experiment.setup, self.runner, self.seed)
        share = _WIDEST_GAP if self.experiment.setup.slow else 0.02
        return objective if objective.calibrate(self.design, share, self.budget / 30) else None

    @property
    def objective(self) -> Objective:
        if not self.resolved:
            raise RunError(
                "the design's own EIG is not known well enough to measure a loss from it"
            )
        if (objective := self._calibrated) is None:
            raise RunError("the time ran out")
        gauge = objective.gauge
        if gauge.estimator.sides != "both" or not gauge.gap <= _WIDEST_GAP * max(self.eig, 0.05):
            raise RunError("no estimate quick enough to try many designs follows the EIG closely")
        return objective

    def _level(self, count: int, work: float, least: int = 0) -> int | None:
        """The finest level at which this many designs are affordable."""
        for level in range(3, least - 1, -1):
            if count * self.objective.gauge.work_at(level, self.experiment) <= work:
                return level
        return None

    def _changes(self, designs: list[Design | None], level: int) -> Array:
        """Each design's score less the recommended one's, by replicate; NaN where there is none."""
        base = self.objective.scores([self.design], level)[0]
        changes = np.full((len(designs), len(base)), np.nan)
        usable = {k: design for k, design in enumerate(designs) if design is not None}
        try:
            changes[list(usable)] = self.objective.scores(list(usable.values()), level) - base
        except BoedError:  # the model is undefined at some of them
            for k, design in usable.items():
                with contextlib.suppress(BoedError):
                    changes[k] = self.objective.scores([design], level)[0] - base
        return np.where(np.isfinite(changes), changes, np.nan)

    def _moved(self, values: dict[int, float]) -> Design | None:
        """Gaps between readings are not kept here, or one could never pass its neighbour."""
        space, point = self.space, self.space.point(self.design)
        point[list(values)] = list(values.values())
        if any(space.owner[k].total is not None for k in values):
            point = space.conformed(point, np.isin(np.arange(space.size), list(values)))
            if not np.allclose(point[list(values)], list(values.values())):
                return None
        design = space.design(point)
        moved = (space.owner[k] for k in values)
        repeats = any(v.distinct and v.breaks(design[v.name]) for v in moved)
        return None if repeats or any(m.violation for m in self.problem.margins(design)) else design

    def _values(self, k: int, count: int | None) -> Array:
        """Across the whole range; or without a `count`, closer together near the chosen value."""
        space, point = self.space, self.space.point(self.design)
        if space.choice[k]:
            return np.arange(space.high[k] + 1)[:40]
        low, high, step, chosen = space.low[k], space.high[k], space.step[k], point[k]
        centre = space.unit(point)[k]
        near = np.clip(np.concatenate([centre - _OFFSETS, centre + _OFFSETS]), 0, 1)
        units = np.linspace(0, 1, count) if count else near
        values = np.array([space.from_unit(np.full(space.size, unit))[k] for unit in units])
        if step:
            values = np.append(values, np.clip([chosen - step, chosen + step], low, high))
            values = low + step * np.rint((values - low) / step)
        if count == _SURFACE_SIDE:
            return np.unique(np.round(values, 12))
        others = values[np.abs(values - chosen) > 1e-9 * abs(chosen)]
        return np.unique(np.append(others, chosen))

    def _mean_changes(self, designs: list[Design | None], work: float) -> Array:
        return self._changes(designs, self._level(len(designs), work) or 0).mean(axis=1)

    def slices(self) -> dict[str, Any]:
        space, free = self.space, np.flatnonzero(self.space.free)
        room = int(self.budget / self.objective.gauge.work / 11)
        if not len(free):
            raise RunError("no setting can vary")
        if not room:
            raise RunError("the model is too slow to try other settings")
        shown = free[_evenly_spaced(len(free), min(_MOST_SETTINGS, room))]
        if len(shown) < len(free):
            self.notes.append(f"Slack is shown for {len(shown)} of the {len(free)} settings.")
        fine = len(free) <= 2 and room >= 8
        grids = {k: self._values(k, 41 if fine else None) for k in shown}
        designs = [self._moved({k: value}) for k, grid in grids.items() for value in grid]
        ends = np.cumsum([len(grid) for grid in grids.values()])
        parts = np.split(self._mean_changes(designs, self.budget), ends[:-1])
        slices = [self._slice(k, grids[k], part) for k, part in zip(shown, parts, strict=True)]
        flat = (
            len(free) == 2
            and not space.choice[free].any()
            and all(space.owner[k].total is None for k in free)
        )
        return {"slices": slices, "surface": self._surface(*free) if flat and room >= 30 else None}

    def _slice(self, k: int, values: Array, changes: Array) -> Slice:
        variable, chosen = self.space.owner[k], self.space.point(self.design)[k]
        shared: dict[str, Any] = {
            "name": self.space.labels[k],
            "variable": variable.name,
            "changes": list(map(finite, changes)),
        }
        if variable.choices is not None:
            names = [c if variable.is_text else f"{c:g}" for c in variable.choices.tolist()]
            tried = names[: len(values)]
            return Slice(**shared, chosen=names[int(chosen)], values=tried, window=None)
        at, step = int(np.abs(values - chosen).argmin()), self.space.step[k]
        low = self._window_end(values[at::-1], changes[at::-1], step)
        high = self._window_end(values[at:], changes[at:], step)
        return Slice(**shared, chosen=chosen, values=values.tolist(), window=(low, high))

    def _window_end(self, values: Array, changes: Array, step: float) -> float:
        """Where the loss passes what is tolerated, along values that lead away from the chosen."""
        limit, last = TOLERATED_LOSS * self.eig, 0
        while last + 1 < len(values) and -changes[last + 1] <= limit:
            last += 1
        if last + 1 == len(values) or not np.isfinite(changes[last + 1]):
            return float(values[last])
        # By the loss, not its root: the cautious side for a loss that curves upward.
        share = np.clip((limit + changes[last]) / (changes[last] - changes[last + 1]), 0, 1)
        move = share * (values[last + 1] - values[last])
        return float(values[last] + (step * np.trunc(move / step) if step else move))

    def _surface(self, first: int, second: int) -> Surface:
        x, y = (self._values(k, _SURFACE_SIDE) for k in (first, second))
        designs = [self._moved({first: a, second: b}) for b, a in itertools.product(y, x)]
        changes = self._mean_changes(designs, self.budget / 2)
        space = self.space
        return Surface(
            names=(space.labels[first], space.labels[second]),
            variables=(space.owner[first].name, space.owner[second].name),
            x=x.tolist(),
            y=y.tolist(),
            changes=[list(map(finite, row)) for row in changes.reshape(len(y), len(x))],
        )

    def compromises(self) -> dict[str, Any]:
        changed = self._roundings() | self._drops()
        level = self._level(len(changed) + 1, self.budget / 2, least=1)
        if level is None:
            return {}
        self.objective.turn += 1  # not the draws that picked which reading to drop
        rows = self._changes(list(changed.values()), level)
        return {
            "compromises": [
                Compromise(
                    change=text,
                    loss=-row.mean(),
                    se=standard_error(row),
                    design=self.problem.plain(design),
                )
                for (text, design), row in zip(changed.items(), rows, strict=True)
                if np.isfinite(row).all()
            ]
        }

    def _roundings(self) -> dict[str, Design]:
        found: dict[str, Design] = {}
        real = [
            v
            for v in self.space.variables
            if v.choices is None and not v.grid_step and (v.high > v.low).any()
        ]
        for coarse in (False, True):
            rounded = {v.name: _rounded(v, self.design[v.name], coarse) for v in real}
            design = self.design | {name: value for name, (value, _) in rounded.items()}
            others = (self.design, *found.values())
            new = all(any((design[n] != other[n]).any() for n in design) for other in others)
            if new and not self.problem.breaks(design):
                steps = ", ".join(f"{name} to {text}" for name, (_, text) in rounded.items())
                found[f"Round {steps}"] = design
        return found

    def _drops(self) -> dict[str, Design]:
        arrays = [name for name, value in self.design.items() if value.ndim and len(value) > 1]
        lengths = {len(self.design[name]) for name in arrays}
        if len(lengths) != 1:
            return {}
        places = _evenly_spaced(lengths.pop(), _MOST_SETTINGS)
        designs = [
            self.design | {n: np.delete(self.design[n], k, axis=0) for n in arrays} for k in places
        ]
        try:  # a shorter array might only be broadcast over the same readings
            if self.experiment.at(designs[0]).readings >= self.experiment.readings:
                return {}
        except BoedError:  # the model needs this length
            return {}
        level = self._level(len(designs), self.budget / 3)
        if level is None:
            return {}
        changes = self._changes([*designs], level).mean(axis=1)
        if np.isnan(changes).all():
            return {}
        found, picks = {}, {int(np.nanargmax(changes)): "least", int(np.nanargmin(changes)): "most"}
        for k, how in picks.items():
            place = places[k]
            reading = ", ".join(f"{n}[{place}] = {shown(self.design[n][place])}" for n in arrays)
            found[f"Drop the reading that is missed {how}: {reading}"] = designs[k]
        return found


def _evenly_spaced(length: int, most: int) -> Array:
    """At most `most` positions in `range(length)`."""
    return np.unique(np.linspace(0, length - 1, min(length, most)).round().astype(int))


def _rounded(variable: Variable, value: Array, coarse: bool) -> tuple[Array, str]:
    if variable.log:
        digits = 1 if coarse else 2
        rounded = np.vectorize(lambda x: float(f"{x:.{digits}g}"))(value)
        return rounded, f"{digits} significant digit{'s' * (digits > 1)}"
    wanted = float(np.max(variable.high - variable.low)) / (20 if coarse else 80)
    power = 10.0 ** math.floor(math.log10(wanted))
    step = max(nice * power for nice in (1, 2.5, 5) if nice * power <= wanted * (1 + 1e-9))
    low = np.asarray(step * np.ceil(variable.low / step - 1e-9))
    grid = dataclasses.replace(variable, step=step, low=low, high=np.maximum(variable.high, low))
    rounded = np.asarray(conform(grid, value, np.zeros(value.shape, bool)))
    return rounded, f"the nearest {step:g} {variable.unit}".strip()
