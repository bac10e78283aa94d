"""Writing results without ever leaving a damaged file, and reading them back."""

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
        raise RunError(
            f"cannot be written: {(error.strerror or str(error)).lower()}", file=str(path)
        ) from None
    finally:
        for own in temporary.values():
            with contextlib.suppress(OSError):
                own.unlink()


def result_files(result: Stored) -> dict[str, bytes]:
    files = {"result.json": (result.model_dump_json(indent=1) + "\n").encode()}
    if isinstance(result, RankingRecord):
        files["ranking.csv"] = ranking_csv(result).encode()
    return files


def _text_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell. The table reader takes it off."""
    return "'" + text if re.match(r"['=+\-@#\t\r]", text) else text


def elements(design: Mapping[str, Any]) -> dict[tuple[str, tuple[int, ...]], Any]:
    """Each design value, by variable and position."""
    arrays = {name: np.array(value, dtype=object) for name, value in design.items()}
    return {
        (name, at): array[at] for name, array in arrays.items() for at in np.ndindex(array.shape)
    }


def ranking_csv(result: RankingRecord) -> str:
    order = {variable.name: position for position, variable in enumerate(result.variables)}
    values = [elements(estimate.design) for estimate in result.designs]
    keys = sorted({key for own in values for key in own}, key=lambda key: (order[key[0]], key[1]))
    fields = [
        "rank",
        "name",
        "origin",
        "eig",
        "se",
        "eig_low",
        "eig_high",
        "score",
        "cost",
        "feasible",
        "tied_with_best",
        "converged",
    ]
    taken = {name.casefold().replace("_", "") for name in order}
    header = [
        f"result {field}" if field.replace("_", "") in taken else field
        for field in [*fields, "warnings"]
    ]
    header[-1:-1] = [f"{name}[{','.join(map(str, at))}]" if at else name for name, at in keys]
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    for estimate, own in zip(result.designs, values, strict=True):
        known = {
            **dict(estimate),
            "eig_low": estimate.interval[0],
            "eig_high": estimate.interval[1],
        }
        cells = [
            *(known[field] for field in fields),
            *map(own.get, keys),
            "; ".join(estimate.warnings),
        ]
        writer.writerow([_text_cell(cell) if isinstance(cell, str) else cell for cell in cells])
    return buffer.getvalue()


def read_result(path: Path) -> Stored:
    file = str(path)
    try:
        with path.open("rb") as source:
            content = source.read(limits.RESULT_BYTES + 1)
        if len(content) > limits.RESULT_BYTES:
            raise InputError(
                f"larger than the limit of {limits.RESULT_BYTES // 10**6} MB", file=file
            )
        stored = json.loads(content)
    except OSError as error:
        raise InputError(
            f"cannot be read: {(error.strerror or str(error)).lower()}", file=file
        ) from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"not valid JSON, so it is damaged or is no result: {error}", file=file
        ) from None
    version = stored.get("format") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise InputError("not a result of boed: it has no format number", "format", file)
    if version > FORMAT:
        raise InputError(
            f"format {version} is newer than the {FORMAT} that this boed reads; upgrade boed",
            "format",
            file,
        )
    try:
        return _KINDS.get(str(stored.get("kind")), RankingRecord).model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"the result is damaged: {first['msg'].lower()}", ".".join(map(str, first["loc"])), file
        ) from None
