"""The designs that the default search finds, each scored on fresh draws."""

import time
from functools import partial

import numpy as np

import boed
from benchmarks.common import bundled, heading, row, sections, selected, timed
from boed.evidence.preparation import prepare
from boed.execution.runner import Runner
from boed.optimisation.objective import Objective
from boed.sampling import Seed
from boed.settings import Settings

_FRESH = 10**6


def _without_gap() -> boed.Problem:
    scenario = sections("pharmacokinetics")
    del scenario["design"]["t"]["min_gap"]
    return boed.define(**scenario)


# The problem, the value to reach, and the tolerance of the fresh score.
CASES = {
    "pharmacokinetics": (lambda: bundled("pharmacokinetics"), 4.51, 0.004),
    "no gap": (_without_gap, 4.60, 0.004),
    "death process": (lambda: bundled("death_process"), 0.9830, 1e-4),
    "docking": (lambda: bundled("docking"), 1.0835, 1e-3),
    "location finding": (lambda: bundled("location_finding"), 8.9, 0.03),
}


def _plain_gp_minimize(problem: boed.Problem) -> tuple[dict, float]:
    from skopt import gp_minimize

    start = time.perf_counter()
    with problem.working(), Runner(problem, Settings()) as runner:
        design = problem.candidates["overstall_woods"]
        objective = Objective(prepare(problem, design), runner, Seed(0))
        objective.calibrate(design, 0.04, 1e8)
        found = gp_minimize(
            lambda t: -objective.scores([{"t": np.sort(t)}], 2).mean(),
            [(0.0, 24.0)] * 15,
            n_calls=100,
            random_state=0,
        )
    return {"t": sorted(found.x)}, time.perf_counter() - start


def main(only: list[str], seeds: int = 10) -> None:
    heading(
        "Problem",
        "Target",
        "Seeds that reach it",
        "Worst",
        "Median",
        "Median seconds",
        "Most seconds",
    )
    for name in selected(CASES, only):
        make, target, tolerance = CASES[name]
        problem, scores, times = make(), [], []
        for seed in range(1, seeds + 1):
            design, seconds = timed(partial(boed.choose, problem, seed=seed, effort=1))
            scores.append(
                boed.estimate(problem, design, seed=_FRESH + seed, tolerance=tolerance).eig
            )
            times.append(seconds)
        reached = f"{sum(score >= target for score in scores)} of {seeds}"
        row(
            name,
            str(target),
            reached,
            f"{min(scores):.4f}",
            f"{np.median(scores):.4f}",
            float(np.median(times)),
            max(times),
        )
    if selected(["gp_minimize"], only):
        problem = _without_gap()
        heading("Search of 15 free times", "Seconds", "EIG")
        found = {"gp_minimize, 100 calls": _plain_gp_minimize(problem)}
        bare = boed.define(
            **{
                **sections("pharmacokinetics"),
                "design": {"t": {"low": 0, "high": 24, "size": 15}},
                "candidates": {},
            }
        )
        for effort in (1, 0.3):
            result, seconds = timed(lambda effort=effort: boed.search(bare, effort=effort))
            found[f"boed.search with no candidates, effort={effort}, ranking included"] = (
                result.best.design,
                seconds,
            )
        for name, (design, seconds) in found.items():
            row(
                name,
                seconds,
                f"{boed.estimate(problem, design, seed=_FRESH, tolerance=0.004).eig:.3f}",
            )
