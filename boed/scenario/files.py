"""Reading the files that a scenario names, and keeping their checksums."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from bs4.dammit import UnicodeDammit

from boed.errors import InputError

_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # in turn, unless a byte-order mark says


@dataclass
class Folder:
    path: Path = Path()
    checksums: dict[str, str] = field(default_factory=dict)

    def locate(self, name: str | Path) -> Path:
        return self.path / str(name).replace("\\", "/")

    def read_bytes(self, name: str | Path, limit: int) -> bytes:
        path = self.locate(name)
        try:
            with path.open("rb") as file:
                content = file.read(limit + 1)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            raise InputError(f"cannot be read: {cause.lower()}", file=str(path)) from None
        if len(content) > limit:
            raise InputError(f"larger than the limit of {limit // 10**6} MB", file=str(path))
        self.checksums[path.name if Path(name).is_absolute() else str(name)] = hashlib.sha256(
            content
        ).hexdigest()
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
