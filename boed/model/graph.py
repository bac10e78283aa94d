"""The model as a graph, and the coordinates in which its prior is standard normal."""

import dataclasses
import graphlib
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from boed import limits, sampling
from boed.arrays import Array, Shape, lift, total, varies
from boed.distributions.base import Distribution
from boed.distributions.catalogue import Law
from boed.distributions.repeats import stacked, summarised
from boed.errors import BoedError, InputError, located, suggestion
from boed.formula import Tally
from boed.formula.functions import common_shape
from boed.model.nodes import Computed, Node, Observation, Parameter
from boed.model.plugins import PluginLikelihood

FUTURE = "(future)"  # the observation that `predict` describes
MOST_STATES = 256
REMOTE = 5.0  # prior sds beyond which a model may be undefined: under a millionth of the prior


@dataclass(frozen=True, eq=False)
class Block:
    """Where a parameter lives: rows of the normal coordinates, or its value in each state."""

    shape: Shape
    noise_shape: Shape
    discrete: bool
    vector: bool
    rows: slice
    by_state: Array | None = None


class Model:
    """Continuous parameters are maps from standard normal coordinates `z`.

    Discrete parameters with few values ("switches") are listed instead: each combination of
    their values is a `state`, which can be summed over exactly.
    """

    def __init__(
        self,
        nodes: Mapping[str, Node],
        fixed: Mapping[str, Any],
        design_names: Iterable[str],
        shaping: Iterable[str],
    ) -> None:
        self.fixed = {"pi": lift(np.pi), **fixed}  # constants, and users' functions as "name()"
        self.design_names = frozenset(design_names)
        self.check_known(nodes.values(), nodes)
        self.nodes = {name: nodes[name] for name in _ordered(nodes) if name in nodes}
        self._plans: dict[frozenset[str], list[str]] = {}
        self.parameters = [n for n, node in self.nodes.items() if isinstance(node, Parameter)]
        self.observations = [
            n for n, node in self.nodes.items() if isinstance(node, Observation) and n != FUTURE
        ]
        self.shaping_names = self.ancestors(shaping)  # whose values may decide a shape
        self.used = frozenset(name for node in nodes.values() for name in node.uses)
        uncertain = {*self.parameters, *self.observations}
        self.known_spreads = {
            name
            for name, node in self.nodes.items()
            if isinstance(node, Observation) and isinstance(node.law, Law)
            if not self.ancestors(node.law.spread_names) & uncertain
        }
        for name in self.parameters:
            self.require_design_free(self.nodes[name].uses, self.nodes[name].key, "a prior")
        self.blocks: dict[str, Block] = {}
        self.dimension, self.n_states = 0, 1
        with np.errstate(all="ignore"):
            self._lay_out()
            self.state_chances = self._state_chances()

    def check_known(self, users: Iterable[Node], nodes: Mapping[str, Node]) -> None:
        known = {*nodes, *self.fixed, *self.design_names}
        for user in users:
            for name in sorted(user.uses - known):
                hint = suggestion(name, sorted(n for n in known if "(" not in n))
                raise InputError(f"unknown name '{name}'{hint}", user.key)

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """The names themselves and all that they are made from, constants and design included."""
        return self.reached(names, set())

    def reached(self, names: Iterable[str], stops: set[str]) -> set[str]:
        """The ancestors that are found without passing through any of `stops`."""
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                if name in self.nodes and name not in stops:
                    pending.extend(self.nodes[name].uses)
        return found

    def plan(self, names: frozenset[str]) -> list[str]:
        """The nodes needed for these names, each after those that it uses."""
        if names not in self._plans:
            needed = self.ancestors(names)
            self._plans[names] = [name for name in self.nodes if name in needed]
        return self._plans[names]

    def require_design_free(self, names: Iterable[str], key: str, role: str) -> None:
        for name in sorted(self.ancestors(names) & {*self.design_names, *self.observations}):
            kind = "design variable" if name in self.design_names else "observation"
            raise InputError(f"{role} cannot depend on the {kind} '{name}'", key)

    def require_certain(self, names: Iterable[str], key: str, role: str) -> None:
        for name in sorted(self.ancestors(names) & {*self.parameters, *self.observations}):
            kind = "parameter" if name in self.parameters else "observation"
            raise InputError(f"{role} cannot depend on the {kind} '{name}'", key)

    def follows_outcomes(self, name: str) -> bool:
        return any(earlier in self.observations for earlier in self.plan(self.nodes[name].uses))

    @property
    def named_parameters(self) -> list[str]:
        """As the user knows them: columns of prior draws, but not the hidden nodes behind them."""
        names = (
            n for n, node in self.nodes.items() if n in self.blocks or node.key == "prior.draws"
        )
        return [name for name in names if "(" not in name]

    @property
    def switches(self) -> list[str]:
        return [name for name, block in self.blocks.items() if block.by_state is not None]

    def rows_of(self, names: Iterable[str]) -> list[int]:
        """The coordinates of the parameters among these names."""
        rows = (self.blocks[name].rows for name in set(names) & self.blocks.keys())
        return sorted(row for span in rows for row in range(span.start, span.stop))

    def _lay_out(self) -> None:
        trial = Scope(self, {}, tally=Tally())
        ranges: dict[str, list[range]] = {}
        for name in self.parameters:
            node = self.nodes[name]
            assert isinstance(node, Parameter)
            prior = trial.distribution(name)
            with located(node.key):
                shape, noise_shape = _sized(prior, node.size)
            start, largest = self.dimension, None if prior.vector else prior.largest()
            if largest is not None and not varies(largest) and math.prod(shape) <= 8:
                counts = np.broadcast_to(np.nan_to_num(largest[..., 0, 0]), shape).ravel() + 1
                if 1 <= self.n_states * counts.prod() <= MOST_STATES and counts.min() >= 1:
                    ranges[name] = [range(int(count)) for count in counts]
                    self.n_states *= math.prod(map(len, ranges[name]))
            self.dimension += 0 if name in ranges else math.prod(noise_shape)
            if self.dimension > limits.PARAMETER_ELEMENTS:
                raise InputError(f"more than {limits.PARAMETER_ELEMENTS:,} parameters", node.key)
            self.blocks[name] = Block(
                shape, noise_shape, prior.is_discrete, prior.vector, slice(start, self.dimension)
            )
            trial.values[name] = prior.from_normal(np.zeros((*noise_shape, 1, 2)))
        table = np.array(list(itertools.product(*itertools.chain(*ranges.values()))), float).T
        for name, elements in ranges.items():
            block, by_state, table = (
                self.blocks[name],
                table[: len(elements)],
                table[len(elements) :],
            )
            by_state = by_state.reshape(*block.shape, -1)
            self.blocks[name] = dataclasses.replace(block, by_state=by_state)

    def _state_chances(self) -> Array:
        """Each state's prior chance: exact, unless a switch depends on continuous parameters."""
        if self.n_states == 1:
            return np.ones(1)
        z = sampling.normals(sampling.Seed(0), self.dimension, 256)[:, :, None]
        scope = Scope(self, {}, z, np.arange(self.n_states)[None])
        return np.nan_to_num(np.exp(scope.log_switch_mass())).mean(axis=0)


