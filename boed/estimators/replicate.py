"""One replicate of any estimator, reduced to the few numbers that an interval needs."""

import math
import time
from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, log_sum_exp, shares
from boed.estimators.base import Estimator, Size
from boed.evidence.experiment import Experiment
from boed.evidence.meter import Meter
from boed.sampling import Seed


@dataclass(frozen=True, eq=False)
class Job:
    """`one_sided` asks for the lower estimate alone, where that is cheaper."""

    experiment: Experiment
    estimator: Estimator
    size: Size
    seed: Seed
    most_runs: float = math.inf
    most_work: float = math.inf
    one_sided: bool = False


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


def _mean(weights: Array, values: Array, undefined: float) -> float:
    mean = float(np.where(weights > 0, weights * values, 0).sum())
    return undefined if math.isnan(mean) else mean


def replicate(job: Job, deadline: float = math.inf) -> Replicate:
    start, size, seed = time.perf_counter(), job.size, job.seed
    meter = Meter(deadline, job.most_runs, job.most_work, by_calls=job.experiment.per_draw)
    experiment = job.experiment.metered(meter)
    estimate = (job.one_sided and job.estimator.quick_terms) or job.estimator.terms
    rounds, log_weights = [], []
    with experiment.problem.working():
        for turn in range(size.rounds):
            terms = estimate(experiment, size, seed.spawn(turn))
            weights = shares(terms.log_weight)
            lower, upper = (
                _mean(weights, terms.bounds.lower, -math.inf),
                _mean(weights, terms.bounds.upper, math.inf),
            )
            value = math.nan if terms.value is None else _mean(weights, terms.value, math.nan)
            steady, centre = (
                (terms.bounds.lower, lower)
                if terms.value is None or math.isfinite(lower)
                else (terms.value, value)
            )
            largest = np.nan_to_num(weights * np.abs(steady - centre), nan=0, posinf=0).max()
            draws = terms.draws or len(weights)
            outer_size = terms.draws or 1 / np.square(weights).sum()
            inner_size = (
                math.nan if terms.effective_size is None else np.median(terms.effective_size)
            )
            rounds.append((lower, upper, value, largest, draws, outer_size, inner_size))
            log_weights.append(log_sum_exp(terms.log_weight[:, None])[0] - math.log(len(weights)))
        lowers, uppers, values, largests, counts, outer_sizes, inner_sizes = np.array(rounds).T
        weights = shares(np.array(log_weights))
        value, inner = _mean(weights, values, math.nan), float(np.median(inner_sizes))
        return Replicate(
            lower=_mean(weights, lowers, -math.inf),
            upper=_mean(weights, uppers, math.inf),
            value=None if math.isnan(value) else value,
            log_weight=float(
                log_sum_exp(np.array(log_weights)[:, None])[0] - math.log(size.rounds)
            ),
            largest=float((weights * largests).max()),
            draws=float(counts.sum()),
            outer_size=float(outer_sizes.sum()),
            inner_size=inner if math.isfinite(inner) else None,
            work=meter.work + experiment.call_cost * len(meter.calls),
            model_runs=meter.model_runs,
            seconds=time.perf_counter() - start,
        )
