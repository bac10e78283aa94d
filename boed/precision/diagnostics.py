"""The checks that an estimate must pass to be called converged."""

import math
from typing import NamedTuple

from boed.precision.interval import ENOUGH_OUTER, Summary

SIDES = "bounded sides"
GAP = "gap between the bounds"
WIDTH = "half-width"


class Check(NamedTuple):
    """`failure` has no semicolon: in a warning, that parts the cause from the remedy."""

    name: str
    value: float
    passed: bool
    failure: str


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _one_sided(summary: Summary, has_density: bool) -> Check | None:
    name, sides = summary.estimator.name, summary.sides
    if sides == "neither":
        return Check(SIDES, 0, False, f"{name} gives no bound on the EIG")
    if sides == "both" and has_density:
        return None
    side = "upper" if sides == "upper" else "lower"
    source = name if has_density else "simulation alone"
    failure = f"{source} gives only the {side} bound on the EIG, and the order is by that bound"
    return Check(SIDES, 1, False, failure)


def diagnose(
    summary: Summary, tolerance: float, multiplicity: int, planned: bool, has_density: bool
) -> list[Check]:
    """Causes come before their symptoms, so the first failure is the one to tell the user.

    `planned` is false for a pilot, whose interval is never accepted.
    """
    gap, half_width = summary.gap, summary.half_width(multiplicity)
    apart = f"{gap:.2g} nats" if math.isfinite(gap) else "infinitely far"
    failure = f"the lower and upper bounds are {apart} apart, so nesting bias is not ruled out"
    bounded = Check(GAP, gap, gap <= 2 * tolerance, failure)
    if summary.sides != "both" or not bounded.passed:
        bounded = _one_sided(summary, has_density) or bounded
    checks = [bounded]
    if sizes := [r.inner_size for r in summary.replicates if r.inner_size is not None]:
        size, failure = sum(sizes) / len(sizes), "most outcomes rest on a single inner draw"
        checks.append(Check("effective inner sample size", size, size >= 1.5, failure))
    return [
        *checks,
        Check(
            "effective outer sample size",
            summary.outer_size,
            summary.outer_size >= ENOUGH_OUTER,
            f"only about {summary.outer_size:.0f} simulated experiments count, too few to trust"
            " their spread",
        ),
        Check(
            "largest effect of one draw",
            summary.largest,
            not summary.dominated(tolerance),
            "a few rare draws dominate the estimate",
        ),
        Check(
            WIDTH,
            half_width,
            planned and half_width <= tolerance,
            f"the work ended at a half-width of {half_width:.2g} nats, before the tolerance of"
            f" {tolerance:.2g} was assured",
        ),
    ]
