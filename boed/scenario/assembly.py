"""A validated scenario's sections, made into the nodes of a model."""

import graphlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boed import limits
from boed.arrays import Array, lift
from boed.distributions.borrowed import borrowed
from boed.distributions.catalogue import CATALOGUE, Law
from boed.errors import InputError, located, suggestion
from boed.formula import Call, Expression, Name, Tally, Values, is_name, parse
from boed.formula.functions import FUNCTIONS, OPERATORS, check_size
from boed.formula.tree import Index
from boed.model.empirical import empirical_nodes
from boed.model.graph import FUTURE, Model
from boed.model.nodes import AnyLaw, Computed, Node, Observation, Parameter
from boed.model.ode import SOLUTION, Dose, Ode
from boed.model.ode_solver import FAILED, solve
from boed.model.plugins import PluginLaw, UserFunction
from boed.model.user_code import Imported, resolved
from boed.model.variables import Variable
from boed.scenario.draws import draw_names, read_draws
from boed.scenario.files import Folder
from boed.scenario.schema import ColumnSection, DoseSection, OdeSection, Scenario, validated
from boed.scenario.tables import read_table
from boed.scenario.variables import numeric_array


class Assembly:
    """Gathers the names of one scenario, refusing any that is defined twice."""

    def __init__(
        self, scenario: Scenario, variables: Mapping[str, Variable], folder: Folder
    ) -> None:
        self.scenario, self.variables, self.folder = scenario, variables, folder
        self.keys: dict[str, str] = {}
        self.nodes: dict[str, Node] = {}
        self.fixed: dict[str, Any] = {}
        self.functions: dict[str, UserFunction] = {}
        self.formulas: dict[str, Expression] = {}
        self.shaping: set[str] = set()
        self.subscripts: set[str] = set()
        self.certain: list[tuple[Expression, str, str]] = []  # with its key and its role

    def model(self, also_used: frozenset[str]) -> Model:
        scenario = self.scenario
        for name in self.variables:
            self._claim(name, "design")
        for name, value in scenario.constants.items():
            with located(self._claim(name, "constants")):
                self.fixed[name] = lift(self._constant(value, f"constants.{name}"))
        self._add_parameters()
        for name, text in scenario.model.items():
            key = self._claim(name, "model")
            self.formulas[name] = self.formula(text, key)
            self.nodes[name] = Computed.formula(key, self.formulas[name])
        if scenario.ode:
            self._add_ode(scenario.ode)
        self._add_observations()
        columns = self._add_draws(also_used) if scenario.prior else []
        if not scenario.parameters and not columns:
            raise InputError("there is nothing to learn: add a parameter", "parameters")
        if scenario.likelihood:
            self._add_likelihood([*scenario.parameters, *columns])
        shaping = self.shaping | (self.subscripts & self.formulas.keys())
        model = Model(self.nodes, self.fixed, self.variables, shaping)
        for expression, key, role in self.certain:
            model.check_known([Node(key, expression.names)], model.nodes)
            model.require_certain(expression.names, key, role)
        if FUTURE in model.nodes:
            model.require_design_free(model.nodes[FUTURE].uses, "goal.predict", "a prediction")
        return model

    def formula(self, text: str, key: str) -> Expression:
        with located(key):
            return self._checked(parse(text))

    def _checked(self, expression: Expression) -> Expression:
        for node in expression.walk():
            if isinstance(node, Call):
                if node.function in CATALOGUE and node.function not in self.functions:
                    raise InputError(
                        f"{node.function}(...) is a distribution, which cannot be part of a"
                        " formula; give it a name under [parameters] or [observations]"
                    )
                node.check(self.functions)
            if isinstance(node, Index):
                self.subscripts |= {s.name for s in node.subscripts if isinstance(s, Name)}
        self.shaping |= expression.shaping_names
        return expression

    def _law(self, text: str, key: str) -> tuple[Law, frozenset[str]]:
        with located(key):
            expression = parse(text)
            if isinstance(expression, Call) and expression.function in OPERATORS:
                raise InputError(
                    "expected one distribution, such as normal(0, 1), with any arithmetic inside"
                    " its arguments"
                )
            law = Law.read(expression)
            if law.family == "censored":
                ends = [end for end in law.arguments.values() if isinstance(end, Expression)]
                self.certain += [(end, key, "a limit of censoring") for end in ends]
            return law, frozenset().union(*(self._checked(e).names for e in law.expressions()))

    def _claim(self, name: str, section: str) -> str:
        key = f"{section}.{name}"
        if not is_name(name):
            raise InputError(
                "a name must be letters, digits and '_', and not start with a digit", key
            )
        if name in self.keys:
            raise InputError(f"'{name}' is already defined as {self.keys[name]}", key)
        self.keys[name] = key
        return key

    def _constant(self, value: Any, key: str) -> Array:
        if isinstance(value, Mapping):
            section = validated(ColumnSection, value, key)
            table = read_table(self.folder, section.file, [section.column])
            value = table.complete(table.column(section.column))
        if isinstance(value, str):
            raise InputError(
                "a constant is a number or an array, without quotes; formulas go under [model]"
            )
        return numeric_array(value)

    def _code(self, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        file, _, name = given.rpartition(":")
        if not file.lower().endswith(".py") or not name.isidentifier():
            raise InputError(f"expected 'file.py:name', not {given[:60]!r}")
        source = self.folder.read_bytes(file, limits.SCENARIO_BYTES)
        return Imported(str(self.folder.locate(file).resolve()), source, name)

    def add_functions(self) -> None:
        for name, section in self.scenario.functions.items():
            with located(f"functions.{name}"):
                if not is_name(name) or name in FUNCTIONS or name in OPERATORS:
                    raise InputError("choose another name: this one is taken or cannot be called")
                code = self._code(section.python)
                if not callable(resolved(code)):
                    raise InputError("expected a function")
            function = UserFunction(name, code, section.vectorized)
            self.functions[name] = self.fixed[f"{name}()"] = function

    def _add_parameters(self) -> None:
        for name, section in self.scenario.parameters.items():
            with located(key := self._claim(name, "parameters")):
                prior = section.prior if isinstance(section.prior, str) else borrowed(section.prior)
            law: AnyLaw
            uses: frozenset[str] = frozenset()
            if isinstance(prior, str):
                law, uses = self._law(prior, key)
                if law.family == "censored":
                    raise InputError("censored is for observations; a prior can be truncated", key)
            else:
                law = prior
            with located(key):
                check_size(tuple(section.size))
            self.nodes[name] = Parameter(key, uses, law, tuple(section.size))

    def _add_observations(self) -> None:
        scenario = self.scenario
        if bool(scenario.observations) == bool(scenario.likelihood):
            raise InputError("give either [observations] or a [likelihood]", "observations")
        listed = list(scenario.observations)
        for position, (name, section) in enumerate(scenario.observations.items()):
            key = self._claim(name, "observations")
            law, uses = self._law(section.distribution, key)
            for later in sorted(uses & {*listed[position + 1 :]}):
                raise InputError(
                    f"'{later}' must be listed before the observation that uses it", key
                )
            repeats = None
            if section.repeats is not None:
                repeats = self.formula(section.repeats, f"{key}.repeats")
                self.shaping |= repeats.names
                self.certain.append((repeats, f"{key}.repeats", "repeats"))
            self.nodes[name] = Observation(key, uses, law, repeats)
        if scenario.goal.predict is not None:
            law, uses = self._law(scenario.goal.predict, "goal.predict")
            self.nodes[FUTURE] = Observation("goal.predict", uses, law)

    def _add_likelihood(self, parameters: list[str]) -> None:
        assert self.scenario.likelihood is not None
        with located("likelihood.python"):
            plain = {name: variable.plain for name, variable in self.variables.items()}
            law = PluginLaw(self._code(self.scenario.likelihood.python), tuple(parameters), plain)
            _ = law.plugin
        self.shaping |= {*plain}
        name = "y" if "y" not in self.keys else "outcome"
        self.nodes[name] = Observation("likelihood.python", frozenset([*parameters, *plain]), law)

    def _add_draws(self, also_used: frozenset[str]) -> list[str]:
        """Only the columns that the model uses are fitted: samplers save many others."""
        assert self.scenario.prior is not None
        used = also_used.union(*(node.uses for node in self.nodes.values()))
        wanted = sorted(used - {*self.keys, *self.nodes, "pi"})
        with located("prior.draws"):
            draws = self.scenario.prior.draws
            if self.scenario.likelihood:  # which may use any of them
                wanted = [name for name in draw_names(self.folder, draws) if name not in self.keys]
            if not wanted:
                raise InputError(
                    "no formula uses a column of the draws, or each is defined elsewhere too"
                )
            arrays, weights = read_draws(self.folder, draws, wanted)
        columns: dict[str, Array] = {}
        for name, values in arrays.items():
            self.keys[name] = "prior.draws"
            if values.ndim == 1:
                columns[name] = values
                continue
            elements = tuple(f"({name}){k}" for k in range(values[0].size))
            columns |= dict(zip(elements, values.reshape(len(values), -1).T, strict=True))
            gather = _Gathered(elements, values.shape[1:])
            self.nodes[name] = Computed("prior.draws", frozenset(elements), gather)
        self.nodes |= empirical_nodes(columns, weights)
        return list(arrays)

    def _add_ode(self, section: OdeSection) -> None:
        for name in section.initial.keys() ^ section.rates.keys():
            lacking = "rates" if name in section.initial else "initial"
            raise InputError(f"the state '{name}' has no entry", f"ode.{lacking}")
        initial = self._formulas(section.initial, "ode.initial")
        rates = self._formulas(section.rates, "ode.rates")
        doses = tuple(
            self._dose(dose, f"ode.doses[{number}]", rates)
            for number, dose in enumerate(section.doses)
        )
        if not is_name(section.time):
            raise InputError("expected the name of the times to report", "ode.time")
        self.certain.append((parse(section.time), "ode.time", "the times"))
        ode = Ode(section.time, initial, rates, doses, self._moving_formulas(section.time, rates))
        self.nodes[SOLUTION] = Computed("ode", ode.uses, partial(solve, ode))
        for name in rates:
            self._claim(name, "ode.rates")
            self.nodes[name] = Computed("ode", frozenset([SOLUTION]), _State(name), FAILED)

    def _formulas(self, texts: Mapping[str, str], key: str) -> dict[str, Expression]:
        return {name: self.formula(text, f"{key}.{name}") for name, text in texts.items()}

    def _dose(self, section: DoseSection, key: str, states: Collection[str]) -> Dose:
        if section.state not in states:
            hint = suggestion(section.state, states)
            raise InputError(f"unknown state '{section.state}'{hint}", key)
        dose = Dose(section.state, self.formula(section.at, key), self.formula(section.amount, key))
        self.certain.append((dose.at, f"{key}.at", "a dose's time"))
        return dose

    def _moving_formulas(self, time: str, rates: Mapping[str, Expression]) -> dict[str, Expression]:
        """The `[model]` formulas that the rates use and that use a state or the clock, in order."""
        uses, pending = {}, [name for rate in rates.values() for name in sorted(rate.names)]
        while pending:
            if (name := pending.pop()) in self.formulas and name not in uses and name != time:
                uses[name] = sorted(self.formulas[name].names)
                pending += uses[name]
        moving: dict[str, Expression] = {}
        try:
            for name in graphlib.TopologicalSorter(uses).static_order():
                if {*uses.get(name, ())} & {time, *rates, *moving}:
                    moving[name] = self.formulas[name]
        except graphlib.CycleError:
            return {}  # the model names the cycle
        return moving


@dataclass(frozen=True)
class _State:
    name: str

    def __call__(self, values: Values, tally: Tally | None) -> Array:
        state = values[SOLUTION][self.name]
        if tally:
            tally.add(state, 2)
        return state


@dataclass(frozen=True)
class _Gathered:
    elements: tuple[str, ...]
    shape: tuple[int, ...]

    def __call__(self, values: Values, tally: Tally | None) -> Array:
        stack = np.stack(np.broadcast_arrays(*(values[name] for name in self.elements)))
        return stack.reshape(*self.shape, *stack.shape[-2:])
