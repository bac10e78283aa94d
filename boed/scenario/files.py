"""Reading the files that a scenario names, and keeping their checksums."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bs4.dammit import UnicodeDammit

from boed.errors import InputError
from boed.output.files import read_limited

_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # in turn, unless a byte-order mark says

_read: set[tuple[Path, str]] = set()  # results keep checksums, but no paths of this machine


def input_paths(checksums: Mapping[str, str]) -> list[Path]:
    """Where this process read the files that have these checksums."""
    return [path for path, checksum in _read.copy() if checksum in checksums.values()]


@dataclass
class Folder:
    path: Path = Path()
    checksums: dict[str, str] = field(default_factory=dict)

    def locate(self, name: str | Path) -> Path:
        return self.path / str(name).replace("\\", "/")

    def read_bytes(self, name: str | Path, limit: int) -> bytes:
        path = self.locate(name)
        content = read_limited(path, limit)
        label = path.name if Path(name).is_absolute() else str(name)
        self.checksums[label] = hashlib.sha256(content).hexdigest()
        _read.add((path.absolute(), self.checksums[label]))
        return content

    def read_text(self, name: str | Path, limit: int) -> str:
        content = self.read_bytes(name, limit)
        text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup if content else ""
        if text is None or "\0" in text:
            raise InputError(
                "not a text file; save it as text (a table as CSV) in UTF-8",
                file=str(self.locate(name)),
            )
        return text
