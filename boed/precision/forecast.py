"""What a larger run would cost and achieve, judged from a smaller one."""

import math
from dataclasses import dataclass

from boed.estimators.base import Estimator, Size
from boed.evidence.experiment import Experiment
from boed.precision.interval import ENOUGH_OUTER, MISS_RATE, Summary, standard_error, t_quantile

_AIM = 0.88  # of the tolerance, so that a plan seldom has to be made twice
_MOST_OUTER_ELEMENTS = 2**21


def final_replicates(experiment: Experiment) -> int:
    """A slow model's runs do more good in fewer, larger pools. A pilot takes half as many."""
    return 8 if experiment.setup.slow else 16


@dataclass(frozen=True)
class Allowance:
    work: float
    model_runs: float = math.inf

    def covers(self, other: "Allowance") -> bool:
        return other.work <= self.work and other.model_runs <= self.model_runs

    def scaled(self, factor: float) -> "Allowance":
        return Allowance(self.work * factor, self.model_runs * factor)


@dataclass(frozen=True)
class Forecast:
    estimator: Estimator
    size: Size
    needs: Allowance
    half_width: float
    reaches: bool


def needs(experiment: Experiment, seen: Summary, size: Size, replicates: int) -> Allowance:
    estimator = seen.estimator
    scale = replicates * size.rounds / seen.size.rounds
    runs = estimator.runs(experiment, size) / estimator.runs(experiment, seen.size)
    before = estimator.cost(experiment, seen.size, len(seen.replicates))
    work = estimator.cost(experiment, size, replicates) / before
    return Allowance(
        scale * work * seen.field("work").mean(), scale * runs * seen.field("model_runs").mean()
    )


def fitted_size(
    experiment: Experiment, estimator: Estimator, outer: float, n_inner: int, snug: bool = False
) -> Size:
    """At least `outer` draws a replicate: a power of two, in several rounds if that is too many."""
    by_memory = _MOST_OUTER_ELEMENTS // (experiment.readings + experiment.model.dimension + 8)
    most = 2 ** int(math.log2(max(min(estimator.most_outer(experiment, n_inner), by_memory), 2)))
    n_outer = min(2 ** math.ceil(math.log2(max(outer, 2))), most)
    if snug and outer < 4 * n_outer:  # on a short budget, a power of two would waste much of it
        part = max(n_outer // 8, 1)
        n_outer = 2 * part if n_outer >= 512 else min(part * math.ceil(outer / part), n_outer)
    return Size(n_outer, n_inner, math.ceil(outer / n_outer))


def open_gap(seen: Summary) -> float:
    """A cautious gap. Beyond a nat it says little of the effort needed, so it is compressed."""
    if seen.sides != "both":
        return 0.0
    gap = seen.gap + standard_error(seen.uppers - seen.lowers) / 2
    return gap if gap < 1 else min(1 + math.log(gap), 8)


def _spread(seen: Summary, shrink: float) -> float:
    """The standard error that these replicates would have had with the gap shrunk."""
    if seen.sides != "both":
        return min(
            standard_error(values)
            for values in (seen.lowers, seen.uppers, seen.values)
            if values is not None
        )
    small, large = sorted(map(standard_error, (seen.lowers, seen.uppers)))
    if seen.gap < 1:
        return small + (large - small) / 2 / math.sqrt(shrink)
    return min(small, 1.5 / math.sqrt(seen.size.n_outer * seen.size.rounds * len(seen.replicates)))


def forecast(
    experiment: Experiment, seen: Summary, tolerance: float, multiplicity: int, allowance: Allowance
) -> Forecast | None:
    """The cheapest run that meets the tolerance or, failing that, the best that is affordable."""
    estimator, gap = seen.estimator, open_gap(seen)
    count = final_replicates(experiment)
    t = t_quantile(count, MISS_RATE / multiplicity)
    base = seen.size.n_outer * seen.size.rounds * len(seen.replicates) / count
    least = estimator.first(experiment).n_outer
    if seen.dominated(tolerance) or seen.outer_size < ENOUGH_OUTER:
        least = max(least, int(base * max(4 * seen.dominated(tolerance), 500 / seen.outer_size)))
    options, n_inner, floor = [], seen.size.n_inner, (seen.largest + seen.floor) / 2
    # From a small pilot, Sobol points gain faster than the square-root law says.
    small = seen.size.n_outer <= (512 if len(seen.replicates) < count else 128)
    power = 1.7 if small and seen.se * t > tolerance and not experiment.solving else 2
    if (
        seen.sides == "lower" and not experiment.setup.slow
    ):  # no gap to judge by, and more only helps
        n_inner = max(n_inner, min(estimator.most_inner, 16 * estimator.first(experiment).n_inner))
    start = n_inner
    while n_inner == start or (n_inner <= estimator.most_inner and estimator.inner_step > 1):
        shrink = n_inner / seen.size.n_inner
        spread, bias = t * _spread(seen, shrink), gap / shrink / 2
        room = max(_AIM * tolerance - bias, 0.25 * tolerance, bias / 4)
        wanted = min(max(base * (spread / room) ** power, base * t * floor / room, least), 1e12)
        size = fitted_size(experiment, estimator, wanted, n_inner)
        while (
            not allowance.covers(cost := needs(experiment, seen, size, count)) and size.n_outer > 2
        ):
            wanted /= 1.1 if cost.work < 16 * allowance.work else 8
            size = fitted_size(experiment, estimator, wanted, n_inner, snug=True)
        share = base / (size.n_outer * size.rounds)
        width = bias + max(spread * share ** (1 / power), t * floor * share)
        if allowance.covers(cost):
            reaches = width <= 1.001 * _AIM * tolerance and size.n_outer * size.rounds >= least
            options.append(Forecast(estimator, size, cost, width, reaches))
        n_inner *= max(estimator.inner_step, 2)
    return min(options, key=merit, default=None)


def merit(option: Forecast) -> tuple[bool, float]:
    return not option.reaches, option.needs.work if option.reaches else option.half_width
