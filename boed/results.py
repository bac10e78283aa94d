"""What runs produce. These frozen values are also the format of `result.json`."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

FORMAT = 1
TIE = 5  # tolerances within which a difference is too small to matter
STOPPED = "the run was stopped early, so its ranking is partial; run it again with --resume"

Interval = tuple[float, float | None]  # None where no finite upper end was had
Range = tuple[float, float]
Verdict = Literal["clear", "tied", "undecided"]
SearchLimit = Literal["max_seconds", "max_model_runs", "evaluations", "interrupt"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Plan(Record):
    estimator: str
    reason: str
    n_outer: int
    n_inner: int
    replicates: int


class Diagnostic(Record):
    name: str
    value: float | None
    passed: bool
    remedy: str


class Difference(Record):
    """One design's score less another's, on paired replicates.

    Where the two estimates are not of one kind, `value` is the point of the interval nearest zero.
    """

    value: float
    interval: tuple[float | None, float | None]


class Estimate(Record):
    """`bounds` are the lower and upper estimates; `interval` adds sampling error to each.

    An infeasible design at which the model cannot be run has no `eig`.
    """

    rank: int
    name: str
    origin: Literal["candidate", "search"]
    design: dict[str, Any]
    eig: float | None
    se: float | None
    interval: Interval
    score: float | None
    feasible: bool
    tied_with_best: bool
    converged: bool
    warnings: list[str]
    bounds: Interval | None = None
    cost: float | None = None
    breaks: list[str] = []
    difference: Difference | None = None  # from the first design
    plan: Plan | None = None
    diagnostics: list[Diagnostic] = []
    model_runs: int = 0
    prior_error: float | None = None  # root mean square, from having only so many prior draws

    @property
    def qualifier(self) -> Literal["", "at least", "at most", "perhaps"]:
        """How to read `eig`: it may be only one of the bounds, or have none."""
        lower, upper = self.bounds or self.interval
        if self.eig is None or self.converged or lower == upper:
            return ""
        if self.eig <= lower:
            return "at least"
        if upper is None:
            return "perhaps"
        return "at most" if self.eig >= upper else ""


def _within(ends: tuple[float | None, float | None], centre: float, reach: float) -> bool:
    return all(end is not None and abs(end - centre) <= reach for end in ends)


def unsettled(designs: Sequence[Estimate], tolerance: float) -> list[Estimate]:
    """The feasible designs that are shown to be neither worse than the first nor close to it.

    A lone design has nothing to be compared with, so its own EIG must be known that closely.
    """
    feasible, reach = [design for design in designs if design.feasible], TIE * tolerance
    if len(feasible) == 1:
        return [lone for lone in feasible if not _within(lone.interval, lone.eig or 0, reach)]
    return [
        other
        for other in feasible[1:]
        if other.difference is None
        or (other.tied_with_best and not _within(other.difference.interval, 0, reach))
    ]


def verdict_of(designs: Sequence[Estimate], tolerance: float) -> Verdict:
    if not designs[0].feasible or unsettled(designs, tolerance):
        return "undecided"
    return (
        "tied" if any(other.feasible and other.tied_with_best for other in designs[1:]) else "clear"
    )


class Stage(Record):
    """`best` is the search's own score of its best design so far: a guide, not an estimate."""

    name: str
    evaluations: int
    best: float | None


class SearchRecord(Record):
    method: str
    objective: str
    evaluations: int
    seconds: float
    stages: list[Stage]
    trace: list[tuple[int, float]]
    on_bounds: list[str]
    binding: list[str]
    tried: list[tuple[float, float]] = []  # cost and EIG, where there is a cost
    cut_short: SearchLimit | None = None


class VariableRecord(Record):
    name: str
    unit: str
    low: float | None
    high: float | None
    log: bool
    kind: Literal["real", "whole", "choice", "allocation"]


