"""Progress bars and tables. Users' text is never read as markup or as terminal codes."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from boed.analysis.inspection import Inspection
from boed.output import wording
from boed.output.conclusion import conclusion
from boed.output.wording import Rows, Unit
from boed.results import ComparisonRecord, RankingRecord, Stored
from boed.settings import Progress

_MOST_ROWS = 25
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> Text:
    return Text(_CONTROLS.sub("\N{REPLACEMENT CHARACTER}", text))


def say(text: str, style: str = "", error: bool = False) -> None:
    Console(stderr=error).print(plain(text), style=style, soft_wrap=True)


def show_rows(rows: Rows) -> None:
    columns = (
        Column(
            plain(name),
            justify="right" if k in rows.numeric else "left",
            no_wrap=k in rows.numeric,
            overflow="fold",
        )
        for k, name in enumerate(rows.header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows.rows:
        table.add_row(*map(plain, row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def _show_table(result: Stored, unit: Unit) -> None:
    show_rows(wording.main_rows(result, unit, _MOST_ROWS, differences=Console().width >= 100))


def _show_ranking(result: RankingRecord, unit: Unit) -> None:
    found, first = conclusion(result, unit), result.designs[0]
    decided = result.verdict != "undecided"
    for position, sentence in enumerate([] if decided else found.sentences):
        say(sentence, "" if position else "bold yellow")
    _show_table(result, unit)
    if len(result.designs) > _MOST_ROWS:
        say(f"{len(result.designs) - _MOST_ROWS:,} more designs are in ranking.csv.")
    settings = wording.clipped(wording.design_text(first.design, 6), 1000)
    if decided:
        say(f"Best: {settings}", "bold")
        for sentence in found.sentences:
            say(sentence)
    elif first.origin == "search":
        say(f"“{first.name}” is: {settings}")
    for warning in found.warnings:
        say(f"Warning: {warning}", "yellow")


def show_result(result: Stored, unit: Unit) -> None:
    say(result.title, "bold")
    if isinstance(result, RankingRecord):
        _show_ranking(result, unit)
    else:
        _show_table(result, unit)
    if isinstance(result, ComparisonRecord):
        reference = result.reference
        say(
            f"Reference: {unit.estimate(reference, reference.eig)} {unit.name}"
            f" ({unit.interval(reference.interval, reference.se)})."
        )
        for skipped in result.skipped:
            say(f"{skipped.name} does not apply: {skipped.reason}.")
        say(result.recommendation, "bold")


def show_inspection(found: Inspection) -> None:
    say(found.title, "bold")
    say(f"Values at the design “{found.design_name}”, over draws and elements:")
    rows = []
    for value in found.values:
        shape = str(list(value.shape)) if value.shape else "one"
        quantiles = map(wording.figure, value.quantiles) if value.quantiles else [""] * 3
        rows.append([value.name, value.role, shape, *quantiles])
    show_rows(Rows(["Name", "Role", "Shape", "5%", "Median", "95%"], rows, (3, 4, 5)))
    say(f"One experiment takes {found.readings:,} reading{'s' * (found.readings != 1)}.")
    if found.data_rows:
        say(f"The parameters are shown given {found.data_rows:,} rows of data.")
    if found.seconds_per_run:
        say(f"One model run takes {wording.figure(1000 * found.seconds_per_run, 2)} ms.")
    if found.likelihood_checked:
        say("The likelihood's log_prob agrees with its simulate.")
    for name, breaks in list(found.infeasible.items())[:20]:
        say(f"Warning: the candidate {name} is infeasible: {'; '.join(breaks)}.", "yellow")
    say("No fault was found so far." if found.unchecked else "The scenario is valid.", "green")


@contextmanager
def progress_bars() -> Iterator[Callable[[Progress], None]]:
    """On standard error, and only on a terminal; notes are printed anywhere."""
    console = Console(stderr=True)
    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    bars = progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )
    task = bars.add_task("Starting", total=None)

    def update(now: Progress) -> None:
        if now.total is None:
            console.print(plain(now.stage), soft_wrap=True)
        else:
            done = min(now.done, now.total - 1e-6)  # a finished bar would stop its clock
            bars.update(task, description=now.stage, completed=done, total=now.total)

    with bars if console.is_terminal else nullcontext():
        yield update
