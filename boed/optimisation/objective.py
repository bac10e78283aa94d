"""The score that the search climbs: a lower bound on the EIG, on common random numbers.

An upper bound is not safe to maximise, as it rewards designs that defeat the inner sample. A lower
bound flattens near log M, so the estimator and its inner size are chosen again whenever the best
design has moved on, to keep the gap between the bounds small there.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np

from boed.arrays import Array
from boed.estimators import AUTO, FALLBACK, GROUPED
from boed.estimators.base import Estimator, Size
from boed.estimators.grouped import supersedes_others
from boed.estimators.replicate import Job, Replicate
from boed.evidence.accuracy import loosened
from boed.evidence.experiment import Experiment
from boed.evidence.meter import Meter
from boed.evidence.setup import Setup
from boed.execution.runner import Runner
from boed.model.variables import Design
from boed.precision.interval import Summary
from boed.precision.pursuit import contenders
from boed.sampling import Seed

TOP_LEVEL = 4

_LOST = 2.0  # nats between the bounds


@dataclass(frozen=True)
class Gauge:
    """An estimator and the size of its cheapest useful estimate, with the work that takes."""

    estimator: Estimator
    size: Size
    work: float
    model_runs: float
    gap: float
    eig: float

    def at(self, level: int, experiment: Experiment) -> tuple[Size, int]:
        """A size and a number of replicates; each level has about four times the draws."""
        if experiment.setup.slow:
            return self.size, 2**level
        n_outer, n_inner = self.size.n_outer * 2**level, self.size.n_inner
        while self.estimator.most_outer(experiment, n_inner) < min(n_outer, 2**16):
            n_inner *= 2
        return Size(n_outer, n_inner), 2**level

    def work_at(self, level: int, experiment: Experiment) -> float:
        size, count = self.at(level, experiment)
        return (
            count
            * self.work
            * self.estimator.cost(experiment, size, count)
            / self.estimator.cost(experiment, self.size)
        )


@dataclass
class _Choice:
    """The gauges measured so far. A good one has a gap within `share` of its EIG."""

    share: float
    gauges: list[Gauge] = dataclasses.field(default_factory=list)

    def good(self, gauge: Gauge) -> bool:
        return gauge.gap <= self.share * max(gauge.eig, 0.05)

    @property
    def work_to_beat(self) -> float:
        return min((gauge.work for gauge in self.gauges if self.good(gauge)), default=math.inf)

    @property
    def best(self) -> Gauge:
        """The cheapest good one, or else the one that shows the most."""
        if good := [gauge for gauge in self.gauges if self.good(gauge)]:
            return min(good, key=lambda gauge: gauge.work)
        return min(self.gauges, key=lambda gauge: min(gauge.gap, _LOST) - gauge.eig)


class Objective:
    def __init__(self, setup: Setup, runner: Runner, seed: Seed) -> None:
        self.setup, self.runner, self.seed = setup, runner, seed
        self.work, self.model_runs, self.turn = 0.0, 0, 0
        self.grace = 0.0  # seconds by which work may overrun the clock
        self.gauge: Gauge
        self.reference: Experiment

    def _run(self, jobs: list[Job], work: float) -> list[list[Replicate]]:
        results = self.runner.replicates(jobs, work, grace=self.grace if self.work else 5)
        self.work += sum(result.work for made in results for result in made)
        self.model_runs += sum(result.model_runs for made in results for result in made)
        return results

    def charge(self, meters: list[Meter]) -> float:
        """Count work done outside the objective, and return it."""
        work, runs = sum(meter.work for meter in meters), sum(meter.model_runs for meter in meters)
        self.work += work
        self.model_runs += runs
        self.runner.count_runs(runs)
        return work

    def calibrate(
        self, design: Design, share: float, most_work: float, most_runs: float = math.inf
    ) -> bool:
        """Choose the cheapest gauge whose gap at this design is within `share` of its EIG.

        One estimate may take `most_work` and `most_runs`. False means that nothing finished.
        """
        self.reference = experiment = loosened(Experiment(self.setup, design))
        choice, automatic = _Choice(share), self.runner.settings.estimator == AUTO
        for estimator in contenders(experiment, self.runner.settings.estimator):
            # Beside a cheap gauge it is needless, and under an ODE far too dear for a search.
            optional = estimator is GROUPED and automatic
            if optional and (choice.work_to_beat < 2e7 or supersedes_others(experiment)):
                continue
            if not estimator.obstacle(experiment):
                self._try_sizes(estimator, choice, most_work, most_runs)
        lost = all(gauge.gap > _LOST for gauge in choice.gauges)
        if automatic and lost and not (experiment.targets.everything and choice.gauges):
            # For targets, crossed bounds can be far below zero; a fitted posterior's never is.
            size = FALLBACK.within(experiment, FALLBACK.first(experiment), most_runs)
            if gauge := self._measured(FALLBACK, size, FALLBACK.cost(experiment, size)):
                choice.gauges.append(dataclasses.replace(gauge, gap=_LOST))
        if choice.gauges:
            self.gauge = choice.best
        return bool(choice.gauges)

    def _try_sizes(
        self, estimator: Estimator, choice: _Choice, most_work: float, most_runs: float
    ) -> None:
        """Raise the inner size until the gap closes, or another gauge is cheaper."""
        experiment = self.reference
        size = _first_size(estimator, experiment, most_runs)
        forecast = estimator.cost(experiment, size) / 2
        while not choice.gauges or (
            forecast < min(most_work, choice.work_to_beat)
            and estimator.runs(experiment, size) / 2 <= most_runs
        ):
            cap = 4 * most_work if choice.gauges else math.inf
            if (gauge := self._measured(estimator, size, forecast, cap)) is None:
                return
            choice.gauges.append(gauge)
            step = 4 if gauge.gap > 0.2 else estimator.inner_step
            hopeless = gauge.gap > 20 and estimator.inner_step == 2 and len(choice.gauges) > 1
            if (
                choice.good(gauge)
                or hopeless
                or not 1 < step <= estimator.most_inner / size.n_inner
            ):
                return
            larger = Size(size.n_outer, step * size.n_inner)
            growth = estimator.cost(experiment, larger) / estimator.cost(experiment, size)
            size, forecast = larger, gauge.work * growth

    def _measured(
        self, estimator: Estimator, size: Size, forecast: float, most_work: float = math.inf
    ) -> Gauge | None:
        count = 2 if self.setup.slow else 4
        jobs = [
            Job(self.reference, estimator, size, self.seed.spawn("gauge", k), most_work=most_work)
            for k in range(count)
        ]
        replicates = tuple(itertools.chain(*self._run(jobs, 2 * count * forecast)))
        if len(replicates) < count:
            return None
        seen = Summary(estimator, size, replicates)
        one_side = 0.6 if estimator.quick_terms else 1
        # The upper bound's rare huge terms say little about the lower bound's bias.
        gap = float(np.median(seen.uppers - seen.lowers)) if seen.sides == "both" else 0.0
        eig = seen.lower if math.isfinite(seen.lower) else seen.eig(0.02)
        work, runs = (one_side * float(seen.field(name).mean()) for name in ("work", "model_runs"))
        return Gauge(estimator, size, work, runs, gap, eig)

    def scores(self, designs: list[Design], level: int) -> Array:
        """`(designs, replicates)`; a row is `-inf` if the run was cut short."""
        size, count = self.gauge.at(level, self.reference)
        estimator, seed = self.gauge.estimator, self.seed.spawn(self.turn, level)
        stacks = seed.stacks(range(count), estimator.height(self.reference, size, count))
        experiments = [self.reference.at(design) for design in designs]
        self.charge([Meter(runs=2) for each in experiments if each.per_draw])  # their trial draws
        places = list(itertools.product(stacks, range(len(designs))))
        jobs = [Job(experiments[row], estimator, size, s, one_sided=True) for s, row in places]
        results = self._run(jobs, len(designs) * self.gauge.work_at(level, self.reference))
        values = np.full((len(designs), count), -np.inf)
        for (stack, row), made in zip(places, results, strict=True):
            values[row, stack.copies] = [_value(result) for result in made] or -np.inf
        values[~np.isfinite(values).all(axis=1)] = -np.inf
        return values - np.reshape([self.setup.problem.penalty(d) for d in designs], (-1, 1))


def _value(result: Replicate) -> float:
    return result.lower if math.isfinite(result.lower) or result.value is None else result.value


def _first_size(estimator: Estimator, experiment: Experiment, most_runs: float) -> Size:
    first = estimator.first(experiment)
    if experiment.setup.slow:
        most = estimator.most_outer(experiment, first.n_inner)
        size = Size(
            most if estimator.quick_terms and most < 2**12 else first.n_outer, first.n_inner
        )
    else:
        size = Size(256 if estimator.quick_terms else 128, min(first.n_inner, 256))
    return estimator.within(experiment, size, 2 * most_runs)
