"""Whether the recommendation survives other priors and constants."""

import dataclasses

from boed.analysis.slack import TOLERATED_LOSS
from boed.errors import located
from boed.evidence.preparation import prepare
from boed.execution.runner import Runner
from boed.model.problem import Problem
from boed.model.readings import Readings
from boed.ranking import Entry, Ranker, standings_of
from boed.results import Estimate, Variant
from boed.sampling import Seed


def under_variants(
    problem: Problem, designs: list[Estimate], runner: Runner, seed: Seed
) -> list[Variant]:
    """The recommended design against the next two finds and the five best candidates."""
    rivals = [design for design in designs[1:] if design.feasible]
    chosen = [
        designs[0],
        *[d for d in rivals if d.origin == "search"][:2],
        *[d for d in rivals if d.origin == "candidate"][:5],
    ]
    entries = [Entry(d.name, d.origin, problem.read_design(d.design)) for d in chosen]
    variants = []
    for name, model in problem.variants.items():
        with located(f"variants.{name}"):
            restated = dataclasses.replace(
                problem, model=model, data=Readings(model, problem.data.rows)
            )
            setup = prepare(restated, entries[0].design)
            standings = standings_of(entries, setup, runner.settings.estimator)
            ranked = Ranker(setup, standings, runner, seed, effort=0.1).run(break_ties=False)
        recommended = next(estimate for estimate in ranked if estimate.name == designs[0].name)
        tolerated = TOLERATED_LOSS * (ranked[0].eig or 0)
        slight = recommended.difference is not None and -recommended.difference.value <= tolerated
        variants.append(
            Variant(
                name=name,
                best=ranked[0].name,
                survives=recommended.feasible and (recommended.tied_with_best or slight),
                eig=recommended.eig,
                loss=recommended.difference,
                converged=recommended.converged,
            )
        )
    return variants