class Provenance(Record):
    file: str | None
    scenario: str | None
    checksums: dict[str, str]
    options: dict[str, Any]
    versions: dict[str, str]


class Learned(Record):
    """A target's 90% range before the experiment, and its typical one after."""

    name: str
    unit: str = ""
    before: Range
    median: float
    after: Range
    width: float  # mean, over outcomes
    width_spread: Range  # for nine outcomes in ten


class Identified(Record):
    """The chance that the most probable value of a discrete target is the true one."""

    name: str
    before: float
    after: float


class Simulated(Record):
    """Quantiles (5, 25, 50, 75, 95%) of an observation, by a design variable or by element."""

    name: str
    unit: str = ""
    along: str | None
    positions: list[float]
    bands: list[list[float]]
    marks: list[float] = []  # the design's own values along that variable


class Slice(Record):
    """The score as one setting moves, less that of the recommended design."""

    name: str
    variable: str
    chosen: float | str
    values: list[float] | list[str]
    changes: list[float | None]
    window: Range | None


class Surface(Record):
    names: tuple[str, str]
    variables: tuple[str, str]
    x: list[float]
    y: list[float]
    changes: list[list[float | None]]


class Compromise(Record):
    """What is lost by a practical change to the recommended design."""

    change: str
    loss: float
    se: float
    design: dict[str, Any] | None = None


class Variant(Record):
    name: str
    best: str
    survives: bool
    eig: float | None
    loss: Difference | None
    converged: bool


class Analysis(Record):
    learned: list[Learned] = []
    identified: list[Identified] = []
    simulated: list[Simulated] = []
    slices: list[Slice] = []
    surface: Surface | None = None
    compromises: list[Compromise] = []
    variants: list[Variant] = []
    notes: list[str] = []


class Stored(Record):
    format: int = FORMAT
    unit: Literal["nats"] = "nats"
    title: str
    seconds: float
    provenance: Provenance


class RankingRecord(Stored):
    kind: Literal["ranking"] = "ranking"
    goal: str
    tolerance: float
    partial: bool = False
    designs: list[Estimate] = Field(min_length=1)
    variables: list[VariableRecord]
    readings: int = 0  # rows of data already taken
    nats_per_cost: float = 0.0
    model_runs: int
    search: SearchRecord | None = None
    analysis: Analysis | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        """Only `clear` and `tied` recommend the first design."""
        return verdict_of(self.designs, self.tolerance)


class Rung(Record):
    """An estimator at one budget, over repeated seeds. `seconds` is for one estimate."""

    n_outer: int
    n_inner: int
    repeats: int
    eig: float
    bias: float
    spread: float
    rmse: float
    coverage: float | None
    seconds: float
    model_runs: int


class Compared(Rung):
    """An estimator at its largest budget, with the whole ladder and the slopes of log error."""

    name: str
    summary: str
    direction: str
    ladder: list[Rung]
    rate_in_seconds: float | None
    rate_in_runs: float | None
    seconds_to_tolerance: float | None
    extrapolated: bool


class InnerEffect(Record):
    name: str
    n_outer: int
    n_inner: list[int]
    lower: list[float | None]
    upper: list[float | None]


class Skipped(Record):
    name: str
    reason: str


class ComparisonRecord(Stored):
    kind: Literal["comparison"] = "comparison"
    design: dict[str, Any]
    design_name: str
    tolerance: float
    reference: Estimate
    estimators: list[Compared]
    skipped: list[Skipped]
    inner_effect: list[InnerEffect]
    recommendation: str


class Series(Record):
    """One experiment of the study: error against budget, unless `axis` says otherwise."""

    name: str
    experiment: str
    slope: float
    slope_se: float
    expected: float | None
    exact: float
    estimate: float
    estimate_se: float
    axis: str = "budget"
    budgets: list[float]
    errors: list[float]
    biases: list[float]
    claim: str
    source: str


class StudyRecord(Stored):
    kind: Literal["study"] = "study"
    exact: float
    series: list[Series]
