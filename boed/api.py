"""The functions that `import boed` offers. The command line is built on these."""

import dataclasses
import math
import platform
import time
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from boed import limits
from boed.analysis.inspection import Inspection, check_problem, one_design
from boed.comparison import Comparer
from boed.convergence import run_study
from boed.errors import InputError
from boed.estimators import AUTO, named
from boed.evidence.consistency import SLOW_DRAWS, SLOW_RUNS, check_likelihood
from boed.evidence.experiment import Experiment
from boed.evidence.preparation import prepare
from boed.evidence.setup import Setup
from boed.execution.runner import Runner
from boed.model.problem import Problem, Source
from boed.model.variables import Design, Variable
from boed.nested.examples import ANALYTIC_VALUE
from boed.optimisation.search import Searcher, limits_reached
from boed.optimisation.space import Space
from boed.ranking import Entry, Ranker, Standing, default_tolerance, standings_of
from boed.results import Estimate, Provenance, SearchRecord, VariableRecord
from boed.sampling import Seed
from boed.scenario.files import Folder
from boed.scenario.imports import read_candidates, with_data_file, with_outcome
from boed.scenario.loader import build_problem, load_scenario
from boed.settings import Settings
from boed.views import Comparison, Interrupted, Ranking, Study

_CHECKING_SHARE = 0.1  # of the clock, or of a cap on model runs

Designs = Mapping[str, Mapping[str, Any]] | Iterable[Mapping[str, Any]]


def load(
    path: str | Path, *, data: str | Path | None = None, candidates: str | Path | None = None
) -> Problem:
    """Read a scenario file, with a table of readings already taken and one of more candidates."""
    problem = load_scenario(path)
    if candidates is not None:
        folder = Folder(checksums=dict(problem.source.checksums))
        added = read_candidates(problem, folder, candidates)
        source = dataclasses.replace(problem.source, checksums=folder.checksums)
        problem = dataclasses.replace(
            problem, candidates={**problem.candidates, **added}, source=source
        )
    return problem if data is None else with_data_file(problem, data)


def define(**sections: Any) -> Problem:
    """Build a problem with no file. Each keyword is a section of the scenario format.

    Priors may also be frozen `scipy.stats` distributions, `functions` and `likelihood` may be
    Python objects, and `prior={"draws": ...}` may be a mapping of columns.
    """
    return build_problem(sections, Folder())


def observe(problem: Problem, design: Mapping[str, Any], outcome: Mapping[str, Any]) -> Problem:
    """The problem after one more experiment, whose readings `outcome` gives by name."""
    return with_outcome(_checked(problem), design, outcome)


def estimate(problem: Problem, design: Mapping[str, Any] | str, **options: Any) -> Estimate:
    """The EIG of one design, or of the candidate with this name."""
    name, values = one_design(_checked(problem), design)
    return rank(problem, {name: values}, **options).designs[0]


def rank(problem: Problem, designs: Designs | None = None, **options: Any) -> Ranking:
    """Rank designs, given as a list or by name; by default, the problem's candidates."""
    problem, settings = _prepared(problem, options)
    with problem.working():
        if designs is None:
            entries = _candidates(problem)
        else:
            pairs = (
                designs.items()
                if isinstance(designs, Mapping)
                else ((f"design {k}", d) for k, d in enumerate(designs, 1))
            )
            entries = [
                Entry(str(name), "candidate", problem.read_design(values, str(name)))
                for name, values in pairs
            ]
        if not 0 < len(entries) <= limits.CANDIDATES:
            raise InputError(
                f"ranking needs between 1 and {limits.CANDIDATES:,} designs: add [candidates], or"
                " search with `boed run`",
                "candidates",
            )
        with Runner(problem, settings) as runner:
            setup = prepare(problem, design := _runnable(problem, entries))
            _check_slow_likelihood(setup, design, runner)
            return _ranked(setup, standings_of(entries, setup, settings), runner)


