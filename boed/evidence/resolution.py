"""Deciding how each of a goal's targets can be held fixed.

What is discrete, what is a function of what, and where the kinks lie are read from the formulas.
Draws of the belief serve only to choose among ways of solving for what is left.
"""

import dataclasses

import numpy as np

from boed import sampling
from boed.algebra import Term, reduced
from boed.arrays import Array, shares
from boed.errors import located
from boed.evidence.belief import Belief
from boed.evidence.charts import Points
from boed.evidence.solving import MOST_ELEMENTS, Solver, free_rows
from boed.evidence.target_terms import TargetTerms
from boed.evidence.targets import Targets
from boed.formula import Name
from boed.model.graph import FUTURE, Model
from boed.model.problem import Problem

_TRIALS = 4096
_STRAY = 6.0  # posterior sds, past which a draw of its proposal carries no weight


def resolve_targets(problem: Problem, belief: Belief) -> Targets:
    model = problem.model
    if not problem.goal.targets:
        return Targets(model, everything=FUTURE not in model.nodes)
    trials, weights = _trials(model, belief)
    formulas = [target.expression for target in problem.goal.targets]
    with located("goal.targets"):
        written = TargetTerms(formulas, trials)
        targets, whole, rest = _named(model, reduced(written.algebra, written.terms))
        whole |= {formula.name for formula in formulas if isinstance(formula, Name)}
        if not (model.reached(model.observations, whole) - whole) & model.blocks.keys():
            return Targets(model, everything=True)
        pinned = {name: (mask, written.scope[name]) for name, mask in targets.pinned.items()}
        trials = dataclasses.replace(trials, pinned=pinned)
        continuous = tuple(term for term in rest if term.continuous)
        if not free_rows(targets, continuous):  # given the held ones, only states move them
            continuous = ()
        discrete = tuple(term for term in rest if not (continuous and term.continuous))
        steers = not free_rows(targets, discrete)
        targets = dataclasses.replace(targets, discrete=discrete, steers=steers)
        if continuous:
            return Solver(targets, continuous, written, trials, weights, belief).solved()
    return targets


def _trials(model: Model, belief: Belief) -> tuple[Points, Array]:
    """Draws that reach into the belief's tails, and their weights."""
    count = min(_TRIALS, 2 ** int(np.log2(MOST_ELEMENTS / max(belief.dimension, 1))))
    points = sampling.normals(sampling.Seed(0), belief.dimension, count)
    z, state, log_ratio = belief.propose(points)
    if belief.fitted is None:
        weights = shares(log_ratio + np.log(belief.chances[state]))
    else:
        distance = np.abs(z - belief.mean[:, None]) / np.sqrt(np.diag(belief.covariance))[:, None]
        weights = shares(np.log(1.0 * (distance < _STRAY).all(axis=0)))
    kept = np.flatnonzero(weights)
    return Points(model, {}, z, state, {}).some(kept), weights[kept]


def _named(model: Model, terms: list[Term]) -> tuple[Targets, set[str], list[Term]]:
    """Holds the terms that are parameters; also the names then known whole, and the rest."""
    elements: dict[str, list[Term]] = {}
    for term in terms:
        if isinstance(term.source, Name) and term.source.name in model.blocks:
            elements.setdefault(term.source.name, []).append(term)
    held: list[int] = []
    pinned: dict[str, Array] = {}
    whole: set[str] = set()
    by_coordinates: set[str] = set()
    taken: set[Term] = set()
    for name in (name for name in model.parameters if name in elements):
        block = model.blocks[name]
        mask = np.zeros(block.shape, bool)
        mask.reshape(-1)[[term.position for term in elements[name]]] = True
        whole |= {name} if mask.all() else set()
        if name in model.switches or (block.vector and not mask.all()):
            continue
        taken.update(elements[name])
        if model.ancestors(model.nodes[name].uses) & {*model.parameters} <= by_coordinates:
            held += (block.rows.start + np.flatnonzero(mask)).tolist()
            by_coordinates |= {name} & whole
        else:
            pinned[name] = mask[..., None, None]
    return Targets(model, held=held, pinned=pinned), whole, [t for t in terms if t not in taken]
