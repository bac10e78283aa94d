"""Deciding, from trials on prior draws, how each of a goal's targets can be held fixed."""

import dataclasses
import itertools
from typing import Any

import numpy as np
from scipy import linalg

from boed import sampling
from boed.arrays import Array, lift
from boed.errors import InputError, located
from boed.evidence.belief import Belief
from boed.evidence.charts import cover
from boed.evidence.targets import KEY, Targets
from boed.formula import Expression, Name
from boed.formula.tree import Index
from boed.model.graph import FUTURE, Scope
from boed.model.problem import Problem
from boed.model.validity import not_finite

_TRIALS = 4096


def resolve_targets(problem: Problem) -> Targets:
    model = problem.model
    if not problem.goal.targets:
        return Targets(model, everything=FUTURE not in model.nodes)
    belief = Belief.prior(model)
    z, state, _ = belief.propose(
        sampling.normals(sampling.Seed(0), belief.dimension, _TRIALS), widen=False
    )
    masks, formulas = _named_elements(problem, Scope(model, {}, z[:, None, :2], state[None, :2]))
    held: list[int] = []
    pinned: dict[str, Array] = {}
    whole: set[str] = set()
    for name in (name for name in model.parameters if name in masks):
        if model.ancestors(model.nodes[name].uses) & {*model.parameters} <= whole:
            held += (model.blocks[name].rows.start + np.flatnonzero(masks[name])).tolist()
            whole |= {name} if masks[name].all() else set()
        else:
            pinned[name] = masks[name][..., None, None]
    targets = Targets(model, held=held, pinned=pinned, formulas=tuple(formulas))
    if formulas:
        targets = _classified(targets, z, state)
    seen = model.ancestors(model.observations) & {*model.parameters}
    whole |= {name for name, mask in pinned.items() if mask.all()}
    whole |= {formula.name for formula in formulas if isinstance(formula, Name)}
    direct = model.reached(model.observations, whole) - whole
    return Targets(model, everything=True) if not seen & direct else targets


def _named_elements(problem: Problem, scope: Scope) -> tuple[dict[str, Array], list[Expression]]:
    """Masks of the parameters' elements that are targets, and all other targets."""
    model, formulas = problem.model, []
    masks: dict[str, Array] = {}
    for target in (stated.expression for stated in problem.goal.targets):
        base = target.base if isinstance(target, Index) else target
        name = base.name if isinstance(base, Name) else ""
        plain = name in model.blocks and name not in model.switches and target.names == {name}
        if not plain or (target is not base and scope.law(name).vector):
            formulas.append(target)
            continue
        mask = masks.setdefault(name, np.zeros(model.blocks[name].shape, bool))
        with located(KEY):
            positions = target.evaluate({name: lift(np.arange(mask.size).reshape(mask.shape))})
        mask.reshape(-1)[positions.astype(int).ravel()] = True
    return masks, formulas