def search(problem: Problem, **options: Any) -> Ranking:
    """Search for the best design, then rank the finds beside the candidates on fresh draws."""
    problem, settings = _prepared(problem, options)
    with problem.working(), Runner(problem, settings) as runner:
        searcher = Searcher(problem, runner)
        _check_slow_likelihood(
            searcher.search.setup, searcher.space.design(searcher.starts[0]), runner
        )
        # Made first, so that a mistake in a candidate does not wait for the search.
        candidates = standings_of(_candidates(problem), searcher.search.setup, settings)
        searcher.run()
        finds, record = searcher.finalists(), searcher.record()
        names = (name for k in range(1, 10**6) if (name := f"search {k}") not in problem.candidates)
        entries = [
            Entry(name, "search", design) for design, name in zip(finds, names, strict=False)
        ]
        standings = standings_of(entries, searcher.search.setup, settings) + candidates
        if not standings:  # stopped before anything was compared
            raise KeyboardInterrupt
        return _ranked(searcher.search.setup, standings, runner, record, searcher.space)


def choose(problem: Problem, **options: Any) -> dict[str, Any]:
    """The best design of a brief search, with no interval: for a loop that runs many times.

    A first cheap comparison of designs is finished even if `max_seconds` has passed.
    """
    problem, settings = _prepared(problem, {"effort": 0.1, **options})
    with problem.working(), Runner(problem, settings) as runner:
        searcher = Searcher(problem, runner)
        searcher.run()
        if runner.interrupted:
            raise KeyboardInterrupt
        return problem.plain(searcher.best)


def compare(
    problem: Problem, design: Mapping[str, Any] | str | None = None, **options: Any
) -> Comparison:
    """Compare every estimator that applies, at a design; by default, the first candidate."""
    problem, settings = _prepared(problem, options)
    start, seed = time.time(), Seed(settings.seed).spawn("compare")
    with problem.working():
        name, values = one_design(problem, design)
        entry = Entry(name, "candidate", problem.read_design(values))
        with Runner(problem, settings) as runner:
            setup = prepare(problem, entry.design)
            reference, tolerance = _reference(setup, entry, runner, seed)
            found = Comparer(
                Experiment(setup, entry.design), reference, tolerance, runner, seed
            ).run(settings.estimator)
            if runner.interrupted:
                raise KeyboardInterrupt
    return Comparison(
        title=problem.title,
        seconds=time.time() - start,
        provenance=_provenance(problem, settings),
        design=reference.design,
        design_name=name,
        tolerance=tolerance,
        reference=reference,
        **vars(found),
    )


def study(**options: Any) -> Study:
    """Reproduce the experiments of the nested Monte Carlo papers."""
    settings = Settings.of(**options)
    with Runner(None, settings) as runner:
        series = run_study(runner, Seed(settings.seed).spawn("study"))
    return Study(
        title="How nested Monte Carlo converges",
        seconds=time.time() - runner.start,
        provenance=_provenance(None, settings),
        exact=ANALYTIC_VALUE,
        series=series,
    )


def check(
    problem: Problem,
    design: Mapping[str, Any] | str | None = None,
    *,
    max_seconds: float | None = None,
) -> Inspection:
    """Run the model at the candidates, and describe its values at one design."""
    return check_problem(
        _checked(problem), design, Settings.of(max_seconds=max_seconds).max_seconds
    )


def _check_slow_likelihood(setup: Setup, design: Design, runner: Runner) -> None:
    """A quick one is tested as it is prepared. This one is, unless that would eat into a cap."""
    if not setup.slow or not (experiment := Experiment(setup, design)).has_plugin_density:
        return
    seconds, most_runs = SLOW_RUNS * (setup.seconds_per_run or 0), runner.settings.max_model_runs
    if (
        max(seconds / max(runner.seconds_left, 1e-9), SLOW_RUNS / (most_runs or math.inf))
        > _CHECKING_SHARE
    ):
        runner.tell("This leaves no room to test log_prob against simulate; `boed check` does so.")
        return
    check_likelihood(experiment, SLOW_DRAWS)
    runner.count_runs(SLOW_RUNS)


