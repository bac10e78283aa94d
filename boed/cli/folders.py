"""Choosing where a run writes, before it starts."""

import contextlib
import glob
import itertools
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from boed.errors import InputError
from boed.output.files import system_cause

CHECKPOINT = "unfinished.sqlite"
_REPORTS = Path("reports")


def _new_folder(stem: str) -> Path:
    base = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    _REPORTS.mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = _REPORTS / (base if attempt == 1 else f"{base}-{attempt}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


@contextlib.contextmanager
def output_folder(out: Path | None, stem: str, resume: bool) -> Iterator[Path]:
    """A folder that is known to be writable. One made for a run that leaves nothing is removed."""
    if out is None and resume:
        stopped = list(_REPORTS.glob(f"{glob.escape(stem)}-[0-9]*/{CHECKPOINT}"))
        if not stopped:
            raise InputError(
                f"no stopped run of '{stem}' is under reports/; name its folder with --out",
                "--resume",
            )
        out = max(stopped, key=lambda path: path.stat().st_mtime).parent
    made = out is None or not out.exists()
    try:
        folder = out or _new_folder(stem)
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        if not resume:
            (folder / CHECKPOINT).unlink(missing_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else system_cause(error)
        file = str(out or _REPORTS)
        raise InputError(f"cannot write to this folder: {cause}", file=file) from None
    try:
        yield folder
    finally:
        if made:
            with contextlib.suppress(OSError):
                folder.rmdir()
