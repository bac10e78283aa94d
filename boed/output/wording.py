"""Numbers rounded to their errors, and results as plain rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from boed.errors import InputError
from boed.results import ComparisonRecord, Difference, Estimate, RankingRecord, Stored, StudyRecord


def error_of(low: float | None, high: float | None) -> float | None:
    """Roughly the standard error behind a 95% interval, to decide how many digits to show."""
    return None if low is None or high is None else (high - low) / 5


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
        if not error:
            return 3
        places = -math.floor(math.log10(error * self.scale) - 0.45)
        return min(max(places, 0), 6)

    def number(self, value: float | None, error: float | None, sign: str = "") -> str:
        return "n/a" if value is None else f"{value * self.scale:{sign}z.{self.places(error)}f}"

    def end(
        self, value: float, error: float | None, outward: Callable[[float], int], sign: str = ""
    ) -> str:
        """Rounded outwards, so that it never claims more than was measured."""
        factor = 10 ** self.places(error) * self.scale
        return self.number(outward(round(value * factor, 6)) / factor, error, sign)

    def interval(
        self, ends: tuple[float | None, float | None], error: float | None = None, sign: str = ""
    ) -> str:
        low, high = ends
        error = error_of(low, high) if error is None else error

        def shown(end: float, outward: Callable[[float], int]) -> str:
            return self.end(end, error, outward, sign)

        if low is None:
            return "not bounded" if high is None else f"{shown(high, math.ceil)} or less"
        if high is None:
            return f"{shown(low, math.floor)} or more"
        return f"{shown(low, math.floor)} to {shown(high, math.ceil)}"

    def estimate(self, estimate: Estimate, value: float | None) -> str:
        """Its EIG or its score. One that is only a bound is given with its sampling error."""
        qualifier, (low, high) = estimate.qualifier, estimate.interval
        if value is None or estimate.eig is None or qualifier in ("", "perhaps"):
            return f"{qualifier} {self.number(value, estimate.se)}".lstrip()
        end, outward = (low, math.floor) if qualifier == "at least" else (high, math.ceil)
        if end is None:
            return "not bounded"
        return f"{qualifier} {self.end(value + (end - estimate.eig), estimate.se, outward)}"

    def difference(self, difference: Difference, measured: bool = True) -> str:
        """Unless it was `measured` between two estimates of the EIG itself, only its interval."""
        error = error_of(*difference.interval)
        if not measured:
            return self.interval(difference.interval, error, "+")
        value = self.number(difference.value, error, "+")
        return f"{value} ({self.interval(difference.interval, error, '+')})"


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


def remarks(estimate: Estimate, decided: bool) -> str:
    flags = {
        "infeasible": not estimate.feasible,
        "tied" if decided else "not shown worse": estimate.tied_with_best and estimate.rank > 1,
        "not converged": not estimate.converged,
    }
    return ", ".join(flag for flag, raised in flags.items() if raised)


def ranking_rows(result: RankingRecord, unit: Unit, most: int, differences: bool = True) -> Rows:
    """Columns that would be empty are left out."""
    first, decided = result.designs[0], result.verdict != "undecided"

    def cells(design: Estimate) -> dict[str, str]:
        difference = design.difference if differences else None
        measured = not (design.qualifier or first.qualifier)
        return {
            "#": str(design.rank),
            "Design": design.name,
            f"EIG ({unit.name})": unit.estimate(design, design.eig),
            "95% interval": unit.interval(design.interval, design.se),
            "Cost": "" if design.cost is None else figure(design.cost, 6),
            "Score": unit.estimate(design, design.score) if result.nats_per_cost else "",
            "Against the first": unit.difference(difference, measured) if difference else "",
            "Notes": remarks(design, decided),
        }

    rows = [cells(design) for design in result.designs[:most]]
    header = [name for name in rows[0] if any(row[name] for row in rows)] if rows else []
    numeric = tuple(k for k, name in enumerate(header) if name not in ("Design", "Notes"))
    return Rows(header, [[row[name] for name in header] for row in rows], numeric)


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
    for entry in result.estimators:
        error = max(entry.spread, 1e-5)
        numbers = [
            unit.number(entry.eig, error),
            unit.number(entry.bias, error, "+"),
            unit.number(entry.spread, error),
            unit.number(entry.rmse, error),
        ]
        coverage = (
            "no interval"
            if entry.coverage is None
            else f"{round(entry.coverage * entry.repeats)} of {entry.repeats}"
        )
        rows.append(
            [entry.name, *numbers, coverage, figure(entry.seconds, 2), f"{entry.model_runs:,}"]
        )
    return Rows(header, rows, tuple(range(1, len(header))))


def study_rows(result: StudyRecord) -> Rows:
    header = ["Experiment", "Fitted slope", "Theory", "Best estimate", "True value"]
    rows = []
    for series in result.series:
        slopes = ["n/a", "n/a"]
        if series.expected is not None:
            slopes = [f"{series.slope:z.2f} ± {series.slope_se:.2f}", f"{series.expected:.2f}"]
        error = max(series.estimate_se, 1e-6)
        values = [Unit().number(value, error) for value in (series.estimate, series.exact)]
        rows.append([series.name, *slopes, *values])
    return Rows(header, rows, (1, 2, 3, 4))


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
