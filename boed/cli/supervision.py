"""Running a command in a child process, so that a plug-in that crashes it still gets a message.

A plug-in can exit with any status, so the child's own is not believed. It leaves its status in a
note, a temporary file, as the last thing that it does.
"""

import faulthandler
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from boed.orphans import adopt_orphans, leave_with

_SUPERVISOR = "BOED_SUPERVISOR"
_LOAD_SCENARIOS = ("run", "rank", "compare", "check")
_NO_STATUS = b"?"  # written first, so that a disk that fills up has room for the real one
_LEAVING_SECONDS = 5  # for a plug-in's threads and exit handlers, once the command is done
_KEPT = "Earlier results are untouched, and --resume goes on from any finished work."

note: IO[bytes] | None = None  # in a supervised process


def supervise(arguments: list[str]) -> int | None:
    """The command's exit status, or None if this process is to run the command itself."""
    if _SUPERVISOR in os.environ or not {*arguments[:1]} & {*_LOAD_SCENARIOS}:
        return None
    try:
        descriptor, path = tempfile.mkstemp(prefix="boed-")
        os.write(descriptor, _NO_STATUS)
    except OSError:
        return None
    try:
        with os.fdopen(descriptor, "rb") as file:
            child = _Child(arguments, path)
            ending = child.wait()
            file.seek(0)
            left = file.read()
    finally:
        with suppress(OSError):
            Path(path).unlink()
    if left[:1].isdigit():
        status = int(left[:1])
    else:
        status = 1
        print(f"Error: {_cause_of_death(left, ending)}. {_KEPT}", file=sys.stderr)
    if status or ending:
        child.end_descendants()
    return status


def _cause_of_death(left: bytes, ending: int) -> str:
    if b"Timeout" in left:
        return "the scenario's own Python code did not return within the time limit"
    how = signal.strsignal(-ending) if ending < 0 else f"exit status {ending}"
    return f"the process died ({how}), most likely in the scenario's own Python code"


class _Child:
    def __init__(self, arguments: list[str], note_path: str) -> None:
        adopt_orphans()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "boed", *arguments],
            env={**os.environ, _SUPERVISOR: f"{os.getpid()} {note_path}"},
            close_fds=False,  # an input may be named /dev/fd/N
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._pass_on)
        import psutil  # while the child starts

        # A shell can leave children of its own here, as with `> >(tee log)`.
        self.others = {p for p in psutil.Process().children() if p.pid != self.process.pid}

    def _pass_on(self, number: int, frame: object) -> None:
        if os.name == "posix" and self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    def wait(self) -> int:
        with suppress(ChildProcessError):
            while os.name == "posix" and self.process.returncode is None:  # reaps orphans too
                pid, status = os.wait()
                if pid == self.process.pid:
                    self.process.returncode = os.waitstatus_to_exitcode(status)
        return self.process.wait()

    def end_descendants(self) -> None:
        import psutil

        left: list[Any] = []
        for orphan in {*psutil.Process().children()} - self.others:
            with suppress(psutil.Error):
                left += [orphan, *orphan.children(recursive=True)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in left:
                with suppress(psutil.Error):
                    end(process)
            left = psutil.wait_procs(left, timeout=1)[1]


@contextmanager
def supervised() -> Iterator[None]:
    """Make Ctrl-C and a polite kill alike, and answer to a supervisor if there is one."""
    global note
    last = -1e9

    def interrupt(number: int, frame: object) -> None:
        nonlocal last
        # One key press reaches both processes, and the supervisor passes its own on.
        if time.monotonic() - last > 1:
            last = time.monotonic()
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    parent, _, path = os.environ.pop(_SUPERVISOR, "").partition(" ")
    if parent:
        leave_with(int(parent))
        note = Path(path).open("r+b", buffering=0)  # noqa: SIM115
        with suppress(OSError):  # now, since the supervisor may be killed
            Path(path).unlink()
    try:
        yield
    except BaseException as leaving:
        if note:
            status = (leaving.code or 0) if isinstance(leaving, SystemExit) else 1
            note.write(b"%d" % (status if status in (0, 2) else 1))
            faulthandler.dump_traceback_later(_LEAVING_SECONDS, exit=True, file=note)
        raise
