"""The commands and their options. Heavy imports wait until a command runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Bayesian experimental design: rank designs by expected information gain (EIG).",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class UnitName(StrEnum):
    nats = "nats"
    bits = "bits"


Scenario = Annotated[Path, Argument(help="A scenario file (TOML).", show_default=False)]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="Where to write; by default a new folder under reports/."),
]
Seed = Annotated[int, Option(help="The same seed gives the same numbers.")]
Tolerance = Annotated[
    float | None,
    Option(
        metavar="NATS",
        help="Half-width of the intervals; by default 2% of the best EIG, within 0.0001 to 0.02.",
    ),
]
Seconds = Annotated[float | None, Option(metavar="S", help="Also stop by the clock.")]
Runs = Annotated[int | None, Option(metavar="N", help="The most model runs to make.")]
Effort = Annotated[float, Option(help="Multiply the default budget of work.")]
Estimator = Annotated[
    str,
    Option(
        metavar="NAME",
        help=(
            "auto, nmc, pce, pool, adaptive, laplace, mlmc, mlmc_randomised, variational or"
            " enumerate."
        ),
    ),
]
Candidates = Annotated[Path | None, Option(metavar="FILE", help="A table of more named designs.")]
Data = Annotated[Path | None, Option(metavar="FILE", help="A table of readings already taken.")]
Design = Annotated[
    str | None,
    Option(metavar="NAME", help="The candidate to use; by default the first feasible one."),
]
Workers = Annotated[int | None, Option(metavar="N", help="By default, one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster.")]
Resume = Annotated[
    bool, Option("--resume", help="Go on from the work that a stopped run finished.")
]
Unit = Annotated[UnitName, Option(help="The unit displayed; files always hold nats.")]
NoReport = Annotated[bool, Option("--no-report", help="Skip the report and its analyses.")]
Json = Annotated[bool, Option("--json", help="Print the result, and nothing else, as JSON.")]


def _carry_out(command: str, **arguments: object) -> None:
    from boed.cli import actions

    raise typer.Exit(actions.carry_out(command, arguments))


@app.command()
def run(
    scenario: Scenario,
    out: Out = None,
    seed: Seed = 0,
    tolerance: Tolerance = None,
    max_seconds: Seconds = None,
    max_model_runs: Runs = None,
    effort: Effort = 1.0,
    estimator: Estimator = "auto",
    search: Annotated[
        str, Option(metavar="METHOD", help="auto, or one alone: bayes, exchange, grid or random.")
    ] = "auto",
    evaluations: Annotated[
        int | None, Option(metavar="N", help="The most evaluations that the search may make.")
    ] = None,
    candidates: Candidates = None,
    data: Data = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    resume: Resume = False,
    unit: Unit = UnitName.nats,
    no_report: NoReport = False,
    json: Json = False,
) -> None:
    """Search for the best design, rank it with the candidates, and write a report."""
    _carry_out("run", **locals())


@app.command()
def rank(
    scenario: Scenario,
    out: Out = None,
    seed: Seed = 0,
    tolerance: Tolerance = None,
    max_seconds: Seconds = None,
    max_model_runs: Runs = None,
    effort: Effort = 1.0,
    estimator: Estimator = "auto",
    candidates: Candidates = None,
    data: Data = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    resume: Resume = False,
    unit: Unit = UnitName.nats,
    no_report: NoReport = False,
    json: Json = False,
) -> None:
    """Rank the candidates only, and write a report."""
    _carry_out("rank", **locals())


@app.command()
def compare(
    scenario: Scenario,
    design: Design = None,
    out: Out = None,
    seed: Seed = 0,
    tolerance: Tolerance = None,
    max_seconds: Seconds = None,
    max_model_runs: Runs = None,
    effort: Effort = 1.0,
    estimator: Annotated[
        str, Option(metavar="NAME", help="Compare this estimator alone with the reference.")
    ] = "auto",
    candidates: Candidates = None,
    data: Data = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    resume: Resume = False,
    unit: Unit = UnitName.nats,
    no_report: NoReport = False,
    json: Json = False,
) -> None:
    """Compare the EIG estimators on one design, and write a report."""
    _carry_out("compare", **locals())


@app.command()
def study(
    out: Out = None,
    seed: Seed = 0,
    max_seconds: Seconds = None,
    effort: Effort = 1.0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    no_report: NoReport = False,
    json: Json = False,
) -> None:
    """Reproduce the nested Monte Carlo papers' experiments, and write a report."""
    _carry_out("study", **locals())


@app.command()
def report(
    result: Annotated[
        Path, Argument(help="A stored result.json, or its folder.", show_default=False)
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write; by default beside the result.")
    ] = None,
    unit: Unit = UnitName.nats,
) -> None:
    """Draw a report again from a stored result."""
    _carry_out("report", **locals())


@app.command()
def check(
    scenario: Scenario,
    design: Design = None,
    max_seconds: Annotated[
        float | None,
        Option(metavar="S", help="The time for trying candidates and plug-ins; by default 20."),
    ] = None,
    candidates: Candidates = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Validate a scenario; show its shapes, its prior and simulated data."""
    _carry_out("check", **locals())


@app.command()
def example(
    name: Annotated[str | None, Argument(help="The scenario to copy here.")] = None,
) -> None:
    """List the bundled scenarios, or copy one here."""
    _carry_out("example", **locals())


@app.command()
def schema() -> None:
    """Print the JSON Schema of scenario files, for editors."""
    _carry_out("schema")
