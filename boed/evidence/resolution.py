"""Deciding, from trials on prior draws, how each of a goal's targets can be held fixed."""

import dataclasses
import itertools

import numpy as np
import scipy

from boed import limits, sampling
from boed.arrays import Array, lift
from boed.errors import InputError, located
from boed.evidence.belief import Belief
from boed.evidence.charts import cover
from boed.evidence.targets import KEY, Targets
from boed.formula import Expression, Name, Tally
from boed.formula.tree import Index
from boed.model.graph import FUTURE, Scope
from boed.model.problem import Problem
from boed.model.validity import not_finite

_TRIALS = 4096
_NUDGE = 1e-6


def resolve_targets(problem: Problem) -> Targets:
    model = problem.model
    if not problem.goal.targets:
        return Targets(model, everything=FUTURE not in model.nodes)
    belief = Belief.prior(model)
    z, state, _ = belief.propose(
        sampling.normals(sampling.Seed(0), belief.dimension, _TRIALS), widen=False
    )
    trial = Scope(model, {}, z[:, None, :2], state[None, :2], tally=Tally())
    _check_sizes(problem, trial)
    masks, formulas = _named_elements(problem, trial)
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


def _check_sizes(problem: Problem, trial: Scope) -> None:
    """On two draws, before the targets are computed on thousands."""
    formulas = tuple(target.expression for target in problem.goal.targets)
    if len(Targets(problem.model, formulas=formulas).values(trial)) > limits.TARGET_ELEMENTS:
        raise InputError(f"the targets have more than {limits.TARGET_ELEMENTS:,} elements", KEY)
    if trial.tally and trial.tally.width > limits.TARGET_ELEMENTS:
        cause = f"the targets are made from an array of over {limits.TARGET_ELEMENTS:,} elements"
        raise InputError(cause, KEY)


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


