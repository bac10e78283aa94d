"""A part of a report, and the one part that every report has."""

from dataclasses import dataclass, field

from boed.output.wording import Rows, figure
from boed.results import Stored


@dataclass(frozen=True)
class Section:
    """`key` ties it to its figures. `folded` tables and texts open on a click."""

    key: str
    title: str
    paragraphs: list[str] = field(default_factory=list)
    tables: list[Rows] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    folded: dict[str, Rows | str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def to_repeat(result: Stored) -> Section:
    provenance = result.provenance
    facts = {
        "Scenario": provenance.file,
        "Options": ", ".join(f"{name} = {value}" for name, value in provenance.options.items()),
        "Versions": ", ".join(f"{name} {version}" for name, version in provenance.versions.items()),
        "Time": f"{figure(result.seconds, 2)} s",
        **{f"SHA-256 of {name}": digest for name, digest in provenance.checksums.items()},
    }
    table = Rows([], [[name, value] for name, value in facts.items() if value])
    folded: dict[str, Rows | str] = {}
    if provenance.scenario:
        folded["The scenario"] = provenance.scenario
    return Section("repeat", "To repeat this run", tables=[table], folded=folded)
