"""The kinds of run that a design can ask for, and how each is sized."""

import math
from dataclasses import dataclass

from boed.estimators import FALLBACK
from boed.estimators.base import Estimator, Size
from boed.evidence.experiment import Experiment
from boed.precision.forecast import (
    Allowance,
    Forecast,
    final_replicates,
    fitted_size,
    needs,
    open_gap,
)
from boed.precision.interval import Summary

CHEAP = 1e8  # work too small for a further pilot to save anything
_TRIFLING = 2e7  # work for which a pilot may as well have a final run's replicates
_WORTH_A_TRY = 1.5e9  # work below which a plan is simply run
_NOISY_GAP = 0.02  # a pilot's gap below this is mostly noise

Stream = tuple[str, int]
LAST: Stream = "last", 0


@dataclass(frozen=True)
class Request:
    """`stream` names the random numbers, which designs at the same step share."""

    estimator: Estimator
    size: Size
    replicates: int
    stream: Stream
    work: float
    most_work: float = math.inf  # a pilot is given up if it proves far dearer than forecast
    start: int = 0  # above 0, these replicates are added to the standing final run

    @property
    def final(self) -> bool:
        return self.stream[0] == "final"


def first_pilot(
    experiment: Experiment, estimator: Estimator, allowance: Allowance, optional: bool
) -> Request | None:
    """An `optional` pilot is not made, or not finished, if it would take much of the budget."""
    count = final_replicates(experiment)
    if count * estimator.cost(experiment, estimator.first(experiment), count) > _TRIFLING:
        count //= 2
    work_share = allowance.work / (4 if experiment.setup.slow else 40)
    most_runs = min(allowance.model_runs / 5, work_share / experiment.cost_per_run)
    size = estimator.within(experiment, estimator.first(experiment), most_runs / count)
    work = count * estimator.cost(experiment, size, count)
    runs = count * estimator.runs(experiment, size)
    if optional and (work > allowance.work / 4 or runs > allowance.model_runs / 3):
        return None
    most_work = max(allowance.work / 10, 2 * work) if optional else math.inf
    return Request(estimator, size, count, ("pilot", 0), work, most_work)


def next_pilot(
    experiment: Experiment, seen: Summary, plan: Forecast, allowance: Allowance, turn: int
) -> Request | None:
    """A step towards a plan that lies too far from what has been seen to be trusted."""
    estimator, work = plan.estimator, plan.needs.work
    leap, gap = plan.size.n_inner / seen.size.n_inner, open_gap(seen)
    small = work < (_WORTH_A_TRY if leap == 1 or gap > _NOISY_GAP else 2 * CHEAP)
    near = work < 24 * seen.field("work").sum() and (leap == 1 or (leap <= 2 and gap < 0.1))
    if near or (small and gap < 0.3 and leap <= 16):
        return None
    before, wanted = seen.size.n_outer * seen.size.rounds, plan.size.n_outer * plan.size.rounds
    if leap == 1 or (gap < _NOISY_GAP and wanted > 8 * before):
        n_inner, outer = seen.size.n_inner, min(8 * before, max(wanted / 4, 2 * before))
    else:
        stride = 8 if estimator.inner_step == 2 else estimator.inner_step
        n_inner = min(plan.size.n_inner, stride * seen.size.n_inner)
        outer = min(2 * before, max(wanted / 8, before), wanted)
    size, count = (
        fitted_size(experiment, estimator, outer, n_inner),
        final_replicates(experiment) // 2,
    )
    cost = needs(experiment, seen, size, count)
    # Where the budget sets the size and the inner size stays, a pilot has little to tell.
    if not allowance.scaled(0.15 if plan.reaches or leap > 1 else 0.03).covers(cost):
        return None
    return Request(estimator, size, count, ("pilot", turn), cost.work, 0.3 * allowance.work)


def top_up(
    experiment: Experiment,
    final: Summary,
    stream: Stream,
    half_width: float,
    tolerance: float,
    allowance: Allowance,
) -> Request | None:
    """After a near miss, more replicates of the same plan are cheaper than a new plan.

    This is the second stage of Stein's procedure, so it is made only once.
    """
    usual = final_replicates(experiment)
    if stream[0] != "final" or len(final.replicates) != usual or not final.gap < final.half_width():
        return None
    excess = (half_width - final.gap / 2) / max(0.92 * tolerance - final.gap / 2, 1e-12)
    count = max(math.ceil(usual * (excess**2 - 1)), usual // 2) if 1 < excess < 1.6 else 0
    each = needs(experiment, final, final.size, 1)
    room = int(min(allowance.work / each.work, allowance.model_runs / max(each.model_runs, 1)))
    if excess > 1 and room < 2 * usual:  # nothing better is affordable, so use what is left
        count = min(count or room, room)
    if count < usual // 4:
        return None
    return Request(final.estimator, final.size, count, stream, count * each.work, start=usual)


def last_resort(experiment: Experiment, allowance: Allowance) -> Request | None:
    """Where the bounds stay far apart, a fitted posterior may still give a useful lower one."""
    count = final_replicates(experiment) // 2
    for n_inner in (4096, 2048, 512, 128):
        size = FALLBACK.within(experiment, Size(n_inner // 2, n_inner), math.inf)
        work = count * FALLBACK.cost(experiment, size)
        if allowance.covers(Allowance(2 * work, count * FALLBACK.runs(experiment, size))):
            return Request(FALLBACK, size, count, LAST, work)
    return None
