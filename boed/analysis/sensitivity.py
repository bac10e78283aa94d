"""Whether the recommendation survives other priors and constants."""

import dataclasses

from boed.analysis.slack import TOLERATED_LOSS
from boed.errors import located
from boed.evidence.preparation import prepare
from boed.execution.runner import Runner
from boed.model.problem import Problem
from boed.model.readings import Readings
from boed.ranking import Entry, Ranker
from boed.results import Estimate, Variant
from boed.sampling import Seed


def under_variants(
    problem: Problem, designs: list[Estimate], runner: Runner, seed: Seed
) -> list[Variant]:
    """The recommended design against the next finalist and the best of the user's candidates."""
    rivals = [design for design in designs[1:] if design.feasible]
    chosen = [
        designs[0],
        *[d for d in rivals if d.origin == "search"][:2],
        *[d for d in rivals if d.origin == "candidate"][:5],
    ]
    entries = [Entry(own.name, own.origin, problem.read_design(own.design)) for own in chosen]
    variants = []
    for name, model in problem.variants.items():
        with located(f"variants.{name}"):
            restated = dataclasses.replace(
                problem, model=model, data=Readings(model, problem.data.rows)
            )
            ranker = Ranker(prepare(restated, entries[0].design), entries, runner, seed, effort=0.1)
            ranked = ranker.run(break_ties=False)
        own = next(estimate for estimate in ranked if estimate.name == designs[0].name)
        slight = own.difference is not None and -own.difference.value <= TOLERATED_LOSS * (
            ranked[0].eig or 0
        )
        variants.append(
            Variant(
                name=name,
                best=ranked[0].name,
                survives=own.feasible and (own.tied_with_best or slight),
                eig=own.eig,
                loss=own.difference,
                converged=own.converged,
            )
        )
    return variants
