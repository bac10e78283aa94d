"""What the benchmarks share."""

import resource
import time
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import loky

import boed

T = TypeVar("T")

ROOT = Path(__file__).parents[1]


def bundled(name: str) -> boed.Problem:
    return boed.load(ROOT / "scenarios" / f"{name}.toml")


def sections(name: str) -> dict[str, Any]:
    return tomllib.loads((ROOT / "scenarios" / f"{name}.toml").read_text("utf-8"))


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _measured(work: Callable[[], T]) -> tuple[T, float]:
    result = work()
    loky.get_reusable_executor().shutdown()
    peaks = (
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return result, max(peaks) / 1024


def isolated(work: Callable[[], T], env: dict[str, str] | None = None) -> tuple[T, float]:
    """Run in a new process; give the result, and the largest process's peak memory in MB."""
    with loky.ProcessPoolExecutor(1, env=env) as executor:
        return executor.submit(_measured, work).result()


def row(*cells: object) -> None:
    print(
        "| "
        + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
        + " |",
        flush=True,
    )


def heading(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def selected(names: Iterable[str], only: list[str]) -> list[str]:
    return [name for name in names if not only or any(word in name for word in only)]
