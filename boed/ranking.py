"""Ranking designs: estimates to a tolerance, paired differences, and ties.

Designs share random numbers, so their differences are sharper than their own intervals. The first
of several near-equal designs is first partly by luck, so the intervals of all designs tied with it
are widened until they hold at once.
"""

import math
from dataclasses import dataclass
from typing import Literal

from boed.errors import BoedError, InputError
from boed.estimators.replicate import Job
from boed.evidence.experiment import Experiment
from boed.evidence.setup import SLOW_RUN, Setup
from boed.execution.runner import Runner
from boed.model.ode import SOLUTION
from boed.model.variables import Design
from boed.precision.diagnostics import MORE_WORK, diagnose, finite
from boed.precision.forecast import Allowance
from boed.precision.interval import MISS_RATE, Summary, paired_difference
from boed.precision.pursuit import Pursuit, Request
from boed.results import Difference, Estimate, Plan
from boed.sampling import Seed

_WORK = 100e9  # about a minute on two cores
_SLOW_RUNS = 17_000
_TIE_WORK = 5e9  # spent, at most, on telling the leaders apart


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    origin: Literal["candidate", "search"]
    design: Design


def default_tolerance(best_eig: float) -> float:
    return min(max(0.02 * best_eig, 1e-4), 0.02)


class Standing:
    """A design in the running."""

    def __init__(self, entry: Entry, setup: Setup, estimator: str) -> None:
        problem = setup.problem
        self.entry, self.tightening, self.multiplicity = entry, 1.0, 1
        self.breaks = [
            t for name, v in problem.variables.items() for t in v.breaks(entry.design[name])
        ]
        self.pursuit: Pursuit | None = None
        self.cost, self.penalty, self.failure = (
            None,
            0.0,
            "it was not estimated before the run stopped",
        )
        try:
            self.breaks = problem.breaks(entry.design)
            self.cost, self.penalty = problem.cost(entry.design), problem.penalty(entry.design)
            experiment = Experiment(setup, entry.design)
            if self.breaks:  # outside its bounds a model may well be undefined
                experiment.outer(Seed(0), 4 if setup.slow else 4096)
        except BoedError as error:
            if not self.breaks:
                error.cause += f" (in the design '{entry.name}')" * (
                    "the design" not in error.cause
                )
                raise
            self.failure = f"the model cannot be run at this design: {error}"
        else:
            self.pursuit = Pursuit(experiment, estimator)

    @property
    def summary(self) -> Summary | None:
        return self.pursuit.summary if self.pursuit else None

    def lead(self, other: "Standing", miss_rate: float) -> tuple[float, float, float]:
        """This design's score less another's, and an interval, from their latest shared draws."""
        assert self.pursuit and other.pursuit and self.summary and other.summary
        shared = max(self.pursuit.by_stream.keys() & other.pursuit.by_stream.keys(), default=None)
        pairs = [(self.summary, other.summary)]
        pairs += (
            [(self.pursuit.by_stream[shared], other.pursuit.by_stream[shared])] if shared else []
        )
        leads = (paired_difference(*pair, miss_rate) for pair in pairs)
        value, low, high = min(leads, key=lambda lead: lead[2] - lead[1])
        shift = other.penalty - self.penalty
        return value + shift, low + shift, high + shift


