"""The designs that the default search finds, each scored on fresh draws."""

import contextlib
import importlib
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import boed
from benchmarks.common import bundled, heading, row, sections, selected, timed
from boed.evidence.preparation import prepare
from boed.execution.runner import Runner
from boed.optimisation import search as stages
from boed.optimisation.objective import Objective
from boed.optimisation.space import Space
from boed.optimisation.surrogate import Surrogate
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
    "location finding": (lambda: bundled("location_finding"), 8.9, 0.02),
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


def _small_problems(seeds: int) -> None:
    one, two = {"w": "normal(0, 1)"}, {"w": {"prior": "normal(0, 1)", "size": 2}}
    repeated = {"y": {"distribution": "normal(w, 1)", "repeats": "n"}}
    whole = {"low": 0, "high": 10, "integer": True}
    spaced = {"t": {"low": 0, "high": 5, "size": 3, "min_gap": 0.5}}
    cases = {
        "three times 0.5 apart": (
            boed.define(
                parameters=one, design=spaced, observations={"y": "normal(w * exp(-t), 0.1)"}
            ),
            [0, 0.5, 1],
        ),
        "readings at 0.12 nats each": (
            boed.define(
                parameters=one,
                design={"n": whole},
                observations=repeated,
                goal={"cost": "n", "nats_per_cost": 0.12},
            ),
            3,
        ),
        "ten readings split in two": (
            boed.define(
                parameters=two,
                design={"n": whole | {"size": 2, "total": 10}},
                observations=repeated,
            ),
            [5, 5],
        ),
    }
    heading("Problem", "Seeds that find the exact optimum")
    for name, (problem, best) in cases.items():
        found = (boed.search(problem, seed=seed).best.design for seed in range(1, seeds + 1))
        row(
            name,
            f"{sum(np.allclose(*each.values(), best, atol=0.01) for each in found)} of {seeds}",
        )
    turned = boed.define(
        parameters=two,
        design={"x": {"low": 0, "high": 4}},
        observations={"y": "normal(w[0] * cos(x) + w[1] * sin(x), 1)"},
    )
    results = [
        boed.rank(turned, [{"x": x} for x in np.linspace(0, 4, 50)], seed=seed)
        for seed in range(1, seeds + 1)
    ]
    row(
        "fifty equal designs: all tied",
        f"{sum(all(d.tied_with_best for d in each) for each in results)} of {seeds}",
    )
    held = sum(each.best.interval[0] <= np.log(2) / 2 <= each.best.interval[1] for each in results)
    row("fifty equal designs: the first's interval holds", f"{held} of {seeds}")


def _stations(seeds: int) -> None:
    """Every feasible subset is scored on 4,096 outcomes, and the best twenty are ranked."""
    problem = bundled("stations")
    with problem.working(), Runner(problem, Settings()) as runner:
        space = Space(problem)
        designs = [space.design(point) for point in space.every_point(5000)]
        objective = Objective(prepare(problem, designs[0]), runner, Seed(_FRESH))
        objective.calibrate(problem.candidates["current"], 0.02, 1e8)
        order = np.argsort(-objective.scores(designs, 2).mean(axis=1))
    best = boed.rank(problem, [designs[k] for k in order[:20]], tolerance=0.008, seed=_FRESH).best
    found = [boed.search(problem, seed=seed).best.design for seed in range(1, seeds + 1)]
    ranked = boed.rank(problem, {"all": best.design, **dict(enumerate(found))}, seed=_FRESH + 1)
    heading("Stations", "Best of all", "Seeds tied with it", "Largest shortfall")
    tied = sum(estimate.tied_with_best for estimate in ranked if estimate.name != "all")
    row(
        f"{len(designs)} subsets",
        f"{best.eig:.3f}",
        f"{tied} of {seeds}",
        ranked[0].eig - ranked[-1].eig,
    )


def _overhead() -> None:
    """Seconds that the global stage spends in the Gaussian process, and in all else."""
    spent: Counter[str] = Counter()

    def clocked(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            result, seconds = timed(partial(function, *arguments))
            spent.update({label: seconds})
            return result

        return call

    def stage(*arguments: Any) -> None:
        with mock.patch.object(Objective, "scores", clocked("eig", Objective.scores)):
            bayes(*arguments)

    heading("Global stage", "Seconds in the surrogate", "Seconds in the EIG")
    bayes = stages.bayes
    row("importing scikit-optimize", timed(partial(importlib.import_module, "skopt"))[1], "")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(stages, "bayes", stage))
        for method in ("fit", "promise", "likeness"):
            timer = clocked("surrogate", getattr(Surrogate, method))
            stack.enter_context(mock.patch.object(Surrogate, method, timer))
        for name in ("nonlinear", "death_process", "pharmacokinetics", "enzyme"):
            spent.clear()
            boed.choose(bundled(name), effort=1)
            row(name, spent["surrogate"], spent["eig"])


def main(only: list[str], seeds: int = 10) -> None:
    if selected(["overhead"], only):  # first, to see the import
        _overhead()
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
    if selected(["small"], only):
        _small_problems(seeds)
    if selected(["stations"], only):
        _stations(seeds)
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
        result, seconds = timed(partial(boed.search, bare))
        found["boed.search with no candidates, ranking included"] = result.best.design, seconds
        for name, (design, seconds) in found.items():
            row(
                name,
                seconds,
                f"{boed.estimate(problem, design, seed=_FRESH, tolerance=0.004).eig:.3f}",
            )
