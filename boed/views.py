"""Results as Python users hold them: they save, draw and show themselves."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import PrivateAttr

from boed.analysis import analyse
from boed.errors import InputError, suggestion
from boed.evidence.setup import Setup
from boed.execution.runner import Runner
from boed.output.files import read_result, result_files
from boed.output.folder import OutputFolder
from boed.output.wording import Unit
from boed.results import Analysis, ComparisonRecord, Estimate, RankingRecord, Stored, StudyRecord
from boed.sampling import Seed
from boed.scenario.files import input_paths
from boed.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ANALYSIS_SECONDS = 3, 10  # under a clock they get half as long again, within this range
_ANALYSIS_RUNS = 4_000


def _load_matplotlib() -> None:
    """It refuses to load if MPLBACKEND names what is not installed. Reports need no backend."""
    if "matplotlib" not in sys.modules and (backend := os.environ.pop("MPLBACKEND", None)):
        try:
            with suppress(ValueError):
                importlib.import_module("matplotlib").rcParams["backend"] = backend
        finally:
            os.environ["MPLBACKEND"] = backend


def drawn_report(result: Stored, unit: str) -> dict[str, bytes]:
    _load_matplotlib()
    from boed.report.page import report_files

    return report_files(result, Unit(unit))


class _View(Stored):
    """Reports are imported on first use, since matplotlib takes longer to load than most runs."""

    def analysed(self) -> Self:
        return self

    def save(self, folder: str | Path, *, report: bool = True, unit: str = "nats") -> Path:
        """Write `result.json`, any `ranking.csv`, and `report.html` with its figures.

        A file that boed did not write, or that has been edited since, is never replaced.
        """
        output = OutputFolder(Path(folder), input_paths(self.provenance.checksums))
        with output.claimed([*result_files(self), *output.report_names() * report]):
            result = self.analysed() if report else self
            output.write(result_files(result))
            if report:
                output.write(drawn_report(result, unit))
        return Path(folder)

    def plot(self, name: str | None = None, *, unit: str = "nats") -> "Figure":
        """One of the report's figures by name; by default, the main one."""
        _load_matplotlib()
        from boed.report.page import figures

        drawn = figures(self if name is None else self.analysed(), Unit(unit))
        if name is not None and name not in drawn:
            raise InputError(f"no figure is named '{name}'{suggestion(name, drawn)}")
        return drawn[name or next(iter(drawn))].draw()

    def _repr_html_(self) -> str:
        _load_matplotlib()
        from boed.report.page import notebook_table

        return notebook_table(self)


class Ranking(_View, RankingRecord):
    """Also a sequence of its `designs`, the best first."""

    _work: tuple[Setup, Settings] | None = PrivateAttr(None)

    def of(self, setup: Setup, settings: Settings) -> Self:
        self._work = setup, settings
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RankingRecord) and vars(self) == vars(other)

    def __len__(self) -> int:
        return len(self.designs)

    def __getitem__(self, position: int) -> Estimate:
        return self.designs[position]

    def __iter__(self) -> Iterator[Estimate]:  # type: ignore[override]
        return iter(self.designs)

    @property
    def best(self) -> Estimate:
        return self.designs[0]

    def analysed(self) -> Self:
        """With `analysis`: what will be learned, slack and sensitivity. It takes a few seconds."""
        estimated = self.best.feasible and self.best.eig is not None
        if self.analysis or self._work is None or self.partial or not estimated:
            return self
        setup, settings = self._work
        runs_left = settings.max_model_runs and settings.max_model_runs - self.model_runs
        runs_needed = _ANALYSIS_RUNS if setup.slow else 1000 * _ANALYSIS_RUNS
        if runs_left is not None and runs_left < runs_needed:
            note = (
                "The analyses of the first design are left out: --max-model-runs left too little"
                " for them."
            )
            return self.model_copy(update={"analysis": Analysis(notes=[note])})
        least, most = _ANALYSIS_SECONDS
        limits = {
            "max_seconds": settings.max_seconds and min(max(settings.max_seconds / 2, least), most),
            "max_model_runs": runs_left,
            "checkpoint": None,
        }
        with (
            setup.problem.working(),
            Runner(setup.problem, settings.model_copy(update=limits), punctual=True) as runner,
        ):
            analysis = analyse(setup, self.designs, runner, Seed(settings.seed).spawn("analysis"))
        if runner.seconds_left <= 0:
            analysis = _without_unfinished_slack(analysis)
        return self.model_copy(update={"analysis": analysis})


def _without_unfinished_slack(analysis: Analysis) -> Analysis:
    """A setting that there was no time to try would read as one that leaves no slack."""
    rows = [each.changes for each in analysis.slices]
    rows += analysis.surface.changes if analysis.surface else []
    if not any(None in row for row in rows):
        return analysis
    notes = [*analysis.notes, "Slack: left out, because the time ran out."]
    return analysis.model_copy(update={"slices": [], "surface": None, "notes": notes})


class Comparison(_View, ComparisonRecord):
    pass


class Study(_View, StudyRecord):
    pass


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the ranking as far as it had come."""

    def __init__(self, result: Ranking) -> None:
        super().__init__("stopped early; the partial ranking is in .result")
        self.result = result


def load_result(path: str | Path) -> Ranking | Comparison | Study:
    """Read a stored `result.json`."""
    stored = read_result(Path(path))
    view = next(kind for kind in (Ranking, Comparison, Study) if issubclass(kind, type(stored)))
    return view.model_construct(**vars(stored))
