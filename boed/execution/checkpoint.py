"""Finished replicates on disk, so that a run can go on after it is stopped.

A run is a deterministic function of its replicates, so resuming is replaying: whatever was
finished is looked up by a digest of all that it depended on.
"""

import dataclasses
import hashlib
import json
import sqlite3
from pathlib import Path

from boed.errors import RunError
from boed.estimators.replicate import Job, Replicate

_TABLE = "work (key TEXT PRIMARY KEY, replicate TEXT)"
_PAGE_BYTES = 2**16  # the most that SQLite's first page, which lists its tables, can have


def is_checkpoint(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_PAGE_BYTES)
    return not start or (start.startswith(b"SQLite format 3") and _TABLE.encode() in start)


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path, self.resuming = path.absolute(), path.exists()
        self.database: sqlite3.Connection | None = None  # made when there is something to keep

    def _execute(self, statement: str, *values: str) -> tuple[str] | None:
        try:
            if self.database is None:
                self.database = sqlite3.connect(self.path, isolation_level=None)
                self.database.execute("PRAGMA synchronous = OFF")
                self.database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE}")
            return self.database.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise RunError(f"cannot keep finished work: {error}", file=str(self.path)) from None

    @staticmethod
    def _key(job: Job) -> str:
        experiment = job.experiment
        design = {name: value.tolist() for name, value in experiment.design.items()}
        parts = experiment.problem.fingerprint, experiment.setup.slow, design, job.estimator.name
        return hashlib.sha256(
            repr((*parts, job.size, job.seed, job.one_sided, experiment.ode_tolerance)).encode()
        ).hexdigest()

    def find(self, job: Job) -> list[Replicate]:
        if not self.resuming:
            return []
        row = self._execute("SELECT replicate FROM work WHERE key = ?", self._key(job))
        return [Replicate(**fields) for fields in json.loads(row[0])] if row else []

    def keep(self, job: Job, replicates: list[Replicate]) -> None:
        text = json.dumps([dataclasses.asdict(replicate) for replicate in replicates])
        self._execute("INSERT OR REPLACE INTO work VALUES (?, ?)", self._key(job), text)

    def close(self) -> None:
        if self.database:
            self.database.close()
