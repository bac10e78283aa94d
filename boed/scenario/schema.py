"""The keys that a scenario may have. The published JSON Schema is made from these models."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from boed.errors import InputError, suggestion


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


def _formula(value: Any) -> Any:
    """Numbers and lists of them are formulas too."""
    if isinstance(value, list):
        return f"[{', '.join(str(_formula(item)) for item in value)}]"
    return repr(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _shorthand(section: type[Section], key: str) -> BeforeValidator:
    """A table whose main key may be given alone."""
    return BeforeValidator(
        lambda value: value if isinstance(value, Mapping) else {key: value},
        json_schema_input_type=str | section,
    )


def _listed(item: Any) -> BeforeValidator:
    return BeforeValidator(
        lambda value: value if isinstance(value, list | tuple) else [value],
        json_schema_input_type=item | list[item],
    )


Formula = Annotated[str, BeforeValidator(_formula, json_schema_input_type=str | float | list[Any])]
Size = Annotated[list[Annotated[int, Field(ge=1)]], _listed(int)]


class ColumnSection(Section):
    file: str = Field(description="A table, relative to the scenario file")
    column: str


class ParameterSection(Section):
    prior: Any = Field(description="A distribution, such as normal(0, 1)")
    size: Size = []
    unit: str = ""


class VariableSection(Section):
    low: Any = Field(default=None, description="A number, or an array that broadcasts to size")
    high: Any = Field(default=None, description="A number, or an array that broadcasts to size")
    size: Size = []
    integer: bool = False
    step: float | None = Field(default=None, gt=0, description="A grid from low")
    log: bool = False
    min_gap: float | None = Field(
        default=None, ge=0, description="Ascending, at least this far apart"
    )
    total: float | None = Field(default=None, description="The elements sum to this")
    choices: list[Any] | None = Field(default=None, min_length=1)
    distinct: bool = False
    unit: str = ""


class ObservationSection(Section):
    distribution: str
    repeats: Formula | None = None
    unit: str = ""


class GoalSection(Section):
    targets: Annotated[list[str], _listed(str)] = []
    predict: str | None = Field(default=None, description="The distribution of a future outcome")
    constraints: Annotated[list[str], _listed(str)] = []
    cost: Formula | None = None
    nats_per_cost: float | None = Field(default=None, ge=0)


class DoseSection(Section):
    state: str
    at: Formula
    amount: Formula


class OdeSection(Section):
    time: str
    initial: dict[str, Formula]
    rates: dict[str, Formula] = Field(min_length=1)
    doses: list[DoseSection] = []


class FunctionSection(Section):
    python: Any = Field(description="file.py:name")
    vectorized: bool = False


class LikelihoodSection(Section):
    python: Any = Field(description="file.py:name of a class or an instance")


class PriorSection(Section):
    draws: Any = Field(description="A table with a column for each parameter")


Parameters = dict[str, Annotated[ParameterSection, _shorthand(ParameterSection, "prior")]]


class VariantSection(Section):
    """Priors and constants restated, to see whether the recommendation survives them."""

    parameters: Parameters = {}
    constants: dict[str, Any] = {}


class Scenario(Section):
    """A Bayesian experimental design problem."""

    title: str = ""
    constants: dict[str, Any] = Field({}, description="Numbers, arrays, or {file, column}")
    parameters: Parameters = {}
    design: dict[str, VariableSection] = Field(min_length=1)
    model: dict[str, Formula] = {}
    observations: dict[
        str, Annotated[ObservationSection, _shorthand(ObservationSection, "distribution")]
    ] = {}
    goal: GoalSection = GoalSection()
    candidates: dict[str, dict[str, Any]] = {}
    ode: OdeSection | None = None
    functions: dict[str, Annotated[FunctionSection, _shorthand(FunctionSection, "python")]] = {}
    likelihood: Annotated[LikelihoodSection, _shorthand(LikelihoodSection, "python")] | None = None
    prior: PriorSection | None = None
    variants: dict[str, dict[str, Any]] = Field({}, description="Restated priors and constants")


S = TypeVar("S", bound=Section)


def validated(section: type[S], values: Any, key: str = "") -> S:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves one missing, and the misspelling is the better message.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        path = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in first["loc"])
        raise InputError(_cause(section, first), (key + path).lstrip(".")) from None


def _cause(section: type[Section], error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        *parents, unknown = error["loc"]
        return f"unknown key{suggestion(str(unknown), _keys(section, parents))}"
    if error["type"] == "missing":
        return "this key is required"
    if error["type"] in ("model_type", "dict_type"):
        return f"expected a table, such as {{ key = value }}, not {str(error['input'])[:60]!r}"
    cause = re.sub(r"^(Input|List|Dictionary) should", "should", error["msg"])
    return f"{cause.removesuffix(' after validation, not 0')}; found {str(error['input'])[:60]!r}"


def _keys(section: type[Section], path: list[int | str]) -> list[str]:
    """The keys of the table at the end of a path."""
    named = False
    for part in path:
        if named or part not in section.model_fields:
            named = False
            continue
        pending = [section.model_fields[str(part)].annotation]
        named = getattr(pending[0], "__origin__", None) is dict
        while not (isinstance(pending[0], type) and issubclass(pending[0], Section)):
            pending += get_args(pending.pop(0))
        section = pending[0]
    return list(section.model_fields)
