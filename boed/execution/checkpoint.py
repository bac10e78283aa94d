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


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.database = sqlite3.connect(path, isolation_level=None)
        except sqlite3.Error as error:
            raise RunError(f"cannot keep finished work: {error}", file=str(path)) from None
        self._execute("PRAGMA synchronous = OFF")
        self._execute("CREATE TABLE IF NOT EXISTS work (key TEXT PRIMARY KEY, replicate TEXT)")

    def _execute(self, statement: str, *values: str) -> tuple[str] | None:
        try:
            return self.database.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise RunError(f"cannot keep finished work: {error}", file=str(self.path)) from None

    @staticmethod
    def _key(job: Job) -> str:
        experiment = job.experiment
        design = {name: value.tolist() for name, value in experiment.design.items()}
        parts = experiment.problem.fingerprint, experiment.setup.slow, design, job.estimator.name
        return hashlib.sha256(repr((*parts, job.size, job.seed, job.one_sided)).encode()).hexdigest()

    def find(self, job: Job) -> Replicate | None:
        row = self._execute("SELECT replicate FROM work WHERE key = ?", self._key(job))
        return row and Replicate(**json.loads(row[0]))

    def keep(self, job: Job, replicate: Replicate) -> None:
        text = json.dumps(dataclasses.asdict(replicate))
        self._execute("INSERT OR REPLACE INTO work VALUES (?, ?)", self._key(job), text)

    def close(self) -> None:
        self.database.close()
