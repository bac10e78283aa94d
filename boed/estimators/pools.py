"""Two pools of Sobol draws, one of which generates the outcomes, and their marginal densities."""

from functools import cached_property, partial

import numpy as np

from boed.arrays import Array
from boed.estimators.base import Size
from boed.evidence.bounds import Bounds
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, Outer, chosen
from boed.evidence.pool import scan
from boed.evidence.targets import Given
from boed.sampling import Seed

_FEW_MISSED, _LARGEST_RESCUE = 0.03, 2**18  # past these, only a larger pool for all will do


class Pools:
    def __init__(self, experiment: Experiment, size: Size, seed: Seed) -> None:
        self.experiment, self.size, self.seed = experiment, size, seed
        self.exact, self.copies = not experiment.model.dimension, len(seed.copies)
        self.parts = 1 if self.exact else self.copies  # an exact pool serves every copy
        self.source = experiment.sample(
            seed.spawn("outer"), size.n_outer if self.exact else size.n_inner
        )
        self.own = experiment.every_state() if self.exact else self.source

    @property
    def fresh(self) -> Draws:
        return (
            self.own
            if self.exact
            else self.experiment.sample(self.seed.spawn("fresh"), self.size.n_inner)
        )

    @cached_property
    def members(self) -> Array:
        """Of the source, one for each outcome."""
        each = len(self.source.state) // self.copies
        return (
            each * np.arange(self.copies)[:, None] + np.arange(self.size.n_outer) % each
        ).ravel()

    @cached_property
    def noise(self) -> Array:
        return self.experiment.noise(self.seed.spawn("outer"), self.size.n_outer)

    def outer(self, widen_noise: bool = True) -> Outer:
        draws = self.source.rows(self.members).transposed()
        return self.experiment.simulate(draws, self.noise, self.seed, widen_noise)

    def marginal(self, given: Given, both: bool = True) -> tuple[Bounds, Array]:
        """Bounds on log p(outcome), and the posterior mean of the log-likelihood.

        Without `both` the second pool is skipped, and the lower end is no bound.
        """
        scanned = partial(scan, self.experiment, given=given, copies=self.parts)
        own = scanned(self.own, moments=self.experiment.targets.everything)
        fresh = scanned(self.fresh) if both and not self.exact else own
        bounds = Bounds(fresh.log_evidence, own.log_evidence)
        return self.rescued(bounds, given), own.mean_log_likelihood

    def rescued(self, marginal: Bounds, given: Given) -> Bounds:
        """With larger pools for the few outcomes that no fresh draw could have given.

        A second try adds at most its chance to the mean log, so taking off a nat keeps the bound.
        """
        lower, experiment = marginal.lower, self.experiment
        missed = ((lower == -np.inf) & (marginal.upper > -np.inf)).reshape(self.copies, -1)
        for copy in np.flatnonzero(missed.any(axis=1) & (missed.mean(axis=1) < _FEW_MISSED)):
            outcomes = np.flatnonzero(missed[copy]) + copy * missed.shape[1]
            [seed] = self.seed.stacks(self.seed.copies[copy : copy + 1], 1)
            for turn in () if experiment.setup.slow else (1, 2):
                if outcomes.size and (count := self.size.n_inner * 16**turn) <= _LARGEST_RESCUE:
                    pool = experiment.sample(seed.spawn("rescue", turn), count)
                    lower[outcomes] = (
                        scan(experiment, pool, chosen(given, outcomes)).log_evidence - turn
                    )
                    outcomes = outcomes[lower[outcomes] == -np.inf]
        return marginal
