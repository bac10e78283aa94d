"""Two shared pools of Sobol draws (after Huan and Marzouk 2013, who reuse one).

Outcomes are simulated from members of the first pool. Scored on that pool they give a lower
bound, and on the second an upper one; the gap falls at least as 1/M once M exceeds exp(EIG).
It costs N + 2M model runs, and N x M pairs in a matrix product.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from boed.arrays import Array, product, shares, spans
from boed.estimators.base import Estimator, Size, Terms, starting
from boed.evidence.bounds import Bounds
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, Outer, chosen
from boed.evidence.integrand import Integrand
from boed.evidence.kernel import BLOCK
from boed.evidence.pool import GOAL_PAIR_COST, normalised_weights, scan, scan_goals
from boed.evidence.sets import InnerSets
from boed.evidence.targets import LABELS, Given
from boed.sampling import Seed

_FEW_MISSED, _LARGEST_RESCUE = 0.03, 2**18  # past these, only a larger pool for all will do
_DEFENCE = 2e-5  # it costs the lower bound at most as many nats
_UNLIKELY = 1e-12  # a chance at which a draw's term, which may have underflowed, is left out
_MOST_SCORING = 60.0  # work to score an outcome, above which a block costs more than it saves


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
        return self._rescued(bounds, given), own.mean_log_likelihood

    def _rescued(self, marginal: Bounds, given: Given) -> Bounds:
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

    def conditional(self, outer: Outer, outcomes: Sequence[Given], marginal: Array) -> Bounds:
        """Bounds on log p(outcome | goal), as `(outcomes, n_outer)`, given the lower marginal."""

        def on_pools(experiment: Experiment, given: Given) -> Bounds:
            ends = []
            for pool in (self.fresh, self.own):
                scanned = partial(scan, experiment, pool, copies=self.parts, goal=True)
                alone = scanned(given, outcome=False).log_evidence
                joint = [scanned({**given, **outcome}).log_evidence for outcome in outcomes]
                ends.append(np.fmax(np.array(joint) - alone, -np.inf))
            return Bounds(*ends)

        return _defended(self._by_kind(outer, outcomes, on_pools), marginal)

    def _by_kind(
        self,
        outer: Outer,
        outcomes: Sequence[Given],
        on_pools: Callable[[Experiment, Given], Bounds],
    ) -> Bounds:
        """Goals that many members of a pool share are scored on it; others get their own sets."""
        experiment, targets = self.experiment, self.experiment.targets
        if targets.separable:
            return on_pools(experiment, outer.given)
        if not targets.atoms:
            return self._on_sets(experiment, outer, outcomes)
        labelled, smooth = targets.parted
        labels = labelled.observe(experiment.scope(outer.draws, run=False), {})
        bounds = on_pools(experiment.about(labelled), {**outer.given, **labels})
        if (rest := np.flatnonzero(labels[LABELS][0, 0] == 0)).size:
            some = [chosen(outcome, rest) for outcome in outcomes]
            found = self._on_sets(experiment.about(smooth), outer.some(rest), some)
            bounds.lower[:, rest], bounds.upper[:, rest] = found.lower, found.upper
        return bounds

    def _on_sets(self, experiment: Experiment, outer: Outer, outcomes: Sequence[Given]) -> Bounds:
        integrand, seed = (
            Integrand(experiment, outcome=True, goal=True),
            self.seed.spawn("nuisance"),
        )
        return InnerSets(integrand, outer, nuisance_draws(self.size), seed, sobol=True).bounds(
            outcomes
        )

    def about_goal(self, outer: Outer, both: bool) -> tuple[Bounds, Bounds]:
        """Bounds on log p(outcome | goal), and on log p(outcome).

        Any draw of a small block might have generated the outcome, so the first is averaged over
        them, by their exact chances. That removes noise which is far larger than a small EIG.
        """
        experiment, block = self.experiment, block_size(self.experiment, self.size)
        others = np.arange(len(outer.log_weight)) ^ np.arange(block)[:, None]
        readings = {name: outer.given[name] for name in experiment.model.observations}
        outcomes, marginals = [chosen(readings, order) for order in others], []

        def swapped(array: Array) -> Array:
            """Between rows for each goal's outcomes, and rows for each outcome's goals."""
            return np.take_along_axis(array, others, axis=1)

        def on_pools(labelled: Experiment, given: Given) -> Bounds:
            pools = self.fresh, self.own
            fresh, own = (scan_goals(labelled, pool, given, self.parts, block) for pool in pools)
            marginals.append(self._rescued(Bounds(fresh[0], own[0]), readings))
            return Bounds(swapped(fresh[1]), swapped(own[1]))

        known = self._by_kind(outer, outcomes, on_pools)
        marginal = marginals[0] if marginals else self.marginal(readings, both)[0]
        if both or marginals:
            known = _defended(known, marginal.lower[others])
        chances = shares(swapped(self._log_chances(outer, outcomes)))
        chances[chances < _UNLIKELY] = 0
        ends = (product(chances, swapped(end)).sum(axis=0) for end in (known.lower, known.upper))
        return Bounds(*ends), marginal

    def _log_chances(self, outer: Outer, outcomes: Sequence[Given]) -> Array:
        """Each draw's weight, times its likelihood of each of its outcomes."""
        found = np.tile(outer.log_weight - outer.noise_weight, (len(outcomes), 1))
        for part in spans(found.shape[1] * (len(outcomes) > 1), self.experiment.batch):
            some = (chosen(outcome, part) for outcome in outcomes)
            for k, each in enumerate(self.experiment.likelihoods(outer.draws.columns(part), some)):
                found[k, part] += each[0]
        return found


def _defended(known: Bounds, marginal: Array) -> Bounds:
    """A share of any density that is blind to the outcome keeps a miss finite."""
    lower = np.logaddexp(known.lower + math.log1p(-_DEFENCE), marginal + math.log(_DEFENCE))
    return Bounds(lower, known.upper)


def block_size(experiment: Experiment, size: Size) -> int:
    """Each draw of a block scores every outcome again, which must be cheap beside a model run."""
    dear = experiment.has_plugin_likelihood or experiment.scoring_cost > _MOST_SCORING
    return 1 if dear else math.gcd(size.n_outer, BLOCK)


def nuisance_draws(size: Size) -> int:
    """Inner draws for each value of the targets. Each is a model run, so they are fewer."""
    return max(size.n_inner // 64, 4)


def terms(experiment: Experiment, size: Size, seed: Seed, both: bool = True) -> Terms:
    pools = Pools(experiment, size, seed)
    outer = pools.outer()
    if experiment.targets.everything:
        marginal, mean_log_likelihood = pools.marginal(outer.given, both)
        # The generating draw is one of the pool's, so averaging over them changes only the noise.
        known = Bounds.exactly(
            np.where(np.isfinite(mean_log_likelihood), mean_log_likelihood, outer.own)
        )
    else:
        known, marginal = pools.about_goal(outer, both)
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
    pairs = 2 * size.n_outer * members * (1 + experiment.readings / 20)
    if experiment.targets.everything:
        return pairs
    if experiment.targets.separable:
        return pairs + 2 * size.n_outer * members * (
            1 if experiment.targets.discrete else GOAL_PAIR_COST
        )
    scores = 2 * size.n_outer * nuisance_draws(size) * block_size(experiment, size)
    return pairs + scores * experiment.scoring_cost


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
