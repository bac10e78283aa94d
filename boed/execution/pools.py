"""The three kinds of worker, each as a `concurrent.futures` executor."""

import atexit
import multiprocessing
import os
import signal
import threading
import warnings
from concurrent.futures import Executor
from contextlib import ExitStack

import cloudpickle

from boed.errors import InputError, RunError
from boed.orphans import leave_with
from boed.streams import forgive_closed_streams

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_IDLE_SECONDS = 60

_own = threading.local()  # so that one thread's run never resizes or kills another's workers
atexit.register(lambda: vars(_own).clear())  # while loky can still clean up


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start_worker(parent: int, from_main_thread: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    leave_with(parent, from_main_thread)
    forgive_closed_streams()


def processes(workers: int) -> Executor:
    """Kept between runs, since starting them takes about a second."""
    import loky

    # It replaces a worker that has grown, and carries on; there is nothing for the user to do.
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    if getattr(_own, "key", None) != (key := (workers, os.getpid())):
        _own.key, _own.executor = (
            key,
            loky.ProcessPoolExecutor(
                workers,
                timeout=_IDLE_SECONDS,
                initializer=_start_worker,
                initargs=(os.getpid(), threading.current_thread() is threading.main_thread()),
                env=_ONE_THREAD | {"MPLBACKEND": "agg"},
            ),
        )
    return _own.executor


def kill_processes() -> None:
    if executor := vars(_own).get("executor"):
        vars(_own).clear()
        executor.shutdown(wait=True, kill_workers=True)


def can_start(cargo: object) -> bool:
    """Whether this process may have workers, and the users' objects can be sent to them."""
    try:
        cloudpickle.dumps(cargo)
    except Exception:
        return False
    return not multiprocessing.current_process().daemon


def cluster(address: str, stack: ExitStack) -> Executor:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "this needs Dask: install boed with its 'dask' extra", "scheduler"
        ) from None
    try:
        client = stack.enter_context(Client(address, timeout=10, set_as_default=False))
    except ValueError as error:
        raise InputError(f"not a scheduler's address: {error}", "scheduler") from None
    except OSError:
        raise RunError(f"no Dask scheduler answers at {address}", "scheduler") from None
    return client.get_executor(pure=False)
