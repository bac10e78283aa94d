"""Counting work, so that plans do not depend on a clock."""

import math
import threading
import time
from contextvars import ContextVar
from dataclasses import dataclass, field

# Each run's threads have their own, set on Ctrl-C, which only the main thread hears.
cancelled = ContextVar("cancelled", default=threading.Event())  # noqa: B039 (never set)


class OutOfTime(Exception):
    """The clock or a cap on work ran out, or the run was cancelled."""


@dataclass
class Meter:
    """A unit of `work` is roughly a nanosecond of one core."""

    deadline: float = math.inf
    most_runs: float = math.inf
    most_work: float = math.inf
    by_calls: bool = False  # a model run is a distinct call of a user's function
    work: float = 0.0
    runs: int = 0
    calls: set[bytes] = field(default_factory=set)

    @property
    def model_runs(self) -> int:
        return len(self.calls) if self.by_calls else self.runs

    def called(self, key: bytes) -> None:
        self.calls.add(key)
        self.add(0)

    def add(self, work: float, runs: int = 0) -> None:
        self.work += work
        self.runs += runs
        over = self.model_runs > self.most_runs or self.work > self.most_work
        if over or cancelled.get().is_set() or time.time() > self.deadline:
            raise OutOfTime
