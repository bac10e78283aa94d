"""Polish without derivatives: steps to either side of each setting, and a parabola through them."""

import itertools

import numpy as np

from boed.arrays import Array
from boed.optimisation.objective import TOP_LEVEL
from boed.optimisation.space import Point
from boed.optimisation.state import Search

_MOST_TRANSFERS = 24


def polish(search: Search, until: float, radius: float = 0.08) -> None:
    space = search.space
    axes = np.flatnonzero(space.free & ~space.choice)
    while len(axes) and radius > 1e-3:
        affordable = [
            k
            for k in range(TOP_LEVEL)
            if search.affordable(k, until) >= (5 if k else 1) * (2 * len(axes) + 10)
        ]
        if not affordable:
            return
        level, centre = affordable[-1], search.best
        probes = [_stepped(search, centre, int(k), sign * radius) for k in axes for sign in (1, -1)]
        points = [centre, *probes, *_transfers(search, axes)]
        scores = search.scores(points, level).mean(axis=1)
        if not np.isfinite(scores).all():
            return
        shift = _newton_shift(
            space.unit(np.array(probes)) - space.unit(centre),
            scores[1 : len(probes) + 1] - scores[0],
            axes,
            radius,
        )
        leaps = [
            space.feasible(space.from_unit(space.unit(centre) + length * shift))
            for length in (1, 0.5, 2)
        ]
        points += [leap for leap in leaps if leap is not None]
        scores = search.scores(points, level).mean(axis=1)
        if scores.argmax():
            search.challenge(points[scores.argmax()], level + (not search.setup.slow), 0)
        travelled = np.abs(space.unit(search.best) - space.unit(centre)).max()
        if (
            not travelled
            and not space.real.any()
            and (radius * (space.high - space.low) <= space.step)[axes].all()
        ):
            return
        radius *= 1 if travelled >= 0.9 * radius else 0.4


def _stepped(search: Search, centre: Point, axis: int, distance: float) -> Point:
    space, pinned = search.space, np.arange(len(centre)) == axis
    moved = np.where(pinned, space.from_unit(space.unit(centre) + distance * pinned), centre)
    if abs(moved[axis] - centre[axis]) < space.step[axis]:
        moved[axis] = np.clip(
            centre[axis] + np.sign(distance) * space.step[axis], space.low[axis], space.high[axis]
        )
    for held in (pinned, None):  # a step that nothing can make room for stops at the boundary
        if (point := space.feasible(moved, held)) is not None:
            return point
    return centre


def _transfers(search: Search, axes: Array) -> list[Point]:
    """A step up in one grid value and down in another, which a total or a budget may demand."""
    space = search.space
    tied = [
        k
        for k in axes
        if space.step[k] and (space.owner[k].total is not None or space.problem.goal.constraints)
    ]
    pairs = list(itertools.permutations(search.generator.permutation(tied)[:12], 2))
    moves = []
    for number in search.generator.permutation(len(pairs))[:_MOST_TRANSFERS]:
        pair, moved = list(pairs[number]), search.best.copy()
        moved[pair] += space.step[pair] * [1, -1]
        moves.append(space.feasible(moved, np.isin(np.arange(space.size), pair), repair=False))
    return [move for move in moves if move is not None]


def _newton_shift(offsets: Array, gains: Array, axes: Array, radius: float) -> Array:
    """The sum of the best move along each pair of probes."""
    shift = np.zeros(offsets.shape[1])
    for (up, down), (rise, fall) in zip(
        offsets.reshape(len(axes), 2, -1), gains.reshape(-1, 2), strict=True
    ):
        forward, backward = np.linalg.norm(up), np.linalg.norm(down)
        if min(forward, backward) < 1e-3 * radius or up @ down > 0:  # against a bound
            shift += up * (rise > max(fall, 0)) + down * (fall > max(rise, 0))
            continue
        bend = (rise / forward + fall / backward) / (forward + backward)
        slope = rise / forward - bend * forward
        reach = 2 * max(forward, backward)
        distance = (
            np.clip(-slope / (2 * bend), -reach, reach) if bend < 0 else np.sign(slope) * reach
        )
        shift += distance * (up / forward if distance > 0 else -down / backward)
    return shift
