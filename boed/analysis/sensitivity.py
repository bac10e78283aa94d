"""Whether the recommendation survives other priors and constants."""

import dataclasses
from typing import Any

from boed.analysis.slack import TOLERATED_LOSS
from boed.errors import located
from boed.evidence.preparation import prepare
from boed.execution.runner import Runner
from boed.model.problem import Problem
from boed.model.readings import Readings
from boed.ranking import Entry, Ranker, standings_of
from boed.results import Estimate, Variant, verdict_of
from boed.sampling import Seed


def under_variants(
    problem: Problem, designs: list[Estimate], runner: Runner, seed: Seed
) -> dict[str, Any]:
    """The recommended design against the next two finds and the five best candidates."""
    rivals = [design for design in designs[1:] if design.feasible]
    chosen = [
        designs[0],
        *[d for d in rivals if d.origin == "search"][:2],
        *[d for d in rivals if d.origin == "candidate"][:5],
    ]
    entries = [Entry(d.name, d.origin, problem.read_design(d.design)) for d in chosen]
    variants, notes = [], []
    for name, model in problem.variants.items():
        with located(f"variants.{name}"):
            restated = dataclasses.replace(
                problem, model=model, data=Readings(model, problem.data.rows)
            )
            setup = prepare(restated, entries[0].design)
            standings = standings_of(entries, setup, runner.settings)
            ranker = Ranker(setup, standings, runner, seed, effort=0.1)
            ranked = ranker.run(break_ties=False)
        recommended = next(estimate for estimate in ranked if estimate.name == designs[0].name)
        tolerated, loss = TOLERATED_LOSS * (ranked[0].eig or 0), recommended.difference
        beaten = loss and loss.interval[1] is not None and loss.interval[1] < -tolerated
        measured = not (recommended.qualifier or ranked[0].qualifier)
        decided = verdict_of(ranked, ranker.tolerance) != "undecided"
        if (
            recommended.feasible
            and not beaten
            and not (decided and (measured or recommended.tied_with_best))
        ):
            notes.append(
                f"The variant {name}: left out, because the ranking under it is undecided."
            )
            continue
        slight = loss is not None and -loss.value <= tolerated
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
    return {"variants": variants, "notes": notes}
