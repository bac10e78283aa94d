"""Splitting a budget between the levels of a nest."""

import math
from collections.abc import Sequence
from typing import Literal

from boed.errors import InputError, suggestion

Rule = Literal["smooth", "equal"]
_OUTER_POWER = {"smooth": 2, "equal": 1}


def allocate(budget: float, linear: Sequence[bool], rule: Rule = "smooth") -> tuple[int, ...]:
    """Draws for each level, outermost first, whose product is at most `budget`.

    `linear` says, for each level but the last, whether it is linear in its inner mean; the level
    below it then needs only one draw. "equal" is best for a Lipschitz `f` (Rainforth et al. 2016),
    and "smooth", N proportional to M^2, for a differentiable one (Rainforth et al. 2018).
    """
    if rule not in _OUTER_POWER:
        raise InputError(f"unknown rule '{rule}'{suggestion(str(rule), _OUTER_POWER)}", "rule")
    if not 2 <= budget < math.inf:
        raise InputError("must be at least 2", "budget")
    power = _OUTER_POWER[rule] + sum(not is_linear for is_linear in linear)
    each = max(round(budget ** (1 / power)), 1)
    inner = [1 if is_linear else each for is_linear in linear]
    return (max(int(budget // math.prod(inner)), 2), *inner)
