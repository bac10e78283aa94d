"""A problem at one design: simulating it, and what doing so costs."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from boed import limits, sampling
from boed.arrays import CACHED_ELEMENTS, Array, Shape, lift, own_shape, pick, shares, spans, total
from boed.errors import InputError, located
from boed.evidence.belief import Belief
from boed.evidence.draws import Draws, remembered
from boed.evidence.meter import Meter
from boed.evidence.setup import PYTHON_RUN, SLOW_RUN, Setup
from boed.evidence.targets import CHART, Given, Offset, Targets
from boed.formula import Tally
from boed.model.graph import FUTURE, REMOTE, Model, Scope
from boed.model.ode import DEFAULT_TOLERANCE, SPEND, TOLERANCE
from boed.model.plugins import PluginLikelihood, UserFunction
from boed.model.problem import Problem
from boed.model.readings import Factor
from boed.model.validity import circumstances, explain, undefined_draws
from boed.model.variables import Design
from boed.sampling import Seed

CALL_COST = 60_000.0  # of Python's own overhead in one batch of model runs
_SOLVE_COST = 5e6  # the same, with an ODE
_SOLVES_AT_ONCE = 3  # batches; the solver cuts them again, by hardness
_MOST_SCORING = 40.0  # a reading; the tails that cost more are kept from the first outcome scored
_NEGLIGIBLE = 1e-6  # share of the prior on which the model may be undefined


@dataclass(frozen=True, eq=False)
class Outer:
    """A row of draws, with the outcomes simulated from them and the values of their goal."""

    draws: Draws
    given: Given
    log_likelihood: Array | None
    noise_weight: Array | float = 0.0  # the part of the log weight that widens the readings' noise

    @property
    def own(self) -> Array:
        """Each outcome's log-likelihood under the draw that generated it."""
        assert self.log_likelihood is not None
        return self.log_likelihood

    @property
    def log_weight(self) -> Array:
        return self.draws.log_weight[0]

    def some(self, which: Array) -> "Outer":
        """Without their likelihoods."""
        return Outer(self.draws.columns(which), chosen(self.given, which), None)


def log_density(factors: Iterable[Factor]) -> Array:
    """Summed over the factors. Where the model is undefined, nothing could have been observed."""
    terms = (total(distribution.log_prob(value)) for distribution, value in factors)
    return np.fmax(sum(terms, np.zeros((1, 1))), -np.inf)


def chosen(given: Given, outer: Array | slice) -> dict[str, Array]:
    return {name: pick(value, outer) for name, value in given.items()}


