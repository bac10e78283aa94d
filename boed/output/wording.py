"""Numbers rounded to their errors, and results as plain sentences and rows."""

import math
from dataclasses import dataclass
from typing import Any

from boed.errors import InputError
from boed.results import ComparisonRecord, Difference, Estimate, RankingRecord, Stored, StudyRecord


@dataclass(frozen=True)
class Unit:
    """The unit that information is displayed in. Results are always stored in nats."""

    name: str = "nats"

    def __post_init__(self) -> None:
        if self.name not in ("nats", "bits"):
            raise InputError(f"expected nats or bits, not {self.name!r}", "unit")

    @property
    def scale(self) -> float:
        return 1 / math.log(2) if self.name == "bits" else 1.0

    def places(self, error: float | None) -> int:
        """Decimals that show an error to one or two digits."""
        return (
            int(min(max(-math.floor(math.log10(error * self.scale) - 0.45), 0), 6)) if error else 3
        )

    def number(self, value: float | None, error: float | None, sign: str = "") -> str:
        return "n/a" if value is None else f"{value * self.scale:{sign}z.{self.places(error)}f}"

    def interval(
        self, ends: tuple[float | None, float | None], error: float | None = None, sign: str = ""
    ) -> str:
        """Rounded outwards, so that it never claims more than was measured."""
        low, high = ends
        if error is None and low is not None and high is not None:
            error = (high - low) / 5
        factor = 10 ** self.places(error) * self.scale
        first, last = (
            (
                None
                if end is None
                else self.number(outward(round(end * factor, 6)) / factor, error, sign)
            )
            for end, outward in ((low, math.floor), (high, math.ceil))
        )
        return (
            f"{first} to {last}"
            if first and last
            else f"{first} or more"
            if first
            else f"{last} or less"
            if last
            else "not bounded"
        )

    def difference(self, difference: Difference) -> str:
        low, high = difference.interval
        error = (high - low) / 5 if low is not None and high is not None else None
        return (
            f"{self.number(difference.value, error, '+')}"
            f" ({self.interval(difference.interval, error, '+')})"
        )


@dataclass(frozen=True)
class Rows:
    """A table of text. `numeric` columns align right."""

    header: list[str]
    rows: list[list[str]]
    numeric: tuple[int, ...] = ()