def _classified(targets: Targets, z: Array, state: Array) -> Targets:
    """Sort the formulas' elements by how they respond to the coordinates, over prior draws."""
    model = targets.model
    base = Scope(model, {}, z[:, None], state[None])
    pinned = {name: base[name] for name in targets.pinned}
    rows = [r for r in model.rows_of(model.ancestors(targets.names)) if r not in targets.fixed_rows]

    def values_at(moved: Array, states: Array = state) -> Array:
        count = moved.shape[-1]
        pins = {name: (targets.pinned[name], value[..., :count]) for name, value in pinned.items()}
        return targets.values(Scope(model, {}, moved, states[None, :count], pins))

    values = values_at(z[:, None])[:, 0]
    if not np.isfinite(values).all():
        draw = int(np.argwhere(~np.isfinite(values))[0, 1])
        named = [
            f.name
            for f in targets.formulas
            if isinstance(f, Name) and not np.isfinite(base[f.name]).all()
        ]
        raise (
            not_finite(base, named[0], (0, draw))
            if named
            else InputError("a target gives NaN", KEY)
        )
    shuffled = z.copy()
    shuffled[rows] = np.roll(z[rows], 1, axis=1)
    moves: Any = ~np.isclose(values_at(shuffled[:, None])[:, 0], values, rtol=1e-12, atol=0).all(
        axis=1
    )
    flips: Any = (values_at(z[:, None], np.roll(state, 1))[:, 0] != values).any(axis=1)
    few = min(_TRIALS, max(2**20 // ((len(rows) + 1) * max(len(z), len(values))), 16))
    nudges = np.zeros((len(z), len(rows) + 1, 1))
    nudges[rows, range(len(rows))] = 1e-6
    nudged = values_at(z[:, None, :few] + nudges)
    jacobian = (nudged[:, :-1] - nudged[:, -1:]) / 1e-6
    smooth = (jacobian != 0).any(axis=1).mean(axis=1) > 2e-3
    discrete = np.flatnonzero((moves | flips) & ~smooth).tolist()
    targets = dataclasses.replace(targets, discrete=discrete, steers=not moves[discrete].any())
    if not smooth.any():
        return targets
    solved, pivot_sets = _independent(jacobian, np.flatnonzero(smooth), rows)
    own = values[solved]
    sign = np.where((own > 0).all(axis=1) | (own < 0).all(axis=1), 1, 0)
    quartiles = np.quantile(own, [0.25, 0.5, 0.75], axis=1)
    spread = np.maximum(4 * (quartiles[2] - quartiles[0]), 1e-3 * own.std(axis=1))
    sign *= np.abs(own).min(axis=1) < 0.5 * np.abs(quartiles[1])
    scaling = sign[:, None, None], quartiles[1, :, None, None], spread[:, None, None]
    distinct, counts = np.unique(own[0], return_counts=True)
    atoms = distinct[counts > 2] if len(solved) == 1 and (counts > 2).any() else None
    targets = dataclasses.replace(targets, solved=solved, scaling=scaling, atoms=atoms)
    among = np.flatnonzero(~np.isin(own[0], [] if atoms is None else atoms))
    charts = cover(targets.surface({}, state, pinned), z[:, among], among, pivot_sets)
    if not charts or (len(charts) > 1 and len(solved) < smooth.sum()):
        raise InputError(
            "these targets cannot be solved for the parameters that they come from; name fewer of"
            " them, or describe them as a future measurement with predict",
            KEY,
        )
    involved = [row for k, row in enumerate(rows) if jacobian[solved, k].any()]
    if (
        len(charts) == 1
        and atoms is None
        and {*involved} == {*charts[0].pivots}
        and not flips[solved].any()
    ):
        others = z.copy()
        others[[r for r in rows if r not in involved]] = shuffled[
            [r for r in rows if r not in involved]
        ]
        alone = not pinned and np.allclose(
            values_at(others[:, None])[solved, 0], own, rtol=1e-12, atol=0
        )
        if alone:  # one-to-one with its coordinates, so holding them is enough
            return dataclasses.replace(targets, held=sorted([*targets.held, *involved]), solved=[])
    return dataclasses.replace(targets, charts=charts)


def _independent(
    jacobian: Array, smooth: Array, rows: list[int]
) -> tuple[list[int], list[tuple[int, ...]]]:
    """Elements of which the others are functions, and sets of pivots for them, the best first."""
    scaled = jacobian[smooth] / np.abs(jacobian[smooth]).mean(axis=(1, 2), keepdims=True)
    samples = np.moveaxis(scaled[..., :64], -1, 0)
    ranks = np.linalg.matrix_rank(samples, rtol=1e-6)
    typical, rank = samples[ranks.argmax()], int(ranks.max())
    chosen = np.sort(linalg.qr(typical.T, pivoting=True)[2][:rank])
    by_qr = tuple(sorted(linalg.qr(typical[chosen], pivoting=True)[2][:rank]))
    options = {by_qr, *itertools.islice(itertools.combinations(range(len(rows)), rank), 200)}

    def strength(pivots: tuple[int, ...]) -> float:
        sizes = np.abs(np.linalg.det(samples[:, chosen][:, :, pivots]))
        return float(np.log(sizes + 1e-12).mean()) if sizes.any() else -np.inf

    best = [
        own
        for own in sorted(options, key=lambda own: (-strength(own), own))
        if strength(own) > -np.inf
    ]
    return smooth[chosen].tolist(), [tuple(rows[k] for k in own) for own in best[:6]]
