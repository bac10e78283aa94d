"""What a report says beyond the ranking: what will be learned, slack, and sensitivity."""

import math
from collections.abc import Callable
from typing import Any

from boed.analysis.learning import what_is_learned
from boed.analysis.predictive import simulated_data
from boed.analysis.sensitivity import under_variants
from boed.analysis.slack import Slack
from boed.errors import BoedError
from boed.evidence.experiment import Experiment
from boed.evidence.meter import Meter, OutOfTime
from boed.evidence.setup import Setup
from boed.execution.runner import Runner
from boed.ranking import default_tolerance
from boed.results import Analysis, Estimate, verdict_of
from boed.sampling import Seed


def analyse(setup: Setup, designs: list[Estimate], runner: Runner, seed: Seed) -> Analysis:
    """About the first design. A part that cannot be done leaves a note."""
    best, notes = designs[0], []
    experiment = Experiment(setup, setup.problem.read_design(best.design))
    slack = Slack(experiment, best, runner, seed.spawn("slack"))
    # Posteriors are not made through the runner. They may take half of the runs that are left.
    most_runs = (runner.settings.max_model_runs or math.inf) / 2
    limited = experiment.metered(Meter(runner.deadline, most_runs, by_calls=experiment.per_draw))
    parts: dict[str, Callable[[], dict[str, Any]]] = {
        "Simulated data": lambda: {"simulated": simulated_data(experiment, seed.spawn("data"))},
        "What will be learned": lambda: what_is_learned(limited, best, seed.spawn("learning")),
    }
    tolerance = runner.settings.tolerance or default_tolerance(max(d.eig or 0 for d in designs))
    if verdict_of(designs, tolerance) == "undecided":
        notes.append(
            "Slack, practical changes and sensitivity: left out, because the ranking is undecided."
        )
    else:
        parts["Slack"], parts["Practical changes"] = slack.slices, slack.compromises
        parts["Sensitivity"] = lambda: under_variants(
            setup.problem, designs, runner, seed.spawn("variants")
        )
    found: dict[str, Any] = {}
    for done, (title, part) in enumerate(parts.items(), 1):
        try:
            found |= part()
            notes += found.pop("notes", [])
        except OutOfTime:
            notes.append(f"{title}: left out, because --max-seconds or --max-model-runs ran out.")
        except BoedError as error:
            place = f"{error.key}: " if error.key else ""
            notes.append(f"{title}: left out, because {place}{error.cause}.")
        runner.tell("Analysing", done, len(parts))
    return Analysis(**found, notes=notes + slack.notes)