class _Trials:
    """The target formulas' elements at prior draws, `(k, draws)`, and how they respond to moves.

    `rows` are the coordinates that they depend on and that no other target holds fixed.
    """

    def __init__(self, targets: Targets, z: Array, state: Array) -> None:
        self.targets, self.z, self.state = targets, z, state
        model, fixed = targets.model, targets.fixed_rows
        self.rows = [r for r in model.rows_of(model.ancestors(targets.names)) if r not in fixed]
        scope = Scope(model, {}, z[:, None], state[None])
        self.pinned = {name: scope[name] for name in targets.pinned}
        self.values = self._at(z[:, None], state)[:, 0]
        if not np.isfinite(self.values).all():
            raise self._undefined(scope)

    def _at(self, z: Array, state: Array) -> Array:
        count, masks = z.shape[-1], self.targets.pinned
        pins = {name: (masks[name], value[..., :count]) for name, value in self.pinned.items()}
        return self.targets.values(Scope(self.targets.model, {}, z, state[None, :count], pins))

    def _undefined(self, scope: Scope) -> InputError:
        draw = int(np.argwhere(~np.isfinite(self.values))[0, 1])
        for formula in self.targets.formulas:
            if isinstance(formula, Name) and not np.isfinite(scope[formula.name]).all():
                return not_finite(scope, formula.name, (0, draw))
        return InputError("a target gives NaN", KEY)

    def moves_with(self, rows: list[int]) -> Array:
        """For each element, whether it changes when these coordinates are drawn again."""
        shuffled = self.z.copy()
        shuffled[rows] = np.roll(self.z[rows], 1, axis=1)
        moved = self._at(shuffled[:, None], self.state)[:, 0]
        return np.asarray(~np.isclose(moved, self.values, rtol=1e-12, atol=0).all(axis=1))

    def moves_with_state(self) -> Array:
        moved = self._at(self.z[:, None], np.roll(self.state, 1))[:, 0]
        return np.asarray((moved != self.values).any(axis=1))

    def jacobian(self) -> Array:
        """By finite differences, `(k, rows, draws)`, on as many draws as fit in a few megabytes."""
        z, rows = self.z, self.rows
        per_draw = (len(rows) + 1) * max(len(z), len(self.values))
        count = min(_TRIALS, max(2**20 // per_draw, 16))
        nudges = np.zeros((len(z), len(rows) + 1, 1))
        nudges[rows, range(len(rows))] = _NUDGE
        nudged = self._at(z[:, None, :count] + nudges, self.state)
        return (nudged[:, :-1] - nudged[:, -1:]) / _NUDGE


def _classified(targets: Targets, z: Array, state: Array) -> Targets:
    """Sort the formulas' elements by how they respond to the coordinates, over prior draws."""
    trials = _Trials(targets, z, state)
    moves, flips = trials.moves_with(trials.rows), trials.moves_with_state()
    jacobian = trials.jacobian()
    smooth = (jacobian != 0).any(axis=1).mean(axis=1) > 2e-3
    discrete = np.flatnonzero((moves | flips) & ~smooth).tolist()
    targets = dataclasses.replace(targets, discrete=discrete, steers=not moves[discrete].any())
    if not smooth.any():
        return targets
    solved, pivot_sets = _independent(jacobian, np.flatnonzero(smooth), trials.rows)
    values = trials.values[solved]
    atoms = _atoms(values)
    targets = dataclasses.replace(targets, solved=solved, scaling=_scaling(values), atoms=atoms)
    among = np.flatnonzero(~np.isin(values[0], [] if atoms is None else atoms))
    charts = cover(targets.surface({}, state, trials.pinned), z[:, among], among, pivot_sets)
    if not charts or (len(charts) > 1 and len(solved) < smooth.sum()):
        raise InputError(
            "these targets cannot be solved for the parameters that they come from; name fewer of"
            " them, or describe them as a future measurement with predict",
            KEY,
        )
    involved = [row for k, row in enumerate(trials.rows) if jacobian[solved, k].any()]
    others = [row for row in trials.rows if row not in involved]
    one_to_one = len(charts) == 1 and atoms is None and {*involved} == {*charts[0].pivots}
    if one_to_one and not trials.pinned and not (flips | trials.moves_with(others))[solved].any():
        # Holding those coordinates holds the targets, with nothing to solve.
        return dataclasses.replace(targets, held=sorted([*targets.held, *involved]), solved=[])
    return dataclasses.replace(targets, charts=charts)


def _scaling(values: Array) -> tuple[Array, Array, Array]:
    """For each element: whether it suits a log scale, and otherwise its centre and spread."""
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75], axis=1)
    one_sign = (values > 0).all(axis=1) | (values < 0).all(axis=1)
    nears_zero = np.abs(values).min(axis=1) < 0.5 * np.abs(median)
    logged = np.where(one_sign & nears_zero, 1, 0)
    spread = np.maximum(4 * (upper - lower), 1e-3 * values.std(axis=1))
    return logged[:, None, None], median[:, None, None], spread[:, None, None]


def _atoms(values: Array) -> Array | None:
    """The point masses of a lone element."""
    distinct, counts = np.unique(values[0], return_counts=True)
    return distinct[counts > 2] if len(values) == 1 and (counts > 2).any() else None


def _independent(
    jacobian: Array, smooth: Array, rows: list[int]
) -> tuple[list[int], list[tuple[int, ...]]]:
    """Elements of which the others are functions, and sets of pivots for them, the best first."""
    scaled = jacobian[smooth] / np.abs(jacobian[smooth]).mean(axis=(1, 2), keepdims=True)
    samples = np.moveaxis(scaled[..., :64], -1, 0)
    ranks = np.linalg.matrix_rank(samples, rtol=1e-6)
    typical, rank = samples[ranks.argmax()], int(ranks.max())
    chosen = np.sort(scipy.linalg.qr(typical.T, pivoting=True)[2][:rank])
    by_qr = tuple(sorted(scipy.linalg.qr(typical[chosen], pivoting=True)[2][:rank]))
    options = {by_qr, *itertools.islice(itertools.combinations(range(len(rows)), rank), 200)}

    def strength(pivots: tuple[int, ...]) -> float:
        sizes = np.abs(np.linalg.det(samples[:, chosen][:, :, pivots]))
        return float(np.log(sizes + 1e-12).mean()) if sizes.any() else -np.inf

    ranked = sorted(options, key=lambda pivots: (-strength(pivots), pivots))
    best = [pivots for pivots in ranked[:6] if strength(pivots) > -np.inf]
    return smooth[chosen].tolist(), [tuple(rows[k] for k in pivots) for pivots in best]
