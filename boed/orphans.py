"""Leaving no process behind, however a run ends."""

import ctypes
import os
import signal
import sys
import threading
import time

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36  # from linux/prctl.h


def _ask_linux(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def leave_with(parent: int, from_main_thread: bool = True) -> None:
    """End this process once the one that started it has been killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    if os.name == "posix":  # elsewhere a launcher may stand between the two
        # Compiled code can starve the watcher. Linux's signal comes when the starting thread ends.
        if from_main_thread:
            _ask_linux(_PR_SET_PDEATHSIG, signal.SIGKILL)
        threading.Thread(target=watch, daemon=True).start()


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies, so that it can be ended."""
    _ask_linux(_PR_SET_CHILD_SUBREAPER, 1)
