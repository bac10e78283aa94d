"""Bayesian experimental design, with intervals that hold the true expected information gain."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boed import nested
    from boed.api import (
        check,
        choose,
        compare,
        define,
        estimate,
        load,
        observe,
        rank,
        search,
        study,
    )
    from boed.errors import BoedError, InputError, RunError
    from boed.estimators import register_estimator
    from boed.estimators.base import Estimator, Size, Terms
    from boed.evidence.bounds import Bounds
    from boed.model.problem import Problem
    from boed.results import Estimate
    from boed.views import Comparison, Interrupted, Ranking, Study, load_result

__all__ = [
    "BoedError", "Bounds", "Comparison", "Estimate", "Estimator", "InputError", "Interrupted",
    "Problem", "Ranking", "RunError", "Size", "Study", "Terms", "check", "choose", "compare",
    "define", "estimate", "load", "load_result", "nested", "observe", "rank",
    "register_estimator", "search", "study",
]  # fmt: skip

_HOMES = ("errors", "results", "estimators", "estimators.base", "views", "api")


def __getattr__(name: str) -> Any:
    """Names load on first use, so that `boed --help` need not wait for SciPy."""
    if name == "nested":
        return importlib.import_module("boed.nested")
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := importlib.import_module(f"boed.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'boed' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
