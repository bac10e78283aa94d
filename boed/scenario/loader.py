"""A scenario, from a file or from Python values, to a `Problem`."""

import dataclasses
import re
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from boed import limits
from boed.errors import InputError, located, suggestion
from boed.formula import Call
from boed.model.graph import Model
from boed.model.nodes import Node
from boed.model.problem import COMPARISONS, Goal, Problem, Source, Stated
from boed.scenario.assembly import Assembly
from boed.scenario.files import Folder
from boed.scenario.schema import Scenario, VariantSection, validated
from boed.scenario.variables import build_variable

_HUGE = "an integer is too large: numbers end at about 1e308"
_HINTS = {
    "[“”‘’]": "use straight quotes",
    r"^[^\"'#=]*[^\x00-\x7f]": 'put a name with other letters in quotes, as in "θ" = ...',
    r"=\s*-?\d+,\d": "write decimals with a point",
    r"=\s*(True|False|TRUE|FALSE)": "write true and false in lower case",
    r"=\s*-?\.\d": "write a digit before the point, as in 0.5",
    r"^[^\"']*=\s*(?!true|false)[A-Za-z_]": "put formulas and text in quotes",
    r"\\": "write paths with /",
}


def load_scenario(path: str | Path) -> Problem:
    path = Path(path)
    folder = Folder(path.parent)
    text = folder.read_text(path.name, limits.SCENARIO_BYTES)
    text = re.sub(r"\r+\n?", "\n", text)
    with located(file=str(path)):
        return build_problem(_sections(text), folder, str(path), text)


def _sections(text: str) -> dict[str, Any]:
    try:
        sections = tomllib.loads(text)
    except RecursionError:
        raise InputError("not valid TOML: it nests too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"not valid TOML: {error}{_advice(text, str(error))}") from None
    except ValueError:  # Python refuses to read an integer of thousands of digits
        raise InputError(_HUGE) from None
    _refuse_huge_integers(sections)
    return sections


def _advice(text: str, message: str) -> str:
    """The line that a TOML error names, with a remedy if the slip is a common one."""
    place = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
    hint = next((f"; {hint}" for sign, hint in _HINTS.items() if re.search(sign, line)), "")
    return f": {line[:80]}{hint}" if line else ""


def _refuse_huge_integers(sections: dict[str, Any]) -> None:
    """They have no float, and one written in hexadecimal may even be too long to print."""
    pending = list(sections.items())
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{key}.{name}", item) for name, item in value.items()]
        elif isinstance(value, list):
            pending += [(key, item) for item in value]
        elif isinstance(value, int) and abs(value) > sys.float_info.max:
            raise InputError(_HUGE, key)


def build_problem(
    sections: Mapping[str, Any], folder: Folder, file: str | None = None, text: str | None = None
) -> Problem:
    scenario = validated(Scenario, sections)
    if len(scenario.candidates) > limits.CANDIDATES:
        raise InputError(f"more than {limits.CANDIDATES:,} candidates", "candidates")
    variables = {}
    for name, section in scenario.design.items():
        with located(f"design.{name}"):
            variables[name] = build_variable(name, section)
    with np.errstate(all="ignore"):
        model, goal = _model_and_goal(Assembly(scenario, variables, folder))
        variants = {}
        for name, changes in scenario.variants.items():
            restated = _variant(scenario, name, changes)
            try:
                variants[name], _ = _model_and_goal(Assembly(restated, variables, folder))
            except InputError as error:
                raise InputError(str(error), f"variants.{name}") from None
    units = {name: stated.unit for name, stated in scenario.parameters.items()}
    units |= {name: stated.unit for name, stated in scenario.observations.items()}
    problem = Problem(
        scenario.title or (Path(file).stem if file else "Untitled problem"),
        model,
        variables,
        goal,
        Source(file, text, folder.checksums),
        units=units,
        variants=variants,
        runs_user_code=bool(scenario.functions or scenario.likelihood),
    )
    candidates = {
        n: problem.read_design(v, f"candidates.{n}") for n, v in scenario.candidates.items()
    }
    return dataclasses.replace(problem, candidates=candidates)


def _variant(scenario: Scenario, name: str, changes: Mapping[str, Any]) -> Scenario:
    """A variant names priors and constants directly, or under `parameters` and `constants`."""
    key, known = f"variants.{name}", [*scenario.parameters, *scenario.constants]
    by_section: dict[str, Any] = {"parameters": {}, "constants": {}}
    for entry, value in changes.items():
        nested = entry in by_section and entry not in known and isinstance(value, Mapping)
        for changed, restated in value.items() if nested else [(entry, value)]:
            if changed not in known:
                hint = suggestion(changed, known)
                raise InputError(f"'{changed}' is not a parameter or a constant{hint}", key)
            section = "parameters" if changed in scenario.parameters else "constants"
            by_section[section][changed] = restated
    variant = validated(VariantSection, by_section, key)
    parameters = scenario.parameters | {
        changed: scenario.parameters[changed].model_copy(update={"prior": restated.prior})
        for changed, restated in variant.parameters.items()
    }
    constants = scenario.constants | variant.constants
    return scenario.model_copy(update={"parameters": parameters, "constants": constants})


def _model_and_goal(assembly: Assembly) -> tuple[Model, Goal]:
    section = assembly.scenario.goal
    if section.targets and section.predict is not None:
        raise InputError("give targets or predict, not both", "goal")
    if section.nats_per_cost is not None and section.cost is None:
        raise InputError("nats_per_cost needs a cost", "goal")

    def stated(text: str, key: str) -> Stated:
        return Stated(text, assembly.formula(text, key))

    assembly.add_functions()
    targets = tuple(stated(text, "goal.targets") for text in dict.fromkeys(section.targets))
    constraints = []
    for number, text in enumerate(section.constraints):
        key = f"goal.constraints[{number}]"
        constraints.append(stated(text, key))
        top = constraints[-1].expression
        if not isinstance(top, Call) or top.function not in (*COMPARISONS, "and", "or", "not"):
            raise InputError("a constraint must be a comparison, such as sum(n) <= 20", key)
        assembly.certain.append((top, key, "a constraint"))
    cost = None if section.cost is None else stated(section.cost, "goal.cost")
    if cost:
        assembly.certain.append((cost.expression, "goal.cost", "the cost"))
    model = assembly.model(frozenset().union(*(target.expression.names for target in targets)))
    for target in targets:
        names = target.expression.names
        model.check_known([Node("goal.targets", names)], model.nodes)
        model.require_design_free(names, "goal.targets", f"the target '{target.text}'")
        if not model.ancestors(names) & {*model.parameters}:
            raise InputError(f"the target '{target.text}' depends on no parameter", "goal.targets")
    return model, Goal(
        targets, section.predict, tuple(constraints), cost, section.nats_per_cost or 0.0
    )
