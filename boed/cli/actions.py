"""What each command does, and how its failures become messages and exit statuses."""

import dataclasses
import json
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import boed
from boed import bundled
from boed.analysis.inspection import check_problem
from boed.cli import supervision
from boed.cli.folders import CHECKPOINT, run_folder
from boed.cli.terminal import progress_bars, say, show_inspection, show_result, show_rows
from boed.errors import BoedError, InputError
from boed.execution.watchdog import watching
from boed.output.files import read_result, result_files
from boed.output.folder import RANKING, REPORT, RESULT, OutputFolder
from boed.output.wording import Rows, Unit
from boed.scenario.files import input_paths
from boed.settings import Settings
from boed.views import drawn_report

_EARLIER = "result.earlier.json"
_FIRST_WORD_SECONDS, _MOST_SILENT_SECONDS = 2, 15


def carry_out(command: str, arguments: dict[str, Any]) -> int:
    actions: dict[str, Callable[..., None]] = {
        "report": _report,
        "check": _check,
        "example": _example,
        "schema": _schema,
    }
    try:
        if command not in actions:
            return _compute(command, **arguments)
        actions[command](**arguments)
        return 0
    except BoedError as error:
        if error.key in Settings.model_fields:
            error.key, error.file = "--" + str(error.key).replace("_", "-"), None
        say(f"Error: {error}", "red", error=True)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        say("Stopped.", error=True)
    except SystemExit as leaving:
        say(f"Error: the scenario's own Python code called exit({leaving.code}).", "red", True)
    except MemoryError:
        say("Error: the machine ran out of memory; try fewer --workers.", "red", error=True)
    except OSError as error:
        say(f"Error: {error}", "red", error=True)
    return 1


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


@contextmanager
def _quiet_stdout() -> Iterator[None]:
    """Send whatever plug-ins and their workers print to standard error."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _compute(
    command: str,
    out: Path | None,
    no_report: bool,
    json: bool,
    scenario: Path | None = None,
    candidates: Path | None = None,
    data: Path | None = None,
    resume: bool = False,
    unit: str = "nats",
    **options: Any,
) -> int:
    stopped = False
    with _quiet_stdout(), progress_bars() as progress:
        settings = Settings.of(**{k: value for k, value in options.items() if k != "design"})
        with _watched(settings):
            problems = [boed.load(scenario, data=data, candidates=candidates)] if scenario else []
        inputs = [path for problem in problems for path in input_paths(problem.source.checksums)]
        stem = scenario.stem + "-compare" * (command == "compare") if scenario else command
        names = [RESULT, RANKING, _EARLIER] if command in ("run", "rank") else [RESULT]
        may_hang = any(problem.runs_user_code for problem in problems)
        with run_folder(out, stem, resume, names, not no_report, inputs) as folder:
            function = getattr(boed, "search" if command == "run" else command)
            checkpoint = folder.path / CHECKPOINT
            try:
                with _watched(settings, may_hang):
                    result = function(
                        *problems, **options, checkpoint=checkpoint, progress=progress
                    )
            except boed.Interrupted as interruption:
                result, stopped = interruption.result, True
                _set_aside(folder)
            # First, so that nothing after it can lose the numbers.
            folder.write(result_files(result))
            folder.remove(folder.report_names())  # they describe another result
            if not stopped:
                checkpoint.unlink(missing_ok=True)
            if not no_report:
                with _watched(settings, may_hang):
                    result = result.analysed()
                folder.write(result_files(result))
                folder.write(drawn_report(result, unit))
    if json:
        _print_json(result.model_dump(mode="json"))
    else:
        show_result(result, Unit(unit))
        say(f"Wrote {folder.shown / (RESULT if no_report else REPORT)}")
    return int(stopped)


def _watched(settings: Settings, may_hang: bool = True) -> AbstractContextManager[None]:
    seconds = settings.max_seconds if may_hang else None
    return watching(time.time() + (seconds or math.inf), supervision.note)


def _set_aside(folder: OutputFolder) -> None:
    """A partial result must not take the place of a whole one."""
    with suppress(InputError):
        if not getattr(read_result(folder.path / RESULT), "partial", False):
            folder.write({_EARLIER: (folder.path / RESULT).read_bytes()})


def _report(result: Path, out: Path | None, unit: str) -> None:
    path = result / RESULT if result.is_dir() else result
    stored, folder = read_result(path), OutputFolder(out or path.parent, [path])
    try:
        files = drawn_report(stored, unit)
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise InputError(
            f"the result is damaged: its parts do not fit together ({error})", file=str(path)
        ) from None
    with folder.claimed(files):
        folder.write(files)
    say(f"Wrote {folder.shown / REPORT}")


@contextmanager
def _narrated(first: str) -> Iterator[Callable[[str], None]]:
    """Once work has taken a while, say now and then which stage it is at."""
    stages, done, start = deque([first], maxlen=1), threading.Event(), time.time()

    def narrate() -> None:
        pause = _FIRST_WORD_SECONDS
        while not done.wait(pause):
            say(f"{stages[0]} ({time.time() - start:.0f} s so far).", error=True)
            pause = min(2 * pause, _MOST_SILENT_SECONDS)

    (narrator := threading.Thread(target=narrate, daemon=True)).start()
    try:
        yield stages.append
    finally:
        done.set()
        narrator.join()


def _check(
    scenario: Path,
    design: str | None,
    max_seconds: float | None,
    candidates: Path | None,
    data: Path | None,
    json: bool,
) -> None:
    settings = Settings.of(max_seconds=max_seconds)
    with _quiet_stdout(), _narrated("Loading the scenario") as tell, _watched(settings):
        problem = boed.load(scenario, data=data, candidates=candidates)
        found = check_problem(problem, design, max_seconds, tell)
    if json:
        _print_json(dataclasses.asdict(found))
    else:
        show_inspection(found)
    for part in found.unchecked:
        say(f"Warning: not checked, for want of time: {part}. Raise --max-seconds.", "yellow", True)


def _example(name: str | None) -> None:
    if name is None:
        show_rows(Rows(["Name", "Title"], list(map(list, bundled.bundled_titles().items()))))
        say("Copy one here with: boed example NAME")
        return
    copies = bundled.copy_example(name, Path())
    data = "".join(f" --data {path}" for path in copies if path.name.endswith(".data.csv"))
    say(f"Wrote {', '.join(map(str, copies))}. Try: boed run {copies[0]}{data}")


def _schema() -> None:
    from boed.scenario.schema import Scenario

    _print_json(Scenario.model_json_schema())
