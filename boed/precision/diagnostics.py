"""What to tell the user about an estimate, each finding with its remedy."""

import math

from boed.precision.interval import Summary
from boed.results import Diagnostic

MORE_WORK = "raise --effort (or --max-seconds and --max-model-runs, if set), or loosen --tolerance"


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def diagnose(summary: Summary, tolerance: float, automatic: bool) -> list[tuple[Diagnostic, str]]:
    """Each diagnostic, with the sentence that describes its failure."""
    name, sides = summary.estimator.name, summary.sides
    remedy = MORE_WORK if automatic else f"use --estimator auto, or {MORE_WORK}"
    if sides != "both":
        remedy = "give the likelihood a log_prob" if automatic else "use --estimator auto"
        apart = (
            f"{name} gives {'no bound' if sides == 'neither' else f'only the {sides} bound'} on"
            " the EIG"
        )
    elif math.isfinite(summary.gap):
        apart = (
            f"the lower and upper bounds are {summary.gap:.2g} nats apart, so nesting bias is not"
            " ruled out"
        )
    else:
        apart = (
            "no finite bound was had on one side: the inner draws missed some outcome's posterior"
        )
    found = [
        ("gap between the bounds", summary.gap, summary.gap <= 2 * tolerance, remedy, apart),
        (
            "effective outer sample size",
            summary.outer_size,
            summary.outer_size >= 400,
            MORE_WORK,
            (
                f"only about {summary.outer_size:.0f} simulated experiments count, too few to trust"
                " their spread"
            ),
        ),
        (
            "largest effect of one draw",
            summary.largest,
            not summary.dominated(tolerance),
            MORE_WORK,
            "a few rare draws dominate the estimate",
        ),
    ]
    sizes = [r.inner_size for r in summary.replicates if r.inner_size is not None]
    if sizes:
        size = sum(sizes) / len(sizes)
        found.append(
            (
                "effective inner sample size",
                size,
                size >= 1.5,
                remedy,
                "most outcomes rest on a single inner draw",
            )
        )
    return [
        (Diagnostic(name=name, value=finite(value), passed=passed, remedy=remedy), failure)
        for name, value, passed, remedy, failure in found
    ]
