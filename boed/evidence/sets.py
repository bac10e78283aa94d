"""Evidence from a separate set of inner draws for each outcome, drawn without looking at it."""

import dataclasses
import hashlib
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np
from scipy import special

from boed import sampling
from boed.arrays import Array, log_sum_exp, spans
from boed.evidence.belief import log_standard_normal
from boed.evidence.bounds import Bounds
from boed.evidence.draws import Draws, remembered
from boed.evidence.experiment import Outer, chosen, log_density
from boed.evidence.integrand import Integrand, Points
from boed.evidence.targets import Given
from boed.model.graph import FUTURE
from boed.sampling import Seed

_INFLATION = 1.3  # of a Gaussian summary of a posterior, whose tails may be heavier
_MOST_SCORES = 2**19  # log-likelihoods held at once


class InnerSets:
    """Bounds on log p(outcome | data, and the goal if the integrand has it).

    Weights are normalised within a set, so each estimate is a true density of the outcome. A
    set that does not know the generating draw can only score lower than the truth on average,
    and one that holds it can only score higher.
    """

    def __init__(
        self, integrand: Integrand, outer: Outer, n_inner: int, seed: Seed, sobol: bool
    ) -> None:
        self.integrand, self.outer, self.seed, self.sobol = integrand, outer, seed, sobol
        self.experiment = experiment = integrand.experiment
        self.n_inner = n_inner if integrand.dimension else 1
        self.plain = not experiment.problem.data
        self.own = integrand.own_points(outer, seed.spawn("own").generator())

    def scores(self, outcomes: Sequence[Given]) -> Iterator[tuple[slice, Array, Array]]:
        """Yield (outer draws, log weights, each outcome's log-likelihoods), a batch at a time.

        The inner axis is `(2, n_inner, states)` for Sobol sets, the first of which holds the
        generating draw. Otherwise it is `(1, 1 + n_inner, states)`, with that draw first.
        """
        experiment, states = self.experiment, self.integrand.n_states
        layout = (2, self.n_inner, states) if self.sobol else (1, 1 + self.n_inner, states)
        count, n_outer = int(np.prod(layout)), self.outer.draws.shape[1]
        for part in spans(n_outer, min(experiment.batch, _MOST_SCORES // len(outcomes)) // count):
            length = part.stop - part.start
            key = self.seed, layout, part.start, self._digest(part)
            elements = 3 * count * length * experiment.model.dimension
            blocks = remembered(key, elements, experiment.meter, partial(self._blocks, part))
            log_likelihoods = np.empty((len(outcomes), count, length))
            for rows, draws in blocks:
                some = (chosen(outcome, part) for outcome in outcomes)
                for k, log_likelihood in enumerate(experiment.likelihoods(draws, some)):
                    log_likelihoods[k, rows] = log_likelihood
            log_weight = np.concatenate([draws.log_weight for _, draws in blocks])
            yield (
                part,
                log_weight.reshape(*layout, length),
                log_likelihoods.reshape(-1, *layout, length),
            )

    def bounds(self, outcomes: Sequence[Given]) -> Bounds:
        """Arrays of `(outcomes, n_outer)`."""
        lower, upper = np.empty((2, len(outcomes), self.outer.draws.shape[1]))
        with_own, without = (
            ((0, slice(None)), (1, slice(None)))
            if self.sobol
            else ((0, slice(-1)), (0, slice(1, None)))
        )
        for part, log_weight, log_likelihoods in self.scores(outcomes):
            for ends, members in ((lower, without), (upper, with_own)):
                ends[:, part] = normalised(log_weight[members], log_likelihoods[:, *members])
        return Bounds(lower, upper)

    def _digest(self, part: slice) -> Hashable:
        """Of all that these outer draws' sets are made from, which other designs may share."""
        integrand, given = self.integrand, chosen(self.outer.given, part)
        fixed = [value for name, value in given.items() if name not in self.experiment.shapes]
        fixed += [given[FUTURE]] if FUTURE in given else []
        content = hashlib.blake2b(self.own.u[..., part].tobytes())
        for value in fixed if integrand.goal else ():
            content.update(value.tobytes())
        return (
            self.experiment.belief.token,
            integrand.goal,
            integrand.n_states,
            part.stop,
            content.digest(),
        )

    def _normals(self, part: slice, own: Array) -> Array:
        generator = self.seed.spawn(part.start).generator()
        if not self.sobol:
            fresh = generator.standard_normal((len(own), self.n_inner, own.shape[1]))
            return np.concatenate([own[:, None], fresh], axis=1)
        self.experiment.meter.add(50.0 * own.size * self.n_inner)
        other = special.ndtri(generator.uniform(1e-9, 1 - 1e-9, own.shape))
        return np.concatenate([sampling.net_through(p, self.n_inner) for p in (own, other)], axis=1)

    def _blocks(self, part: slice) -> list[tuple[slice, Draws]]:
        integrand, experiment = self.integrand, self.experiment
        given, own = chosen(self.outer.given, part), self.own.u[:, 0, part]
        if self.plain:
            u, log_ratio = self._normals(part, own), np.zeros((1, 1))
        else:
            centre, root = integrand.reference(given)
            white = self._normals(part, np.linalg.solve(_INFLATION * root, own - centre))
            u = centre[:, None] + np.tensordot(_INFLATION * root, white, axes=1)
            log_ratio = log_standard_normal(u) - log_standard_normal(white)
        log_ratio = np.broadcast_to(log_ratio, u.shape[1:])
        draw, state = np.divmod(np.arange(u.shape[1] * integrand.n_states), integrand.n_states)
        blocks = []
        for rows in spans(len(draw), experiment.batch):
            draws, placed = integrand.place(Points(u[:, draw[rows]], state[rows, None]), given)
            scope = experiment.scope(draws, given if FUTURE in given else None, run=False)
            log_weight = log_ratio[draw[rows]] + log_density(
                placed + integrand.other_factors(scope, given)
            )
            blocks.append((rows, dataclasses.replace(draws, log_weight=log_weight)))
        return blocks


def normalised(log_weight: Array, log_likelihood: Array) -> Array:
    """The log of a weighted mean likelihood, over all the weights' axes but the last."""
    leading = log_likelihood.shape[: -log_weight.ndim]
    weights = log_weight.reshape(-1, log_weight.shape[-1])
    terms = (log_weight + log_likelihood).reshape(*leading, *weights.shape)
    return np.fmax(log_sum_exp(terms, axis=-2) - log_sum_exp(weights), -np.inf)
