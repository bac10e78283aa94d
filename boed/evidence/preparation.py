"""The work done once for a problem, before any design is estimated."""

import dataclasses
import time
import weakref

import numpy as np

from boed.evidence.belief import Belief
from boed.evidence.consistency import check_likelihood, check_repeatable
from boed.evidence.experiment import Experiment
from boed.evidence.posterior import fit_posterior
from boed.evidence.resolution import resolve_targets
from boed.evidence.setup import Setup
from boed.evidence.targets import Targets
from boed.model.problem import Problem
from boed.model.variables import Design
from boed.sampling import Seed

SLOW_SECONDS = 1e-3

_prepared: weakref.WeakKeyDictionary[Problem, tuple] = weakref.WeakKeyDictionary()


def prepare(problem: Problem, design: Design) -> Setup:
    """`design` is any that the model can run at."""
    if problem not in _prepared:
        setup = Setup(problem, Belief.prior(problem.model), Targets(problem.model, everything=True))
        if problem.runs_user_code:
            seconds = seconds_per_run(trial := Experiment(setup, design))
            if trial.has_plugin_density and seconds <= SLOW_SECONDS:
                check_likelihood(trial, 2000)
            if trial.own_functions and trial.has_density:
                count = 2 if seconds > SLOW_SECONDS else 8  # draws that the timing has made
                check_repeatable(trial, trial.outer(Seed(0).spawn("timing", count), count, False))
            setup = dataclasses.replace(setup, slow=seconds > SLOW_SECONDS, seconds_per_run=seconds)
        if problem.data:
            setup = dataclasses.replace(setup, belief=fit_posterior(Experiment(setup, design)))
        setup = dataclasses.replace(setup, targets=resolve_targets(problem, setup.belief))
        _prepared[problem] = setup.belief, setup.targets, setup.slow, setup.seconds_per_run
    return Setup(problem, *_prepared[problem])


def seconds_per_run(experiment: Experiment) -> float:
    """Timed on growing batches, so that a vectorised model is not judged by its overhead."""
    best = np.inf
    for count in (2, 8, 32):
        start = time.perf_counter()
        experiment.outer(Seed(0).spawn("timing", count), count, widen=False)
        seconds = time.perf_counter() - start
        best = min(best, seconds / count)
        if seconds > 0.2:
            break
    return float(best)
