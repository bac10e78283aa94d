"""The numbers in a table's cells, with either decimal mark and with thousands separators."""

import math
import re
from collections.abc import Iterable

from boed.errors import InputError

_MISSING = {"", "na", "n/a", "nan", "#n/a", "null", "none", "."}
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_DECIMAL = re.compile(r"[-+−]?[\d.,]*([.,])\d+(?:[eE][-+]?\d+)?")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ",."}
_SPACED = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(?!\d))")


class Notation:
    """How one table writes its numbers, judged from a sample of its cells."""

    def __init__(self, separator: str, sample: Iterable[str]) -> None:
        self.separator = separator
        self.decimal_marks = set()
        for cell in sample:
            found = _DECIMAL.fullmatch(cell.strip(" <>="))
            if found and not _GROUPED[found[1]].fullmatch(found[0]):
                self.decimal_marks.add(found[1])

    def number(self, cell: str) -> float:
        """NaN where the cell is missing."""
        if cell.casefold() in _MISSING:
            return math.nan
        text = cell
        plain = text.isascii() and "," not in text and " " not in text and "'" not in text
        if not plain or self.decimal_marks != {"."}:
            text = self._with_point(_SPACED.sub("", text).replace("−", "-"))
        try:
            if text.endswith("%"):
                number = float(text[:-1]) / 100
            else:
                number = float(_TRUTH.get(text.casefold(), text))
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or "_" in text:
            raise InputError(f"{cell[:40]!r} is not a number")
        return number

    def _with_point(self, text: str) -> str:
        marks = [mark for mark in ",." if mark in text]
        if len(marks) == 2:
            grouping, decimal = sorted(marks, key=text.rindex)
            whole, _, fraction = text.rpartition(decimal)
            if not _GROUPED[grouping].fullmatch(whole):
                return text
            return f"{whole.replace(grouping, '')}.{fraction}"
        if marks and _GROUPED[mark := marks[0]].fullmatch(text):
            if text.count(mark) > 1:
                return text.replace(mark, "")
            if not self._is_decimal(mark):
                raise InputError(
                    f"{text!r} is ambiguous: is '{mark}' a decimal mark or a thousands separator?"
                    " Save the numbers without thousands separators, with one decimal mark"
                )
        return text.replace(",", ".")

    def _is_decimal(self, mark: str) -> bool:
        """For a number such as 1,234, which could be read either way."""
        if not self.decimal_marks:
            return mark == "." or self.separator == ";"
        return "." in self.decimal_marks if mark == "." else self.decimal_marks == {","}
