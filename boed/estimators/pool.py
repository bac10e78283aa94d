"""Two shared pools of Sobol draws (after Huan and Marzouk 2013, who reuse one).

Outcomes are simulated from members of the first pool. Scored on that pool they give a lower
bound, and on the second an upper one; the gap falls at least as 1/M once M exceeds exp(EIG).
It costs N + 2M model runs, and N x M pairs in a matrix product.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from boed.arrays import Array
from boed.estimators.base import Estimator, Size, Terms, starting
from boed.evidence.bounds import Bounds
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, Outer
from boed.evidence.integrand import Integrand
from boed.evidence.kernel import Sums
from boed.evidence.pool import normalised_weights, scan
from boed.evidence.sets import InnerSets
from boed.evidence.targets import Given
from boed.sampling import Seed


class Pools:
    def __init__(self, experiment: Experiment, size: Size, seed: Seed) -> None:
        self.experiment, self.size, self.seed = experiment, size, seed
        self.exact, self.copies = not experiment.model.dimension, len(seed.copies)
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

    def scan(self, pool: Draws, given: Given, **terms: bool) -> Sums:
        """Each copy's outcomes on its own part of the pool; an exact pool serves them all."""
        return scan(self.experiment, pool, given, 1 if self.exact else self.copies, **terms)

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
        own = self.scan(self.own, given, moments=self.experiment.targets.everything)
        fresh = self.scan(self.fresh, given) if both and not self.exact else own
        return Bounds(fresh.log_evidence, own.log_evidence), own.mean_log_likelihood

    def conditional(self, outer: Outer, outcomes: Sequence[Given]) -> Bounds:
        """Bounds on log p(outcome | goal), as `(outcomes, n_outer)`."""
        experiment = self.experiment
        if not experiment.targets.separable:
            integrand = Integrand(experiment, outcome=True, goal=True)
            count = nuisance_draws(self.size)
            return InnerSets(
                integrand, outer, count, self.seed.spawn("nuisance"), sobol=True
            ).bounds(outcomes)
        ends = []
        for pool in (self.fresh, self.own):
            alone = self.scan(pool, outer.given, outcome=False, goal=True).log_evidence
            joint = [
                self.scan(pool, {**outer.given, **outcome}, goal=True).log_evidence
                for outcome in outcomes
            ]
            ends.append(np.fmax(np.array(joint) - alone, -np.inf))
        return Bounds(*ends)


def nuisance_draws(size: Size) -> int:
    """Inner draws for each value of the targets. Each is a model run, so they are fewer."""
    return max(size.n_inner // 64, 4)


def terms(experiment: Experiment, size: Size, seed: Seed, both: bool = True) -> Terms:
    pools = Pools(experiment, size, seed)
    outer = pools.outer()
    marginal, mean_log_likelihood = pools.marginal(outer.given, both)
    if experiment.targets.everything:
        # The generating draw is one of the pool's, so averaging over them changes only the noise.
        known = Bounds.exactly(
            np.where(np.isfinite(mean_log_likelihood), mean_log_likelihood, outer.own)
        )
    else:
        bounds = pools.conditional(outer, [outer.given])
        known = Bounds(bounds.lower[0], bounds.upper[0])
    effective_size = None
    if not pools.exact:
        # The generating draw's share of its posterior averages one over the effective size.
        log_weight = normalised_weights(pools.own, pools.copies)[pools.members, 0]
        share = np.exp(log_weight + outer.own - marginal.upper)
        effective_size = 1 / share.reshape(pools.copies, -1).mean(axis=1)
    return Terms(known - marginal, outer.log_weight, effective_size=effective_size)


def runs(experiment: Experiment, size: Size) -> float:
    sets = 0 if experiment.targets.separable else 2 * size.n_outer * nuisance_draws(size)
    # A member's calls of a function are remembered, and its fit to the data is known.
    outer = size.n_outer * (not experiment.per_draw) * experiment.run_cost / experiment.cost_per_run
    return 2 * size.n_inner * bool(experiment.model.dimension) + outer + sets + 1


def overhead(experiment: Experiment, size: Size) -> float:
    members = size.n_inner if experiment.model.dimension else experiment.model.n_states
    return 2 * size.n_outer * members * (1 + experiment.readings / 20)


def start_up(experiment: Experiment, size: Size) -> float:
    return 3 * experiment.call_overhead + 5e5


def most_outer(experiment: Experiment, n_inner: int) -> int:
    """More outcomes than draws only pay where outcomes are much cheaper than draws."""
    cheap = experiment.setup.slow and experiment.per_draw and experiment.targets.separable
    cheap |= experiment.data_cost > 30 * experiment.run_cost and experiment.targets.separable
    return 2**16 if not experiment.model.dimension else min(n_inner * (8 if cheap else 2), 2**16)


POOL = Estimator(
    "pool",
    terms,
    "bracketed",
    summary="two shared pools of Sobol draws",
    runs=runs,
    overhead=overhead,
    start_up=start_up,
    first=starting(Size(128, 256), Size(128, 64)),
    most_outer=most_outer,
    growth=(2, 2),
    quick_terms=partial(terms, both=False),
)
