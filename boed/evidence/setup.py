"""What all the designs of a problem share."""

import dataclasses
import math
import pickle
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle

from boed.evidence.belief import Belief
from boed.evidence.targets import Targets
from boed.model.problem import Problem

# Users' functions are planned at one of two costs, so that plans do not follow a noisy clock.
PYTHON_RUN = 2e4
SLOW_RUN = 1e7


@dataclass(frozen=True, eq=False)
class Setup:
    """`slow` marks a model that takes a millisecond or more; only users' code is timed."""

    problem: Problem
    belief: Belief
    targets: Targets
    slow: bool = False
    seconds_per_run: float | None = None

    @property
    def excess(self) -> int:
        """How many times dearer than planned a model is, in powers of ten. It cuts the budget."""
        return 10 ** int(math.log10(max(1e9 * (self.seconds_per_run or 0) / PYTHON_RUN, 1)))

    @cached_property
    def _packed(self) -> bytes:
        problem = dataclasses.replace(self.problem, candidates={}, variants={})
        return cloudpickle.dumps(
            (problem, self.belief, self.targets, self.slow, self.seconds_per_run)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Every job sent to a worker carries this, so each side converts it only once."""
        return _unpacked, (self._packed,)


@lru_cache(maxsize=4)
def _unpacked(packed: bytes) -> Setup:
    return Setup(*pickle.loads(packed))