def figure(value: Any, digits: int = 4) -> str:
    """A design value or a measured one, without needless digits."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(figure(item, digits) for item in value)}]"
    if isinstance(value, str | int):
        return str(value)
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:.15g}" if 1e-4 <= abs(rounded) < 1e12 else f"{rounded:.{digits}g}"


def span(low: float, high: float) -> str:
    """With enough digits to show the width."""
    size = max(abs(low), abs(high))
    digits = int(min(max(math.log10(size / (high - low)) + 2.7, 3), 15)) if high > low else 4
    return f"{figure(low, digits)} to {figure(high, digits)}"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def design_text(design: dict[str, Any], digits: int = 4) -> str:
    return "; ".join(f"{name} = {figure(value, digits)}" for name, value in design.items())


def remarks(estimate: Estimate) -> str:
    flags = {
        "infeasible": not estimate.feasible,
        "tied": estimate.tied_with_best and estimate.rank > 1,
        "not converged": not estimate.converged,
    }
    return ", ".join(flag for flag, raised in flags.items() if raised)


def ranking_rows(result: RankingRecord, unit: Unit, most: int, differences: bool = True) -> Rows:
    designs = result.designs[:most]
    columns = {
        "#": [str(own.rank) for own in designs],
        "Design": [own.name for own in designs],
        f"EIG ({unit.name})": [unit.number(own.eig, own.se) for own in designs],
        "95% interval": [unit.interval(own.interval, own.se) for own in designs],
        "Cost": ["" if own.cost is None else figure(own.cost, 6) for own in designs],
        "Score": [unit.number(own.score, own.se) * bool(result.nats_per_cost) for own in designs],
        "Against the first": [
            unit.difference(d) if (d := own.difference) and differences else "" for own in designs
        ],
        "Notes": [remarks(own) for own in designs],
    }
    header = [name for name, cells in columns.items() if any(cells)]
    numeric = tuple(k for k, name in enumerate(header) if name not in ("Design", "Notes"))
    return Rows(
        header,
        [list(row) for row in zip(*(columns[name] for name in header), strict=True)],
        numeric,
    )


def comparison_rows(result: ComparisonRecord, unit: Unit) -> Rows:
    header = [
        "Estimator",
        f"EIG ({unit.name})",
        "Bias",
        "Spread",
        "RMSE",
        "Coverage",
        "Seconds",
        "Model runs",
    ]
    rows = []
    for own in result.estimators:
        error = max(own.spread, 1e-5)
        numbers = [
            unit.number(own.eig, error),
            unit.number(own.bias, error, "+"),
            unit.number(own.spread, error),
            unit.number(own.rmse, error),
        ]
        coverage = (
            "no interval"
            if own.coverage is None
            else f"{round(own.coverage * own.repeats)} of {own.repeats}"
        )
        rows.append([own.name, *numbers, coverage, figure(own.seconds, 2), f"{own.model_runs:,}"])
    return Rows(header, rows, tuple(range(1, len(header))))


def study_rows(result: StudyRecord) -> Rows:
    plain, rows = Unit(), []
    for own in result.series:
        slope = "n/a" if own.expected is None else f"{own.slope:z.2f} ± {own.slope_se:.2f}"
        expected = "n/a" if own.expected is None else f"{own.expected:.2f}"
        error = max(own.estimate_se, 1e-6)
        rows.append(
            [
                own.name,
                slope,
                expected,
                plain.number(own.estimate, error),
                plain.number(own.exact, error),
            ]
        )
    return Rows(
        ["Experiment", "Fitted slope", "Theory", "Best estimate", "True value"], rows, (1, 2, 3, 4)
    )


def main_rows(result: Stored, unit: Unit, most: int, differences: bool = True) -> Rows:
    if isinstance(result, RankingRecord):
        return ranking_rows(result, unit, most, differences)
    if isinstance(result, ComparisonRecord):
        return comparison_rows(result, unit)
    assert isinstance(result, StudyRecord)
    return study_rows(result)


def listed(names: list[str], most: int = 6) -> str:
    names = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} others"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def verdict(result: RankingRecord, unit: Unit) -> list[str]:
    """How good the first design is, how much better than the user's own, and what ties with it."""
    best, *others = result.designs
    if best.eig is None:
        return ["The run stopped before any design was estimated."]
    if not best.feasible:
        return ["No design is feasible, so none is recommended."]
    sentences = [
        f"“{best.name}” is expected to give {unit.number(best.eig, best.se)} {unit.name} of"
        f" information about {result.goal} (95% interval {unit.interval(best.interval, best.se)})."
    ]
    own = next((d for d in others if d.origin == "candidate" and d.feasible and d.difference), None)
    if own and own.difference:
        low, high = (None if end is None else -end for end in own.difference.interval[::-1])
        error = (high - low) / 5 if low is not None and high is not None else own.se
        which = "your best candidate" if best.origin == "search" else "your next best candidate"
        measure = " in score, which counts the cost" * bool(result.nats_per_cost)
        sentences.append(
            f"It is ahead of {which}, “{own.name}”, by {unit.number(-own.difference.value, error)}"
            f" {unit.name}{measure} (paired 95% interval {unit.interval((low, high), error)})."
        )
    if tied := [f"“{d.name}”" for d in others if d.tied_with_best]:
        sentences.append(
            f"It is tied with {listed(tied)}: the estimates do not show"
            f" {'that design' if len(tied) == 1 else 'them'} to be worse, so let convenience"
            " decide."
        )
    elif any(d.feasible for d in others):
        sentences.append("Every other feasible design in the ranking is shown to be worse.")
    return sentences


def cautions(result: RankingRecord, most: int = 8) -> list[str]:
    found = [
        "This run was stopped early, so its ranking is partial. Run it again with --resume."
    ] * result.partial
    warnings = [f"{own.name}: {warning}." for own in result.designs for warning in own.warnings]
    more = [f"{len(warnings) - most} more warnings are in ranking.csv."] * (len(warnings) > most)
    return found + warnings[:most] + more
