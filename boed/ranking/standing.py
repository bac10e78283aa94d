"""One design's place in a ranking, and its entry in the result."""

import math
from dataclasses import dataclass
from typing import Literal

from boed.errors import BoedError
from boed.evidence.accuracy import loosened
from boed.evidence.experiment import Experiment
from boed.evidence.fidelity import check_draws, error_from_rows
from boed.evidence.rounding import check_rounding
from boed.evidence.setup import Setup
from boed.model.variables import Design
from boed.precision.diagnostics import Check, diagnose, finite
from boed.precision.interval import Summary, alike, paired_difference
from boed.precision.pursuit import Pursuit
from boed.results import STOPPED, Diagnostic, Difference, Estimate, Plan
from boed.sampling import Seed
from boed.settings import Settings


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    origin: Literal["candidate", "search"]
    design: Design


class Standing:
    """A design in the running."""

    def __init__(self, entry: Entry, setup: Setup, estimator: str, capped: bool = False) -> None:
        """If model runs are `capped`, none of a user's code are spent on checks."""
        self.problem = problem = setup.problem
        self.entry, self.tightening, self.multiplicity = entry, 1.0, 1
        self.breaks = [
            t for name, v in problem.variables.items() for t in v.breaks(entry.design[name])
        ]
        self.pursuit: Pursuit | None = None
        self.cost: float | None = None
        self.prior_error: float | None = None
        self.penalty, self.failure = 0.0, "it was not estimated before the run stopped"
        try:
            self.breaks = problem.breaks(entry.design)
            self.cost, self.penalty = problem.cost(entry.design), problem.penalty(entry.design)
            experiment = Experiment(setup, entry.design)
            if self.breaks:  # outside its bounds a model may well be undefined
                experiment.outer(Seed(0), 4 if setup.slow else 4096)
        except BoedError as error:
            if not self.breaks:
                if "the design" not in error.cause:
                    error.cause += f" (in the design '{entry.name}')"
                raise
            self.failure = f"the model cannot be run at this design: {error}"
        else:
            may_run = not (setup.slow or (capped and problem.runs_user_code))
            if may_run:
                check_rounding(experiment)
            check_draws(experiment, may_run)
            self.prior_error = error_from_rows(experiment, may_run) or None
            self.pursuit = Pursuit(loosened(experiment), estimator)

    @property
    def summary(self) -> Summary | None:
        return self.pursuit.summary if self.pursuit else None

    def lead(self, other: "Standing", miss_rate: float, tolerance: float) -> tuple[float, float]:
        """An interval for this design's score less another's, from their latest shared draws."""
        assert self.pursuit and other.pursuit and self.summary and other.summary
        shared = max(self.pursuit.by_stream.keys() & other.pursuit.by_stream.keys(), default=None)
        pairs = [(self.summary, other.summary)]
        pairs += (
            [(self.pursuit.by_stream[shared], other.pursuit.by_stream[shared])] if shared else []
        )
        leads = (paired_difference(*pair, miss_rate, tolerance) for pair in pairs)
        low, high = min(leads, key=lambda lead: lead[1] - lead[0])
        shift = other.penalty - self.penalty
        return low + shift, high + shift

    def score(self, tolerance: float) -> float:
        return self.summary.eig(tolerance) - self.penalty if self.summary else -math.inf

    def _difference(
        self, best: "Standing", miss_rate: float, tolerance: float
    ) -> Difference | None:
        if self is best or self.summary is None or best.summary is None:
            return None
        low, high = self.lead(best, miss_rate, tolerance)
        # A loose bound less a tight one measures their looseness, not the designs.
        comparable = alike(self.summary, best.summary, tolerance)
        value = self.score(tolerance) - best.score(tolerance) if comparable else 0.0
        return Difference(value=min(max(value, low), high), interval=(finite(low), finite(high)))

    def checks(self, tolerance: float) -> list[Check]:
        if (pursuit := self.pursuit) is None:
            return []
        if (summary := self.summary) is None:
            return [Check("replicates", 0, False, "the work ended before a first estimate")]
        planned, has_density = summary is pursuit.final, pursuit.experiment.has_density
        return diagnose(summary, tolerance, self.multiplicity, planned, has_density)

    def shortfall(self, tolerance: float) -> Check | None:
        return next((check for check in self.checks(tolerance) if not check.passed), None)

    def estimate(
        self,
        rank: int,
        best: "Standing",
        tied: bool,
        tolerance: float,
        miss_rate: float,
        remedy: str | None,
    ) -> Estimate:
        """`remedy` is for its shortfall, if it has one; None where Ctrl-C was the cause."""
        entry, summary, pursuit = self.entry, self.summary, self.pursuit
        warnings = [f"infeasible, as it breaks: {'; '.join(self.breaks)}"] if self.breaks else []
        if shortfall := self.shortfall(tolerance):
            warnings.append(STOPPED if remedy is None else f"{shortfall.failure}; {remedy}")
        blank = Estimate(
            rank=rank,
            name=entry.name,
            origin=entry.origin,
            design=self.problem.plain(entry.design),
            eig=None,
            se=None,
            interval=(0, None),
            score=None,
            feasible=not self.breaks,
            tied_with_best=tied,
            converged=False,
            warnings=warnings if pursuit else [*warnings, self.failure],
            cost=self.cost,
            breaks=self.breaks,
        )
        if summary is None or pursuit is None:
            return blank
        diagnostics = [
            Diagnostic(
                name=name, value=finite(value), passed=passed, remedy="" if passed else remedy or ""
            )
            for name, value, passed, _ in self.checks(tolerance)
        ]
        low, high = summary.interval(self.multiplicity)
        size = summary.size
        plan = Plan(
            estimator=summary.estimator.name,
            reason=pursuit.explanation,
            n_outer=size.n_outer * size.rounds,
            n_inner=size.n_inner,
            replicates=len(summary.replicates),
        )
        return blank.model_copy(
            update={
                "eig": summary.eig(tolerance),
                "se": finite(summary.se),
                "interval": (float(low), finite(high)),
                "score": self.score(tolerance),
                "converged": shortfall is None,
                "bounds": (
                    max(min(summary.lower, summary.upper), 0.0),
                    finite(max(summary.lower, summary.upper, 0.0)),
                ),
                "difference": self._difference(best, miss_rate, tolerance),
                "prior_error": self.prior_error,
                "plan": plan,
                "diagnostics": diagnostics,
                "model_runs": pursuit.model_runs,
            }
        )


def standings_of(entries: list[Entry], setup: Setup, settings: Settings) -> list[Standing]:
    capped = settings.max_model_runs is not None
    return [Standing(entry, setup, settings.estimator, capped) for entry in entries]
