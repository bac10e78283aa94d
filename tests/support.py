"""Problems with known answers, and other helpers that several test files share."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np

import boed
from boed.evidence.experiment import Experiment
from boed.evidence.preparation import prepare

ROOT = Path(__file__).parents[1]
PROBLEMS = ROOT / "tests" / "problems"

KNOWN = {
    name: (path.with_name(f"{name}.toml"), answers)
    for path in sorted(PROBLEMS.glob("*/answers.json"))
    for name, answers in json.loads(path.read_text()).items()
}

LINE = """
title = "A line"
[parameters]
slope = "normal(0, 1)"
[design]
x = { low = 0, high = 4 }
[observations]
y = "normal(slope * x, 1)"
[candidates]
near = { x = 1 }
far = { x = 3 }
"""


def known(name):
    """A problem, and the true EIG of each of its candidates."""
    path, answers = KNOWN[name]
    data = path.with_suffix(".data.csv")
    return boed.load(path, data=data if data.exists() else None), answers


def bundled(name, **options):
    return boed.load(ROOT / "scenarios" / f"{name}.toml", **options)


def line(**changes):
    sections = {
        "parameters": {"slope": "normal(0, 1)"},
        "design": {"x": {"low": 0, "high": 4}},
        "observations": {"y": "normal(slope * x, 1)"},
    }
    return boed.define(**(sections | changes))


def gaussian_eig(loading):
    """Of y = loading @ z + e, for standard normal z and e."""
    return float(np.log1p(np.linalg.svd(np.atleast_2d(loading))[1] ** 2).sum() / 2)


def experiment(problem, design):
    design = problem.read_design(problem.candidates[design] if isinstance(design, str) else design)
    with problem.working():
        return Experiment(prepare(problem, design), design)


def miss(estimate, truth):
    low, high = estimate.interval
    return max(low - truth, truth - (math.inf if high is None else high), 0)


def assert_holds(estimate, truth, error=1e-5):
    """Converged, and near enough that a sound 95% interval would fail under once in 2,000."""
    low, high = estimate.interval
    assert estimate.converged, estimate.warnings
    assert miss(estimate, truth) <= 0.4 * (high - low) + error, (estimate.interval, truth)


def written(folder, **files):
    """Write files, whose names have `_` for the dot; give the first one's path."""
    paths = [folder / ".".join(name.rsplit("_", 1)) for name in files]
    for path, content in zip(paths, files.values(), strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return paths[0]


def command(*arguments):
    return [sys.executable, "-m", "boed", *map(str, arguments)]


def run(folder, *arguments, **options):
    return subprocess.run(
        command(*arguments),
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        **options,
    )
