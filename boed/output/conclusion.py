"""What a ranking shows and what it does not, in sentences."""

import math
import re
from dataclasses import dataclass

from boed.output.wording import Unit, error_of, figure, listed
from boed.results import STOPPED, Estimate, RankingRecord, unsettled

_MOST_WARNINGS = 8
_MEASURED = re.compile(r"(\d[\d.]*(?:e[+-]\d+)?)(?= nats| simulated)")  # differs between designs


@dataclass(frozen=True)
class Conclusion:
    """The first sentence of an undecided one says so. No warning repeats a sentence."""

    sentences: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class _Cause:
    """A warning that some designs share."""

    designs: list[Estimate]
    finding: str
    remedy: str


def _names(designs: list[Estimate]) -> str:
    return listed([f"“{design.name}”" for design in designs])


def _merged(warnings: list[str]) -> str:
    """Warnings that differ only in what was measured, as one that gives the range."""
    parts = [_MEASURED.split(warning) for warning in warnings]
    merged = parts[0]
    for k in range(1, len(merged), 2):
        values = [float(each[k]) for each in parts]
        merged[k] = " to ".join(map(figure, sorted({min(values), max(values)})))
    return "".join(merged)


def _causes(result: RankingRecord) -> list[_Cause]:
    groups: dict[str, list[tuple[Estimate, str]]] = {}
    for design in result.designs:
        for warning in design.warnings:
            groups.setdefault(_MEASURED.sub("", warning), []).append((design, warning))
    if result.partial:
        groups[STOPPED] = [(design, STOPPED) for design in result.designs]
    causes = []
    for group in groups.values():
        designs, text = [design for design, _ in group], _merged([text for _, text in group])
        finding, _, remedy = text.partition("; ")
        if text.startswith("infeasible"):
            finding, remedy = f"{_names(designs)}: {text}", ""
        elif len(designs) < len(result.designs):
            finding = f"for {_names(designs)}, {finding}"
        causes.append(_Cause(designs, finding[0].upper() + finding[1:], remedy))
    return causes


def _worth(design: Estimate, result: RankingRecord, unit: Unit) -> str:
    return (
        f"is expected to give {unit.estimate(design, design.eig)} {unit.name} of information about"
        f" {result.goal} (95% interval {unit.interval(design.interval, design.se)})."
    )


def _lead(result: RankingRecord, rival: Estimate, unit: Unit) -> str:
    assert rival.difference is not None
    low, high = (None if end is None else -end for end in rival.difference.interval[::-1])
    first, error = (
        result.designs[0],
        rival.se if low is None or high is None else error_of(low, high),
    )
    lead = unit.number(-rival.difference.value, error)
    if low is not None and (first.qualifier or rival.qualifier):
        lead = f"at least {unit.end(low, error, math.floor)}"
    which = "best" if first.origin == "search" else "next best"
    measure = " in score, which counts the cost" if result.nats_per_cost else ""
    return (
        f"It is ahead of your {which} candidate, “{rival.name}”, by {lead} {unit.name}{measure}"
        f" (paired 95% interval {unit.interval((low, high), error)})."
    )


def _decided(result: RankingRecord, unit: Unit) -> list[str]:
    first, *others = (design for design in result.designs if design.feasible)
    sentences = [f"“{first.name}” {_worth(first, result, unit)}"]
    rival = next((design for design in others if design.origin == "candidate"), None)
    if rival and not rival.tied_with_best:
        sentences.append(_lead(result, rival, unit))
    if tied := [design for design in others if design.tied_with_best]:
        ends = (end or 0 for d in tied if d.difference for end in d.difference.interval)
        reach = max(map(abs, ends))
        most = unit.end(reach, reach / 5, math.ceil)
        sentences.append(
            f"It is tied with {_names(tied)}: any difference is within {most} {unit.name}, so let"
            " convenience decide."
        )
    elif others:
        sentences.append("Every other feasible design in the ranking is shown to be worse.")
    else:
        sentences.append("It is the only feasible design in the ranking.")
    return sentences


def _undecided(result: RankingRecord, causes: list[_Cause], unit: Unit) -> list[str]:
    first, rivals = result.designs[0], unsettled(result.designs, result.tolerance)
    if not first.feasible:
        return [
            "Undecided: no design is feasible.",
            "To decide it, add a design that keeps the bounds and constraints, or relax them.",
        ]
    if first.eig is None:
        opening = "no feasible design was estimated"
    elif rivals[0] is first:
        opening = f"“{first.name}” is the only feasible design, and its EIG is not well known"
    else:
        opening = f"the estimates do not show how “{first.name}” compares with {_names(rivals)}"
    remedies = dict.fromkeys(cause.remedy for cause in causes)
    remedy = "; and ".join(remedies) or "rank these designs again by themselves"
    sentences = [f"Undecided: {opening}.", *(f"{cause.finding}." for cause in causes)]
    sentences.append(f"To decide it, {remedy}.")
    if first.eig is not None:
        sentences.append(f"“{first.name}”, listed first, {_worth(first, result, unit)}")
    return sentences


def _search_warnings(result: RankingRecord) -> list[str]:
    if not result.search or not (limit := result.search.cut_short):
        return []
    option = "Ctrl-C" if limit == "interrupt" else f"--{limit.replace('_', '-')}"
    remedy = "" if limit == "interrupt" else "; raise or remove that limit"
    return [f"The search was cut short by {option}, so it may have missed a better design{remedy}."]


def conclusion(result: RankingRecord, unit: Unit) -> Conclusion:
    causes = _causes(result)
    if result.verdict == "undecided":
        in_doubt = {1, *(design.rank for design in unsettled(result.designs, result.tolerance))}
        blocking = [
            cause
            for cause in causes
            if cause.remedy and any(d.feasible and d.rank in in_doubt for d in cause.designs)
        ]
        sentences = _undecided(result, blocking, unit)
        causes = [cause for cause in causes if not any(cause is told for told in blocking)]
    else:
        sentences = _decided(result, unit)
    if error := result.designs[0].prior_error:
        size = f"{figure(error * unit.scale, 1)} {unit.name}"
        sentences.append(
            f"Other draws of the same prior would move the first design's EIG by about {size},"
            " which the intervals leave out; only more rows reduce that."
        )
    causes.sort(key=lambda cause: not cause.remedy)
    warnings = ["; ".join(filter(None, (cause.finding, cause.remedy))) + "." for cause in causes]
    if len(warnings) > _MOST_WARNINGS:
        more = len(warnings) - _MOST_WARNINGS
        warnings[_MOST_WARNINGS:] = [f"{more} more warnings are in ranking.csv."]
    return Conclusion(sentences, _search_warnings(result) + warnings)
