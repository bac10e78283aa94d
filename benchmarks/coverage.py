"""How often default intervals hold the true EIG. `reference` or `derived` selects a folder."""

import json
import math
from pathlib import Path

import loky
import numpy as np

import boed
from benchmarks.common import ROOT, heading, row, selected

_ROUNDING = 1e-5  # of the true values


def _trial(task: tuple[Path, dict[str, float], int]) -> list[tuple[bool, bool, bool, float]]:
    path, answers, seed = task
    data = path.with_suffix(".data.csv")
    result, found = (
        boed.rank(boed.load(path, data=data if data.exists() else None), seed=seed, workers=1),
        [],
    )
    for estimate in result:
        low, high = (
            estimate.interval[0],
            math.inf if estimate.interval[1] is None else estimate.interval[1],
        )
        miss = max(low - answers[estimate.name], answers[estimate.name] - high) - _ROUNDING
        found.append(
            (
                miss <= 0,
                estimate.converged,
                estimate.converged and miss > high - low,
                result.seconds,
            )
        )
    return found


def main(only: list[str], seeds: int = 40) -> None:
    cases = {
        f"{path.parent.name}/{name}": (path.with_name(f"{name}.toml"), answers)
        for path in sorted(ROOT.glob("tests/problems/*/answers.json"), reverse=True)
        for name, answers in json.loads(path.read_text()).items()
    }
    heading("Scenario", "Intervals", "Held", "Converged", "Far off", "Median seconds, one core")
    everything = []
    with loky.ProcessPoolExecutor(env={"OPENBLAS_NUM_THREADS": "1"}) as executor:
        trials = {
            name: executor.map(_trial, [(*cases[name], seed) for seed in range(1, seeds + 1)])
            for name in selected(cases, only)
        }
        for name, results in trials.items():
            everything += (found := [interval for result in results for interval in result])
            _report(name, found)
    _report("all", everything)


def _report(name: str, found: list[tuple[bool, bool, bool, float]]) -> None:
    held, converged, far, seconds = np.array(found).T
    row(
        name,
        len(found),
        f"{held.mean():.1%}",
        f"{converged.mean():.1%}",
        int(far.sum()),
        float(np.median(seconds)),
    )
