"""Running a command in a child process, so that a plug-in that crashes it still gets a message."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from boed import limits
from boed.orphans import leave_with

_PARENT = "BOED_SUPERVISOR"
_ORDERLY = 100  # added to the child's exit status, to tell it from a plug-in's own exit


def needs_supervision(arguments: list[str]) -> bool:
    if _PARENT in os.environ or arguments[:1] == ["example"]:
        return False
    for path in (Path(argument) for argument in arguments if argument.lower().endswith(".toml")):
        with suppress(OSError), path.open("rb") as file:
            return b".py:" in file.read(limits.SCENARIO_BYTES)
    return False


def supervise(arguments: list[str]) -> int:
    command = [sys.executable, "-P", "-m", "boed", *arguments]
    with subprocess.Popen(command, env={**os.environ, _PARENT: str(os.getpid())}) as child:

        def pass_on(number: int, frame: object) -> None:
            if os.name == "posix":
                child.send_signal(number)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, pass_on)
        status = child.wait()
    if 0 <= status - _ORDERLY <= 2:
        return status - _ORDERLY
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    print(
        f"Error: the process died ({how}), most likely in the scenario's own Python code."
        " Earlier results are untouched, and --resume goes on from any finished work.",
        file=sys.stderr,
    )
    return 1


@contextmanager
def supervised() -> Iterator[None]:
    """Make Ctrl-C and a polite kill alike, and answer to a supervisor if there is one."""
    last = -1e9

    def interrupt(number: int, frame: object) -> None:
        nonlocal last
        # One key press reaches both processes, and the supervisor passes its own on.
        if time.monotonic() - last > 1:
            last = time.monotonic()
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    parent = os.environ.pop(_PARENT, None)
    if parent:
        leave_with(int(parent))
    try:
        yield
    except SystemExit as leaving:
        raise SystemExit(int(leaving.code or 0) + _ORDERLY * bool(parent)) from None
