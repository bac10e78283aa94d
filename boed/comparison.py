"""Comparing estimators on one design, over a ladder of budgets and repeated seeds."""

import math
from dataclasses import dataclass

import numpy as np

from boed.arrays import spans
from boed.errors import InputError, RunError
from boed.estimators import AUTO, ESTIMATORS
from boed.estimators.base import Estimator, Size
from boed.estimators.replicate import Job
from boed.evidence.experiment import Experiment
from boed.evidence.setup import SLOW_RUN
from boed.execution.runner import Runner
from boed.precision.diagnostics import finite
from boed.precision.interval import Summary
from boed.results import Compared, Estimate, InnerEffect, Rung, Skipped
from boed.sampling import Seed

_WORK, _SLOW_RUNS = 64e9, 40_000
_REPLICATES = 4  # in one estimate, so that it has an interval
_MOST_RUNGS = 7
_DIRECTIONS = {
    "up": "biased up",
    "down": "biased down",
    "either": "bias of unknown sign",
    "bracketed": "bias within its bounds",
    "none": "unbiased",
}


@dataclass(frozen=True)
class Findings:
    estimators: list[Compared]
    skipped: list[Skipped]
    inner_effect: list[InnerEffect]
    recommendation: str


class Comparer:
    def __init__(
        self,
        experiment: Experiment,
        reference: Estimate,
        tolerance: float,
        runner: Runner,
        seed: Seed,
    ) -> None:
        self.experiment, self.reference, self.tolerance = experiment, reference, tolerance
        self.runner, self.seed, setup = runner, seed, experiment.setup
        self.repeats = 4 if setup.slow else 12
        work = _SLOW_RUNS * SLOW_RUN if setup.slow else _WORK / setup.excess
        self.budget = runner.settings.effort * work

    @property
    def _runs_left(self) -> float:
        return (self.runner.settings.max_model_runs or math.inf) - self.runner.model_runs

    def run(self, only: str) -> Findings:
        obstacles = {
            name: estimator.obstacle(self.experiment)
            for name, estimator in ESTIMATORS.items()
            if only in (AUTO, name)
        }
        usable = [ESTIMATORS[name] for name, obstacle in obstacles.items() if not obstacle]
        if not usable:
            raise InputError(f"{only} does not apply here: {obstacles[only]}", "estimator")
        compared, start = [], self.runner.work
        for done, estimator in enumerate(usable):
            self.runner.tell("Comparing", done, len(usable))
            shares = len(usable) - done + 0.7  # the rest is for the effect of M
            work = min(self.budget - (self.runner.work - start), self.runner.work_left_on_clock)
            if ladder := self._ladder(estimator, work / shares, self._runs_left / shares):
                compared.append(self._compared(estimator, ladder))
            else:
                obstacles[estimator.name] = "the budget does not cover its smallest size"
        self.runner.tell("Comparing", len(usable), len(usable))
        if not compared:
            raise RunError(
                "no estimator finished; raise --max-seconds, --max-model-runs or --effort"
            )
        skipped = [
            Skipped(name=name, reason=reason) for name, reason in obstacles.items() if reason
        ]
        effects = [self._inner_effect(e) for e in usable if e.name in ("nmc", "pool")]
        measured = [effect for effect in effects if effect.n_inner]
        return Findings(compared, skipped, measured, self._recommendation(compared))

    def _summaries(
        self,
        estimator: Estimator,
        size: Size,
        repeats: int,
        work: float,
        most_runs: float = math.inf,
    ) -> list[Summary]:
        count = repeats * _REPLICATES
        seeds = (
            self.seed.spawn(estimator.name, size.n_outer, size.n_inner, k) for k in range(count)
        )
        results = self.runner.replicates(
            [Job(self.experiment, estimator, size, seed, most_runs / count) for seed in seeds], work
        )
        finished = [result for made in results for result in made]
        if len(finished) < count:
            return []
        return [
            Summary(estimator, size, tuple(finished[part])) for part in spans(count, _REPLICATES)
        ]

    def _ladder(self, estimator: Estimator, work: float, runs: float) -> list[Rung]:
        experiment, count, plan = self.experiment, self.repeats * _REPLICATES, self.reference.plan
        first = estimator.first(experiment)
        size = Size(
            max(first.n_outer // 4, 2),
            max(first.n_inner // 4, 4) if estimator.growth[1] > 1 else first.n_inner,
        )
        if plan and plan.estimator == estimator.name and estimator.growth[1] == 1:
            size = Size(size.n_outer, plan.n_inner)
        ladder: list[Rung] = []
        forecast = count * estimator.cost(experiment, size)
        while (
            len(ladder) < _MOST_RUNGS
            and forecast <= work * (1 if ladder else 2)
            and size.n_outer <= 2**16
        ):
            if not (summaries := self._summaries(estimator, size, self.repeats, forecast, runs)):
                break
            ladder.append(self._rung(summaries))
            spent = sum(summary.field("work").sum() for summary in summaries)
            larger = Size(
                size.n_outer * estimator.growth[0],
                min(size.n_inner * estimator.growth[1], estimator.most_inner),
            )
            forecast = spent * estimator.cost(experiment, larger) / estimator.cost(experiment, size)
            size, work, runs = larger, work - spent, runs - self.repeats * ladder[-1].model_runs
        return ladder

    def _rung(self, summaries: list[Summary]) -> Rung:
        truth, size = self.reference.eig or 0.0, summaries[0].size
        values = np.array([summary.eig(self.tolerance) for summary in summaries])
        intervals = [summary.interval() for summary in summaries]
        low, high = self.reference.bounds or (truth, truth)
        covers = [start <= (high or math.inf) and end >= low for start, end in intervals]
        return Rung(
            n_outer=size.n_outer,
            n_inner=size.n_inner,
            repeats=len(values),
            eig=values.mean(),
            bias=values.mean() - truth,
            spread=values.std(ddof=1),
            rmse=math.sqrt(np.square(values - truth).mean()),
            coverage=None if summaries[0].sides == "neither" else float(np.mean(covers)),
            seconds=float(np.mean([summary.field("seconds").sum() for summary in summaries])),
            model_runs=round(np.mean([summary.field("model_runs").sum() for summary in summaries])),
        )

    def _compared(self, estimator: Estimator, ladder: list[Rung]) -> Compared:
        # An error no larger than the reference's own says nothing about the rate.
        sound = [rung for rung in ladder if rung.rmse > 2 * (self.reference.se or 0)]
        rates = [
            _rate([getattr(r, cost) for r in sound[-4:]], [r.rmse for r in sound[-4:]])
            for cost in ("seconds", "model_runs")
        ]
        aim, last = self.tolerance / 2, ladder[-1]
        reached = next(
            (rung for k, rung in enumerate(ladder) if all(r.rmse <= aim for r in ladder[k:])), None
        )
        seconds = reached.seconds if reached else None
        if reached is None and rates[0] is not None and rates[0] < -0.1:
            seconds = last.seconds * (aim / last.rmse) ** (1 / rates[0])
        return Compared(
            **last.model_dump(),
            name=estimator.name,
            summary=estimator.summary,
            direction=_DIRECTIONS[estimator.bias],
            ladder=ladder,
            rate_in_seconds=rates[0],
            rate_in_runs=rates[1],
            seconds_to_tolerance=seconds,
            extrapolated=reached is None,
        )

    def _inner_effect(self, estimator: Estimator) -> InnerEffect:
        experiment, found = self.experiment, {}
        n_outer = min(estimator.first(experiment).n_outer * 4, 256)
        work = min(self.budget / 25, self.runner.work_left_on_clock / 2)
        for n_inner in 4 ** np.arange(1, 8):
            size = Size(n_outer, int(n_inner))
            cost = _REPLICATES * estimator.cost(experiment, size)
            if cost > work:
                break
            if not (summaries := self._summaries(estimator, size, 1, cost, self._runs_left)):
                break
            found[size.n_inner] = summaries[0]
        lower = [finite(summary.lower) for summary in found.values()]
        upper = [finite(summary.upper) for summary in found.values()]
        return InnerEffect(
            name=estimator.name, n_outer=n_outer, n_inner=list(found), lower=lower, upper=upper
        )

    def _recommendation(self, compared: list[Compared]) -> str:
        if self.reference.qualifier:
            return (
                "Undecided: the reference is only a bound on the EIG, so these biases and errors"
                " are not measured from the truth."
            )
        aim = f"an error of {self.tolerance / 2:.2g} nats"
        bounding = [entry for entry in compared if entry.coverage is not None] or compared
        reached = [entry for entry in bounding if not entry.extrapolated]
        if reached:
            best = min(reached, key=lambda entry: entry.seconds_to_tolerance or 0)
            text = (
                f"Use {best.name} here: of the estimators that bound their bias, it reaches {aim}"
                f" soonest, in {best.seconds_to_tolerance:.2g} s of one core."
            )
        else:
            best = min(bounding, key=lambda entry: entry.rmse)
            text = (
                f"No estimator that bounds its bias reached {aim} within this budget; {best.name}"
                f" came nearest, at {best.rmse:.2g}."
            )
        if self.reference.plan:
            text += f" For the reference, auto chose {self.reference.plan.estimator}."
        if not self.reference.converged:
            text += " The reference itself did not converge, so small errors here are uncertain."
        return text


def _rate(costs: list[float], errors: list[float]) -> float | None:
    if len(costs) < 2 or max(costs) < 2 * min(costs) or min(costs) <= 0:
        return None
    return float(np.polyfit(np.log(costs), np.log(errors), 1)[0])
