"""Choosing where a run writes, before it starts."""

import contextlib
import glob
import itertools
import os
from collections.abc import Collection, Iterator
from datetime import datetime
from pathlib import Path

from boed.errors import InputError
from boed.execution.checkpoint import is_checkpoint
from boed.output.files import system_cause
from boed.output.folder import OutputFolder

CHECKPOINT = "unfinished.sqlite"
_REPORTS = Path("reports")


def _new_folder(stem: str) -> Path:
    base = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    try:
        _REPORTS.mkdir(exist_ok=True)
        for attempt in itertools.count(1):
            folder = _REPORTS / (base if attempt == 1 else f"{base}-{attempt}")
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else system_cause(error)
        raise InputError(f"cannot write to this folder: {cause}", file=str(_REPORTS)) from None
    return folder


def _last_stopped(stem: str) -> Path:
    stopped = list(_REPORTS.glob(f"{glob.escape(stem)}-[0-9]*/{CHECKPOINT}"))
    if not stopped:
        raise InputError(
            f"no stopped run of '{stem}' is under reports/; name its folder with --out", "--resume"
        )
    return max(stopped, key=lambda path: path.stat().st_mtime).parent


@contextlib.contextmanager
def run_folder(
    out: Path | None,
    stem: str,
    resume: bool,
    names: list[str],
    report: bool,
    inputs: Collection[Path],
) -> Iterator[OutputFolder]:
    """The run's own, for these files and any report. One made for nothing is removed."""
    folder = OutputFolder(out or (_last_stopped if resume else _new_folder)(stem), inputs)
    checkpoint = folder.path / CHECKPOINT
    try:
        with folder.claimed(names + folder.report_names() * report):
            if os.path.lexists(checkpoint) and not is_checkpoint(checkpoint):
                raise folder.refusal(CHECKPOINT, "boed did not write this file")
            if not resume:
                checkpoint.unlink(missing_ok=True)
            yield folder
    finally:
        if out is None:
            folder.remove_if_empty()
