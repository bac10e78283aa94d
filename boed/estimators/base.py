"""What every estimator provides."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from boed.arrays import Array
from boed.evidence.bounds import Bounds
from boed.evidence.experiment import Experiment
from boed.sampling import Seed

_START_UPS = 12  # the work in a stack of replicates, beyond which threads would gain more
_MOST_ELEMENTS = 2**21  # in a round's draws and outcomes, which are made and held all at once


@dataclass(frozen=True)
class Size:
    """Of one replicate, which is the mean of `rounds` independent estimates."""

    n_outer: int
    n_inner: int
    rounds: int = 1


@dataclass(frozen=True, eq=False)
class Terms:
    """An estimate as a weighted mean over outer draws. A side that is not bounded is infinite.

    `value` is the estimator's own point estimate, where that is not the middle of the bounds.
    `draws` counts the parameter draws behind the terms, where they are not one each.
    """

    bounds: Bounds
    log_weight: Array
    value: Array | None = None
    effective_size: Array | None = None
    draws: float | None = None


def needs_density(experiment: Experiment) -> str | None:
    return None if experiment.has_density else "the likelihood has no log_prob"


def most_held(experiment: Experiment) -> int:
    """How many draws, with their outcomes, fit in modest memory."""
    return _MOST_ELEMENTS // max(experiment.readings + experiment.model.dimension, 1)


def starting(quick: Size, slow: Size) -> Callable[[Experiment], Size]:
    """A first size for ordinary models, and one for slow simulators."""
    return lambda experiment: slow if experiment.setup.slow else quick


_SMALL = starting(Size(64, 64), Size(8, 8))


@dataclass(frozen=True, eq=False)
class Estimator:
    """A way to make one independent replicate; intervals and plans are built on top of that.

    `sides` says which ends of `Terms.bounds` really bound the EIG. `obstacle` gives the reason
    why the estimator does not apply, if any. `runs` and `overhead` forecast a round's model runs
    and other work, and need only be right in proportion. The planner starts at `first`, and
    raises `n_inner` by `inner_step` up to `most_inner`.

    One with a `start_up`, the work that a call takes at any size, can make several replicates in a
    call: a seed with several copies then gives their terms end to end.
    """

    name: str
    terms: Callable[[Experiment, Size, Seed], Terms]
    bias: Literal["up", "down", "either", "bracketed", "none"] = "either"
    sides: Literal["both", "lower", "upper", "neither"] = "both"
    summary: str = ""
    obstacle: Callable[[Experiment], str | None] = needs_density
    runs: Callable[[Experiment, Size], float] = lambda experiment, size: size.n_outer * size.n_inner
    overhead: Callable[[Experiment, Size], float] = lambda experiment, size: 1e6
    first: Callable[[Experiment], Size] = _SMALL
    inner_step: int = 2
    growth: tuple[int, int] = (4, 2)  # of n_outer and n_inner, from rung to rung of `compare`
    most_inner: int = 2**20
    most_outer: Callable[[Experiment, int], int] = lambda experiment, n_inner: 2**16
    quick_terms: Callable[[Experiment, Size, Seed], Terms] | None = None  # the lower side alone
    start_up: Callable[[Experiment, Size], float] = lambda experiment, size: 0.0

    def within(self, experiment: Experiment, size: Size, most_runs: float) -> Size:
        """`size`, halved until a round takes no more than this many model runs, and fits."""
        while size.n_outer > 2 and (
            self.runs(experiment, size) > most_runs or size.n_outer > most_held(experiment)
        ):
            size = Size(
                size.n_outer // 2,
                max(size.n_inner // 2, 2) if self.inner_step == 2 else size.n_inner,
            )
        return size

    def _own_work(self, experiment: Experiment, size: Size) -> float:
        runs = self.runs(experiment, size)
        return self.overhead(experiment, size) + runs * (experiment.cost_per_run + 50)

    def height(self, experiment: Experiment, size: Size, count: int) -> int:
        """How many of `count` replicates to make in each call. Users' code is never stacked."""
        worth = _START_UPS * self.start_up(experiment, size) / self._own_work(experiment, size)
        if worth < 2 or experiment.problem.runs_user_code:
            return 1
        return min(2 ** int(math.log2(worth)), count)

    def cost(self, experiment: Experiment, size: Size, count: int = 1) -> float:
        """Of a round of one replicate, among `count`."""
        share = self.start_up(experiment, size) / self.height(experiment, size, count)
        return share + self._own_work(experiment, size)