def _ordered(nodes: Mapping[str, Node]) -> list[str]:
    uses = {name: sorted(node.uses) for name, node in nodes.items()}
    try:
        return list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise InputError(f"a cycle: {' uses '.join(cycle)}", nodes[cycle[0]].key) from None


def _sized(prior: Distribution, size: Shape) -> tuple[Shape, Shape]:
    """Shape of a parameter and of its coordinates. `size` may leave out a vector's own axis."""
    prior.rules()
    shape = prior.shape
    if not size:
        return shape, prior.noise_shape
    if prior.vector and size[-1] != shape[-1]:
        size = (*size, shape[-1])
    if common_shape(shape, size) != size:
        raise InputError(f"the prior has shape {list(shape)}, which does not fit size {list(size)}")
    return size, size


class Scope:
    """The model's values at a batch of draws, each computed when it is first needed.

    `z` is `(dimension, n_inner, n_outer)` and `state` is `(n_inner, n_outer)`. `pinned` replaces
    elements of parameters: it maps a name to a mask and a value.
    """

    def __init__(
        self,
        model: Model,
        inputs: Mapping[str, Any],
        z: Array | None = None,
        state: Array | None = None,
        pinned: Mapping[str, tuple[Array, Array]] | None = None,
        tally: Tally | None = None,
    ) -> None:
        self.model, self.z, self.state, self.tally = model, z, state, tally
        self.pinned = pinned or {}
        self.values: dict[str, Any] = {**model.fixed, **inputs}
        self.laws: dict[str, Distribution] = {}

    def __getitem__(self, name: str) -> Any:
        return self.needing(frozenset([name]))[name]

    def needing(self, names: frozenset[str]) -> dict[str, Any]:
        """The values so far, which then include these."""
        for name in self.model.plan(names):
            if name not in self.values:
                try:
                    self.values[name] = self._value(name)
                except BoedError:
                    with located(self.model.nodes[name].key):
                        raise
        return self.values

    def extended(self, outcomes: Mapping[str, Array]) -> "Scope":
        """A copy that knows these outcomes, and shares all that is computed so far."""
        return Scope(self.model, {**self.values, **outcomes}, self.z, self.state, self.pinned)

    def law(self, name: str) -> Distribution:
        """The distribution of a parameter, or of a single reading."""
        if name not in self.laws:
            node = self.model.nodes[name]
            assert isinstance(node, Parameter | Observation)
            values = self.needing(node.uses)
            with located(node.key):
                law = node.law.evaluate(values, self.tally)
            if isinstance(law, PluginLikelihood) and self.z is not None:
                law = dataclasses.replace(
                    law, remote=np.abs(self.z).max(axis=0, initial=0) > REMOTE
                )
            self.laws[name] = law
        return self.laws[name]

    def distribution(self, name: str) -> Distribution:
        """Of a parameter; or of an observation with all its repeats, in its handiest form.

        That form is a log, a logit or a sufficient statistic, unless a later formula uses it.
        """
        node, law = self.model.nodes[name], self.law(name)
        if not isinstance(node, Observation):
            return law
        used = name in self.model.used
        law = law if used else law.unbounded()
        if node.repeats is None:
            return law
        with located(f"{node.key}.repeats"):
            count = node.repeats.evaluate(self.needing(node.repeats.names), self.tally)
            if count.dtype.kind == "U" or not ((count >= 0) & (count % 1 == 0)).all():
                raise InputError("repeats must be whole numbers, 0 or more")
            if used:
                return stacked(law, count.astype(float))
            return summarised(law, count.astype(float), name in self.model.known_spreads)

    def log_switch_mass(self) -> Array:
        terms = [total(self.law(name).log_prob(self[name])) for name in self.model.switches]
        return sum(terms, np.zeros((1, 1)))

    def _value(self, name: str) -> Any:
        node = self.model.nodes[name]
        if isinstance(node, Computed):
            return node.evaluate(self.values, self.tally)
        block = self.model.blocks[name]
        if block.by_state is not None:
            return block.by_state[..., self.state]
        assert self.z is not None
        z = self.z[block.rows].reshape(*block.noise_shape, *self.z.shape[1:])
        value = self.law(name).from_normal(z)
        if self.tally:
            self.tally.add(value, self.law(name).costs.draw)
        return np.where(*self.pinned[name], value) if name in self.pinned else value
