"""A folder of results: one run at a time, and no file replaced that boed did not write."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from boed import limits
from boed.errors import InputError
from boed.output.files import ranking_csv, read_limited, read_result, system_cause, write_files
from boed.results import RankingRecord

RESULT, RANKING, REPORT = "result.json", "ranking.csv", "report.html"
LOCK = ".boed.lock"
_WRITTEN = ".boed-files.json"  # the checksums of what boed wrote here, by name
_LOCK_SECONDS = 1  # long enough for a killed run's processes to go

# Which figures a report has is known only after the work, so all that it could have are checked.
FIGURE = re.compile(
    r"figures/(ranking|differences|all-designs|cost|search|learning|surface|error-time|error-runs"
    r"|inner-draws|(design|readings|slices|experiment|bias)-\d+)\.(svg|pdf)"
)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class OutputFolder:
    """`inputs` are the files that the run reads. They are kept even if boed wrote them."""

    def __init__(self, path: Path, inputs: Collection[Path] = ()) -> None:
        self.path, self.shown, self._inputs = path.absolute(), path, inputs

    @contextmanager
    def claimed(self, names: Collection[str]) -> Iterator[None]:
        """Hold the folder, having checked that these files may be written.

        The lock is the operating system's, so it ends with the process however that dies.
        """
        if not (self.path / LOCK).exists():  # so that a refusal leaves nothing behind
            self.check(names)
        made, lock = not self.path.exists(), FileLock(self.path / LOCK, timeout=_LOCK_SECONDS)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK):
                raise PermissionError("permission denied")
            lock.acquire()
        except Timeout:
            cause = "another run is using this folder; wait for it, or choose another folder"
            raise InputError(cause, file=str(self.shown)) from None
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else system_cause(error)
            raise InputError(
                f"cannot write to this folder: {cause}", file=str(self.shown)
            ) from None
        try:
            self.check(names)
            yield
        finally:
            lock.release()
            if made:
                self.remove_if_empty()

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if {path.name for path in self.path.iterdir()} <= {LOCK}:
                with FileLock(self.path / LOCK, timeout=0), suppress(OSError):
                    (self.path / LOCK).unlink()
                self.path.rmdir()

    def report_names(self) -> list[str]:
        """The files here that a report could take the place of."""
        found = (f"figures/{path.name}" for path in self.path.glob("figures/*"))
        return [REPORT, *sorted(filter(FIGURE.fullmatch, found))]

    def check(self, names: Iterable[str]) -> None:
        written = self._written()
        for name in names:
            obstacle, figures = self._obstacle(name, written), self.path / "figures"
            if name == REPORT and os.path.lexists(figures) and not figures.is_dir():
                name, obstacle = figures.name, "a report needs a folder of this name"
            if obstacle:
                raise self.refusal(name, obstacle)

    def refusal(self, name: str, obstacle: str) -> InputError:
        cause = f"{obstacle}, so it will not be replaced; move it, or choose another folder"
        return InputError(cause, file=str(self.shown / name))

    def write(self, files: Mapping[str, bytes]) -> None:
        self.check(files)  # again, as the folder may have changed during the work
        written, copies = self._written(), self._unproven(files)
        new = {name: [_checksum(content)] for name, content in files.items()}
        # Until every file is in place both versions are listed, in case the run is killed.
        both = {name: [*written.get(name, []), *new[name]] for name in new}
        write_files(self.path, {**copies, _WRITTEN: json.dumps(written | both).encode(), **files})
        write_files(self.path, {_WRITTEN: json.dumps(written | new).encode()})

    def remove(self, names: Iterable[str]) -> None:
        """Those of these files that are boed's own."""
        written = self._written()
        own = [name for name in names if not self._obstacle(name, written)]
        write_files(self.path, self._unproven(own))
        for name in own:
            (self.path / name).unlink(missing_ok=True)

    def _obstacle(self, name: str, written: Mapping[str, list[str]]) -> str | None:
        path = self.path / name
        if not os.path.lexists(path):
            return None
        if not path.is_file() or path.is_symlink():
            return "boed did not write this"
        if any(given.exists() and path.samefile(given) for given in self._inputs):
            return "this run reads this file"
        if name not in written:
            return "boed did not write this file, or it has been changed since"
        if _checksum(read_limited(path, limits.RESULT_BYTES)) not in written[name]:
            return "this file has been changed since boed wrote it"
        return None

    def _written(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError, TypeError, AttributeError):
            listed = json.loads((self.path / _WRITTEN).read_bytes())
            return {name: list(checksums) for name, checksums in listed.items()}
        return {name: [_checksum(content)] for name, content in _recognised(self.path)}

    def _unproven(self, names: Collection[str]) -> dict[str, bytes]:
        """Copies to keep of a result and a report that have no checksums to rule out an edit."""
        if (self.path / _WRITTEN).exists():
            return {}
        copies = {}
        for name in {RESULT, REPORT} & self._written().keys():
            content, copy = (self.path / name).read_bytes(), self.path / f"earlier-{name}"
            if not os.path.lexists(copy):
                copies[copy.name] = content
            elif name in names and copy.read_bytes() != content:
                raise self.refusal(copy.name, f"this is where a copy of {name} would be kept")
        return copies


def _recognised(folder: Path) -> Iterator[tuple[str, bytes]]:
    """In a folder with no list of checksums, the files whose contents show them to be boed's."""

    def content(name: str) -> bytes:
        with suppress(InputError):
            if (folder / name).is_file():
                return read_limited(folder / name, limits.RESULT_BYTES)
        return b""

    for name in (RESULT, "result.earlier.json"):
        with suppress(InputError):
            if (stored := content(name)).startswith(b'{\n "format": '):
                result = read_result(folder / name)
                yield name, stored
                if isinstance(result, RankingRecord) and name == RESULT:
                    yield RANKING, ranking_csv(result).encode()
    page = content(REPORT)
    if b'<meta name="generator" content="boed">' in page and page.endswith(b"</html>"):
        yield REPORT, page
        for stem, image in re.findall(rb'id="figure-([\w-]+)">\n<img .*;base64,([\w+/=]+)', page):
            name = f"figures/{stem.decode()}"
            with suppress(ValueError):
                yield f"{name}.svg", base64.b64decode(image)
            pdf = content(f"{name}.pdf")
            if b"Matplotlib" in pdf and pdf.endswith(b"%%EOF\n") and b"Date (D:" not in pdf:
                yield f"{name}.pdf", pdf
