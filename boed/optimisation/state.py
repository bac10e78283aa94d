"""A search in progress: its budget, its best design, and races between designs."""

import math
import time

import numpy as np

from boed.arrays import Array
from boed.evidence.setup import SLOW_RUN, Setup
from boed.execution.runner import Runner
from boed.optimisation.objective import TOP_LEVEL, Objective
from boed.optimisation.space import Point, Space
from boed.results import SearchLimit
from boed.sampling import Seed

_SLOW_RUNS = 40_000
_SEARCH_SHARE = 0.65  # of a cap on seconds or model runs; the ranking needs the rest
_CHEAP_WORK = 1e9  # of a first comparison, which is made whatever the clock says
_FEWEST_COMPARED = 8  # in that comparison, however dear, unless the model is slow
_USED_UP = 0.7  # of a limit; the last stage of a search that it binds ends beyond this


class Search:
    def __init__(self, setup: Setup, space: Space, runner: Runner, seed: Seed) -> None:
        self.setup, self.space, self.runner, self.seed = setup, space, runner, seed
        self.objective = Objective(setup, runner, seed.spawn("objective"))
        self.generator = seed.spawn("moves").generator()
        settings = runner.settings
        self.most_evaluations = settings.evaluations or math.inf
        self.most_runs = _SEARCH_SHARE * (settings.max_model_runs or math.inf)
        self.start, self.most_seconds = time.time(), _SEARCH_SHARE * runner.seconds_left
        self.budget = self._budget(0)
        self.evaluations = 0
        self.thinned_by: set[SearchLimit | None] = set()  # limits that dropped designs from a race
        self.best: Point
        self.best_score = -math.inf
        self.history: list[tuple[int, Point, float]] = []
        self.archive: list[Point] = []  # good designs met on the way
        self.tried: dict[bytes, tuple[Point, float]] = {}
        self._scores: dict[tuple[bytes, int], Array] = {}

    def _budget(self, evaluation_work: float) -> float:
        effort, values = self.runner.settings.effort, int(self.space.free.sum())
        if self.setup.slow:
            return SLOW_RUN * (
                self.most_runs if math.isfinite(self.most_runs) else effort * _SLOW_RUNS
            )
        # Each of many values moves the EIG less, so it takes more draws to place it.
        by_size = float(np.clip(0.014e9 * values, 0.3e9, 0.55e9)) * (values + 3)
        wanted = max(2.75e9, by_size, 350 * values * (evaluation_work - 1e6))
        return effort * min(wanted, max(60e9, 2.5e9 * min(values, 60))) / self.setup.excess

    def make_room(self, count: int) -> None:
        """Raise the budget, within reason, so that this many designs can all be raced."""
        if not self.setup.slow:
            effort = self.runner.settings.effort
            most = effort * 60e9 / self.setup.excess
            self.budget = max(
                self.budget, min(max(7 * effort, 2.5) * count * self.objective.gauge.work, most)
            )

    def _shares(self) -> dict[SearchLimit | None, float]:
        """Used of each of the user's limits, and under None of the search's own budget."""
        return {
            None: self.objective.work / self.budget,
            "evaluations": self.evaluations / self.most_evaluations,
            "max_model_runs": self.objective.model_runs / self.most_runs,
            "max_seconds": (time.time() - self.start) / max(self.most_seconds, 1e-9),
            "interrupt": math.inf if self.runner.interrupted else 0,
        }

    @property
    def progress(self) -> float:
        """The share used of whichever limit is nearest."""
        return max(self._shares().values())

    @property
    def nearest_limit(self) -> SearchLimit | None:
        shares = self._shares()
        # A slow model's budget is its cap on runs, if it has one.
        if self.setup.slow and self.most_runs < math.inf:
            del shares[None]
        return max(shares, key=shares.__getitem__)

    @property
    def cut_short(self) -> SearchLimit | None:
        """The user's limit, if any, without which the search would have done more."""
        limit = self.nearest_limit
        return limit if self.progress >= _USED_UP or limit in self.thinned_by else None

    @property
    def cheap(self) -> int:
        """How many designs a first comparison can take in. Of the user's limits, time yields."""
        gauge = self.objective.gauge
        limits = (
            0 if self.setup.slow else max(_CHEAP_WORK / gauge.work, _FEWEST_COMPARED),
            (self.most_evaluations - self.evaluations) / 2,
            (self.most_runs - self.objective.model_runs) / max(gauge.model_runs, 1) / 2,
        )
        return max(int(min(limits)), 0)

    def work_on_clock(self, until: float) -> float:
        """That fits before this share of the search's time has passed."""
        if self.most_seconds == math.inf:
            return math.inf
        return (until * self.most_seconds - (time.time() - self.start)) * self.runner.pace

    def affordable(self, level: int, until: float) -> int:
        """How many evaluations at a level fit before progress reaches `until`."""
        objective, spare = self.objective, until - self.progress
        if spare <= 0:
            return 0
        work = objective.gauge.work_at(level, objective.reference)
        limits = [
            (until * self.budget - objective.work) / work,
            until * self.most_evaluations - self.evaluations,
            (until * self.most_runs - objective.model_runs)
            * objective.gauge.work
            / work
            / max(objective.gauge.model_runs, 1),
        ]
        if self.most_seconds < math.inf and self.runner.work:
            limits.append(spare * self.most_seconds * self.runner.pace / work)
        return int(min(limits))

    def calibrate(self, point: Point, share: float) -> bool:
        slow, design = self.setup.slow, self.space.design(point)
        most_work = self.budget / 100 if slow else 1e8 * self.runner.settings.effort
        first = not self.objective.work
        if not first and self.progress > 0.95:
            return True
        done = self.objective.calibrate(
            design, 3 * share if slow else share, most_work, self.most_runs / 60
        )
        if done:
            self.budget = max(self.budget, self._budget(self.objective.gauge.work))
            self.reseed()
        return done

    def reseed(self) -> None:
        """New random numbers, so that the search cannot go on fitting itself to the old ones."""
        self.objective.turn += 1
        self._scores.clear()

    def scores(self, points: list[Point], level: int, overtime: bool = False) -> Array:
        """`(points, replicates)`. Past the cap on evaluations, rows are `-inf`."""
        new = {
            key: point for point in points if (key := (point.tobytes(), level)) not in self._scores
        }
        keys = list(new)[: int(min(len(new), self.most_evaluations - self.evaluations))]
        for start in range(0, len(keys), 256):
            if self.runner.interrupted or (
                self.progress > 1.1 and self.evaluations and not overtime
            ):
                break
            some = keys[start : start + 256]
            rows = self.objective.scores([self.space.design(new[key]) for key in some], level)
            self._scores.update(zip(some, rows, strict=True))
            self.tried.update(
                {key[0]: (new[key], float(row.mean())) for key, row in zip(some, rows, strict=True)}
            )
            self.count(len(some))
        missing = np.full(2**level, -np.inf)
        return np.array([self._scores.get((point.tobytes(), level), missing) for point in points])

    def count(self, evaluations: int) -> None:
        self.evaluations += evaluations
        self.runner.tell("Searching", int(100 * min(self.progress, 1)), 100)

    def adopt(self, point: Point, score: float) -> None:
        self.best = point
        self.best_score = score if math.isfinite(score) else self.best_score
        self.history.append((self.evaluations, point, self.best_score))

    def challenge(self, point: Point, level: int, doubt: float) -> bool:
        """Adopt a point if it beats the best by `doubt` standard errors, on fresh draws."""
        self.reseed()
        holder, rival = self.scores([self.best, point], level)
        if not np.isfinite(lead := rival - holder).all():
            return False
        error = lead.std() / math.sqrt(max(len(lead) - 1, 1))
        if won := bool(lead.mean() > doubt * error):
            self.adopt(point, float(rival.mean()))
        return won

    def race(
        self,
        points: list[Point],
        last_level: int,
        until: float,
        keep: int = 1,
        first_level: int = 0,
        adopt: bool = True,
        least: int = 0,
    ) -> list[Point]:
        """The points, best first. Losers drop out at each level, and the first point never does.

        With `adopt`, the winner becomes the search's best design. `least` evaluations at level 0,
        or their worth at each later one, are made whatever is left of the budget.
        """
        points = distinct(points)
        order, running = np.arange(len(points)), len(points)  # the first `running` are still in
        for level in range(first_level, min(last_level, TOP_LEVEL) + 1):
            # Later levels need their turn too, so none takes all that is left.
            room = self.affordable(level, until) // (2 if first_level < level < last_level else 1)
            room = max(room, least // 4**level)
            if room < running:
                self.thinned_by.add(self.nearest_limit)
            if level > first_level and room < min(2, running):
                break
            leaders = np.cumsum(order[:running] > 0) < max(room, 2)
            running = _thin(order, leaders)
            rows = self.scores([points[k] for k in order[:running]], level, overtime=least > 0)
            scored = np.isfinite(rows.mean(axis=1))
            # A design that was scored has not beaten a leader that there was no time for.
            if not scored.any() or (not scored[0] and self.runner.seconds_left <= 0):
                break
            ranks = np.argsort(-rows.mean(axis=1), kind="stable")
            order[:running], rows = order[ranks], rows[ranks]
            if adopt:
                self.adopt(points[order[0]], float(rows[0].mean()))
            if (running := _thin(order, _contending(rows, level, keep))) == 1:
                break
        return [points[k] for k in order]


def _contending(rows: Array, level: int, keep: int) -> Array:
    """Of scores sorted best first: a share of the leaders, less those shown to be worse."""
    places = np.arange(len(rows))
    leading = places < max(len(rows) // (4 if level < 2 else 2), keep + 1, 3)
    if level < 2:
        return leading
    lead = rows[0] - rows
    beaten = lead.mean(axis=1) > 4 * lead.std(axis=1) / math.sqrt(2**level - 1)
    return leading & (~beaten | (places < keep))


def _thin(order: Array, kept: Array) -> int:
    """Of the first in `order`, bring those kept and number 0 to the front; give how many."""
    first = order[: len(kept)]
    kept = kept | (first == 0)
    first[:] = np.concatenate([first[kept], first[~kept]])
    return int(kept.sum())


def distinct(points: list[Point]) -> list[Point]:
    return list({point.tobytes(): point for point in points}.values())
