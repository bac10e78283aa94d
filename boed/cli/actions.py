"""What each command does, and how its failures become messages and exit statuses."""

import dataclasses
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import boed
from boed import bundled
from boed.cli.folders import CHECKPOINT, output_folder
from boed.cli.terminal import progress_bars, say, show_inspection, show_result, show_rows
from boed.errors import BoedError, InputError
from boed.output.files import read_result, write_files
from boed.output.wording import Rows, Unit
from boed.settings import Settings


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
        Settings.of(**{name: value for name, value in options.items() if name != "design"})
        problems = [boed.load(scenario, data=data, candidates=candidates)] if scenario else []
        stem = scenario.stem + "-compare" * (command == "compare") if scenario else command
        with output_folder(out, stem, resume) as folder:
            function = getattr(boed, "search" if command == "run" else command)
            try:
                result = function(
                    *problems, **options, checkpoint=folder / CHECKPOINT, progress=progress
                )
            except boed.Interrupted as interruption:
                result, stopped = interruption.result, True
                _set_aside(folder / "result.json")
            # First, so that nothing after it can lose the numbers.
            result.save(folder, report=False)
            _clear_report(folder)
            if not stopped:
                (folder / CHECKPOINT).unlink(missing_ok=True)
            if not no_report:
                result = result.analysed()
                result.save(folder, unit=unit)
    if json:
        _print_json(result.model_dump(mode="json"))
    else:
        show_result(result, Unit(unit))
        say(f"Wrote {folder / ('result.json' if no_report else 'report.html')}")
    return int(stopped)


def _set_aside(path: Path) -> None:
    """A partial result must not take the place of a whole one."""
    with suppress(BoedError):
        if not getattr(read_result(path), "partial", False):
            shutil.copyfile(path, path.with_name("result.earlier.json"))


def _clear_report(folder: Path) -> None:
    """Remove an earlier report and the figures that it names, which describe another result."""
    with suppress(FileNotFoundError):
        page = folder / "report.html"
        text = page.read_text("utf-8", "replace")
        if 'name="generator" content="boed"' in text:
            for name in re.findall(r'<figure id="figure-([\w-]+)"', text):
                for suffix in ("svg", "pdf"):
                    (folder / "figures" / f"{name}.{suffix}").unlink(missing_ok=True)
            page.unlink()


def _report(result: Path, out: Path | None, unit: str) -> None:
    from boed.report.page import report_files

    path = result / "result.json" if result.is_dir() else result
    stored = read_result(path)
    try:
        files = report_files(stored, Unit(unit))
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise InputError(
            f"the result is damaged: its parts do not fit together ({error})", file=str(path)
        ) from None
    with output_folder(out or path.parent, "", resume=True) as folder:
        write_files(folder, files)
    say(f"Wrote {folder / 'report.html'}")


def _check(
    scenario: Path, design: str | None, candidates: Path | None, data: Path | None, json: bool
) -> None:
    with _quiet_stdout():
        found = boed.check(boed.load(scenario, data=data, candidates=candidates), design)
    if json:
        _print_json(dataclasses.asdict(found))
    else:
        show_inspection(found)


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
