"""Loading and calling a user's Python code, and reporting what it raises."""

import hashlib
import os
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from boed.arrays import Array
from boed.errors import BoedError, InputError, RunError, suggestion

_PACKAGE = str(Path(__file__).parents[1])
_PREFIX = "boed_plugin_"
_STANDARD_LIBRARY = str(Path(traceback.__file__).parent)

# Users' code and the ODE solver may keep state, so a process runs them on one thread at a time.
one_thread = threading.RLock()


def _working_folder() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109 (a Path takes longer to make than many calls do)
    except OSError:  # it has been deleted
        return None


class _Calls:
    """The context for any call of a user's code: alone, timed, and in its own working folder.

    Code that changes folder finds itself there on its next call, and its caller never moves.
    """

    def __init__(self) -> None:
        self.since: dict[int | None, float] = {}  # when each thread's present call began
        self.longest = self.longest_import = 0.0  # seconds
        self._moves: dict[str | None, str] = {}  # from the caller's folder
        self._home: str | None = None
        self._depth = 0

    def __enter__(self) -> None:
        one_thread.acquire()
        self._depth += 1
        if self._depth == 1:
            self._home = _working_folder()
            if self._home in self._moves:
                with suppress(OSError):
                    os.chdir(self._moves.pop(self._home))
            self.since[threading.get_ident()] = time.time()

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            self._depth -= 1
            if not self._depth:
                seconds = time.time() - self.since.pop(threading.get_ident())
                if seconds > self.longest and not failure:
                    self.longest = seconds
                if (folder := _working_folder()) != self._home and self._home:
                    self._moves |= {self._home: folder} if folder else {}
                    os.chdir(self._home)
        finally:
            one_thread.release()


calls = _Calls()


@dataclass(frozen=True)
class Imported:
    """A name in a user's file. The text travels with it, so a worker needs no shared disk."""

    path: str
    source: bytes = field(repr=False)
    name: str

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.path.encode() + self.source).hexdigest()[:24]

    def resolve(self) -> Any:
        module_name = _PREFIX + self.identity
        with one_thread:
            if module_name not in sys.modules:
                self._load(module_name)
            names = vars(sys.modules[module_name])
        if self.name not in names:
            public = (name for name in names if callable(names[name]) and name[0] != "_")
            hint = suggestion(self.name, public)
            raise InputError(f"{Path(self.path).name} does not define '{self.name}'{hint}")
        return names[self.name]

    def _load(self, module_name: str) -> None:
        module = sys.modules[module_name] = types.ModuleType(module_name)
        module.__file__, start = self.path, time.time()
        if (folder := str(Path(self.path).parent)) not in sys.path:
            sys.path.append(folder)  # for the file's own neighbours
        try:
            with calls:
                exec(compile(self.source, self.path, "exec"), vars(module))
        except BaseException as error:
            del sys.modules[module_name]  # even on Ctrl-C, or half a module would be used next time
            if not isinstance(error, Exception | SystemExit):
                raise
            raise InputError(f"loading {Path(self.path).name} failed: {fault(error)}") from error
        calls.longest_import = max(calls.longest_import, time.time() - start)


def neighbours() -> list[tuple[str, str]]:
    """Paths and checksums of the modules that users' files have imported from their own folders."""
    files = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    paths = {name: Path(file) for name, file in files.items() if file and Path(file).is_file()}
    folders = {path.parent for name, path in paths.items() if name.startswith(_PREFIX)}
    tops = {name: name.partition(".")[0] for name in paths if not name.startswith(("boed", "__"))}
    own = (
        paths[name]
        for name, top in tops.items()
        if any(
            paths[name].is_relative_to(f / top) or paths[name] == f / f"{top}.py" for f in folders
        )
    )
    return sorted((str(path), hashlib.sha256(path.read_bytes()).hexdigest()) for path in own)


def resolved(code: Any) -> Any:
    return code.resolve() if isinstance(code, Imported) else code


def users_line(error: BaseException) -> str:
    """Where it was raised: the innermost line outside boed and libraries."""
    frames = traceback.extract_tb(error.__traceback__)
    users = [f for f in frames if not f.filename.startswith((_PACKAGE, _STANDARD_LIBRARY))]
    last = next((f for f in reversed(users) if "-packages" not in f.filename), None)
    return f" ({Path(last.filename).name}, line {last.lineno}: {last.line})" if last else ""


def fault(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}{users_line(error)}"


def guarded(call: Callable[[], Any], name: str, circumstances: Callable[[], str]) -> Array:
    with calls:
        try:
            result = call()
        except BoedError:
            raise
        except (Exception, SystemExit) as error:
            raise RunError(f"{name} raised {fault(error)} when given {circumstances()}") from error
        try:
            if result is None:
                raise TypeError
            return np.array(result, dtype=float)  # a copy, as the code may reuse its array
        except (TypeError, ValueError):
            raise InputError(f"{name} must return numbers, not {str(result)[:60]}") from None
