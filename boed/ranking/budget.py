"""How much work a ranking may do, and how far its limits would have to rise to do more."""

import math
import time

from boed.evidence.setup import SLOW_RUN, Setup
from boed.execution.runner import Runner
from boed.model.ode import SOLUTION
from boed.precision.forecast import Allowance
from boed.settings import Settings

_WORK = 200e9  # about a minute and a half on two cores
_ODE_ALLOWANCE = 2.55  # times that
_SLOW_RUNS = 17_000
_MOST_EFFORT = 1000  # that is worth advising: about a day
_LEAST_SHARE = 0.35  # of a cap, that a search leaves to the ranking


def rounded_up(value: float) -> str:
    """To half a unit of the first digit, since advice is only rough."""
    step = 10.0 ** math.floor(math.log10(value)) / 2
    rounded = step * math.ceil(value / step)
    return f"{rounded:.0f}" if rounded >= 10 else f"{rounded:.2g}"


class Budget:
    def __init__(
        self, setup: Setup, runner: Runner, count: int, effort: float, share: float
    ) -> None:
        """For `count` designs. `effort` scales it; `share` is of the user's unused caps."""
        self.setup, self.runner, self.count = setup, runner, count
        self.effort, self.share = effort, share
        self.work, self.spent = self._work_under(runner.settings), 0.0
        self.start, self.runs_before = time.time(), runner.model_runs

    def _work_under(self, settings: Settings) -> float:
        setup, count = self.setup, self.count
        if setup.slow:
            runs = settings.max_model_runs or _SLOW_RUNS * math.sqrt(count) * settings.effort
            return self.effort * runs * SLOW_RUN * 1.01
        scale = self.effort * settings.effort * max((settings.max_seconds or 0) / 60, 1)
        scale *= _ODE_ALLOWANCE if SOLUTION in setup.problem.model.nodes else 1
        return scale * max(_WORK * count**0.25, 1e9 * count) / setup.excess

    def allowance(self, sharers: int) -> Allowance:
        runner = self.runner
        work = min(self.work - self.spent, self.share * runner.work_left_on_clock)
        runs = (runner.settings.max_model_runs or math.inf) - runner.model_runs
        return Allowance(max(work, 0), max(self.share * runs, 0)).scaled(1 / max(sharers, 1))

    def restraints(self) -> list[str]:
        """How to undo whatever gave this run less than a default one has."""
        runner, settings, usual = self.runner, self.runner.settings, self._work_under(Settings.of())
        hurried = (
            runner.seconds_left <= 0 or (settings.max_seconds or math.inf) * runner.pace < usual
        )
        capped = settings.max_model_runs and (self.work < usual or not self.setup.slow)
        found = {
            "raise or remove --max-seconds": settings.max_seconds and hurried,
            "raise or remove --max-model-runs": capped,
            "raise --effort to 1": settings.effort < 1 and not (capped and self.setup.slow),
        }
        return [step for step, applies in found.items() if applies]

    def _cap_for(self, cap: float | None, before: float, needed: float) -> float | None:
        """The cap that would have left `needed` to the ranking; None if this one did."""
        if cap is None or before + needed / self.share <= cap:
            return None
        needed /= self.share
        return max(before + needed, cap * needed / max(cap - before, _LEAST_SHARE * cap))

    def raised(self, more: Allowance) -> dict[str, float]:
        """The options that rule out this much more, with values that would allow it.

        It is empty if none does, or if the work would be out of all proportion.
        """
        runner, settings, work = self.runner, self.runner.settings, self.spent + more.work
        if work > _MOST_EFFORT * self._work_under(Settings.of()):
            return {}
        seconds = time.time() - self.start + more.work / max(runner.pace, 1)
        runs = runner.model_runs - self.runs_before + more.model_runs
        caps = {
            "max_seconds": self._cap_for(settings.max_seconds, self.start - runner.start, seconds),
            "max_model_runs": self._cap_for(settings.max_model_runs, self.runs_before, runs),
        }
        options = {name: value for name, value in caps.items() if value}
        short = work / self._work_under(settings.model_copy(update=options))
        if short > 1 and self.setup.slow and settings.max_model_runs:
            options["max_model_runs"] = short * options.get(
                "max_model_runs", settings.max_model_runs
            )
        elif short > 1:
            options["effort"] = short * settings.effort
        return options
