"""Writing results without ever leaving a damaged file, and reading files of limited size."""

import contextlib
import csv
import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from boed import limits
from boed.errors import InputError, RunError
from boed.results import FORMAT, ComparisonRecord, RankingRecord, Stored, StudyRecord

_KINDS: dict[str, type[Stored]] = {
    "ranking": RankingRecord,
    "comparison": ComparisonRecord,
    "study": StudyRecord,
}
_FIELDS = (
    "rank", "name", "origin", "eig", "se", "eig_low", "eig_high", "score", "cost",
    "feasible", "tied_with_best", "converged",
)  # fmt: skip


def system_cause(error: Exception) -> str:
    """The system's words for a failure, without its number or the path."""
    return (getattr(error, "strerror", None) or str(error)).lower()


def read_limited(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe states no size, so what is read is capped as well.
            too_large = os.fstat(file.fileno()).st_size > limit
            content = b"" if too_large else file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read: {system_cause(error)}", file=str(path)) from None
    if too_large or len(content) > limit:
        raise InputError(f"larger than the limit of {limit // 10**6} MB", file=str(path))
    return content


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Every file is written in full before any takes the place of an earlier one."""
    staged = {folder / name: content for name, content in files.items()}
    temporary = {path: path.with_name(f".{path.name}.{os.getpid()}.tmp") for path in staged}
    path = folder
    try:
        for path, content in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary[path].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path in staged:
            temporary[path].replace(path)
    except OSError as error:
        raise RunError(f"cannot be written: {system_cause(error)}", file=str(path)) from None
    finally:
        for leftover in temporary.values():
            with contextlib.suppress(OSError):
                leftover.unlink()


def result_files(result: Stored) -> dict[str, bytes]:
    files = {"result.json": (result.model_dump_json(indent=1) + "\n").encode()}
    if isinstance(result, RankingRecord):
        files["ranking.csv"] = ranking_csv(result).encode()
    return files


def _text_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell. The table reader takes it off."""
    return "'" + text if re.match(r"['=+\-@#\t\r]", text) else text


def _elements(design: Mapping[str, Any]) -> dict[tuple[str, tuple[int, ...]], Any]:
    """Each design value, by variable and position."""
    arrays = {name: np.array(value, dtype=object) for name, value in design.items()}
    return {
        (name, at): array[at] for name, array in arrays.items() for at in np.ndindex(array.shape)
    }


def ranking_csv(result: RankingRecord) -> str:
    order = {variable.name: position for position, variable in enumerate(result.variables)}
    designs = [_elements(estimate.design) for estimate in result.designs]
    keys = sorted(set().union(*designs), key=lambda key: (order[key[0]], key[1]))
    taken = {name.casefold().replace("_", "") for name in order}

    def heading(field: str) -> str:
        """Distinct from every design variable, so that the file can be read as candidates."""
        return f"result {field}" if field.replace("_", "") in taken else field

    labels = [f"{name}[{','.join(map(str, at))}]" if at else name for name, at in keys]
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow([*map(heading, _FIELDS), *labels, heading("warnings")])
    for estimate, design in zip(result.designs, designs, strict=True):
        low, high = estimate.interval
        fields = dict(estimate, eig_low=low, eig_high=high)
        cells = [*map(fields.get, _FIELDS), *map(design.get, keys), "; ".join(estimate.warnings)]
        writer.writerow([_text_cell(cell) if isinstance(cell, str) else cell for cell in cells])
    return buffer.getvalue()


def read_result(path: Path) -> Stored:
    file, content = str(path), read_limited(path, limits.RESULT_BYTES)
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"not valid JSON, so it is damaged or is no result: {error}", file=file
        ) from None
    version = stored.get("format") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise InputError("not a result of boed: it has no format number", "format", file)
    if version > FORMAT:
        cause = f"format {version} is newer than the {FORMAT} that this boed reads; upgrade boed"
        raise InputError(cause, "format", file)
    try:
        return _KINDS.get(str(stored.get("kind")), RankingRecord).model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"the result is damaged: {first['msg'].lower()}", key, file) from None