def _reference(setup: Setup, entry: Entry, runner: Runner, seed: Seed) -> tuple[Estimate, float]:
    """An estimate at a tenth of the tolerance, and the tolerance, which a rough one may set."""

    def estimated(name: str, effort: float, share: float, tolerance: float | None) -> Estimate:
        standings = standings_of(
            [entry], setup, runner.settings.model_copy(update={"estimator": AUTO})
        )
        return Ranker(setup, standings, runner, seed.spawn(name), effort, share, tolerance).run()[0]

    tolerance = runner.settings.tolerance
    tolerance = tolerance or default_tolerance(estimated("rough", 0.1, 0.1, None).eig or 0)
    fine = estimated("reference", 0.25, 0.3, tolerance / 10)
    low, high = fine.interval
    good_enough = high is not None and high - low <= tolerance
    return fine.model_copy(update={"converged": fine.converged or good_enough}), tolerance


def _checked(problem: Problem) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(
            f"expected a problem from boed.load or boed.define, not {type(problem).__name__}"
        )
    return problem


def _prepared(problem: Problem, options: dict[str, Any]) -> tuple[Problem, Settings]:
    data = options.pop("data", None)
    settings = Settings.of(**options)
    if settings.estimator != AUTO:
        named(settings.estimator)
    return _checked(problem) if data is None else with_data_file(_checked(problem), data), settings


def _candidates(problem: Problem) -> list[Entry]:
    return [Entry(name, "candidate", design) for name, design in problem.candidates.items()]


def _runnable(problem: Problem, entries: list[Entry]) -> Design:
    """A design within its bounds, if any is: outside them the model may be undefined."""
    variables = problem.variables.items()
    designs = (entry.design for entry in entries)
    within = (d for d in designs if not any(v.breaks(d[name]) for name, v in variables))
    return next(within, entries[0].design)


def _ranked(
    setup: Setup,
    standings: list[Standing],
    runner: Runner,
    record: SearchRecord | None = None,
    space: Space | None = None,
) -> Ranking:
    problem, settings = setup.problem, runner.settings
    stopped, runner.interrupted = runner.interrupted, False
    if stopped:  # during the search: a brief look at its finds is still worth having
        runner.deadline = min(runner.deadline, time.time() + 2)
    ranker = Ranker(setup, standings, runner, Seed(settings.seed).spawn("ranking"))
    designs = ranker.run(stopped=stopped)
    if record and space:
        # The finds are numbered by their final rank.
        names = (each.entry.name for each in standings if each.entry.origin == "search")
        designs = [
            design.model_copy(update={"name": next(names)}) if design.origin == "search" else design
            for design in designs
        ]
        on_bounds, binding = limits_reached(space, problem.read_design(designs[0].design))
        record = record.model_copy(update={"on_bounds": on_bounds, "binding": binding})
    result = Ranking(
        title=problem.title,
        seconds=time.time() - runner.start,
        provenance=_provenance(problem, settings),
        goal=problem.goal.description,
        tolerance=ranker.tolerance,
        partial=stopped or runner.interrupted,
        designs=designs,
        variables=[_described(variable) for variable in problem.variables.values()],
        readings=sum(bool(row.values) for row in problem.data.rows),
        nats_per_cost=problem.goal.nats_per_cost,
        model_runs=runner.model_runs,
        search=record,
    ).of(setup, settings)
    if result.partial:
        raise Interrupted(result)
    return result


def _described(variable: Variable) -> VariableRecord:
    ranged = variable.choices is None
    kinds: dict[Any, bool] = {
        "choice": not ranged,
        "allocation": variable.total is not None,
        "whole": variable.integer,
    }
    kind: Any = next((name for name, fits in kinds.items() if fits), "real")
    low, high = (float(variable.low.min()), float(variable.high.max())) if ranged else (None, None)
    return VariableRecord(
        name=variable.name, unit=variable.unit, low=low, high=high, log=variable.log, kind=kind
    )


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        n: metadata.version(n) for n in ("boed", "numpy", "scipy", "scikit-optimize")
    }


def _provenance(problem: Problem | None, settings: Settings) -> Provenance:
    source = problem.source if problem else Source()
    return Provenance(
        file=source.file and Path(source.file).name,
        scenario=source.text,
        checksums=dict(source.checksums),
        options=settings.model_dump(exclude_none=True),
        versions=_versions(),
    )
