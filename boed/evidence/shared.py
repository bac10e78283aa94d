"""A hierarchical model's shared coordinates, with every group integrated out."""

import math

import numpy as np

from boed.arrays import Array, log_sum_exp, product, shares, spans
from boed.evidence.anchors import Anchors
from boed.evidence.belief import log_standard_normal
from boed.evidence.climbing import Climber, Peaks
from boed.evidence.effort import Effort
from boed.evidence.experiment import chosen, log_density
from boed.evidence.groups import Groups
from boed.evidence.integrand import Integrand, Points
from boed.evidence.mixture import Mixture
from boed.evidence.plates import Plates
from boed.evidence.proposals import Fitter
from boed.evidence.stand_in import StandIn
from boed.evidence.targets import Given

OUTCOME = "(outcome)"  # in `given`, each column's position among the outcomes

_MOST_COLUMNS = 2**14
_NUDGE = 0.05
_NEARLY_NORMAL = 1e3  # degrees of freedom
_SCATTER = 2.0  # of the widest further start, in prior sds
_STEPS, _ANCHORING_STEPS = 8, 20
_PAIRS = 6  # of mirrored draws for each group, at the first level
MIXTURE_LEVEL = 3  # from which a group's proposal can have several modes


class Shared(Integrand):
    """As an integrand it is Laplace's approximation, for fitting; `sampled` is unbiased.

    Each outcome has its own anchors for each state.
    """

    def __init__(
        self, exact: Integrand, plates: Plates, n_outer: int, generator: np.random.Generator
    ) -> None:
        self.exact, self.plates, self.generator = exact, plates, generator
        self.stand_in = StandIn.of(exact, plates.n_groups)
        self.rough = self.stand_in or exact
        self.experiment, self.n_states, self.separable = exact.experiment, exact.n_states, False
        self.free, self.dimension = [exact.free[k] for k in plates.shared], len(plates.shared)
        self.batch = max(_MOST_COLUMNS // plates.n_groups, 8)
        self.anchors = Anchors(plates, n_outer * self.n_states)

    def has_scores(self, trial: Points, given: Given) -> bool:
        return False

    def reference(self, given: Given) -> tuple[Array, Array]:
        return np.zeros((self.dimension, 1)), np.eye(self.dimension)

    def reanchor(self, here: Points, given: Given, starts: int) -> dict[str, Array]:
        """Find each group's mode on the real model, at a row of points; give the stand-in's fit.

        `starts` are tried besides the old anchor.
        """
        count = here.u.shape[2]
        groups, _ = self._groups(self.exact, here, given, count)
        places = self._places(groups)
        carried, information = self.anchors.starts(groups, places)
        scatter = np.linspace(0, _SCATTER, starts)[:, None, None]
        others = scatter * self.generator.standard_normal((starts, *carried.shape))
        tried = np.concatenate([carried, *others])
        columns = np.arange(len(tried)) % len(carried)
        climber = Climber(groups, groups.columns, smooth=True)
        peaks = climber.climb(
            tried, 0 * columns, columns, _ANCHORING_STEPS, information=information[columns]
        )
        best = np.fmax(peaks.height, -np.inf).reshape(1 + starts, -1).argmax(axis=0)
        peaks = peaks.some(best * len(carried) + np.arange(len(carried)))
        self.anchors.drop(groups, places, peaks)
        modes, *_ = groups.joined(peaks.centre.T[:, None], groups.columns)
        fit = self.stand_in.fitted(modes, given) if self.stand_in else {}
        nudges = _NUDGE * np.eye(self.dimension, self.dimension + 1, 1)[:, :, None]
        around = Points(here.u + nudges, here.state)
        self.anchors.tilt_by(
            self._groups(self.rough, around, {**given, **fit}, count)[0], places, _NUDGE
        )
        return fit

    def _groups(
        self, whole: Integrand, points: Points, given: Given, n_outer: int
    ) -> tuple[Groups, Array]:
        """A slot for every draw of every outcome, and the log weight of those beyond reach."""
        shape = points.u.shape[1], n_outer
        u, beyond = self.within_reach(
            np.broadcast_to(points.u, (self.dimension, *shape)), np.zeros(self.dimension)
        )
        slots = Points(
            u.reshape(self.dimension, 1, math.prod(shape)),
            np.broadcast_to(points.state, shape).reshape(1, -1),
        )
        by_slot = chosen(given, np.tile(np.arange(n_outer), shape[0]))
        offset = np.broadcast_to(log_density(beyond), shape)
        return Groups(whole, self.plates, slots, by_slot), offset

    def _places(self, groups: Groups) -> Array:
        """Of each slot's anchors."""
        return (groups.given[OUTCOME] * self.n_states + groups.shared.state)[0]

    def _climbed(self, groups: Groups, steps: int, start: Array | None = None) -> Peaks:
        carried, information = self.anchors.starts(groups, self._places(groups))
        start, columns = carried if start is None else start, np.arange(groups.n_columns)
        climber = Climber(groups, groups.columns, smooth=True)
        return climber.climb(start, 0 * columns, columns, steps, information=information)

    def heights(self, points: Points, given: Given, n_outer: int) -> Array:
        def laplace(some: Points, part: Given, length: int) -> list[Array]:
            groups, offset = self._groups(self.rough, some, part, length)
            masses = np.fmax(self._climbed(groups, _STEPS).log_mass, -np.inf)
            return [offset + masses.reshape(*offset.shape, -1).sum(axis=2)]

        return self._batched(laplace, points, given, n_outer)[0]

    def log_weights(self, points: Points, given: Given) -> tuple[Array, Array]:
        rough = self.heights(points, given, points.u.shape[2]) + log_standard_normal(points.u)
        return rough, rough

    def completed(self, points: Points, given: Given) -> Points:
        """Whole draws: these, with each group drawn from a Gaussian at its mode."""
        n_inner, n_outer = points.state.shape
        u = np.empty((self.exact.dimension, n_inner, n_outer))
        for rows in spans(n_inner, self.batch // n_outer):
            some = Points(points.u[:, rows], points.state[rows])
            groups, _ = self._groups(self.rough, some, given, n_outer)
            mixture = Mixture.at(
                self._climbed(groups, _STEPS), np.zeros((groups.n_columns, 1), int)
            )
            local, _ = mixture.sample(1, _NEARLY_NORMAL, 1, self.generator)
            whole, *_ = groups.joined(local.transpose(1, 2, 0), groups.columns)
            u[:, rows] = whole.u.reshape(len(u), -1, n_outer)
        return Points(u, points.state)

    def sampled(
        self, points: Points, given: Given, level: int, own: Array | None = None
    ) -> tuple[Array, Array]:
        """For a row of points, unbiased log weights and the posterior mean log-likelihood.

        `own` are whole generating draws, to be put among the groups' samples.
        """
        count = points.u.shape[2]
        groups, offset = self._groups(self.exact, points, given, count)
        effort = Effort(int(level >= MIXTURE_LEVEL), groups.dimension)
        fitter = Fitter(groups, groups.columns, groups.n_columns, effort, self.generator)
        if level >= MIXTURE_LEVEL:
            mixture = fitter.fit()
        else:
            peaks = self._climbed(self._groups(self.rough, points, given, count)[0], 2 * _STEPS)
            if self.stand_in and level:
                peaks = self._climbed(groups, _STEPS, peaks.centre)
            state = np.zeros((groups.n_columns, 1), int)
            mixture = fitter.defended(Mixture.at(peaks, state).joined(Mixture.guard(peaks, state)))
        u, state = fitter.draw(mixture, _PAIRS + 2 * level)
        if own is not None:
            u[..., 0] = groups.split(own, self.generator).u[:, 0].T
        parts = mixture.log_parts(u, state, effort.freedom, 1)
        u = np.concatenate([u, mixture.mirrored(u, parts, self.generator)], axis=2)
        draws = fitter.weighed(mixture, u, np.tile(state, 2))
        log_mass = log_sum_exp(draws.log_weight, axis=1) - np.log(u.shape[2])
        mean = product(shares(draws.log_weight, axis=1), draws.log_likelihood).sum(axis=1)
        log_mass, mean = (each.reshape(count, -1).sum(axis=1) for each in (log_mass, mean))
        return offset[0] + log_mass + log_standard_normal(points.u[:, 0]), mean
