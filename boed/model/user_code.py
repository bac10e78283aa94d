"""Loading a user's Python file, and reporting what its code raises."""

import hashlib
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from boed.arrays import Array
from boed.errors import BoedError, InputError, RunError, suggestion

_PACKAGE = str(Path(__file__).parents[1])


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
        module_name = f"boed_plugin_{self.identity}"
        if module_name not in sys.modules:
            module = sys.modules[module_name] = types.ModuleType(module_name)
            module.__file__ = self.path
            if (folder := str(Path(self.path).parent)) not in sys.path:
                sys.path.append(folder)  # for the file's own neighbours
            try:
                exec(compile(self.source, self.path, "exec"), vars(module))
            except (Exception, SystemExit) as error:
                del sys.modules[module_name]
                raise InputError(
                    f"loading {Path(self.path).name} failed: {fault(error)}"
                ) from error
        names = vars(sys.modules[module_name])
        if self.name not in names:
            public = (name for name in names if callable(names[name]) and name[0] != "_")
            hint = suggestion(self.name, public)
            raise InputError(f"{Path(self.path).name} does not define '{self.name}'{hint}")
        return names[self.name]


def resolved(code: Any) -> Any:
    return code.resolve() if isinstance(code, Imported) else code


def fault(error: BaseException) -> str:
    """An exception with the user's own line: the innermost one outside boed and libraries."""
    frames = traceback.extract_tb(error.__traceback__)
    users = [f for f in frames if not f.filename.startswith(_PACKAGE)]
    last = next((f for f in reversed(users) if "-packages" not in f.filename), None)
    line = f" ({Path(last.filename).name}, line {last.lineno}: {last.line})" if last else ""
    return f"{type(error).__name__}: {error}{line}"


def guarded(call: Callable[[], Any], name: str, circumstances: Callable[[], str]) -> Array:
    try:
        result = call()
    except BoedError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"{name} raised {fault(error)} when given {circumstances()}") from error
    try:
        if result is None:
            raise TypeError
        return np.asarray(result, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must return numbers, not {str(result)[:60]}") from None
