"""One design's place in a ranking, and its entry in the result."""

from dataclasses import dataclass
from typing import Literal

from boed.errors import BoedError
from boed.evidence.accuracy import loosened
from boed.evidence.experiment import Experiment
from boed.evidence.rounding import check_rounding
from boed.evidence.setup import Setup
from boed.model.variables import Design
from boed.precision.diagnostics import MORE_WORK, diagnose, finite
from boed.precision.interval import Summary, paired_difference
from boed.precision.pursuit import Pursuit
from boed.results import Difference, Estimate, Plan
from boed.sampling import Seed


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    origin: Literal["candidate", "search"]
    design: Design


class Standing:
    """A design in the running."""

    def __init__(self, entry: Entry, setup: Setup, estimator: str) -> None:
        self.problem = problem = setup.problem
        self.entry, self.tightening, self.multiplicity = entry, 1.0, 1
        self.breaks = [
            t for name, v in problem.variables.items() for t in v.breaks(entry.design[name])
        ]
        self.pursuit: Pursuit | None = None
        self.cost: float | None = None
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
            check_rounding(experiment)
            self.pursuit = Pursuit(loosened(experiment), estimator)

    @property
    def summary(self) -> Summary | None:
        return self.pursuit.summary if self.pursuit else None

    def lead(self, other: "Standing", miss_rate: float) -> tuple[float, float, float]:
        """This design's score less another's, and an interval, from their latest shared draws."""
        assert self.pursuit and other.pursuit and self.summary and other.summary
        shared = max(self.pursuit.by_stream.keys() & other.pursuit.by_stream.keys(), default=None)
        pairs = [(self.summary, other.summary)]
        pairs += (
            [(self.pursuit.by_stream[shared], other.pursuit.by_stream[shared])] if shared else []
        )
        leads = (paired_difference(*pair, miss_rate) for pair in pairs)
        value, low, high = min(leads, key=lambda lead: lead[2] - lead[1])
        shift = other.penalty - self.penalty
        return value + shift, low + shift, high + shift

    def estimate(
        self,
        rank: int,
        best: "Standing",
        tied: bool,
        tolerance: float,
        miss_rate: float,
        stopped: bool,
    ) -> Estimate:
        entry, summary, pursuit = self.entry, self.summary, self.pursuit
        warnings = [f"infeasible, as it breaks: {'; '.join(self.breaks)}"] if self.breaks else []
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
            warnings=[*warnings, self.failure],
            cost=self.cost,
            breaks=self.breaks,
        )
        if summary is None or pursuit is None:
            return blank
        found = diagnose(summary, tolerance, pursuit.automatic)
        failures = [
            f"{failure}; {diagnostic.remedy}"
            for diagnostic, failure in found
            if not diagnostic.passed
        ]
        half_width, eig = summary.half_width(self.multiplicity), summary.eig(tolerance)
        if not failures and (half_width > tolerance or summary is not pursuit.final):
            cause = "the run was stopped" if stopped else "the budget ran out"
            failures = [
                f"{cause} at a half-width of {half_width:.2g} nats, with a tolerance of"
                f" {tolerance:.2g}; {MORE_WORK}"
            ]
        low, high = summary.interval(self.multiplicity)
        difference = None
        if self is not best and best.summary:
            value, least, most = self.lead(best, miss_rate)
            difference = Difference(value=value, interval=(finite(least), finite(most)))
        size = summary.size
        plan = Plan(
            estimator=summary.estimator.name,
            reason=pursuit.reason,
            n_outer=size.n_outer * size.rounds,
            n_inner=size.n_inner,
            replicates=len(summary.replicates),
        )
        return blank.model_copy(
            update={
                "eig": eig,
                "se": finite(summary.se),
                "interval": (float(low), finite(high)),
                "score": eig - self.penalty,
                "converged": not failures,
                "warnings": warnings + failures,
                "bounds": (
                    max(min(summary.lower, summary.upper), 0.0),
                    finite(max(summary.lower, summary.upper, 0.0)),
                ),
                "difference": difference,
                "plan": plan,
                "diagnostics": [diagnostic for diagnostic, _ in found],
                "model_runs": pursuit.model_runs,
            }
        )


def standings_of(entries: list[Entry], setup: Setup, estimator: str) -> list[Standing]:
    return [Standing(entry, setup, estimator) for entry in entries]
