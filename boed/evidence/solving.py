"""Finding charts that solve continuous targets for the parameters, piece by piece."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import scipy

from boed.algebra import Piece, Program, Term, atom_labels, split
from boed.arrays import Array, spans
from boed.errors import InputError
from boed.evidence.belief import Belief
from boed.evidence.charts import Chart, Points, Scale, cover, stacked, term_values
from boed.evidence.target_terms import TargetTerms
from boed.evidence.targets import Case, Targets
from boed.formula import Name

MOST_ELEMENTS = 2**21  # of coordinates or terms, over the draws that are held at once
_TYPICAL, _LEAST_TYPICAL = 64, 2  # draws on which slopes are compared
_ENOUGH_INSIDE = 256  # draws in a piece; with fewer, its formulas are tried beyond its edges too
_ENOUGH_IF_PROBED = 8  # what has no formula may not go on smoothly there
# Slopes of less than this share of the largest are rounding, or the error of differences.
_DEPENDENT, _DEPENDENT_IF_PROBED = 1e-9, 1e-6
_SLACK = 1e-6  # of a dependent target's spread, which is how finely the others are solved
_MOST_PIVOT_SETS = 6
_MOST_DEPENDENT = 16  # that are kept, to tell roots apart, when one chart finds them all


def free_rows(targets: Targets, terms: tuple[Term, ...]) -> list[int]:
    """The coordinates that these terms may depend on, and that no other target holds."""
    model, rows, names = targets.model, set[int](), set[str]()
    for leaf in Program(terms).leaves:
        assert leaf.source
        name = leaf.source.name if isinstance(leaf.source, Name) else ""
        if name in model.blocks and not model.blocks[name].vector and name not in model.switches:
            rows.add(model.blocks[name].rows.start + leaf.position)
            names |= model.nodes[name].uses
        else:
            names |= leaf.source.names
    return sorted(rows.union(model.rows_of(model.ancestors(names))) - targets.fixed_rows)


@dataclasses.dataclass(frozen=True, eq=False)
class Solver:
    """Finds charts for each smooth piece of the continuous terms."""

    targets: Targets
    terms: tuple[Term, ...]
    written: TargetTerms
    trials: Points
    weights: Array
    belief: Belief

    def solved(self) -> Targets:
        pieces = split(self.written.algebra, self.terms)
        rows = free_rows(self.targets, self.terms)
        members = [self._members(piece) for piece in pieces]
        slopes = [self._slopes(*pair, rows) for pair in zip(pieces, members, strict=True)]
        # One order for all the pieces, so that those with the same values solve the same terms.
        columns = np.hstack(
            [each[0] for each in slopes if len(each)] or [np.zeros((len(self.terms), 1))]
        )
        order = scipy.linalg.qr(columns.T, mode="r", pivoting=True)[1]
        cases = [
            self._case(*each, rows, order) for each in zip(pieces, members, slopes, strict=True)
        ]
        if len(cases) == 1 and len(cases[0].charts) == 1:
            return self._with_one_chart(cases[0], rows, slopes[0])
        cases.sort(key=lambda case: not case.solved)
        targets = dataclasses.replace(self.targets, continuous=self.terms, cases=tuple(cases))
        flat = [case.piece for case in cases if not case.solved]
        if self.targets.separable and 0 < len(flat) < len(cases):
            labels = atom_labels(self.written.algebra, self.terms, flat)
            return dataclasses.replace(targets, atoms=tuple(labels))
        return targets

    def _with_one_chart(self, case: Case, rows: list[int], slopes: Array) -> Targets:
        targets, [chart] = self.targets, case.charts
        involved = {rows[k] for k in np.flatnonzero(slopes.any(axis=(0, 1)))}
        program = Program(self.terms)
        smooth = all(term.continuous or term.is_number for term in program.steps)
        model = targets.model
        counts = {name for name, block in model.blocks.items() if block.discrete}
        counts -= {*model.switches} if model.n_states == 1 else set()
        stepped = counts & model.ancestors(program.names)
        if smooth and not stepped and not targets.pinned and involved == {*chart.pivots}:
            # Holding those coordinates holds the targets, with nothing to solve.
            return dataclasses.replace(targets, held=sorted([*targets.held, *involved]))
        others = np.setdiff1d(np.arange(len(self.terms)), case.solved)
        kept = [*case.solved, *others[:: len(others) // _MOST_DEPENDENT + 1]]
        case = Case(case.piece, list(range(len(case.solved))), case.slack[kept], case.charts)
        continuous = tuple(self.terms[k] for k in kept)
        return dataclasses.replace(targets, continuous=continuous, cases=(case,))

    def _members(self, piece: Piece) -> Array:
        """The trials in this piece."""
        values = term_values(Program(piece.conditions), self.trials.scope())
        inside = np.broadcast_to(piece.holds(values), (1, len(self.weights)))
        enough = _ENOUGH_IF_PROBED if self.written.probed else _ENOUGH_INSIDE
        return np.flatnonzero(inside) if inside.sum() >= enough else np.arange(inside.size)

    def _slopes(self, piece: Piece, members: Array, rows: list[int]) -> Array:
        """At typical draws, `(draws, terms, rows)`, with each term's largest slope made 1."""
        program = Program(piece.terms)
        width = max(len(program.steps), len(self.trials.z))
        count = int(np.clip(MOST_ELEMENTS // (len(rows) * width), _LEAST_TYPICAL, _TYPICAL))
        spread = members[np.argsort(-self.weights[members], kind="stable")]
        typical = spread[:: max(len(spread) // count, 1)][:count]
        points, parts = (
            self.trials.some(typical),
            spans(len(rows), MOST_ELEMENTS // (count * width)),
        )
        slopes = np.hstack([points.linearised(program, rows[part])[1] for part in parts])
        slopes = np.moveaxis(slopes, -1, 0)
        slopes = slopes[np.isfinite(slopes).all(axis=(1, 2))]
        slopes = np.nan_to_num(slopes / np.abs(slopes).max(axis=2, keepdims=True))
        return slopes[np.argsort(-self._ranks(slopes), kind="stable")]

    def _ranks(self, slopes: Array) -> Array:
        """Whatever the scales of the parameters."""
        even = np.nan_to_num(slopes / np.abs(slopes).max(axis=1, keepdims=True))
        least = _DEPENDENT_IF_PROBED if self.written.probed else _DEPENDENT
        return np.linalg.matrix_rank(even, rtol=least) if even.size else np.zeros(len(even), int)

    def _case(
        self, piece: Piece, members: Array, slopes: Array, rows: list[int], order: Array
    ) -> Case:
        rank, solved = int(self._ranks(slopes).max(initial=0)), list[int]()
        for k in order.tolist():
            if len(solved) < rank and self._ranks(slopes[:1, [*solved, k]])[0] > len(solved):
                solved.append(k)
        program = Program(piece.terms[k] for k in sorted(solved))
        if not (solved := sorted(solved)):
            return Case(piece, [], np.zeros(len(self.terms)), [Chart(program)])
        members = members[: max(MOST_ELEMENTS // 8 // len(program.steps), _ENOUGH_INSIDE)]
        points = self.trials.some(members)
        goal = stacked(program.terms, term_values(program, points.scope()), (1, len(members)))[:, 0]
        usable = np.flatnonzero(~np.isnan(goal).any(axis=0))
        points, goal, weights = points.some(usable), goal[:, usable], self.weights[members[usable]]
        # Newton's steps leave the piece, so the scale must suit what lies beyond it.
        beyond = self.trials.some(np.arange(min(len(self.weights), _ENOUGH_INSIDE)))
        values = stacked(
            program.terms, term_values(program, beyond.scope()), (1, len(beyond.state))
        )
        values = np.hstack([goal, values[:, 0]]) if not self.written.probed else goal
        scale = Scale.of(np.nan_to_num(values[:, ~np.isnan(values).any(axis=0)]))
        options = self._charts(program, scale, _pivot_sets(slopes[:, solved], rows))
        if not (charts := cover(options, points, goal, weights / weights.sum())):
            raise InputError(
                "these targets cannot be solved for the parameters that they come from; name fewer"
                " of them, or describe them as a future measurement with predict"
            )
        few = points.some(np.arange(min(_TYPICAL, len(usable))))
        every = stacked(
            piece.terms, term_values(Program(piece.terms), few.scope()), (1, len(few.state))
        )
        spread = np.ptp(np.nanquantile(every[:, 0], [0.25, 0.75], axis=1), axis=0)
        return Case(piece, solved, _SLACK * spread * slopes.any(axis=(0, 2)), charts)

    def _charts(
        self, program: Program, scale: Scale, pivot_sets: list[list[int]]
    ) -> Iterator[Chart]:
        """From the belief's centre, then from starts ever further out."""
        size, belief = len(program.terms), self.belief
        starts = [(0.0,) * size, *itertools.islice(itertools.product((1.0, -1.0), repeat=size), 16)]
        starts += [(float(x),) * size for x in np.linspace(-4, 4, 24)]
        for start, pivots in itertools.product(starts, pivot_sets):
            at = belief.mean[pivots] + np.sqrt(belief.covariance[pivots, pivots]) * start
            yield Chart(program, scale, tuple(pivots), tuple(at), tuple(belief.mean[pivots]))


def _pivot_sets(slopes: Array, rows: list[int]) -> list[list[int]]:
    """Coordinates in which to solve terms with these slopes, the best conditioned first."""
    rank = slopes.shape[1]
    by_qr = tuple(sorted(scipy.linalg.qr(slopes[0], mode="r", pivoting=True)[1][:rank]))
    moving = np.flatnonzero(slopes.any(axis=(0, 1)))
    options = {by_qr, *itertools.islice(itertools.combinations(moving, rank), 200)}
    sizes = {pivots: np.abs(np.linalg.det(slopes[:, :, pivots])) for pivots in options}
    usable = (pivots for pivots in options if sizes[pivots].any())
    ranked = sorted(usable, key=lambda pivots: (-np.log(sizes[pivots] + 1e-30).mean(), pivots))
    return [[rows[k] for k in pivots] for pivots in ranked[:_MOST_PIVOT_SETS]]
