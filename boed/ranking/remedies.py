"""One remedy for all the designs that fell short for one cause."""

import math

from boed.precision.diagnostics import GAP, SIDES, WIDTH
from boed.precision.forecast import Allowance
from boed.ranking.budget import Budget, rounded_up
from boed.ranking.standing import Standing

_MOST_FORECAST = 8  # designs, the least well known, that stand for the rest
_HEADROOM = 1.5  # over a forecast, for its own error and for pilots
_LOOSEST = 0.5  # nats: a tolerance beyond this would tell no designs apart
_SIMPLIFY = "simplify the model (fewer parameters, subjects or readings, or less extreme priors)"


def _width(standing: Standing) -> float:
    return standing.summary.half_width(standing.multiplicity) if standing.summary else math.inf


def _more_work(standings: list[Standing], sharers: int, budget: Budget, tolerance: float) -> str:
    widest = sorted(standings, key=_width)[-_MOST_FORECAST:]
    forecasts = [
        s.pursuit.needs_to_converge(tolerance, s.multiplicity) for s in widest if s.pursuit
    ]
    needs = [each for each in forecasts if each]
    if len(needs) < len(forecasts):
        return ""
    # Designs share a budget equally, so the dearest sets it.
    most = Allowance(max(each.work for each in needs), max(each.model_runs for each in needs))
    options = budget.raised(most.scaled(_HEADROOM * sharers))
    raised = [f"--{name.replace('_', '-')} to about {rounded_up(v)}" for name, v in options.items()]
    return f"raise {' and '.join(raised)}" if raised else ""


def remedy(
    cause: str, standings: list[Standing], sharers: int, budget: Budget, tolerance: float
) -> str:
    """`cause` names the check that these designs failed; `sharers` counts all that failed any."""
    pursuit = standings[0].pursuit
    assert pursuit is not None
    if cause == SIDES:
        has_density = pursuit.experiment.has_density
        return "use --estimator auto" if has_density else "give the likelihood a log_prob"
    width = max(map(_width, standings))
    loosen = cause in (GAP, WIDTH) and tolerance < width < _LOOSEST
    remedies = [
        "use --estimator auto" if cause == GAP and not pursuit.automatic else "",
        _more_work(standings, sharers, budget, tolerance),
        f"loosen --tolerance to {rounded_up(_HEADROOM * width)}" if loosen else "",
    ]
    if any(remedies):
        return ", or ".join(filter(None, remedies))
    worst = max(standings, key=_width).pursuit
    if worst and (untested := worst.untested()) and (steps := budget.restraints()):
        return (
            f"{' and '.join(steps)}, so that {' and '.join(untested)} can be tried in full; failing"
            f" that, {_SIMPLIFY}"
        )
    return f"{_SIMPLIFY}, as more work is unlikely to help"
