"""The options of a run, the same from Python and the command line."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from boed.errors import InputError, suggestion


class Progress(NamedTuple):
    """How far a stage has come. One with no `total` is a note for the user."""

    stage: str
    done: int = 0
    total: int | None = None


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: int = Field(0, ge=0)
    tolerance: float | None = Field(None, gt=0)
    estimator: str = "auto"
    effort: float = Field(1.0, gt=0, le=1e4)
    max_seconds: float | None = Field(None, gt=0)
    max_model_runs: int | None = Field(None, gt=0)
    search: Literal["auto", "bayes", "exchange", "grid", "random"] = "auto"
    evaluations: int | None = Field(None, gt=0)
    workers: int | None = Field(None, gt=0, le=1024)
    scheduler: str | None = Field(None, exclude=True)
    checkpoint: Path | None = Field(None, exclude=True)
    progress: Callable[[Progress], None] | None = Field(None, exclude=True)

    @classmethod
    def of(cls, **options: Any) -> "Settings":
        for name in options.keys() - cls.model_fields.keys():
            raise InputError(f"unknown option '{name}'{suggestion(name, cls.model_fields)}")
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{first['msg'].removeprefix('Input ')}, not {first['input']!r}"
            raise InputError(cause, str(first["loc"][0])) from None
