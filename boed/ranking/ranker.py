"""Sharing a budget between designs, and finding those tied with the first."""

import math

from boed.errors import InputError
from boed.estimators.replicate import Job, Replicate
from boed.evidence.setup import SLOW_RUN, Setup
from boed.execution.runner import Runner
from boed.model.ode import SOLUTION
from boed.precision.forecast import Allowance
from boed.precision.interval import MISS_RATE
from boed.precision.pursuit import Pursuit
from boed.precision.requests import Request
from boed.ranking.standing import Standing
from boed.results import Estimate
from boed.sampling import Seed

_WORK = 200e9  # about a minute and a half on two cores
_ODE_ALLOWANCE = 2.55  # times that
_SLOW_RUNS = 17_000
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
        self.share, self.asked = share, tolerance or runner.settings.tolerance
        self.setup, self.runner, self.seed, self.settings = setup, runner, seed, runner.settings
        self.standings = standings
        self.budget = effort * self._budget()
        self.spent = 0.0

    def _budget(self) -> float:
        settings, setup, count = self.settings, self.setup, len(self.standings)
        if setup.slow:
            runs = settings.max_model_runs or _SLOW_RUNS * math.sqrt(count) * settings.effort
            return runs * SLOW_RUN * 1.01
        scale = settings.effort * max((settings.max_seconds or 0) / 60, 1)
        scale *= _ODE_ALLOWANCE if SOLUTION in setup.problem.model.nodes else 1
        return scale * max(_WORK * count**0.25, 1e9 * count) / setup.excess

    @property
    def tolerance(self) -> float:
        summaries = [summary for standing in self.standings if (summary := standing.summary)]
        return self.asked or default_tolerance(max((s.eig(0.005) for s in summaries), default=1))

    def run(self, break_ties: bool = True) -> list[Estimate]:
        try:
            self._pursue()
            limit = self.spent + _TIE_WORK * self.settings.effort
            while break_ties and not self.setup.slow and self._tighten_ties(limit - self.spent):
                self._pursue()
        except KeyboardInterrupt:
            self.runner.interrupted = True
        if not any(standing.summary for standing in self.standings) and not self.runner.interrupted:
            failure = self.standings[0].failure
            if any(standing.pursuit for standing in self.standings):
                failure = (
                    "the budget is too small for even a first estimate; raise --max-model-runs or"
                    " --max-seconds"
                )
            raise InputError(failure)
        return self._estimates()

    def _allowance(self, sharers: int) -> Allowance:
        work = min(self.budget - self.spent, self.share * self.runner.work_left_on_clock)
        runs = (self.settings.max_model_runs or math.inf) - self.runner.model_runs
        return Allowance(max(work, 0), max(self.share * runs, 0)).scaled(1 / max(sharers, 1))

    def _requests(self) -> list[tuple[Pursuit, Request]]:
        tolerance = self.tolerance
        open_ = [
            (s.pursuit, tolerance * s.tightening, s.multiplicity)
            for s in self.standings
            if s.pursuit and not s.pursuit.met(tolerance * s.tightening, s.multiplicity)
        ]
        allowance = self._allowance(len(open_))
        requests = [
            (p, request) for p, aim, count in open_ if (request := p.request(aim, count, allowance))
        ]
        # The tolerance follows the best EIG, so final runs wait until every pilot is in.
        return [pair for pair in requests if not pair[1].final] or requests

    def _pursue(self) -> None:
        while not self.runner.interrupted:
            if not (requests := self._requests()) and len(self._widen_tied()) > 1:
                requests = self._requests()  # ties widen their intervals
            if not requests:
                return
            if self.spent and self.runner.seconds_left <= 0:
                return
            self._carry_out(requests)
            if all(request.final for _, request in requests):
                self._widen_tied()

    def _carry_out(self, requests: list[tuple[Pursuit, Request]]) -> None:
        runner, work = self.runner, sum(request.work for _, request in requests)
        final, allowed = requests[0][1].final, self._allowance(len(requests)).model_runs
        if self.setup.slow and not self.spent:
            runs = min(self.budget / SLOW_RUN, allowed * len(requests))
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
        stage, grace = "Estimating" if final else "Planning", 0 if self.spent else 5
        results = runner.replicates([job for _, job in queue], work, stage, grace)
        finished: list[list[Replicate]] = [[] for _ in requests]
        for (position, _), made in zip(queue, results, strict=True):
            finished[position] += made
        for (pursuit, request), replicates in zip(requests, finished, strict=True):
            before = pursuit.work
            pursuit.record(request, replicates)
            self.spent += pursuit.work - before

    def _ordered(self) -> list[Standing]:
        tolerance = self.tolerance

        def order(standing: Standing) -> tuple[bool, float]:
            summary = standing.summary
            return bool(standing.breaks), (
                standing.penalty - summary.eig(tolerance) if summary else math.inf
            )

        return sorted(self.standings, key=order)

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
        miss_rate = self._miss_rate
        return [best, *(other for other in others if best.lead(other, miss_rate)[1] <= 0)]

    def _tighten_ties(self, spare: float) -> bool:
        """Ask more of the leaders, if that could change their order and is cheap."""
        best, *others = self._tied()
        tolerance = self.tolerance
        others = [o for o in others if tolerance / 10 < best.lead(o, MISS_RATE)[2] < math.inf]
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
            or work > min(spare, self._allowance(1).work)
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

    def _estimates(self) -> list[Estimate]:
        ordered, tied = self._ordered(), self._widen_tied()
        shared = self.tolerance, self._miss_rate, self.runner.interrupted
        return [
            standing.estimate(rank, ordered[0], standing in tied, *shared)
            for rank, standing in enumerate(ordered, 1)
        ]
