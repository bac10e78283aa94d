"""Sharing out work. Results never depend on where, or in what order, it is done."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from boed.arrays import spans
from boed.errors import RunError
from boed.estimators import ESTIMATORS
from boed.estimators.replicate import Job, Replicate, replicates
from boed.evidence.meter import OutOfTime, cancelled
from boed.evidence.setup import Setup
from boed.execution import pools
from boed.execution.checkpoint import Checkpoint
from boed.execution.watchdog import Overdue, overdue_at, watching
from boed.model.ode import SOLUTION
from boed.model.problem import Problem
from boed.model.user_code import one_thread
from boed.settings import Progress, Settings

T = TypeVar("T")
R = TypeVar("R")

_WORTH_PROCESSES = 1.5e9  # work, in all, that repays starting them
_WORTH_SENDING = 4e6  # work that repays a trip to them
_WORTH_THREADS = 3e6  # work in one job, below which threads only queue for the interpreter
_PARCEL = 1e8  # work sent at a time
_CHECKING_RUNS = 50  # that timing and trying out a user's code may take from a cap
_WORTH_KEEPING = 0.02  # seconds
_KEPT_BYTES = 30 * 2**20
_LOOK_SECONDS = 1.0  # between looks at the clock, while waiting for workers

_limiting, _limiters = threading.Lock(), list[Any]()


@cache
def _libraries() -> ThreadpoolController:
    # Once glibc has freed a block this large it keeps smaller ones, which spares many page faults.
    np.empty(_KEPT_BYTES, np.uint8)
    return ThreadpoolController()


@contextmanager
def _unthreaded_libraries() -> Iterator[None]:
    """The limit is the whole process's, so it is lifted by the last thread to leave."""
    with _limiting:
        _limiters.append(_libraries().limit(limits=1))
    try:
        yield
    finally:
        with _limiting:
            _limiters.pop().restore_original_limits()


def _attempt(deadline: float, job: Job) -> list[Replicate]:
    try:
        return replicates(job, deadline)
    except OutOfTime:
        return []


def _ready() -> None:
    """Running this makes a new worker import what it will need."""


def _turn(alone: bool) -> AbstractContextManager[Any]:
    return one_thread if alone else nullcontext()


def _each_of(function: Callable[[T], R], items: list[T], alone: bool) -> list[R]:
    with _turn(alone), _unthreaded_libraries():
        return [function(item) for item in items]


