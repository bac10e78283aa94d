"""Solving an ODE no more finely than the readings' noise can tell."""

import numpy as np

from boed.arrays import Array
from boed.evidence.experiment import Experiment, chosen, log_density
from boed.model.ode import SOLUTION
from boed.sampling import Seed

_LOOSER = (3e-4, 1e-4, 1e-5, 1e-6)
_TRIALS = 256
_MEAN_SQUARE = 1e-4  # of the error in a log-likelihood; half of it is the bias in the EIG


def loosened(experiment: Experiment) -> Experiment:
    """The experiment at the loosest solver tolerance that leaves its log-likelihoods alone."""
    model = experiment.model
    solves = SOLUTION in model.ancestors(model.observations) and experiment.has_density
    if not solves or experiment.problem.runs_user_code:
        return experiment
    if SOLUTION in model.ancestors(experiment.targets.names):
        return experiment
    outer = experiment.outer(Seed(0).spawn("accuracy"), _TRIALS, widen=False)

    def scored(trial: Experiment, shift: int = 0) -> Array:
        given = chosen(outer.given, np.roll(np.arange(_TRIALS), shift))
        return log_density(trial.outcome_factors(trial.scope(outer.draws, given), given))[0]

    # Infinite if the likelihood has a wall, across which any error could carry a draw.
    contrast = float((outer.own - scored(experiment, shift=1)).mean())
    for tolerance in _LOOSER if np.isfinite(contrast) else ():
        trial = Experiment(experiment.setup, experiment.design, tolerance)
        if np.square(scored(trial) - outer.own).mean() <= _MEAN_SQUARE * min(contrast, 1):
            return trial
    return experiment
