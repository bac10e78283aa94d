"""Nested Monte Carlo for a nest that the user writes in Python, in bounded memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from boed import multilevel
from boed.arrays import Array, spans
from boed.errors import InputError
from boed.nested.allocation import Rule, allocate
from boed.sampling import Seed

_BATCH = 2**15
_FIRST_INNER = 8


@dataclass(frozen=True)
class Level:
    """One expectation of a nest. Every array has one leading axis of draws.

    `sample(rng, count, *outer)` draws this level's variable, given those of the levels above.
    `value(*outer, drawn, inner_mean)` is what is averaged; the last level has no `inner_mean`.
    Set `linear` if `value` is linear in `inner_mean`: the two expectations then collapse to one.
    """

    sample: Callable[..., Any]
    value: Callable[..., Any]
    linear: bool = False


@dataclass(frozen=True)
class NestedEstimate:
    """`bias` is its first-order estimate, from halving every inner sample; None if unknown."""

    value: float
    se: float
    bias: float | None
    sizes: tuple[int, ...]
    evaluations: int


class _Nest:
    def __init__(self, levels: Sequence[Level], generator: np.random.Generator) -> None:
        self.levels, self.generator = levels, generator

    def values(
        self, outer: list[Array], count: int, inner_sizes: Sequence[int]
    ) -> tuple[Array, Array]:
        """`count` terms of a level, and the same terms from inner samples half as large."""
        depth = len(outer)
        level = self.levels[depth]
        drawn = level.sample(self.generator, count, *outer)
        variables = [*outer, self._checked(drawn, count, depth, "sample")]

        def value(*inner_mean: Array) -> Array:
            return self._checked(level.value(*variables, *inner_mean), count, depth, "value")

        if not inner_sizes:
            return (plain := value()), plain
        size = inner_sizes[0]
        counts = [half for half in (size // 2, size - size // 2) if half]
        by_half = [self._sums(variables, half, inner_sizes[1:]) for half in counts]
        sums, rough = zip(*by_half, strict=True)

        def estimate(halves: slice) -> Array:
            if halves == slice(2):
                return value(np.sum(sums, axis=0) / size)
            return value(rough[halves][0] / counts[halves][0])

        fine = estimate(slice(2))
        return fine, value(rough[0]) if size == 1 else fine - multilevel.antithetic(estimate, 2)

    def _sums(
        self, variables: list[Array], each: int, inner_sizes: Sequence[int]
    ) -> tuple[Array, Array]:
        """For each outer draw, the sums of `each` inner terms of both kinds."""
        parts = []
        for rows in spans(len(variables[0]), _BATCH // each):
            count, totals = rows.stop - rows.start, 0
            for some in spans(each, _BATCH):
                length = some.stop - some.start
                outer = [np.repeat(variable[rows], length, axis=0) for variable in variables]
                kinds = self.values(outer, count * length, inner_sizes)
                by_draw = (terms.reshape(count, length, *terms.shape[1:]) for terms in kinds)
                totals = totals + np.array([terms.sum(axis=1) for terms in by_draw])
            parts.append(totals)
        fine, rough = np.concatenate(parts, axis=1)
        return fine, rough

    @staticmethod
    def _checked(result: Any, count: int, depth: int, part: str) -> Array:
        array, key = np.asarray(result), f"levels[{depth}].{part}"
        if array.shape[:1] != (count,):
            raise InputError(
                f"expected a leading axis of {count} draws, not shape {list(array.shape)}", key
            )
        return array

    def moments(self, count: int, inner_sizes: Sequence[int]) -> tuple[Array, Array]:
        """Means and variances of the outermost terms, and of what halving changes in them."""
        shift, sums, squares = None, np.zeros(2), np.zeros(2)
        for part in spans(count, _BATCH):
            fine, rough = self.values([], part.stop - part.start, inner_sizes)
            if fine.ndim > 1 or not np.isfinite(fine).all():
                raise InputError(
                    "must give one finite number for each draw; it gave NaN, an infinity or an"
                    " array",
                    "levels[0].value",
                )
            terms = np.array([fine, fine - rough])
            shift = terms[:, 0].copy() if shift is None else shift  # keeps the variance's digits
            sums += (terms - shift[:, None]).sum(axis=1)
            squares += np.square(terms - shift[:, None]).sum(axis=1)
        assert shift is not None
        return shift + sums / count, np.maximum(squares - sums**2 / count, 0) / max(count - 1, 1)


def expectation(
    levels: Sequence[Level],
    budget: float = 1e6,
    *,
    rule: Rule = "smooth",
    sizes: Sequence[int] | None = None,
    method: Literal["nested", "multilevel", "randomised"] = "nested",
    seed: int | Seed = 0,
) -> NestedEstimate:
    """Estimate a nest, outermost level first, with about `budget` innermost evaluations.

    `sizes` gives each level's draws directly. "multilevel" and "randomised" need two levels and a
    smooth outer `value`; the second has no bias, if its variance is finite.
    """
    linear = [level.linear for level in levels[:-1]]
    sizes = tuple(allocate(budget, linear, rule) if sizes is None else sizes)
    if not levels or len(sizes) != len(levels) or sizes[0] < 2 or min(sizes) < 1:
        raise InputError(
            "give a positive size for each level, and at least 2 for the first", "sizes"
        )
    methods = ("nested", "multilevel", "randomised") if len(levels) == 2 else ("nested",)
    if method not in methods:
        raise InputError(
            "expected 'nested' or, for two levels, 'multilevel' or 'randomised'", "method"
        )
    nest = _Nest(levels, (seed if isinstance(seed, Seed) else Seed(seed)).generator())
    with np.errstate(all="ignore"):
        if method != "nested" and not linear[0]:
            return _multilevel(nest, math.prod(sizes), method == "randomised")
        means, variances = nest.moments(sizes[0], sizes[1:])
    halved = all(is_linear or size > 1 for is_linear, size in zip(linear, sizes[1:], strict=True))
    bias = -float(means[1]) if halved and np.isfinite(means[1]) else None
    return NestedEstimate(
        float(means[0]), math.sqrt(variances[0] / sizes[0]), bias, sizes, math.prod(sizes)
    )


def _multilevel(nest: _Nest, budget: int, randomised: bool) -> NestedEstimate:
    n_outer = max(int(budget * (1 - 2 * multilevel.THINNING) / _FIRST_INNER), 2)
    deepest = max(math.ceil(math.log2(n_outer) / 2) - 1, 1)  # where the bias falls below the noise
    counts = (
        multilevel.randomised_counts(n_outer, nest.generator)
        if randomised
        else multilevel.truncated_counts(n_outer, deepest)
    )
    means, variances = nest.moments(n_outer, [_FIRST_INNER])
    value, variance = means[0], variances[0] / n_outer
    size, evaluations = _FIRST_INNER, n_outer * _FIRST_INNER
    for count, weight in counts:
        means, variances = nest.moments(count, [size := 2 * size])
        value += weight * count * means[1]
        variance += weight**2 * count * (variances[1] + randomised * means[1] ** 2)
        evaluations += count * size
    bias = 0.0 if randomised else -float(means[1])
    return NestedEstimate(float(value), math.sqrt(variance), bias, (n_outer, size), evaluations)