class Runner:
    """Short work runs on threads, which start at once; long work on processes, which scale better.

    Users' code and the ODE solver may not be safe on threads. Their jobs get none from here, and
    take turns on those of a Dask worker or of the caller.
    """

    def __init__(self, problem: Problem | None, settings: Settings, punctual: bool = False) -> None:
        """A `punctual` runner grants no grace, even to work without which there is no result."""
        self._punctual = punctual
        self.settings, self.start = settings, time.time()
        self.deadline = self.start + (settings.max_seconds or math.inf)
        self.workers = settings.workers or pools.core_count()
        self._python = problem is not None and (
            problem.runs_user_code or SOLUTION in problem.model.nodes
        )
        self._may_hang = problem is not None and problem.runs_user_code
        self._cancelled, self._longest_wait, self._grace = threading.Event(), 0.0, 0.0
        self._cargo = problem and problem.model, list(ESTIMATORS.values())
        self._starting: list[Future[None]] | None = None
        self.interrupted = False
        self.work, self.model_runs, self._job_seconds = 0.0, 0, 0.0
        if settings.max_model_runs and problem and problem.runs_user_code:
            self.model_runs = _CHECKING_RUNS
        self._offered, self._stack = 0.0, ExitStack()
        self._shared: Executor | None = None
        self._checkpoint: Checkpoint | None = None

    def __enter__(self) -> "Runner":
        with self._stack as stack:
            # Workers already fill the cores, and a threaded product may round differently.
            stack.enter_context(_unthreaded_libraries())
            if self._may_hang:
                stack.enter_context(watching(self.deadline))
            if self.settings.checkpoint:
                self._checkpoint = Checkpoint(self.settings.checkpoint)
                stack.callback(self._checkpoint.close)
            if self.settings.scheduler:
                self._shared = pools.cluster(self.settings.scheduler, stack)
            elif self.workers > 1 and not self._python:
                threads = ThreadPoolExecutor(
                    self.workers, initializer=cancelled.set, initargs=(self._cancelled,)
                )
                self._shared = stack.enter_context(threads)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def tell(self, stage: str, done: int = 0, total: int | None = None) -> None:
        if self.settings.progress:
            self.settings.progress(Progress(stage, done, total))

    def tell_slow(self, task: str, runs: float, setup: Setup) -> None:
        """Say early how long a slow simulator will take."""
        each = setup.seconds_per_run or 0
        seconds = min(runs * each / self.workers, self.seconds_left)
        unit, length = next(
            (u, n)
            for u, n in (("hours", 3600), ("minutes", 60), ("seconds", 1))
            if seconds > 2 * n or n == 1
        )
        self.tell(
            f"A model run takes {1000 * each:.3g} ms. {task} takes up to {runs:,.0f} runs: about"
            f" {seconds / length:.0f} {unit}."
        )

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.interrupted else self.deadline - time.time()

    @property
    def pace(self) -> float:
        """Work a second, with every worker busy."""
        return self.work / max(self._job_seconds, 1e-4) * min(self.workers, pools.core_count())

    @property
    def work_left_on_clock(self) -> float:
        """At the pace so far."""
        if self.deadline == math.inf or not self.work:
            return math.inf
        return 0.9 * max(self.seconds_left, 0) * self.pace

    def replicates(
        self, jobs: Sequence[Job], work: float, stage: str | None = None, grace: float = 0
    ) -> list[list[Replicate]]:
        """Each job's; none if the clock or Ctrl-C cut it short. `work` forecasts the total."""
        store, self._grace = self._checkpoint, 0 if self._punctual else grace
        results = [store.find(job) if store else [] for job in jobs]
        left = [number for number, result in enumerate(results) if not result]
        try:
            finished = self._each(
                partial(_attempt, self.deadline + self._grace),
                [jobs[k] for k in left],
                work * len(left) / max(len(jobs), 1),
            )
            for done, (position, result) in enumerate(finished, len(jobs) - len(left) + 1):
                results[left[position]] = result
                if store and sum(replicate.seconds for replicate in result) > _WORTH_KEEPING:
                    store.keep(jobs[left[position]], result)
                if stage:
                    self.tell(stage, done, len(jobs))
        except KeyboardInterrupt:
            self.interrupted = True
        made = [replicate for number in left for replicate in results[number]]
        self.work += sum(replicate.work for replicate in made)
        self._job_seconds += sum(replicate.seconds for replicate in made)
        for job, result in zip(jobs, results, strict=True):
            self.count_runs(sum(replicate.model_runs for replicate in result))
            if not result and job.most_runs < math.inf:  # it may have used all of its cap
                self.count_runs(int(job.most_runs * len(job.seed.copies)))
        return results

    def count_runs(self, runs: int) -> None:
        self.model_runs += runs

    def map(self, function: Callable[[T], R], items: Sequence[T], work: float) -> list[R]:
        results = dict(self._each(function, items, work))
        return [results[position] for position in range(len(items))]

    def expect(self, work: float) -> None:
        """Start worker processes, in the background, once enough work is coming to repay them."""
        self._offered += work
        if self._starting is None and self._offered > _WORTH_PROCESSES:
            usable = (
                self.workers > 1 and not self.settings.scheduler and pools.can_start(self._cargo)
            )
            self._starting = [Future()] * usable
            with suppress(BrokenExecutor):  # the first real work replaces it
                self._starting = [
                    pools.processes(self.workers).submit(_ready)
                    for _ in range(self.workers * usable)
                ]

    def _executor(self, work: float) -> Executor | None:
        self.expect(work)
        ready = (
            self._python or work > _WORTH_PROCESSES or all(f.done() for f in self._starting or [])
        )
        return pools.processes(self.workers) if self._starting and ready else self._shared

    def _each(
        self, function: Callable[[T], R], items: Sequence[T], work: float
    ) -> Iterator[tuple[int, R]]:
        left = dict(enumerate(items))
        for attempt in range(3):
            executor = self._executor(work * len(left) / max(len(items), 1))
            threads = isinstance(executor, ThreadPoolExecutor)
            small = (
                work < _WORTH_THREADS * max(len(items), 5) or len(items) == 1
                if threads
                else len(items) == 1 or work < _WORTH_SENDING
            )
            if executor is None or (small and not self.settings.scheduler):
                for position, item in left.items():
                    with _turn(self._python):
                        result = function(item)
                    yield position, result
                return
            rounds = max(round(work / _PARCEL / self.workers), 1)
            parcels = [
                list(left)[part]
                for part in spans(len(left), math.ceil(len(left) / (rounds * self.workers)))
            ]
            futures: dict[Future[list[R]], list[int]] = {}
            try:
                for parcel in parcels:
                    some = [left[k] for k in parcel]
                    futures[executor.submit(_each_of, function, some, self._python)] = parcel
                for future in self._completed({*futures}):
                    for position, result in zip(futures[future], future.result(), strict=True):
                        del left[position]
                        yield position, result
                return
            except BaseException as error:
                self._abandon(executor, list(futures))
                if not isinstance(error, BrokenExecutor) and type(error).__name__ != "KilledWorker":
                    raise
                if attempt == 2:
                    raise RunError(
                        "a worker process keeps dying: the model's own code crashes it, or memory"
                        " runs out"
                    ) from None

    def _completed(self, pending: set[Future[R]]) -> Iterator[Future[R]]:
        while pending:
            since, done = time.time(), set[Future[R]]()
            while not done:
                done, pending = wait(pending, _LOOK_SECONDS, FIRST_COMPLETED)
                limit = overdue_at(self.deadline + self._grace, since, self._longest_wait)
                if self._may_hang and not done and time.time() > limit:
                    raise Overdue
            self._longest_wait = max(self._longest_wait, time.time() - since)
            yield from done

    def _abandon(self, executor: Executor, futures: list[Future[Any]]) -> None:
        if executor is not self._shared:
            pools.kill_processes()
            return
        for future in futures:
            future.cancel()
        if isinstance(executor, ThreadPoolExecutor):
            self._cancelled.set()
            wait([future for future in futures if future.running()])
            self._cancelled.clear()