class Experiment:
    def __init__(
        self, setup: Setup, design: Design, ode_tolerance: float = DEFAULT_TOLERANCE
    ) -> None:
        self.setup, self.design, self.ode_tolerance = setup, design, ode_tolerance
        model = setup.problem.model
        self.functions: dict[str, UserFunction] = {}
        self.meter = Meter()
        self.inputs = self._inputs(design)
        self.simulated = [*model.observations, *({FUTURE} & model.nodes.keys())]
        self.noise_shapes: dict[str, Shape] = {}
        self.shapes: dict[str, Shape] = {}
        self.has_density = self.moves_smoothly = True
        self.has_plugin_likelihood = False
        self.has_plain_density = True  # of continuous readings, none summarised or censored
        self.simulation_cost, self.scoring_cost = 0.0, 6.0  # of one draw, once the model has run
        self._try_out()

    @property
    def problem(self) -> Problem:
        return self.setup.problem

    @property
    def model(self) -> Model:
        return self.setup.problem.model

    @property
    def belief(self) -> Belief:
        return self.setup.belief

    @property
    def targets(self) -> Targets:
        return self.setup.targets

    @property
    def has_plugin_density(self) -> bool:
        return self.has_plugin_likelihood and self.has_density

    def _inputs(self, design: Design) -> dict[str, Any]:
        lifted = {name: lift(value) for name, value in design.items()}
        return {**lifted, **self.functions, TOLERANCE: self.ode_tolerance, SPEND: self.meter.add}

    def _try_out(self) -> None:
        """Check every shape on two draws, and count what a draw costs."""
        tally, data_tally = Tally(), Tally()
        z = self.belief.mean[:, None, None] + trial_offsets(self.model.dimension)
        state = np.full((1, 2), self.belief.chances.argmax())
        scope = Scope(self.model, self.inputs, z, state, tally=tally)
        for name in self.simulated:
            distribution = scope.distribution(name)
            with located(self.model.nodes[name].key):
                distribution.rules()
                shape = self.noise_shapes[name] = distribution.noise_shape
                if math.prod(shape) > limits.READINGS:
                    raise InputError(f"more than {limits.READINGS:,} readings in one experiment")
                value = distribution.simulate(np.zeros((*shape, 1, 2)), Seed(0).generator())
            scope.values[name], self.shapes[name] = value, own_shape(value)
            tally.add(np.broadcast_to(value, (*own_shape(value), 1, 2)), distribution.costs.density)
            scoring = min(distribution.costs.density, _MOST_SCORING) * math.prod(own_shape(value))
            self.scoring_cost += scoring * (name != FUTURE)
            self.simulation_cost += (35 + distribution.costs.draw) * math.prod(shape)
            self.moves_smoothly &= distribution.moves_smoothly
            self.has_plain_density &= distribution.plain and not distribution.is_discrete
            if isinstance(distribution, PluginLikelihood):
                self.has_plugin_likelihood = True
                self.has_density = hasattr(distribution.plugin, "log_prob")
                tally.cost += 20 * value.size
        self.problem.data.factors(Scope(self.model, {}, z, state, tally=data_tally), {})
        self.per_draw = any(not f.vectorized for f in self.own_functions.values())
        self.call_cost = SLOW_RUN if self.setup.slow else PYTHON_RUN * self.per_draw
        self.run_cost, self.data_cost = tally.cost + 10, data_tally.cost * self.problem.data.longest
        self.solving = tally.solving
        if self.setup.slow and not self.per_draw:
            self.run_cost += SLOW_RUN
        self.readings = sum(math.prod(shape) for shape in self.shapes.values())
        width = max(tally.width, self.model.dimension, data_tally.width * self.problem.data.longest)
        self.batch = max(CACHED_ELEMENTS // max(width, 4), 8)  # draws evaluated at once
        self.batch *= _SOLVES_AT_ONCE if self.solving else 1

    @property
    def cost_per_run(self) -> float:
        return self.run_cost + self.call_cost + self.data_cost

    @property
    def call_overhead(self) -> float:
        """Of evaluating the model once, on however few draws."""
        return _SOLVE_COST if self.solving else 2 * CALL_COST

    @property
    def own_functions(self) -> dict[str, UserFunction]:
        return {key: f for key, f in self.model.fixed.items() if isinstance(f, UserFunction)}

    def at(self, design: Design) -> "Experiment":
        """The same experiment at another design, tried out again only if a shape could change."""
        fixed = self.model.shaping_names
        if any(
            value.shape != self.design[name].shape
            or (name in fixed and (value != self.design[name]).any())
            for name, value in design.items()
        ):
            return Experiment(self.setup, design, self.ode_tolerance)
        twin = copy.copy(self)
        twin.design, twin.inputs = design, self._inputs(design)
        return twin

    def about(self, targets: Targets) -> "Experiment":
        twin = copy.copy(self)
        twin.setup = dataclasses.replace(self.setup, targets=targets)
        return twin

    def metered(self, meter: Meter) -> "Experiment":
        """A copy that counts its work on this meter."""
        twin = copy.copy(self)
        twin.meter = meter
        twin.functions = {
            key: dataclasses.replace(function, called=meter.called)
            for key, function in self.own_functions.items()
        }
        twin.inputs = twin._inputs(self.design)
        return twin

    @property
    def noise_dimension(self) -> int:
        return sum(math.prod(shape) for shape in self.noise_shapes.values())

    def scope(self, draws: Draws, outcomes: Given | None = None, run: bool = True) -> Scope:
        """The model at these draws. `run` counts them as runs of the whole model."""
        count = math.prod(draws.shape) * run
        self.meter.add(CALL_COST + (self.run_cost - self.solving) * count, count)
        scope = Scope(self.model, self.inputs, draws.z, draws.state, draws.pinned)
        scope.values.update(draws.known)
        scope.values.update({n: v for n, v in (outcomes or {}).items() if n in self.simulated})
        return scope

    def keep(self, draws: Draws, scope: Scope) -> None:
        """Save the parameters' values, for the next design that is given these draws."""
        draws.known.update({n: scope.values[n] for n in self.model.parameters if n in scope.values})

    def outcome_factors(self, scope: Scope, given: Given) -> list[Factor]:
        return [(scope.distribution(name), given[name]) for name in self.model.observations]

    def likelihoods(self, draws: Draws, outcomes: Iterable[Given]) -> Iterator[Array]:
        """The log-likelihood of each of several outcomes, from one run of the model."""
        scope, names = self.scope(draws), self.model.observations
        late = [name for name in names if self.model.follows_outcomes(name)]
        laws = {name: scope.distribution(name) for name in names if name not in late}
        for turn, given in enumerate(outcomes):
            self.meter.add(bool(turn) * self.scoring_cost * math.prod(draws.shape))
            after = scope.extended({name: given[name] for name in names}) if late else scope
            laws |= {name: after.distribution(name) for name in late}
            yield log_density((laws[name], given[name]) for name in names)
        self.keep(draws, scope)

    def background(self, scope: Scope) -> list[Factor]:
        """What weights a draw before the experiment: its switches' chances, and any data."""
        assert scope.z is not None
        self.meter.add(self.data_cost * math.prod(scope.z.shape[1:]))
        factors = self.problem.data.factors(scope, self.functions)
        if self.model.switches:
            factors.append((Offset(scope.log_switch_mass()), np.zeros((1, 1))))
        return factors

    def weighted(self, points: Array, widen: bool = True) -> Draws:
        """A column of draws from the belief. Without data, their weights average one."""
        self.meter.add(self.belief.cost * points.shape[1])
        z, state, log_ratio = self.belief.propose(points[: self.belief.dimension], widen)
        return self._with_background(Draws(z[:, :, None], state[:, None], log_ratio[:, None]))

    def every_state(self) -> Draws:
        """The whole prior, when it has no continuous parameter."""
        states = np.arange(self.model.n_states)[:, None]
        return self._with_background(Draws(np.zeros((0, *states.shape)), states, 0.0 * states))

    def _with_background(self, draws: Draws) -> Draws:
        if self.problem.data or self.model.switches:
            for part in spans(len(draws.state), self.batch):
                scope = self.scope(draws.rows(part), run=False)
                draws.log_weight[part] += log_density(self.background(scope))
        return draws

    def screened(
        self, draws: Draws, names: list[str], weights: Array, scope: Scope
    ) -> Draws | None:
        """Refuse a model that is undefined on the prior; if only in its tails, drop those draws.

        `weights` are the draws' shares of their whole sample. None means that all are fine.
        """
        broken = np.broadcast_to(undefined_draws(scope, names), draws.shape)
        if not broken.any():
            return None
        near = (np.abs(draws.z - self.belief.mean[:, None, None]) < REMOTE).all(axis=0)
        plausible = broken * weights * near
        if plausible.sum() > _NEGLIGIBLE or broken.all():
            inner, outer = np.unravel_index((plausible + broken).argmax(), broken.shape)
            raise explain(scope, names, (int(inner), int(outer)))
        inner, outer = np.unravel_index(broken.argmin(), broken.shape)
        z = np.where(broken, draws.z[:, inner, outer, None, None], draws.z)
        state = np.where(broken, draws.state[inner, outer], draws.state)
        return Draws(z, state, np.where(broken, -np.inf, draws.log_weight))

    def sample(self, seed: Seed, count: int, widen: bool = True) -> Draws:
        """A column of weighted draws, `count` for each of the seed's copies."""
        dimension = self.belief.dimension

        def make() -> Draws:
            return self.weighted(sampling.normals(seed, dimension, count), widen)

        return remembered(
            (self.belief.token, seed, count, widen),
            3 * dimension * count * len(seed.copies),
            self.meter,
            make,
        )

    def noise(self, seed: Seed, count: int) -> Array:
        """Coordinates for the outcomes of `sample`'s first draws, from the same Sobol points."""
        taken = self.belief.dimension
        return sampling.normals(seed, taken + self.noise_dimension, count)[taken:]

    def outer(self, seed: Seed, count: int, widen: bool = True) -> Outer:
        draws = self.sample(seed, count, widen).transposed()
        return self.simulate(draws, self.noise(seed, count), seed, widen)

    def simulate(self, draws: Draws, noise: Array, seed: Seed, widen: bool = True) -> Outer:
        """Outcomes for a row of draws, from `(noise_dimension, n_outer)` normal coordinates."""
        of_readings: Array | float = 0.0
        if widen and len(noise) <= 3:  # so that rare outcomes are seen
            readings = sum(math.prod(self.noise_shapes[name]) for name in self.model.observations)
            (first, of_readings), (last, of_future) = (
                sampling.widen(part, 1.1) for part in np.split(noise, [readings])
            )
            noise, log_weight = np.vstack([first, last]), draws.log_weight + of_readings + of_future
            draws = dataclasses.replace(draws, log_weight=log_weight)
        generator, weights = seed.spawn("simulate").generator(), shares(draws.log_weight, axis=1)
        parts = [
            self._simulate(draws.columns(part), noise[:, part], weights[:, part], generator)
            for part in spans(draws.shape[1], self.batch)
        ]
        if len(parts) == 1:
            return dataclasses.replace(parts[0], noise_weight=of_readings)
        z, state, log_weight = (
            _joined([getattr(part.draws, field) for part in parts])
            for field in ("z", "state", "log_weight")
        )
        given = {name: _joined([part.given[name] for part in parts]) for name in parts[0].given}
        likelihoods = [part.log_likelihood for part in parts if part.log_likelihood is not None]
        own = _joined(likelihoods) if likelihoods else None
        return Outer(Draws(z, state, log_weight), given, own, of_readings)

    def _simulate(
        self, draws: Draws, noise: Array, weights: Array, generator: np.random.Generator
    ) -> Outer:
        scope, count = self.scope(draws), draws.shape[1]
        given: dict[str, Array] = {}
        for name, coordinates in self._noises(noise):
            checked = [*self.model.parameters, name] if not given else [name]
            if repaired := self.screened(draws, checked, weights, scope):
                return self._simulate(repaired, noise, weights, generator)
            with located(self.model.nodes[name].key):
                value = scope.distribution(name).simulate(coordinates, generator)
            scope.values[name] = given[name] = np.broadcast_to(value, (*own_shape(value), 1, count))
        self.meter.add(self.simulation_cost * count)
        if not self.targets.everything:
            given |= self.targets.observe(scope, self.functions)
        if CHART in given:
            log_weight = np.where(given[CHART] < 0, -np.inf, draws.log_weight)
            draws = dataclasses.replace(draws, log_weight=log_weight)
        return Outer(draws, given, self._own_likelihood(scope, given) if self.has_density else None)

    def outcomes(self, draws: Draws, noise: Array) -> dict[str, Array]:
        """Outcomes alone, unchecked, for draws that are known to be sound."""
        scope = self.scope(draws)
        for name, coordinates in self._noises(noise):
            scope.values[name] = scope.distribution(name).from_normal(coordinates)
        return {name: scope.values[name] for name in self.simulated}

    def _noises(self, noise: Array) -> Iterator[tuple[str, Array]]:
        start = 0
        for name, shape in self.noise_shapes.items():
            yield (
                name,
                noise[start : (start := start + math.prod(shape))].reshape(
                    *shape, 1, noise.shape[1]
                ),
            )

    def _own_likelihood(self, scope: Scope, given: Mapping[str, Array]) -> Array:
        terms = []
        for name in self.model.observations:
            with located(self.model.nodes[name].key):
                terms.append(total(scope.distribution(name).log_prob(given[name])))
                if not np.isfinite(terms[-1]).all():
                    draw = 0, int(np.argmin(np.isfinite(terms[-1])))
                    raise InputError(
                        f"a simulated outcome has a log density of {terms[-1][draw]}"
                        + circumstances(scope, name, draw)
                    )
        return sum(terms[1:], terms[0])[0]


def trial_offsets(dimension: int) -> Array:
    """Two fixed draws near the centre, unequal in every coordinate so that no formula is 0/0."""
    return 0.3 * np.sin(np.arange(1, 2 * dimension + 1) ** 1.5).reshape(dimension, 1, 2)


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate(arrays, axis=-1)
