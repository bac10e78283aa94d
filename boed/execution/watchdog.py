"""Ending a call of a user's code that is still running long after the time limit.

Between calls the meter keeps the clock. Inside one only a signal can, and Python handles signals
on the main thread alone, once compiled code returns to it.
"""

import faulthandler
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from boed.errors import RunError
from boed.model.user_code import calls, users_line

_PATIENCE = 4.0  # seconds
_SLOWER = 4  # a call may also take this many times as long as any before it, and not be hung
_UNWINDING = 3.0  # seconds for an interrupted call to give way, before the process is ended
_TICK = 0.2  # seconds
_SIGNAL = getattr(signal, "SIGURG", None)  # ignored by default, so a late one does no harm

_deadlines: list[float] = []  # the main thread's; the last is in force


class Overdue(BaseException):
    """Not an `Exception`, so that neither a plug-in nor a fallback carries on after it."""


def overdue_at(deadline: float, since: float, longest: float = 0.0) -> float:
    """When to give up on work begun at `since`, if the like has taken up to `longest` seconds."""
    return max(deadline, since) + _PATIENCE + _SLOWER * max(longest, calls.longest)


def _limit() -> float:
    """For the main thread's present call, or for one that began now."""
    since = calls.since.get(threading.main_thread().ident, time.time())
    return overdue_at(_deadlines[-1], since)


def _interrupt(number: int, frame: object) -> None:
    if time.time() > _limit():
        raise Overdue


def _watch(done: threading.Event, note: IO[bytes] | None) -> None:
    while True:
        left = _limit() - time.time()
        if note and left + _UNWINDING > 0:  # this timer needs no interpreter
            faulthandler.dump_traceback_later(min(left + _UNWINDING, 1e6), exit=True, file=note)
        if _SIGNAL and left < 0:
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
        if done.wait(_TICK):
            return


@contextmanager
def watching(deadline: float, note: IO[bytes] | None = None) -> Iterator[None]:
    """With a `note`, a call that cannot be interrupted ends the process, and says so there."""
    with ExitStack() as stack:
        if deadline < math.inf and threading.current_thread() is threading.main_thread():
            _deadlines.append(deadline)
            stack.callback(_deadlines.pop)
            if len(_deadlines) == 1:
                calls.longest = calls.longest_import
                if _SIGNAL:
                    before = signal.signal(_SIGNAL, _interrupt)
                    stack.callback(signal.signal, _SIGNAL, before or signal.SIG_DFL)
                if note:
                    stack.callback(faulthandler.cancel_dump_traceback_later)
                done = threading.Event()
                thread = threading.Thread(target=_watch, args=(done, note), daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(done.set)
        try:
            yield
        except Overdue as overdue:
            raise RunError(
                f"the scenario's own Python code{users_line(overdue)} did not return within the"
                " time limit. Finished work stays in the checkpoint, if there is one, and --resume"
                " goes on from it"
            ) from None