class Ranker:
    def __init__(
        self,
        setup: Setup,
        entries: list[Entry],
        runner: Runner,
        seed: Seed,
        effort: float = 1.0,
        share: float = 1.0,
        tolerance: float | None = None,
    ) -> None:
        """`effort` scales the budget; `share` is of what is left of the user's caps."""
        self.share, self.asked = share, tolerance or runner.settings.tolerance
        self.setup, self.runner, self.seed, self.settings = setup, runner, seed, runner.settings
        self.standings = [Standing(entry, setup, self.settings.estimator) for entry in entries]
        self.budget = effort * self._budget()
        self.spent = 0.0

    def _budget(self) -> float:
        settings, setup, count = self.settings, self.setup, len(self.standings)
        if setup.slow:
            runs = settings.max_model_runs or _SLOW_RUNS * math.sqrt(count) * settings.effort
            return runs * SLOW_RUN * 1.01
        scale = settings.effort * max((settings.max_seconds or 0) / 60, 1)
        scale *= 4 if SOLUTION in setup.problem.model.nodes else 1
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
        while not self.runner.interrupted and (requests := self._requests()):
            if self.spent and self.runner.seconds_left <= 0:
                return
            self._carry_out(requests)
            if all(request.final for _, request in requests):
                tied = self._tied()
                for standing in self.standings:
                    standing.multiplicity = len(tied) if standing in tied else 1

    def _carry_out(self, requests: list[tuple[Pursuit, Request]]) -> None:
        runner, work = self.runner, sum(request.work for _, request in requests)
        final, allowed = requests[0][1].final, self._allowance(len(requests)).model_runs
        if self.setup.slow and not self.spent:
            runs = min(self.budget / SLOW_RUN, allowed * len(requests))
            runner.tell_slow("The ranking", runs, self.setup)
        owners, jobs = [], []
        for number in range(max(request.replicates for _, request in requests)):
            for position, (pursuit, request) in enumerate(requests):
                if number < request.replicates:
                    seed = self.seed.spawn(*request.stream, request.start + number)
                    owners.append(position)
                    jobs.append(
                        Job(
                            pursuit.experiment,
                            request.estimator,
                            request.size,
                            seed,
                            allowed / request.replicates,
                            request.most_work / request.replicates,
                        )
                    )
        # The first pilot may overrun the clock a little: without it there is nothing to report.
        results = runner.replicates(
            jobs, work, "Estimating" if final else "Planning", 0 if self.spent else 5
        )
        finished: list[list] = [[] for _ in requests]
        for position, result in zip(owners, results, strict=True):
            finished[position] += [result] if result else []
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

    def _tied(self) -> list[Standing]:
        """The first and those not shown worse. Any pair might have been the one compared."""
        best, *others = self._ordered()
        if best.summary is None:
            return [best]
        others = [
            other for other in others if other.summary and bool(other.breaks) == bool(best.breaks)
        ]
        miss_rate = MISS_RATE / max(len(others) * (len(others) + 1) / 2, 1)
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
            standing.tightening, pursuit.finals = (
                aim / tolerance,
                turn,
            )  # one stream keeps them paired
        return True

    def _estimates(self) -> list[Estimate]:
        ordered, tied, tolerance = self._ordered(), self._tied(), self.tolerance
        for standing in ordered:
            standing.multiplicity = len(tied) if standing in tied else 1
        return [
            self._estimate(s, rank, ordered[0], s in tied, tolerance)
            for rank, s in enumerate(ordered, 1)
        ]

    def _estimate(
        self, standing: Standing, rank: int, best: Standing, tied: bool, tolerance: float
    ) -> Estimate:
        entry, summary, pursuit = standing.entry, standing.summary, standing.pursuit
        warnings = (
            [f"infeasible, as it breaks: {'; '.join(standing.breaks)}"] if standing.breaks else []
        )
        blank = Estimate(
            rank=rank,
            name=entry.name,
            origin=entry.origin,
            design=self.setup.problem.plain(entry.design),
            eig=None,
            se=None,
            interval=(0, None),
            score=None,
            feasible=not standing.breaks,
            tied_with_best=tied,
            converged=False,
            warnings=[*warnings, standing.failure],
            cost=standing.cost,
            breaks=standing.breaks,
        )
        if summary is None or pursuit is None:
            return blank
        found = diagnose(summary, tolerance, pursuit.automatic)
        failures = [f"{failure}; {own.remedy}" for own, failure in found if not own.passed]
        half_width, eig = summary.half_width(standing.multiplicity), summary.eig(tolerance)
        if not failures and (half_width > tolerance or summary is not pursuit.final):
            cause = "the run was stopped" if self.runner.interrupted else "the budget ran out"
            failures = [
                f"{cause} at a half-width of {half_width:.2g} nats, with a tolerance of"
                f" {tolerance:.2g}; {MORE_WORK}"
            ]
        low, high = summary.interval(standing.multiplicity)
        difference = None
        if standing is not best and best.summary:
            value, least, most = standing.lead(best, MISS_RATE)
            difference = Difference(value=value, interval=(finite(least), finite(most)))
        size = summary.size
        plan = Plan(
            estimator=summary.estimator.name,
            reason=pursuit.reason,
            n_outer=size.n_outer * size.rounds,
            n_inner=size.n_inner,
            replicates=len(summary.replicates),
        )
        return blank.model_copy(
            update={
                "eig": eig,
                "se": finite(summary.se),
                "interval": (float(low), finite(high)),
                "score": eig - standing.penalty,
                "converged": not failures,
                "warnings": warnings + failures,
                "bounds": (
                    max(min(summary.lower, summary.upper), 0.0),
                    finite(max(summary.lower, summary.upper, 0.0)),
                ),
                "difference": difference,
                "plan": plan,
                "diagnostics": [own for own, _ in found],
                "model_runs": pursuit.model_runs,
            }
        )
