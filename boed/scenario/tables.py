"""The one reader of tables, as spreadsheets, R and people write them.

The caller says which columns it hopes for. The header is the row that names the most of them,
under whichever separator finds the most, so titles and notes above it need no guessing.
"""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from boed import limits
from boed.arrays import Array
from boed.errors import InputError, located, suggestion
from boed.scenario.files import Folder

_SEPARATORS = ";\t,| "  # in a tie the earlier wins, so a lone column keeps its decimal commas
_ROWS_ABOVE_HEADER = 100
_MISSING = {"", "na", "n/a", "nan", "#n/a", "null", "none", "."}
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_ELEMENT = re.compile(r"(.+?)((?:\[\d+(?:[,;]\d+)*\])+|(?:\.\d+)+\.)")  # t[0], t[0,1], R's t.0.
_SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z/0]+[!?]|#[Nn]/?[A-Za-z]")
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ",."}
_SPACED = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(?!\d))")


@dataclass(frozen=True)
class Column:
    position: int
    element: tuple[int, ...]


def _folded(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


class _Names:
    """Header cells to the names hoped for: as written first, then ignoring case and spaces."""

    def __init__(self, names: Collection[str], arrays: Collection[str]) -> None:
        self.names, self.arrays = names, arrays
        self.alike: dict[str, list[str]] = {}
        for name in names:
            self.alike.setdefault(_folded(name), []).append(name)

    def match(self, cell: str) -> tuple[str, tuple[int, ...]] | None:
        cell = cell.strip().lstrip("#").strip()
        if cell not in self.names:
            cell = re.sub(r"(?<=\S)\s*\([^()]*\)$", "", cell)  # a unit
        indexed = None if cell in self.names else _ELEMENT.fullmatch(re.sub(r"\s", "", cell))
        base = indexed[1] if indexed else cell
        element = tuple(map(int, re.findall(r"\d{1,9}", indexed[2]))) if indexed else ()
        options = self.alike.get(_folded(base), [])
        if len(options) > 1 and (indexed or base not in options):  # T and t[0], in one case
            options = [
                name for name in options if (name in self.arrays) == bool(indexed)
            ] or options
        options = [base] if base in options else options
        return (options[0], element) if len(options) == 1 else None

    def columns(self, header: list[str]) -> dict[str, list[Column]]:
        matches = {
            position: found for position, cell in enumerate(header) if (found := self.match(cell))
        }
        indexed = {name for name, element in matches.values() if element}
        columns: dict[str, list[Column]] = {}
        seen = set()
        for position, (name, element) in matches.items():
            if name in indexed and not element:  # t beside t[0] is T, in another case
                name = next((n for n in self.alike[_folded(name)] if n not in indexed), name)
            if (name, element) in seen:
                raise InputError(f"two columns are named '{header[position].strip()}'")
            seen.add((name, element))
            columns.setdefault(name, []).append(Column(position, element))
        return columns


@dataclass(frozen=True, eq=False)
class Table:
    file: str
    separator: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    columns: Mapping[str, list[Column]]

    def error(self, cause: str, row: int | None = None, column: Column | None = None) -> InputError:
        places = [] if row is None else [f"line {self.lines[row]}"]
        places += [f"column '{self.header[column.position].strip()}'"] if column else []
        return InputError(cause, ", ".join(places) or None, self.file)

    @property
    def unmatched(self) -> list[str]:
        matched = {column.position for columns in self.columns.values() for column in columns}
        return [
            cell.strip() for k, cell in enumerate(self.header) if k not in matched and cell.strip()
        ]

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise self.error(f"no column '{name}'{suggestion(name, self.unmatched)}")
        return self.columns[name][0]

    def texts(self, column: Column) -> list[str]:
        return [row[column.position].strip() for row in self.rows]

    def numbers(self, column: Column, cells: list[str] | None = None) -> Array:
        """A column's numbers, NaN where missing. `cells` stands in for its text."""
        numbers = np.empty(len(self.rows))
        for row, cell in enumerate(cells or self.texts(column)):
            try:
                numbers[row] = self._number(cell)
            except InputError as error:
                raise self.error(error.cause, row, column) from None
        return numbers

    def complete(self, column: Column) -> Array:
        numbers = self.numbers(column)
        for row in np.flatnonzero(np.isnan(numbers)):
            raise self.error("a value is missing", int(row), column)
        return numbers

    def _number(self, cell: str) -> float:
        if cell.casefold() in _MISSING:
            return np.nan
        text = cell
        if (
            "," in text
            or not text.isascii()
            or " " in text
            or "'" in text
            or self._decimal_marks != {"."}
        ):
            text = self._with_point(_SPACED.sub("", text).replace("−", "-"))
        try:
            number = (
                float(text[:-1]) / 100
                if text.endswith("%")
                else float(_TRUTH.get(text.casefold(), text))
            )
        except ValueError:
            number = np.nan
        if not np.isfinite(number) or "_" in text:
            raise InputError(f"{cell[:40]!r} is not a number")
        return number

    def _with_point(self, text: str) -> str:
        marks = [mark for mark in ",." if mark in text]
        if len(marks) == 2:
            grouping, decimal = sorted(marks, key=text.rindex)
            whole, _, fraction = text.rpartition(decimal)
            return (
                f"{whole.replace(grouping, '')}.{fraction}"
                if _GROUPED[grouping].fullmatch(whole)
                else text
            )
        if marks and _GROUPED[mark := marks[0]].fullmatch(text):
            if text.count(mark) > 1:
                return text.replace(mark, "")
            usual = {"." if self.separator != ";" or mark == "." else ","}
            if (self._decimal_marks or usual) != {mark} and (
                mark == "," or "." not in self._decimal_marks
            ):
                raise InputError(
                    f"{text!r} is ambiguous: is '{mark}' a decimal mark or a thousands separator?"
                    " Save the numbers without thousands separators, with one decimal mark"
                )
        return text.replace(",", ".")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that some cell shows to be decimal ones."""
        marks = set()
        for row in self.rows[:2000]:
            for cell in (row[c.position].strip(" <>=") for cs in self.columns.values() for c in cs):
                found = re.fullmatch(r"[-+−]?[\d.,]*([.,])\d+(?:[eE][-+]?\d+)?", cell)
                if found and not _GROUPED[found[1]].fullmatch(cell):
                    marks.add(found[1])
        return marks


def read_table(
    folder: Folder, name: str | Path, hoped_for: Collection[str], arrays: Collection[str] = ()
) -> Table:
    """`arrays` are those of the names hoped for that may have a column for each element."""
    text, file = folder.read_text(name, limits.TABLE_BYTES), str(folder.locate(name))
    names = _Names(hoped_for, arrays)
    separator, header_line = _find_header(text, names, file)
    try:
        records = list(
            itertools.islice(_records(text, separator, header_line), limits.TABLE_ROWS + 2)
        )
    except csv.Error as error:
        raise InputError(
            f"cannot be read as a table: {error}; is a quote left open?", file=file
        ) from None
    (_, header), body = records[0], records[1:]
    if len(body) > limits.TABLE_ROWS:
        raise InputError(f"more than {limits.TABLE_ROWS:,} rows", file=file)
    if body and all(
        len(row) == len(header) + 1 and row[0] == str(k + 1) for k, (_, row) in enumerate(body)
    ):
        header = ["", *header]  # R's write.table gives its row numbers no heading
    with located(f"line {header_line}", file):
        columns = names.columns(header)
    named = max(position for position, cell in enumerate(header) if cell.strip()) + 1
    labelled = _folded(header[0]) == "name"  # a design may well be named "#1"
    body = [
        (line, row)
        for line, row in body
        if row != header and ((labelled and any(row[1:])) or not _is_comment(row))
    ]
    for line, row in body:
        if any(cell.strip() for cell in row[named:]):
            hint = "; with decimal commas, separate the columns by semicolons" * (separator == ",")
            raise InputError(f"{len(row)} cells under {named} headings{hint}", f"line {line}", file)
        row += [""] * (len(header) - len(row))
    if len(body) > 2 and _SUMMARY.fullmatch(label := body[-1][1][0].strip()):
        cause = f"a last row labelled '{label}' looks like a summary; delete or rename it"
        raise InputError(cause, f"line {body[-1][0]}", file)
    lines, rows = [line for line, _ in body], [row for _, row in body]
    return Table(file, separator, header, rows, lines, columns)


def _is_comment(row: list[str]) -> bool:
    return row[0].lstrip().startswith("#") and not _SPREADSHEET_ERROR.fullmatch(row[0].strip())


def _records(text: str, separator: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(io.StringIO(text, newline=None), first_line - 1, None)
    # A quote inside a comment must not open a cell.
    kept = ("\n" if k and line.startswith("# ") else line for k, line in enumerate(lines))
    reader = csv.reader(
        kept,
        delimiter=separator,
        skipinitialspace=True,
        strict=separator != " " and '" ' not in text,
    )
    for row in reader:
        if any(cell.strip() for cell in row):
            yield first_line - 1 + reader.line_num, row


def _find_header(text: str, names: _Names, file: str) -> tuple[str, int]:
    top = list(itertools.islice(io.StringIO(text, newline=None), _ROWS_ABOVE_HEADER))
    best, choice = (0, 0.0, False), None
    for separator, (number, line) in itertools.product(_SEPARATORS, enumerate(top, 1)):
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        cells = [cell for cell in cells if cell.strip()]
        count = len({found for cell in cells if (found := names.match(cell))})
        if separator == " " and count < len(cells) / 2:
            continue  # a sentence that happens to name a column
        if count and (fit := (count, float(separator != " "), not _is_comment(cells))) > best:
            best, choice = fit, (separator, number)
    if choice is None:
        first = next((line.strip() for line in top if line.strip()), None)
        start = f"the first line is {first[:80]!r}" if first else "the file is empty"
        wanted = ", ".join(list(names.names)[:12])
        raise InputError(f"no header names any of the columns {wanted}; {start}", file=file)
    return choice
