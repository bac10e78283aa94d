"""Runs boed as a user would, and holds its interval against the truth."""

import math
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import boed

from .oracle import Truth
from .scenarios import generate


@dataclass(frozen=True)
class Trial:
    seed: int
    tags: tuple
    truth: Truth
    redraws: tuple = ()
    seconds: float = 0.0
    interval: tuple | None = None
    converged: bool = False
    refusal: str | None = None
    traceback: str | None = None

    @property
    def miss(self):
        """How far outside the interval the truth lies, beyond the oracle's error."""
        if self.interval is None:
            return math.inf
        low, high = self.interval
        return max(max(low - self.truth.eig, self.truth.eig - high) - self.truth.error, 0)

    @property
    def covered(self):
        return self.miss <= 1e-12

    @property
    def far_off(self):
        return self.converged and self.miss > self.interval[1] - self.interval[0] + 1e-12

    @property
    def fault(self):
        """The worst that is wrong with the answer, if anything is."""
        faults = {
            "traceback": self.traceback,
            "refused": self.refusal,
            "far off": self.far_off,
            "missed": not self.covered,
            "unconverged": not self.converged,
        }
        return next((name for name, found in faults.items() if found), None)

    def __str__(self):
        answer = self.refusal or self.traceback or "[{:.5f}, {:.5f}]".format(*self.interval)
        return (
            f"seed {self.seed} {self.fault or 'covered'}: "
            f"truth {self.truth.eig:.5f} +- {self.truth.error:.5f}, {answer}, "
            f"converged {self.converged}, {self.seconds:.1f} s; {'; '.join(self.tags)}"
        )


def interval(estimate):
    low, high = estimate.interval
    return low, math.inf if high is None else high


def trial(seed, **options):
    scenario = generate(seed)
    with tempfile.TemporaryDirectory() as folder:
        path, data = scenario.write(Path(folder))
        start = time.process_time()
        try:
            estimate = boed.rank(boed.load(path, data=data), workers=1, **options).best
            outcome = {"interval": interval(estimate), "converged": estimate.converged}
        except (boed.InputError, boed.RunError) as error:
            outcome = {"refusal": " ".join(str(error).replace(folder, ".").split())}
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            outcome = {"traceback": f"{error!r} at {Path(frame.filename).name}:{frame.lineno}"}
    seconds = time.process_time() - start
    return Trial(seed, scenario.tags, scenario.truth, scenario.redraws, seconds, **outcome)
