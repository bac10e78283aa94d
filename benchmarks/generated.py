"""How often default intervals hold the true EIG of random scenarios. Seconds are CPU time."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from functools import partial
from pathlib import Path

import loky
import numpy as np

from benchmarks.common import T, heading, row
from tests.generated import invariances
from tests.generated.judge import Trial, trial
from tests.generated.scenarios import generate


def write(seed: int, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    scenario = generate(seed)
    path, data = scenario.write(folder)
    print(f"boed rank {path}" + (f" --data {data}" if data else ""))
    print(scenario.truth, *scenario.tags, sep="\n")


def _each(work: Callable[[int], T], seeds: range, workers: int) -> Iterator[T]:
    with loky.ProcessPoolExecutor(workers, env={"OPENBLAS_NUM_THREADS": "1"}) as executor:
        for future in as_completed([executor.submit(work, seed) for seed in seeds]):
            yield future.result()


def _invariance(seed: int) -> tuple[str, str | None]:
    name = invariances.name_of(seed)
    try:
        found = invariances.claim(seed)
        fault = found.fault
    except Exception as error:
        found, fault = error, "error"
    if fault:
        print(f"seed {seed} {fault}: {name}: {found!r}", flush=True)
    return name, fault


def check_invariances(seeds: range, workers: int) -> None:
    found = Counter(_each(_invariance, seeds, workers))
    heading("Invariance", "Held", "Broken", "Unconverged", "Errors")
    for name in invariances.INVARIANCES:
        row(name, *(found[name, fault] for fault in (None, "broken", "unconverged", "error")))


def main(seeds: range, workers: int, max_seconds: float | None) -> None:
    trials = []
    for found in _each(partial(trial, max_seconds=max_seconds), seeds, workers):
        trials.append(found)
        if found.fault:
            print(found, flush=True)
    redraws = [redraw for t in trials for redraw in t.redraws]
    heading(
        "Category",
        "Scenarios",
        "Covered",
        "Converged",
        "Far off",
        "Refused",
        "Tracebacks",
        "Redraws",
        "Median seconds",
        "Longest",
    )
    _report("all", trials, len(redraws))
    redrawn = Counter(tag for _, tags in redraws for tag in tags)
    for tag in sorted({tag for t in trials for tag in t.tags} | set(redrawn)):
        _report(tag, [t for t in trials if tag in t.tags], redrawn[tag])
    heading("Reason for a redraw", "Draws")
    for reason, draws in Counter(reason for reason, _ in redraws).most_common():
        row(reason, draws)


def _report(name: str, trials: list[Trial], redraws: int) -> None:
    if not trials:
        row(name, 0, *[""] * 5, redraws, "", "")
        return
    seconds = [t.seconds for t in trials]
    row(
        name,
        len(trials),
        f"{np.mean([t.covered for t in trials]):.1%}",
        f"{np.mean([t.converged for t in trials]):.1%}",
        sum(t.far_off for t in trials),
        sum(t.refusal is not None for t in trials),
        sum(t.traceback is not None for t in trials),
        redraws,
        float(np.median(seconds)),
        max(seconds),
    )
