"""The stages of a search, and what it hands on to the ranking."""

import itertools
import time
from collections.abc import Callable

import numpy as np

from boed import sampling
from boed.errors import BoedError, InputError, RunError
from boed.evidence.meter import OutOfTime
from boed.evidence.preparation import prepare
from boed.evidence.setup import SLOW_RUN
from boed.execution.runner import Runner
from boed.model.problem import Problem
from boed.model.variables import Design
from boed.optimisation.ascent import ascend, can_ascend, movable
from boed.optimisation.bayes import bayes
from boed.optimisation.exchange import exchange
from boed.optimisation.objective import TOP_LEVEL
from boed.optimisation.polish import polish
from boed.optimisation.shapes import Shapes
from boed.optimisation.space import Point, Space
from boed.optimisation.state import Search, distinct
from boed.precision.diagnostics import finite
from boed.results import SearchLimit, SearchRecord, Stage
from boed.sampling import Seed

_MOST_LISTED = 20_000
_ROUGH, _FINE = 0.04, 0.015  # the objective's gap, as a share of the EIG
_OVERTIME = 3  # seconds past the clock in which a first comparison may be finished
_HASTE = 0.5  # seconds past the search's share, that are planned for it
_SCATTERED = 64  # designs in it, where the space cannot be listed
_STARTS = 16  # that are raced whatever the budget


def starting_points(space: Space, seed: Seed) -> list[Point]:
    """The user's candidates, made feasible, then an even spread and a few random designs."""
    candidates = itertools.islice(space.problem.candidates.values(), 2000)
    points = [
        space.feasible(space.point(design), repair=k < 20) for k, design in enumerate(candidates)
    ]
    even = np.concatenate([(np.arange(v.low.size) + 0.5) / v.low.size for v in space.variables])
    units = np.vstack([even, sampling.uniforms(seed.spawn("starts"), space.size, 512).T])
    found = distinct(
        [point for point in points if point is not None] + space.some_feasible(units, 6)
    )
    if not found and not (found := space.every_point(_MOST_LISTED) or []):
        raise space.no_room()
    return found


