"""Estimators of the EIG, a file each, and the list of them by name."""

from boed.errors import InputError, suggestion
from boed.estimators.adaptive import ADAPTIVE
from boed.estimators.base import Estimator
from boed.estimators.enumeration import ENUMERATE
from boed.estimators.grouped import GROUPED
from boed.estimators.laplace import LAPLACE
from boed.estimators.mlmc import MLMC, MLMC_RANDOMISED
from boed.estimators.nmc import NMC
from boed.estimators.pce import PCE
from boed.estimators.pool import POOL
from boed.estimators.variational import VARIATIONAL

AUTO = "auto"
AUTO_CHOICES = (ENUMERATE, POOL, ADAPTIVE, GROUPED)
FALLBACK = VARIATIONAL  # the only one that needs no log_prob

ESTIMATORS = {
    estimator.name: estimator
    for estimator in (
        NMC,
        PCE,
        POOL,
        ADAPTIVE,
        GROUPED,
        LAPLACE,
        MLMC,
        MLMC_RANDOMISED,
        VARIATIONAL,
        ENUMERATE,
    )
}


def register_estimator(estimator: Estimator) -> None:
    """Make an estimator available by name, to `estimator=` and to `compare`."""
    if estimator.name == AUTO or ESTIMATORS.get(estimator.name, estimator) is not estimator:
        raise InputError(f"there is already an estimator named '{estimator.name}'")
    ESTIMATORS[estimator.name] = estimator


def named(name: str) -> Estimator:
    if name not in ESTIMATORS:
        raise InputError(
            f"unknown estimator '{name}'{suggestion(name, [AUTO, *ESTIMATORS])}", "estimator"
        )
    return ESTIMATORS[name]
