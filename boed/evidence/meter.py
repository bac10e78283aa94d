"""Counting work, so that plans do not depend on a clock."""

import math
import threading
import time
from dataclasses import dataclass, field

cancelled = threading.Event()  # set on Ctrl-C, which only the main thread hears


class OutOfTime(Exception):
    """The user's clock or cap on model runs ran out, or the run was cancelled."""


@dataclass
class Meter:
    """A unit of `work` is roughly a nanosecond of one core."""

    deadline: float = math.inf
    most_runs: float = math.inf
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
        if cancelled.is_set() or time.time() > self.deadline or self.model_runs > self.most_runs:
            raise OutOfTime
