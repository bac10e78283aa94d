"""Sharing a budget between designs, and finding those tied with the first."""

import math

from boed.errors import InputError
from boed.estimators.replicate import Job, Replicate
from boed.evidence.setup import SLOW_RUN, Setup
from boed.execution.runner import Runner
from boed.precision.diagnostics import SIDES
from boed.precision.interval import MISS_RATE
from boed.precision.pursuit import Pursuit
from boed.precision.requests import Request, last_resort
from boed.ranking.budget import Budget
from boed.ranking.remedies import remedy
from boed.ranking.standing import Standing
from boed.results import Estimate
from boed.sampling import Seed

_FEWEST_FITTED = 3  # replicates of the last resort that make an interval worth having
_TIE_WORK = 5e9  # spent, at most, on telling the leaders apart


def default_tolerance(best_eig: float) -> float:
    return min(max(0.02 * best_eig, 1e-4), 0.02)


class Ranker:
    def __init__(
        self,
        setup: Setup,
        standings: list[Standing],
        runner: Runner,
        seed: Seed,
        effort: float = 1.0,
        share: float = 1.0,
        tolerance: float | None = None,
    ) -> None:
        """`effort` scales the budget; `share` is of what is left of the user's caps."""
        self.asked = tolerance or runner.settings.tolerance
        self.setup, self.runner, self.seed, self.settings = setup, runner, seed, runner.settings
        self.standings = standings
        self.budget = Budget(setup, runner, len(standings), effort, share)
        self.last_resort: Request | None = None

    @property
    def tolerance(self) -> float:
        summaries = [summary for standing in self.standings if (summary := standing.summary)]
        return self.asked or default_tolerance(max((s.eig(0.005) for s in summaries), default=1))

    def run(self, break_ties: bool = True, stopped: bool = False) -> list[Estimate]:
        """`stopped` says that Ctrl-C has already cut this run's time short."""
        try:
            self._pursue()
            limit = self.budget.spent + _TIE_WORK * self.settings.effort
            while (
                break_ties and not self.setup.slow and self._tighten_ties(limit - self.budget.spent)
            ):
                self._pursue()
        except KeyboardInterrupt:
            self.runner.interrupted = True
        if not any(standing.summary for standing in self.standings) and not self.runner.interrupted:
            if not any(standing.pursuit for standing in self.standings):
                raise InputError(self.standings[0].failure)
            if not stopped:
                cap = "--max-seconds" if self.runner.seconds_left <= 0 else "--max-model-runs"
                raise InputError(f"the budget is too small for even a first estimate; raise {cap}")
        self._join_last_resorts()
        self._level_one_sided()
        return self._estimates(stopped or self.runner.interrupted)

    def _requests(self) -> list[tuple[Pursuit, Request]]:
        tolerance = self.tolerance
        open_ = [
            (s.pursuit, tolerance * s.tightening, s.multiplicity)
            for s in self.standings
            if s.pursuit and not s.pursuit.met(tolerance * s.tightening, s.multiplicity)
        ]
        allowance = self.budget.allowance(len(open_))
        requests = [
            (p, request) for p, aim, count in open_ if (request := p.request(aim, count, allowance))
        ]
        # The tolerance follows the best EIG, so final runs wait until every pilot is in.
        return [pair for pair in requests if not pair[1].final] or requests

    def _hopeless(self) -> list[Pursuit]:
        return [s.pursuit for s in self.standings if s.pursuit and s.pursuit.hopeless]

    def _last_resorts(self) -> list[tuple[Pursuit, Request]]:
        """One request for all designs that need it, so that their bounds can be compared."""
        waiting = [pursuit for pursuit in self._hopeless() if pursuit.fitted is None]
        if waiting and not self.last_resort:
            dearest = max((p.experiment for p in waiting), key=lambda each: each.cost_per_run)
            self.last_resort = last_resort(dearest, self.budget.allowance(len(waiting)))
        return [(pursuit, self.last_resort) for pursuit in waiting if self.last_resort]

    def _join_last_resorts(self) -> None:
        """For all or for none: beside a failure, a fitted bound would look like a lead."""
        hopeless = self._hopeless()
        if self.last_resort and all(len(p.fitted or []) >= _FEWEST_FITTED for p in hopeless):
            for pursuit in hopeless:
                pursuit.join_last_resort(self.last_resort.size)

    def _level_one_sided(self) -> None:
        """A lone bound tightens with the inner size, so take the largest that all designs had."""
        tolerance = self.tolerance
        shortfalls = (standing.shortfall(tolerance) for standing in self.standings)
        if not any(shortfall and shortfall.name == SIDES for shortfall in shortfalls):
            return
        pursuits = [s.pursuit for s in self.standings if s.pursuit and s.summary]
        if common := set.intersection(*({*pursuit.by_method} for pursuit in pursuits)):
            for pursuit in pursuits:
                pursuit.final = pursuit.by_method[max(common)]

    def _pursue(self) -> None:
        while not self.runner.interrupted:
            if not (requests := self._requests()) and len(self._widen_tied()) > 1:
                requests = self._requests()  # ties widen their intervals
            # Before final runs can use up the clock; but a slow model's runs are too dear to risk.
            if not requests or (requests[0][1].final and not self.setup.slow):
                requests = self._last_resorts() or requests
            if not requests:
                return
            if self.budget.spent and self.runner.seconds_left <= 0:
                return
            self._carry_out(requests)
            if all(request.final for _, request in requests):
                self._widen_tied()

    def _carry_out(self, requests: list[tuple[Pursuit, Request]]) -> None:
        runner, work = self.runner, sum(request.work for _, request in requests)
        final, allowed = requests[0][1].final, self.budget.allowance(len(requests)).model_runs
        if self.setup.slow and not self.budget.spent:
            runs = min(self.budget.work / SLOW_RUN, allowed * len(requests))
            runner.tell_slow("The ranking", runs, self.setup)
        queue: list[tuple[int, Job]] = []
        for position, (pursuit, request) in enumerate(requests):
            caps = allowed / request.replicates, request.most_work / request.replicates
            seed = self.seed.spawn(*request.stream)
            job = Job(pursuit.experiment, request.estimator, request.size, seed, *caps)
            numbers = range(request.start, request.start + request.replicates)
            queue += [(position, stack) for stack in job.stacked(numbers)]
        # Designs take turns, so that all have some replicates if the run is stopped.
        queue.sort(key=lambda entry: entry[1].seed.copies.start)
        # The first pilot may overrun the clock a little: without it there is nothing to report.
        stage, grace = "Estimating" if final else "Planning", 0 if self.budget.spent else 5
        results = runner.replicates([job for _, job in queue], work, stage, grace)
        finished: list[list[Replicate]] = [[] for _ in requests]
        for (position, _), made in zip(queue, results, strict=True):
            finished[position] += made
        for (pursuit, request), replicates in zip(requests, finished, strict=True):
            before = pursuit.work
            pursuit.record(request, replicates)
            self.budget.spent += pursuit.work - before

    def _ordered(self) -> list[Standing]:
        tolerance = self.tolerance
        return sorted(self.standings, key=lambda each: (bool(each.breaks), -each.score(tolerance)))

    @property
    def _miss_rate(self) -> float:
        """For one difference, when any pair of feasible designs might have been compared."""
        count = sum(not standing.breaks for standing in self.standings)
        return MISS_RATE / max(count * (count - 1) / 2, 1)

    def _tied(self) -> list[Standing]:
        """The first and those not shown worse."""
        best, *others = self._ordered()
        if best.summary is None:
            return [best]
        others = [
            other for other in others if other.summary and bool(other.breaks) == bool(best.breaks)
        ]
        terms = self._miss_rate, self.tolerance
        return [best, *(other for other in others if best.lead(other, *terms)[0] <= 0)]

    def _tighten_ties(self, spare: float) -> bool:
        """Ask more of the leaders, if that could change their order and is cheap."""
        best, *others = self._tied()
        tolerance = self.tolerance
        others = [
            o for o in others if tolerance / 10 < best.lead(o, MISS_RATE, tolerance)[1] < math.inf
        ]
        if not others or self.runner.seconds_left <= 0:
            return False
        leaders = [
            (s, s.pursuit, s.pursuit.final)
            for s in (best, *others)
            if s.pursuit and s.pursuit.final
        ]
        aim = max((final.half_width(s.multiplicity) for s, _, final in leaders), default=0) / 2.5
        turn, work = max((pursuit.finals for _, pursuit, _ in leaders), default=0), 0.0
        for standing, pursuit, _ in leaders:
            work += pursuit.work_to_reach(aim, standing.multiplicity)
        if (
            not leaders
            or aim < tolerance / 50
            or turn >= 5
            or work > min(spare, self.budget.allowance(1).work)
        ):
            return False
        if aim / tolerance >= best.tightening:
            return False
        for standing, pursuit, _ in leaders:
            standing.tightening = aim / tolerance
            pursuit.finals = turn  # one stream keeps them paired
        return True

    def _widen_tied(self) -> set[Standing]:
        tied = {*self._tied()}
        for standing in self.standings:
            standing.multiplicity = len(tied) if standing in tied else 1
        return tied

    def _remedies(self, stopped: bool) -> dict[Standing, str]:
        tolerance, causes = self.tolerance, dict[str, list[Standing]]()
        for standing in self.standings:
            shortfall = standing.shortfall(tolerance)
            if shortfall and (not stopped or shortfall.name == SIDES):
                causes.setdefault(shortfall.name, []).append(standing)
        sharers, found = sum(map(len, causes.values())), dict[Standing, str]()
        for cause, standings in causes.items():
            found |= dict.fromkeys(
                standings, remedy(cause, standings, sharers, self.budget, tolerance)
            )
        return found

    def _estimates(self, stopped: bool) -> list[Estimate]:
        ordered, tied = self._ordered(), self._widen_tied()
        tied |= {each for each in ordered if each.summary is None and not each.breaks}
        terms, remedies = (self.tolerance, self._miss_rate), self._remedies(stopped)
        return [
            standing.estimate(rank, ordered[0], standing in tied, *terms, remedies.get(standing))
            for rank, standing in enumerate(ordered, 1)
        ]
