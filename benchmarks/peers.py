"""Time to a root mean squared error of 0.01 nats, beside Pyro, PyApprox and bayesdesign.

Each contender runs in its own process, after a warm-up that absorbs imports and compilation.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

import boed
from benchmarks import rivals
from benchmarks.common import heading, isolated, row, sections, selected, timed
from boed.estimators import POOL
from boed.estimators.base import Size
from boed.estimators.replicate import Job
from boed.evidence.experiment import Experiment
from boed.evidence.preparation import prepare
from boed.execution.runner import Runner
from boed.sampling import Seed
from boed.settings import Settings

ERROR = 0.01
HOURS = list(range(1, 16))

# Keeping freed memory spares every contender page faults, which can halve Pyro's time.
_isolated = partial(
    isolated, env={"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
)


@dataclass(frozen=True)
class Reached:
    seconds: float
    rmse: float
    setting: str


def first_to_reach(
    ladder: Iterable[tuple[str, Callable[[int], float]]], truth: float, repeats: int
) -> Reached:
    """The cheapest setting whose measured error is small enough, or else the last."""
    for setting, estimate in ladder:
        estimate(10**6)
        values, seconds = np.array([timed(partial(estimate, seed)) for seed in range(repeats)]).T
        reached = Reached(
            float(np.median(seconds)), math.sqrt(np.square(values - truth).mean()), setting
        )
        if reached.rmse <= ERROR:
            break
    return reached


def _boed(scenario: dict, design: dict, truth: float) -> Reached:
    problem = boed.define(**scenario)

    def estimate(tolerance: float, seed: int) -> float:
        return boed.estimate(problem, design, tolerance=tolerance, seed=seed).eig

    return first_to_reach(
        ((f"tolerance={t}", partial(estimate, t)) for t in (0.15, 0.08, 0.05, 0.035, 0.025, 0.015)),
        truth,
        40,
    )


def _planned(
    batch: Callable[[int, int], float], truth: float, probe: int, shapes: list[int]
) -> Reached:
    """For a plain nested estimator, whose error is too dear to measure by repetition.

    Its bias is measured at `probe` inner draws and taken to fall as 1/M, which flatters it. At the
    M that this calls for, batches are timed until their own spread leaves a small enough error.
    """
    values, start = [], time.perf_counter()
    while time.perf_counter() - start < 6:
        values.append(batch(shapes[-1], probe))
    scale = probe * max(np.mean(values) - truth, 0)
    n_inner = max(math.ceil(scale / (ERROR / math.sqrt(3))), 1)
    allowed = ERROR**2 - (scale / n_inner) ** 2
    best = min(
        shapes, key=lambda n: min(timed(partial(batch, n, n_inner))[1] for _ in range(5)) / n
    )
    values, start = [], time.perf_counter()
    while len(values) < 10 or np.var(values, ddof=1) / len(values) > allowed:
        values += [batch(best, n_inner) for _ in range(max(len(values) // 50, 1))]
    setting = f"N={len(values) * best}, M={n_inner}, in batches of {best}"
    outcome = f"error forecast; this run's was {np.mean(values) - truth:+.3f}"
    error = abs(np.mean(values) - truth)  # far beyond the forecast, it disproves it
    return Reached(
        time.perf_counter() - start, ERROR if error < 4 * ERROR else error, f"{setting}; {outcome}"
    )


def _nmc(case: rivals.Case | rivals.Counts, truth: float) -> Reached:
    if isinstance(case, rivals.Counts):
        return _planned(partial(rivals.pyro_nmc_counts, case), truth, case.probe, [256, 1024, 4096])
    return _planned(partial(rivals.pyro_nmc, case), truth, case.probe, [4, 8, 16, 64, 256])


def _vnmc(case: rivals.Case, truth: float) -> Reached:
    rivals.pyro_vnmc(case, 5)
    options = []
    for steps in (150, 600):
        batch, training = timed(partial(rivals.pyro_vnmc, case, steps))
        reached = _planned(batch, truth, 1, [64, 256, 1024])
        options.append(
            Reached(
                reached.seconds + training,
                reached.rmse,
                f"{steps} training steps ({training:.1f} s); {reached.setting}",
            )
        )
    return min(options, key=lambda reached: (reached.rmse, reached.seconds))


def _pyapprox(case: rivals.Case, truth: float) -> Reached:
    sizes = sorted(
        (
            (2**a, 2**b)
            for a in range(7, 15)
            for b in range(6, 15)
            if -3 <= a - b <= 3 and a + b <= 26
        ),
        key=math.prod,
    )
    return first_to_reach(
        ((f"N={n}, M={m}", partial(rivals.pyapprox, case, n, m)) for n, m in sizes), truth, 12
    )


def _grids(case: rivals.Case | rivals.Counts) -> Iterator[tuple[str, Callable[[int], float]]]:
    if isinstance(case, rivals.Counts):
        for points in range(4, 64, 2):
            yield f"{points} points a parameter", rivals.bayesdesign_counts(case, points)
        return
    ladder = [
        (p, f)
        for p in range(6, 400)
        if (f := round(case.grid_ratio * p)) ** len(case.design) * p**case.dimension <= 1e8
    ]
    for points, features in ladder[:: max(len(ladder) // 30, 1)]:
        setting = f"{points} points a parameter, {features} a reading"
        yield setting, rivals.bayesdesign(case, points, features)


def _bayesdesign(case: rivals.Case | rivals.Counts, truth: float) -> Reached:
    """Two settings in a row must be accurate, or a coarse grid could pass by luck."""
    found = []
    for grid in _grids(case):
        both = first_to_reach([grid], truth, 3)
        found.append(Reached(both.seconds / 2, both.rmse, both.setting))
        if len(found) > 1 and max(reached.rmse for reached in found[-2:]) <= ERROR:
            return found[-2]
    return found[-1]


def _pharmacokinetics(times: list[float], noise: str | None = None) -> tuple[dict, dict]:
    scenario = sections("pharmacokinetics") | {"candidates": {}, "variants": {}}
    return scenario | ({"observations": {"y": f"normal(conc, {noise})"}} if noise else {}), {
        "t": times
    }


# The scenario and design; the true value, if one is published; the peers' model; the peers.
PROBLEMS = {
    "15 samples": (*_pharmacokinetics(HOURS), 3.773, rivals.pharmacokinetics(HOURS), [_nmc, _vnmc]),
    "15 samples, constant noise": (
        *_pharmacokinetics(HOURS, "1"),
        3.927,
        rivals.pharmacokinetics(HOURS, 1.0),
        [_pyapprox],
    ),
    "3 samples": (
        *_pharmacokinetics([0.5, 5, 20]),
        None,
        rivals.pharmacokinetics([0.5, 5, 20]),
        [_bayesdesign, _nmc],
    ),
    "nonlinear scalar": (
        sections("nonlinear"),
        {"d": 1},
        3.3773,
        rivals.NONLINEAR,
        [_pyapprox, _bayesdesign, _nmc],
    ),
    "A/B test": (
        sections("ab_test"),
        {"n": 5},
        4.5402,
        rivals.AB_TEST,
        [_pyapprox, _bayesdesign, _nmc],
    ),
    "delay discounting": (
        sections("delay_discounting"),
        {"A": 70},
        0.3801,
        rivals.DISCOUNTING,
        [_bayesdesign, _nmc],
    ),
    "death process": (
        sections("death_process"),
        {"x1": 0.544, "x2": 2.134},
        0.98327,
        rivals.DEATH,
        [_bayesdesign, _nmc],
    ),
}
NAMES = {
    _nmc: "Pyro nmc_eig",
    _vnmc: "Pyro vnmc_eig",
    _pyapprox: "PyApprox",
    _bayesdesign: "bayesdesign",
}


def _own_pairs() -> float:
    problem = boed.define(**sections("pharmacokinetics"))
    with problem.working(), Runner(None, Settings()) as runner:
        design = problem.candidates["hourly"]
        experiment = Experiment(prepare(problem, design), design)
        seconds = [
            timed(
                partial(
                    runner.replicates,
                    Job(experiment, POOL, Size(4096, 4096), Seed(turn)).stacked(range(8)),
                    4e8,
                )
            )[1]
            for turn in range(7)
        ]
    return 1e9 * float(np.median(seconds)) / (8 * 2 * 4096**2)  # each replicate scores two pools


def _pyro_pairs(n_outer: int, n_inner: int, repeats: int) -> float:
    batch = partial(rivals.pyro_nmc, rivals.pharmacokinetics(HOURS), n_outer, n_inner)
    return 1e9 * float(np.median([timed(batch)[1] for _ in range(repeats)])) / (n_outer * n_inner)


def main(only: list[str], seeds: int = 0) -> None:
    if selected(["pairs"], only):
        heading("Whole estimate on 15 samples", "Nanoseconds a pair", "Peak MB", "Times slower")
        ours, memory = _isolated(_own_pairs)
        row("boed pool, N = M = 4,096", ours, round(memory), "")
        for shape in ((4096, 4096, 3), (16, 4096, 60), (128, 512, 60), (8, 16384, 60)):
            peer, memory = _isolated(partial(_pyro_pairs, *shape))
            row(
                f"Pyro nmc_eig, N = {shape[0]:,}, M = {shape[1]:,}",
                peer,
                round(memory),
                round(peer / ours),
            )
    heading("Problem", "Tool", "Seconds", "RMSE", "Peak MB", "Times slower", "Setting")
    for name in selected(PROBLEMS, only):
        scenario, design, truth, case, peers = PROBLEMS[name]
        truth = truth or boed.estimate(boed.define(**scenario), design, tolerance=5e-4).eig
        ours, memory = _isolated(partial(_boed, scenario, design, truth))
        row(name, "boed", ours.seconds, ours.rmse, round(memory), "", ours.setting)
        for peer in peers:
            reached, memory = _isolated(partial(peer, case, truth))
            ratio = f"{'over ' * (reached.rmse > ERROR)}{reached.seconds / ours.seconds:.3g}"
            row(
                name,
                NAMES[peer],
                reached.seconds,
                reached.rmse,
                round(memory),
                ratio,
                reached.setting,
            )
