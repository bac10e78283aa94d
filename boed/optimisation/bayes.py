"""The global stage: Bayesian optimisation over the whole space, or over its shapes."""

import numpy as np

from boed import sampling
from boed.arrays import Array
from boed.optimisation.shapes import Shapes
from boed.optimisation.space import Point
from boed.optimisation.state import Search
from boed.optimisation.surrogate import Surrogate

_BATCH = 4  # fixed, so that the result does not depend on the number of workers
_OFFERS = 256


def bayes(search: Search, starts: list[Point], until: float, most: float) -> None:
    space, generator, shapes = search.space, search.generator, Shapes(search.space)
    # The surrogate has its own cost, so cheap estimates are made more precise instead of more many.
    level = next(
        (k for k in (2, 1) if search.affordable(k, until) >= min(most, 12 * shapes.dimension + 20)),
        0,
    )
    most = int(min(most, search.affordable(level, until)))
    smalls: list[Array] = []
    points: list[Point] = []
    seen: set[bytes] = set()

    def offer(small: Array, repair: bool = True) -> bool:
        point = space.feasible(space.from_unit(shapes.expand(small)), repair=repair)
        if point is None or point.tobytes() in seen:
            return False
        seen.add(point.tobytes())
        smalls.append(space.unit(point) if shapes.whole else small)
        points.append(point)
        return True

    opening = min(max(most // 3, 2), 4 * shapes.dimension + 4)
    for point in starts[: opening // 2] if shapes.whole else []:
        offer(space.unit(point))
    for small in sampling.uniforms(search.seed.spawn("opening"), shapes.dimension, 4 * opening).T:
        if len(points) < opening:
            offer(np.clip(1.2 * small - 0.1, 0, 1))
    surrogate = None
    while points and np.isfinite(rows := search.scores(points, level)).all():
        means = rows.mean(axis=1)
        if means.max() > search.best_score:
            search.adopt(points[means.argmax()], float(means.max()))
        if len(points) >= most or search.progress >= until:
            break
        # What a replicate adds to every design alike is no noise in their comparison.
        residuals = rows - means[:, None] - (rows - means[:, None]).mean(axis=0)
        variances = np.square(residuals).sum(axis=1) / max(4**level - 2**level, 1)
        surrogate = surrogate or Surrogate(shapes.dimension)
        surrogate.fit(np.array(smalls), means, (variances + variances.mean()) / 2)
        offers = _offers(np.array(smalls)[np.argsort(-means)[:3]], generator)
        promise, before = surrogate.promise(offers) + 1e-300, len(points)
        for _ in range(6 * _BATCH):
            pick = int(promise.argmax())
            if len(points) < min(before + _BATCH, most) and offer(offers[pick]):
                promise *= 1 - surrogate.likeness(offers, offers[pick]) ** 2
            promise[pick] = -1
        if len(points) == before:
            break
    if points:
        leaders = [points[k] for k in np.argsort(-search.scores(points, level).mean(axis=1))[:8]]
        search.archive += search.race(
            [starts[0], *leaders], level + 1, until + 0.05, first_level=level
        )[:4]


def _offers(leaders: Array, generator: np.random.Generator) -> Array:
    """Points to judge by expected improvement: some anywhere, most near the leaders."""
    shape = _OFFERS, leaders.shape[1]
    moved = generator.random(shape) < max(0.4, 1 / shape[1])
    moved[np.arange(_OFFERS), generator.integers(shape[1], size=_OFFERS)] = True
    steps = (
        moved
        * generator.standard_normal(shape)
        * generator.choice([0.02, 0.08, 0.25], (_OFFERS, 1))
    )
    offers = leaders[generator.integers(len(leaders), size=_OFFERS)] + steps
    offers[: _OFFERS // 3] = 1.2 * generator.random((_OFFERS // 3, shape[1])) - 0.1
    return np.clip(offers, 0, 1)