class Searcher:
    def __init__(self, problem: Problem, runner: Runner) -> None:
        space, seed = Space(problem), Seed(runner.settings.seed).spawn("search")
        self.starts = starting_points(space, seed)
        self.search = Search(prepare(problem, space.design(self.starts[0])), space, runner, seed)
        self.space, self.method = space, runner.settings.search
        self.stages: list[tuple[str, int, Point, float]] = []
        self.ranked: list[Point] = []
        self.polished: Point | None = None
        self.cut_short: SearchLimit | None = None

    @property
    def best(self) -> Design:
        return self.space.design(
            self.space.tidy(self.search.best if self.polished is None else self.polished)
        )

    def run(self) -> None:
        search, starts = self.search, self.starts
        search.best = starts[0]
        if search.setup.slow:
            search.runner.tell_slow("The search", search.budget / SLOW_RUN, search.setup)
        search.runner.expect(search.budget * (self.space.free.sum() > 2))
        try:
            search.objective.grace = _OVERTIME
            if search.calibrate(starts[0], _ROUGH):
                self._stage("start", self._open)
                self._stages([search.best, *starts])
        except KeyboardInterrupt:
            search.runner.interrupted = True
        except OutOfTime:
            pass
        self.cut_short = search.cut_short
        if not self.compared and not search.runner.interrupted:
            raise self._nothing_compared()
        search.runner.tell("Searching", 100, 100)

    @property
    def compared(self) -> bool:
        """Whether the best design was chosen, and is not merely the first that came to hand."""
        scored = sum(np.isfinite(score) for _, score in self.search.tried.values())
        return bool(self.search.history) and scored >= min(len(self.starts), 2)

    def _nothing_compared(self) -> BoedError:
        if self.cut_short is None:
            return RunError("no two designs could be scored; try --estimator auto")
        return InputError("too small for a search to compare even two designs", self.cut_short)

    def _open(self) -> None:
        search = self.search
        search.archive += search.race(self.starts, 1, 0.1, least=min(search.cheap, _STARTS))[:2]

    def _stage(
        self,
        name: str,
        work: Callable[[], object],
        gap: float | None = None,
        overtime: bool = False,
    ) -> None:
        search = self.search
        if search.runner.interrupted or (search.progress >= 1 and self.stages and not overtime):
            return
        before = search.evaluations
        if gap and (not search.setup.slow or name == "polish"):
            search.calibrate(search.best, gap)
        work()
        if search.evaluations > before:
            self.stages.append((name, search.evaluations - before, search.best, search.best_score))

    def _stages(self, starts: list[Point]) -> None:
        search, space, shapes = self.search, self.space, Shapes(self.space)
        listed = space.every_point(_MOST_LISTED) if self.method in ("auto", "grid") else None
        if listed:
            search.make_room(len(listed))
        self._in_haste(listed)
        search.objective.grace = 0
        if listed and (self.method == "grid" or len(listed) <= max(search.affordable(0, 0.5), 3)):
            self._stage("grid", lambda: self._rank_whole(listed), _ROUGH)
            return
        if self.method in ("grid", "random"):
            self._stage(self.method, lambda: self._rank_whole(self._scattered(shapes)), _ROUGH)
            return
        if self.method != "exchange":
            alone = self.method == "bayes" or search.setup.slow
            most = min(search.most_evaluations, 400 if alone else 12 * shapes.dimension + 12)
            until = 0.85 if self.method == "bayes" else 0.5 if search.setup.slow else 0.2
            self._stage("bayes", lambda: bayes(search, starts, until, most), _ROUGH)
        if self.method != "bayes" and can_ascend(search):
            self._many_values()
        elif self.method != "bayes":
            share = 0.25 if search.setup.slow else 0.5
            self._stage("exchange", lambda: exchange(search, self._part(share)), _ROUGH)
            self._stage("polish", lambda: polish(search, self._part(0.5)), _FINE)
            if space.free.sum() > 2 and not search.setup.slow:
                self._stage("exchange", lambda: exchange(search, self._part(0.3)))
            self._stage("polish", lambda: polish(search, self._part(0.8), 0.02))
        self._stage("final race", self._final_race)

    def _in_haste(self, listed: list[Point] | None) -> None:
        """Where the clock leaves no room for it, still look over the whole space once."""
        search, space = self.search, self.space
        work = search.objective.gauge.work
        whole = listed is not None and len(listed) < search.cheap
        count = len(listed) if listed and whole else _SCATTERED
        if search.cheap < 2 or count * work <= search.work_on_clock(0.4 if whole else 1):
            return
        # The ranking needs its time too, so only a whole list is seen through at any price.
        spare = max(search.work_on_clock(0.6), 0) + _HASTE * search.runner.pace
        least = min(search.cheap, 2 * count, max(int(spare / work), (count + 1) * whole))

        def look() -> None:
            units = sampling.uniforms(search.seed.spawn("haste"), space.size, 4 * _SCATTERED).T
            points = listed if listed and whole else space.some_feasible(units, count)
            search.archive += search.race([search.best, *points], 2, 0.5, least=least)[3::-1]

        self._stage("grid" if whole else "random", look, overtime=True)

    def _many_values(self) -> None:
        search = self.search
        self._stage("gradient", lambda: ascend(search, self._part(0.2), 0.03), _ROUGH)
        self._stage("exchange", lambda: exchange(search, self._part(0.2)))
        self._stage("gradient", lambda: ascend(search, self._part(0.3), 0.015), _ROUGH)
        self._stage("exchange", lambda: exchange(search, self._part(0.2)))
        if (self.space.free & ~self.space.choice & ~movable(self.space)).any():
            self._stage("polish", lambda: polish(search, self._part(0.4), 0.04))
        self._stage("gradient", lambda: ascend(search, self._part(0.8), 0.008), _FINE)

    def _part(self, share: float) -> float:
        """The progress at which a share of what is left will have been used."""
        return self.search.progress + share * (1 - self.search.progress)

    def _scattered(self, shapes: Shapes) -> list[Point]:
        search, space = self.search, self.space
        count = min(max(search.affordable(0, 0.7), 2), 4096)
        if self.method == "random":
            return space.some_feasible(search.generator.random((4 * count, space.size)), count)
        side = np.linspace(0, 1, max(int(count ** (1 / shapes.dimension) + 1e-9), 2))
        corners = itertools.islice(itertools.product(side, repeat=shapes.dimension), count)
        return space.some_feasible(np.array([shapes.expand(np.array(c)) for c in corners]), count)

    def _rank_whole(self, points: list[Point]) -> None:
        """Race them all; if the leader then defeats the objective, race the leaders again."""
        search = self.search
        gauge = search.objective.gauge
        ranked = search.race([search.best, *points], 1, 0.7, keep=8)
        search.calibrate(ranked[0], _FINE)
        kept = len(ranked) // 8 if search.objective.gauge.eig > gauge.eig + 1 else len(ranked) // 16
        self.ranked = search.race(
            ranked[: max(kept, 10)], TOP_LEVEL, 1, keep=4, first_level=1 if search.setup.slow else 2
        )

    def _final_race(self) -> None:
        search = self.search
        search.reseed()
        holder = search.best
        rivals = search.archive[::-1][:12]
        self.ranked = search.race(
            [holder, *rivals], TOP_LEVEL - 1, 1, keep=3, first_level=0 if search.setup.slow else 1
        )
        # The polished design always goes on: the ranking judges it on far more draws.
        self.polished = holder

    def finalists(self) -> list[Design]:
        space, search = self.space, self.search
        if not self.compared:
            return []
        feasible = (
            d
            for d in space.problem.candidates.values()
            if all(d[v.name].shape == v.shape for v in space.variables)
        )
        known = {
            space.point(design).tobytes() for design in feasible if not space.problem.breaks(design)
        }
        most = (
            2
            if search.setup.slow or search.objective.gauge.work > 2e7
            else 3
            if space.real.any()
            else 4
        )
        chosen: list[Point] = []
        first = [self.polished] if self.polished is not None else []
        for point in map(space.tidy, [*first, *self.ranked, search.best, *search.archive[::-1]]):
            apart = all(_differ(space, point, other) for other in chosen)
            if apart and point.tobytes() not in known and len(chosen) < most:
                chosen.append(point)
        return [space.design(point) for point in chosen]

    def _on_one_scale(self, points: list[Point]) -> dict[bytes, float]:
        """Scores met along the way come from different draws, and the winners' were lucky ones."""
        search, objective, points = self.search, self.search.objective, distinct(points)
        hurried = self.cut_short == "max_seconds" or search.runner.seconds_left <= 0
        if not points or hurried or search.most_runs < np.inf:
            return {}
        spare = max(search.budget / 20, 0 if search.setup.slow else 3e8) / len(points)
        level = next(
            (k for k in (3, 2, 1) if objective.gauge.work_at(k, objective.reference) <= spare), 0
        )
        search.reseed()
        rows = objective.scores([self.space.design(point) for point in points], level)
        return {point.tobytes(): float(row.mean()) for point, row in zip(points, rows, strict=True)}

    def record(self) -> SearchRecord:
        search, problem = self.search, self.space.problem
        gauge = getattr(search.objective, "gauge", None)
        tried = []
        if problem.goal.cost:
            entries = [entry for entry in search.tried.values() if np.isfinite(entry[1])]
            for point, score in entries[:: len(entries) // 400 + 1]:
                design = self.space.design(point)
                tried.append((problem.cost(design) or 0.0, score + problem.penalty(design)))
        steps = [
            search.history[int(k)]
            for k in np.unique(np.linspace(0, len(search.history) - 1, 12).round())
            if search.history
        ]
        scores = self._on_one_scale(
            [stage[2] for stage in self.stages] + [step[1] for step in steps]
        )
        return SearchRecord(
            method=self.method,
            objective=(
                f"{gauge.estimator.name} with {gauge.size.n_inner} inner draws" if gauge else "none"
            ),
            evaluations=search.evaluations,
            seconds=time.time() - search.start,
            stages=[
                Stage(
                    name=name,
                    evaluations=count,
                    best=finite(scores.get(point.tobytes(), first_score)),
                )
                for name, count, point, first_score in self.stages
            ],
            trace=[
                (at, score)
                for at, point, first_score in steps
                if np.isfinite(score := scores.get(point.tobytes(), first_score))
            ],
            on_bounds=[],
            binding=[],
            tried=tried,
            cut_short=self.cut_short,
        )


def _differ(space: Space, point: Point, other: Point) -> bool:
    """Whether an experimenter would call them different designs; order alone does not count."""
    first, second = space.unit(point), space.unit(other)
    for variable in space.variables:
        span = space.spans[variable.name]
        if space.real[span].any() and len(variable.shape) == 1 and len(space.variables) == 1:
            first[span], second[span] = np.sort(first[span]), np.sort(second[span])
    return bool((np.abs(first - second) > 0.03 * space.real).any())


def limits_reached(space: Space, design: Design) -> tuple[list[str], list[str]]:
    """The settings of a feasible design that lie on a bound, and the constraints that bind."""
    if any(design[variable.name].shape != variable.shape for variable in space.variables):
        return [], []
    point = space.point(design)
    unit, ranged = space.unit(point), space.free & ~space.choice
    ends = {
        "lower": (point <= space.low) | (space.real & (unit < 2e-3)),
        "upper": (point >= space.high) | (space.real & (unit > 1 - 2e-3)),
    }
    on_bounds = [
        f"{space.labels[k]} is at its {end} bound"
        for end, at in ends.items()
        for k in np.flatnonzero(at & ranged)
    ]
    binding = [margin.text for margin in space.problem.margins(design) if margin.equal]
    for k, sign in itertools.product(np.flatnonzero(space.free)[:200], (1, -1)):
        pinned = np.arange(space.size) == k
        moved = (
            space.from_unit(unit + sign * 2e-3 * pinned)
            if space.real[k]
            else point + sign * space.step * pinned
        )
        moved = np.clip(np.where(pinned, moved, point), space.low, space.high)
        if not space.real[k]:
            moved = space.conformed(moved, pinned)
        binding += [m.text for m in space.margins(moved) if m.violation and not m.equal]
    return on_bounds, list(dict.fromkeys(binding))
