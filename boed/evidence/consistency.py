"""Testing that a user's `log_prob` is the density of what their `simulate` draws, and that their
functions are deterministic.

Take two nearby parameter values, and simulate from one of them. If `log_prob` is right, the chance
that it gives to each having been the source is calibrated, whatever the model. A wrong noise
scale, a shift, or a missing term that depends on the parameters all break that.
"""

import dataclasses
import uuid

import numpy as np
from scipy import special

from boed.arrays import spans
from boed.errors import InputError
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, Outer, chosen, log_density
from boed.sampling import Seed

_SEPARATIONS = (1.0, 0.25, 0.06, 0.015, 0.002)  # in prior sds: one of them suits any posterior
_ALARM = 5.5  # standard errors
SLOW_DRAWS = 100  # for a slow model; fewer could hardly fail the test
SLOW_RUNS = 2 * len(_SEPARATIONS) * SLOW_DRAWS
_UNSTEADY = 1e-3  # mean squared change in a log-likelihood, which is about the bias in nats


def check_likelihood(experiment: Experiment, count: int) -> None:
    generator = Seed(0).spawn("consistency").generator()
    dimension, chances = experiment.model.dimension, experiment.model.state_chances
    for turn, separation in enumerate(_SEPARATIONS):
        direction = generator.standard_normal((dimension, 1, count))
        centre = np.clip(generator.standard_normal((dimension, 1, count)), -3, 3) * np.sqrt(
            1 - separation**2 / 2
        )
        states = generator.choice(len(chances), (2, 1, count), p=chances / chances.sum())
        source, rival = (
            Draws(
                np.clip(centre + sign * separation * direction / 2, -4, 4),
                states[k * (turn == 0)],
                np.zeros((1, count)),
            )
            for k, sign in enumerate((1, -1))
        )
        outer = experiment.simulate(source, np.zeros((0, count)), Seed(0).spawn(turn), widen=False)
        against = np.concatenate(
            [
                log_density(
                    experiment.outcome_factors(
                        experiment.scope(rival.columns(part)), chosen(outer.given, part)
                    )
                )[0]
                for part in spans(count, experiment.batch)
            ]
        )
        # Each test multiplies the doubt left about the source by something that changes sign
        # when source and rival swap, so its mean is zero.
        doubt = special.expit(against - outer.own)
        tests = doubt * np.vstack(
            [np.tanh(outer.own - against), direction[:, 0], states[0] - states[int(turn == 0)]]
        )
        tests = np.vstack([tests, (doubt - 0.5) * direction[:, 0]])  # sharper for near rivals
        size = np.sqrt(np.square(tests).sum(axis=1) + 1e-12)
        if (np.abs(tests.sum(axis=1)) > _ALARM * size).any():
            raise InputError(
                "log_prob does not agree with simulate: it is not the log density of the simulated"
                " outcomes. Check the noise's scale, and any term that depends on the parameters",
                "likelihood.python",
            )


def check_repeatable(experiment: Experiment, outer: Outer) -> None:
    """Noise inside a function would be taken for signal, since its results are remembered."""
    for key, function in experiment.own_functions.items():
        again = dataclasses.replace(function, token=uuid.uuid4().hex)
        scope = experiment.scope(outer.draws, outer.given)
        scope.values[key] = again
        change = log_density(experiment.outcome_factors(scope, outer.given))[0] - outer.own
        if not np.square(change).mean() < _UNSTEADY:
            raise InputError(
                "it gives other results when called again with the same arguments. Make its"
                " randomness a parameter, or describe the simulator under [likelihood]",
                f"functions.{function.name}",
            )
