"""The interval, the same for every estimator.

It runs from the mean lower estimate, less a Student-t margin, to the mean upper estimate, plus
one. The margins come from independent replicates, each of which redraws everything.

Where the first replicates decided how many more to make, the margin is Stein's (1945): it keeps
their degrees of freedom, and a spread no smaller than theirs.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from boed.arrays import Array, shares
from boed.estimators.base import Estimator, Size
from boed.estimators.replicate import Replicate

# Means of scrambled Sobol points are skewed, so a 95% interval takes the t margin for 97.5%.
MISS_RATE = 0.025
_UNSEEN = 4.0  # nats that one draw of a kind never yet seen could carry
_ROUNDING = 1e-10  # nats, the least error of a sum that is exact
ENOUGH_OUTER = 400  # effective draws, below which their spread is not trusted


def t_quantile(count: int, miss_rate: float) -> float:
    return float(-special.stdtrit(count - 1, miss_rate / 2))


def standard_error(values: Array) -> float:
    if not np.isfinite(values).all():
        return math.inf
    offsets = values - values.sum() / len(values)  # several times faster than `std` on so few
    return math.sqrt(offsets @ offsets / (len(values) - 1) / len(values))


def two_stage_error(values: Array, first_stage: int) -> float:
    """The standard error of a mean whose count was chosen from its first values."""
    early = standard_error(values[:first_stage]) * math.sqrt(first_stage / len(values))
    return max(standard_error(values), early)


@dataclass(frozen=True, eq=False)
class Summary:
    estimator: Estimator
    size: Size
    replicates: tuple[Replicate, ...]
    added: int = 0  # the last replicates, whose number was chosen from the others

    @property
    def first_stage(self) -> int:
        return len(self.replicates) - self.added

    @property
    def method(self) -> tuple[str, int]:
        """What sets the bias."""
        return self.estimator.name, self.size.n_inner

    def _error(self, values: Array) -> float:
        return max(two_stage_error(values, self.first_stage), self.floor)

    def field(self, name: str) -> Array:
        return np.array([getattr(replicate, name) for replicate in self.replicates], float)

    def _pooled(self, name: str) -> Array:
        """Values whose mean is the ratio over all replicates, which is less biased."""
        values = self.field(name)
        if not np.isfinite(values).all():
            return values
        weights = shares(self.field("log_weight"))
        mean = weights @ values
        return mean + len(values) * weights * (values - mean)

    @cached_property
    def lowers(self) -> Array:
        return self._pooled("lower")

    @cached_property
    def uppers(self) -> Array:
        return self._pooled("upper")

    @cached_property
    def values(self) -> Array | None:
        return None if self.replicates[0].value is None else self._pooled("value")

    @cached_property
    def lower(self) -> float:
        return float(self.lowers.mean())

    @cached_property
    def upper(self) -> float:
        return float(self.uppers.mean())

    @cached_property
    def sides(self) -> str:
        """Which ends bound the EIG. A lower bound given as the point estimate has no partner."""
        alone = (
            self.values is not None
            and bool((self.values == self.lowers).all())
            and self.upper == math.inf
        )
        return "lower" if alone and self.estimator.bias == "bracketed" else self.estimator.sides

    @property
    def gap(self) -> float:
        return max(self.upper - self.lower, 0.0)

    @cached_property
    def largest(self) -> float:
        """The most that a single outer draw moves the estimate."""
        return float((shares(self.field("log_weight")) * self.field("largest")).max())

    @cached_property
    def floor(self) -> float:
        """Replicates can agree by all holding the same few rare events, or none."""
        return max(self.largest, _UNSEEN / self.field("draws").sum(), _ROUNDING)

    @cached_property
    def errors(self) -> tuple[float, float]:
        """Standard errors of the lower and the upper estimate. An unseen event could only add."""
        below = max(two_stage_error(self.lowers, self.first_stage), self.largest, _ROUNDING)
        return below, self._error(self.uppers)

    @cached_property
    def se(self) -> float:
        """Of the point estimate."""
        if self.values is not None:
            return self._error(self.values)
        return self._error((self.lowers + self.uppers) / 2) if self.gap < 0.1 else min(self.errors)

    @cached_property
    def _clearance(self) -> float:
        """A cautious gap, in standard errors of its ends."""
        if not math.isfinite(self.gap):
            return 0.0
        error = two_stage_error(self.uppers - self.lowers, self.first_stage)
        return max(self.gap - 2 * error, 0) / max(self.errors)

    def margin(self, miss_rate: float) -> float:
        """In standard errors. The truth can lie near only one end of a wide gap, so the other end
        then needs less of the miss rate (Imbens and Manski 2004).
        """
        count = self.first_stage
        far_end = special.stdtr(count - 1, -t_quantile(count, 2 * miss_rate) - self._clearance)
        return t_quantile(count, max(2 * (miss_rate - far_end), miss_rate))

    def interval(self, multiplicity: float = 1) -> tuple[float, float]:
        """With `multiplicity`, one of that many intervals that all hold at once."""
        t = self.margin(MISS_RATE / multiplicity)
        low, high = min(self.lower, self.upper), max(self.lower, self.upper)
        return max(low - t * self.errors[0], 0.0), max(high + t * self.errors[1], t * self.floor)

    def half_width(self, multiplicity: int = 1) -> float:
        low, high = self.interval(multiplicity)
        return (high - low) / 2

    def centred(self, tolerance: float) -> bool:
        """Whether the bounds are near enough for their middle to stand for the EIG."""
        return self.gap < 1 and self.gap <= max(4 * tolerance, 0.1 * self.lower)

    def eig(self, tolerance: float) -> float:
        """The middle of the bounds; but an upper one can be wild, so when far apart the lower."""
        if self.values is not None and math.isfinite(value := float(self.values.mean())):
            return max(value, 0.0)
        lower = max(self.lower, 0.0)
        return max((lower + self.upper) / 2, 0.0) if self.centred(tolerance) else lower

    def dominated(self, tolerance: float) -> bool:
        """Whether a few draws decide the estimate."""
        return self.largest > max(0.05 * self.lower, tolerance / 10)

    @property
    def outer_size(self) -> float:
        return float(self.field("outer_size").sum())


def _least_error(first: Summary, second: Summary, tolerance: float) -> float:
    """Of a difference. Pairing cannot be relied on to cancel what a few draws decide."""
    shaky = [
        max(run.floor, _UNSEEN / run.outer_size)
        for run in (first, second)
        if run.dominated(tolerance) or run.outer_size < ENOUGH_OUTER
    ]
    return max(min(first.floor, second.floor) / 4, 1e-10, *shaky)


def paired_difference(
    first: Summary, second: Summary, miss_rate: float, tolerance: float
) -> tuple[float, float]:
    """An interval for the first EIG less the second. Its ends cross, so bias cannot part them."""
    count = min(len(first.replicates), len(second.replicates))
    first_stage = min(first.first_stage, second.first_stage)
    t, least_error = t_quantile(first_stage, miss_rate), _least_error(first, second, tolerance)

    def least_lead(ahead: Summary, behind: Summary) -> float:
        differences = ahead.lowers[:count] - behind.uppers[:count]
        failed = ahead.lower < 0 and not ahead.centred(tolerance)
        if failed or not np.isfinite(differences).all():  # no EIG is below zero
            multiplicity = MISS_RATE / miss_rate
            return ahead.interval(multiplicity)[0] - behind.interval(multiplicity)[1]
        error = max(two_stage_error(differences, first_stage), least_error)
        return float(differences.mean() - t * error)

    low, high = sorted((least_lead(first, second), -least_lead(second, first)))
    return low, high


def alike(first: Summary, second: Summary, tolerance: float) -> bool:
    """Whether two estimates can be subtracted: both of the EIG, or of the same bound on it."""
    if first.sides == second.sides == "both":
        return first.centred(tolerance) and second.centred(tolerance)
    return first.sides == second.sides and first.method == second.method
