"""Replicates of any estimator, each reduced to the few numbers that an interval needs."""

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boed.arrays import Array, log_sum_exp, shares
from boed.estimators.base import Estimator, Size, Terms
from boed.evidence.experiment import Experiment
from boed.evidence.meter import Meter
from boed.sampling import Seed

_WEIGHTLESS = 1e-25  # pools leave out draws far lighter than this, whose terms are then infinite


@dataclass(frozen=True, eq=False)
class Job:
    """The caps are for each of the seed's copies. `one_sided` asks for the lower estimate alone."""

    experiment: Experiment
    estimator: Estimator
    size: Size
    seed: Seed
    most_runs: float = math.inf
    most_work: float = math.inf
    one_sided: bool = False

    def stacked(self, numbers: range) -> list["Job"]:
        """The jobs that make the replicates with these numbers."""
        height = self.estimator.height(self.experiment, self.size, len(numbers))
        return [dataclasses.replace(self, seed=seed) for seed in self.seed.stacks(numbers, height)]


@dataclass(frozen=True)
class Replicate:
    """`log_weight` is the mean outer weight; `largest` is the most that one draw moves the mean."""

    lower: float
    upper: float
    value: float | None
    log_weight: float
    largest: float
    draws: float
    outer_size: float  # effective
    inner_size: float | None  # effective, for the median outcome
    work: float
    model_runs: int
    seconds: float


class _Round(NamedTuple):
    """Each field has a value for each copy."""

    lower: Array
    upper: Array
    value: Array
    log_weight: Array
    largest: Array
    draws: Array
    outer_size: Array
    inner_size: Array


def _mean(weights: Array, values: Array, undefined: float) -> Array:
    mean = np.where(weights > _WEIGHTLESS, weights * values, 0).sum(axis=-1)
    return np.where(np.isnan(mean), undefined, mean)


def _reduced(terms: Terms, copies: int) -> _Round:
    def by_copy(array: Array) -> Array:
        return np.reshape(array, (copies, -1))

    log_weight, lowers = by_copy(terms.log_weight), by_copy(terms.bounds.lower)
    weights, count = shares(log_weight, axis=1), log_weight.shape[1]
    steady, centre = lowers, (lower := _mean(weights, lowers, -math.inf))
    value = inner_size = np.full(copies, math.nan)
    if terms.value is not None:
        value, bounded = _mean(weights, by_copy(terms.value), math.nan), np.isfinite(lower)
        steady = np.where(bounded[:, None], lowers, by_copy(terms.value))
        centre = np.where(bounded, lower, value)
    if terms.effective_size is not None:
        sizes = by_copy(terms.effective_size)
        inner_size = np.sort(sizes, axis=1)[:, sizes.shape[1] // 2]
    effects = weights * np.abs(steady - centre[:, None])
    return _Round(
        lower,
        _mean(weights, by_copy(terms.bounds.upper), math.inf),
        value,
        log_sum_exp(log_weight, axis=1) - math.log(count),
        np.where(np.isfinite(effects), effects, 0).max(axis=1),
        np.full(copies, terms.draws or count),
        np.full(copies, terms.draws) if terms.draws else 1 / np.square(weights).sum(axis=1),
        inner_size,
    )


def _combined(rounds: list[_Round]) -> _Round:
    each = _Round(*np.stack(rounds, axis=-1))
    weights = shares(each.log_weight, axis=1)
    return _Round(
        _mean(weights, each.lower, -math.inf),
        _mean(weights, each.upper, math.inf),
        _mean(weights, each.value, math.nan),
        log_sum_exp(each.log_weight, axis=1) - math.log(len(rounds)),
        (weights * each.largest).max(axis=1),
        each.draws.sum(axis=1),
        each.outer_size.sum(axis=1),
        np.median(each.inner_size, axis=1),
    )


def replicates(job: Job, deadline: float = math.inf) -> list[Replicate]:
    """One for each copy of the job's seed. They share its work equally."""
    start, size, copies = time.perf_counter(), job.size, len(job.seed.copies)
    caps = copies * job.most_runs, copies * job.most_work
    meter = Meter(deadline, *caps, by_calls=job.experiment.per_draw)
    meter.add(0)  # a large model's first draws take long, so look at the clock before them
    experiment = job.experiment.metered(meter)
    estimate = (job.one_sided and job.estimator.quick_terms) or job.estimator.terms
    with experiment.problem.working():
        seeds = (job.seed.spawn(turn) for turn in range(size.rounds))
        rounds = [_reduced(estimate(experiment, size, seed), copies) for seed in seeds]
        found = rounds[0] if size.rounds == 1 else _combined(rounds)
    work, seconds = (
        meter.work + experiment.call_cost * len(meter.calls),
        time.perf_counter() - start,
    )
    return [
        Replicate(
            lower=lower,
            upper=upper,
            value=None if math.isnan(value) else value,
            log_weight=log_weight,
            largest=largest,
            draws=draws,
            outer_size=outer,
            inner_size=inner if math.isfinite(inner) else None,
            work=work / copies,
            model_runs=math.ceil(meter.model_runs / copies),
            seconds=seconds / copies,
        )
        for lower, upper, value, log_weight, largest, draws, outer, inner in np.array(
            found
        ).T.tolist()
    ]
