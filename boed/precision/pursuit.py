"""Choosing an estimator for one design, and the sizes that reach the tolerance.

Pilots fix a plan, and fresh replicates give the answer. An interval is never accepted from the
draws that planned it, because stopping as soon as one looks narrow favours those that are too
narrow. All choices rest on counted work, so one seed gives one answer on any machine.
"""

import dataclasses
import math
from dataclasses import dataclass

from boed.errors import InputError
from boed.estimators import AUTO, AUTO_CHOICES, FALLBACK, GROUPED, named
from boed.estimators.base import Estimator, Size
from boed.estimators.replicate import Replicate
from boed.evidence.experiment import Experiment
from boed.precision.forecast import (
    Allowance,
    Forecast,
    final_replicates,
    fitted_size,
    forecast,
    merit,
    needs,
    open_gap,
)
from boed.precision.interval import Summary

_CHEAP = 1e8  # work too small for another estimator's pilot to save anything
_WORTH_A_TRY = 1.5e9  # work below which a plan is run without a further pilot
_HOPELESS = 1.0  # nats between the bounds
_MOST_PILOTS, _MOST_FINALS = 14, 8


@dataclass(frozen=True)
class Request:
    """`stream` names the random numbers, which designs at the same step share."""

    estimator: Estimator
    size: Size
    replicates: int
    stream: tuple[str, int]
    work: float
    most_work: float = math.inf  # a pilot is given up if it proves far dearer than forecast
    start: int = 0  # above 0, these replicates are added to the standing final run

    @property
    def final(self) -> bool:
        return self.stream[0] == "final"


def contenders(experiment: Experiment, name: str) -> list[Estimator]:
    """For `auto` some may not apply; finding that out can take work, so it waits for their turn."""
    if name == AUTO:
        return list(AUTO_CHOICES) if experiment.has_density else [FALLBACK]
    if obstacle := named(name).obstacle(experiment):
        raise InputError(f"{name} does not apply here: {obstacle}", "estimator")
    return [named(name)]


class Pursuit:
    def __init__(self, experiment: Experiment, estimator: str) -> None:
        self.experiment, self.automatic = experiment, estimator == AUTO
        self.replicates = final_replicates(experiment)
        self.untried = contenders(experiment, estimator)
        self.seen: dict[str, Summary] = {}
        self.given_up: set[str] = set()  # estimators whose next step proved too dear
        self.piloted: dict[str, float] = {}
        self.by_stream: dict[tuple[str, int], Summary] = {}  # every final run
        self.final: Summary | None = None
        self.reason = "asked for"
        self.work, self.model_runs, self.pilots, self.finals = 0.0, 0, 0, 0
        self.stopped = self.rescued = False
        self.stream = "final", 0  # of the standing final run

    @property
    def summary(self) -> Summary | None:
        """The answer, or else the narrowest pilot."""
        return self.final or min(
            self.seen.values(), key=lambda s: (s.half_width(), -s.lower), default=None
        )

    def met(self, tolerance: float, multiplicity: int) -> bool:
        final = self.final
        if final is None or final.dominated(tolerance) or final.outer_size < 400:
            return False
        if final.sides != "both":  # only its noise can be narrowed
            return 2.5 * multiplicity**0.1 * final.se <= tolerance
        return final.half_width(multiplicity) <= tolerance

    def request(self, tolerance: float, multiplicity: int, allowance: Allowance) -> Request | None:
        """The next run to make, or None if there is no more to gain."""
        if self.stopped or self.rescued or self.met(tolerance, multiplicity):
            return None
        # A share is kept back, for overruns and for the last resort.
        planned = (
            self._planned(tolerance, multiplicity, allowance.scaled(0.9))
            if self.finals < _MOST_FINALS
            else None
        )
        return planned or self._last_resort(allowance)

    def _last_resort(self, allowance: Allowance) -> Request | None:
        """Where the bounds stay far apart, a fitted posterior may still give a useful lower one."""
        if (
            not self.automatic
            or not self.experiment.has_density
            or not self.summary
            or self.summary.gap < _HOPELESS
        ):
            return None
        count, experiment = len(self.summary.replicates), self.experiment
        runs = min(allowance.model_runs, allowance.work / 2 / experiment.cost_per_run) / count
        size = next(
            (
                s
                for n in (4096, 2048, 512, 128)
                if FALLBACK.runs(experiment, s := Size(n // 2, n)) <= runs
            ),
            None,
        )
        if size is None:
            return None
        return Request(FALLBACK, size, count, ("last", 0), count * FALLBACK.cost(experiment, size))

    def _planned(self, tolerance: float, multiplicity: int, allowance: Allowance) -> Request | None:
        if more := self._top_up(tolerance, multiplicity, allowance):
            return more
        options = [
            f
            for n, s in self.seen.items()
            if n not in self.given_up
            and (f := forecast(self.experiment, s, tolerance, multiplicity, allowance))
        ]
        # An estimator that keeps promising and failing loses its turn.
        best = min(options, key=lambda option: merit(self._with_sunk_work(option)), default=None)
        if self.untried and not self.final and (first := self._first_pilot(best, allowance)):
            return first
        if best is None or (
            self.final
            and not best.reaches
            and best.half_width > 0.8 * self.final.half_width(multiplicity)
        ):
            return None
        if self.automatic:
            self.reason = self._explained(best, options)
        pilot = self._next_pilot(best, allowance)
        if pilot or (
            self.automatic and best.half_width > _HOPELESS / 2 and not self.experiment.setup.slow
        ):
            return pilot
        return Request(
            best.estimator, best.size, self.replicates, ("final", self.finals), best.needs.work
        )

    def _top_up(self, tolerance: float, multiplicity: int, allowance: Allowance) -> Request | None:
        """After a near miss, more replicates of the same plan are cheaper than a new one."""
        final = self.final
        if (
            final is None
            or len(final.replicates) != self.replicates
            or not final.gap < final.half_width()
        ):
            return None
        excess = (final.half_width(multiplicity) - final.gap / 2) / max(
            0.92 * tolerance - final.gap / 2, 1e-12
        )
        count = (
            max(math.ceil(self.replicates * (excess**2 - 1)), self.replicates // 2)
            if 1 < excess < 1.6
            else 0
        )
        each = needs(self.experiment, final, final.size, 1)
        room = int(min(allowance.work / each.work, allowance.model_runs / max(each.model_runs, 1)))
        if (
            excess > 1 and room < 2 * self.replicates
        ):  # nothing better is affordable, so use what is left
            count = min(count or room, room)
        if count < self.replicates // 4:
            return None
        return Request(
            final.estimator,
            final.size,
            count,
            self.stream,
            count * each.work,
            start=self.replicates,
        )

    def work_to_reach(self, tolerance: float, multiplicity: int) -> float:
        options = (
            forecast(self.experiment, s, tolerance, multiplicity, Allowance(math.inf))
            for s in self.seen.values()
        )
        return min(
            (option.needs.work for option in options if option and option.reaches), default=math.inf
        )

    def _with_sunk_work(self, option: Forecast) -> Forecast:
        work = option.needs.work + 2 * self.piloted.get(option.estimator.name, 0)
        return dataclasses.replace(option, needs=Allowance(work))

    def _first_pilot(self, best: Forecast | None, allowance: Allowance) -> Request | None:
        experiment = self.experiment
        if (
            best
            and best.reaches
            and best.needs.work < _CHEAP * (20 if self.untried[0] is GROUPED else 1)
        ):
            return None
        while self.untried and self.untried[0].obstacle(experiment):
            del self.untried[0]
        if not self.untried:
            return None
        estimator = self.untried[0]
        count = self.replicates // 2
        size = estimator.within(
            experiment,
            estimator.first(experiment),
            min(
                allowance.model_runs / 5,
                allowance.work / (4 if experiment.setup.slow else 40) / experiment.cost_per_run,
            )
            / count,
        )
        work = count * estimator.cost(experiment, size)
        if self.seen and (
            work > allowance.work / 4
            or count * estimator.runs(experiment, size) > allowance.model_runs / 3
        ):
            return None
        if best and (
            best.needs.work < 4 * work
            if best.reaches
            else experiment.setup.slow and best.half_width < 0.3
        ):
            return None
        return Request(
            estimator,
            size,
            count,
            ("pilot", 0),
            work,
            max(allowance.work / 10, 2 * work) if self.seen else math.inf,
        )

    def _next_pilot(self, plan: Forecast, allowance: Allowance) -> Request | None:
        """A step towards the plan, when that lies too far from what has been seen."""
        seen, experiment = self.seen[plan.estimator.name], self.experiment
        leap, gap = plan.size.n_inner / seen.size.n_inner, open_gap(seen)
        small = (
            plan.needs.work < (_WORTH_A_TRY if leap == 1 or gap > 0.02 else 2 * _CHEAP)
            and gap < 0.3
            and leap <= 16
        )
        near = plan.needs.work < 24 * seen.field("work").sum() and (
            leap == 1 or (leap <= 2 and gap < 0.1)
        )
        if small or near or self.pilots >= _MOST_PILOTS:
            return None
        n_inner = min(
            plan.size.n_inner,
            seen.size.n_inner
            * (8 if plan.estimator.inner_step == 2 else plan.estimator.inner_step),
        )
        before, wanted = seen.size.n_outer * seen.size.rounds, plan.size.n_outer * plan.size.rounds
        if (
            gap < 0.02 and wanted > 8 * before
        ):  # a gap this small is mostly noise: measure it better first
            leap, n_inner = 1, seen.size.n_inner
        outer = (
            min(8 * before, max(wanted / 4, 2 * before))
            if leap == 1
            else min(2 * before, max(wanted / 8, before), wanted)
        )
        size = fitted_size(experiment, plan.estimator, outer, n_inner)
        cost = needs(experiment, seen, size, self.replicates // 2)
        if not allowance.scaled(0.15).covers(cost):
            return None
        return Request(
            plan.estimator,
            size,
            self.replicates // 2,
            ("pilot", self.pilots),
            cost.work,
            0.3 * allowance.work,
        )

    def _explained(self, best: Forecast, options: list[Forecast]) -> str:
        name, remarks = best.estimator.name, []
        for other in self.seen.values():
            rival = next((o for o in options if o.estimator is other.estimator), None)
            if other.estimator is best.estimator:
                continue
            if rival and rival.reaches and best.reaches:
                remarks.append(
                    f"{other.estimator.name} would need {rival.needs.work / best.needs.work:.2g}"
                    " times the work"
                )
            else:
                apart = f"{other.gap:.2g} nats" if math.isfinite(other.gap) else "infinitely far"
                remarks.append(
                    f"{other.estimator.name} would not do better (its pilot's bounds were {apart}"
                    " apart)"
                )
        if not self.experiment.has_density:
            return "the likelihood has no log_prob, so only a lower bound can be had"
        return "; ".join(remarks) or f"the pilot showed that {name} is enough"

    def record(self, request: Request, replicates: list[Replicate]) -> None:
        """Take in a run, of which some replicates may have been cut short."""
        name = request.estimator.name
        work = sum(replicate.work for replicate in replicates)
        complete = len(replicates) == request.replicates
        if not complete and request.most_work < math.inf:
            work, replicates = request.most_work, []
            self.given_up.add(name)
        else:
            self.stopped |= not complete
        self.work += work
        self.model_runs += sum(replicate.model_runs for replicate in replicates)
        self.piloted[name] = self.piloted.get(name, 0) + work
        self.untried = [own for own in self.untried if own is not request.estimator]
        self.finals += request.final
        self.pilots += not request.final
        if request.start and self.final:
            replicates = [*self.final.replicates, *replicates]
        if len(replicates) < 2:
            return
        summary = Summary(request.estimator, request.size, tuple(replicates))
        standing = self.summary
        if request.stream[0] == "last" and standing:
            self.rescued = True
            if complete and summary.interval()[0] > standing.interval()[0]:
                self.reason = (
                    f"no estimator closed the gap; the lower bound is {name}'s, the upper"
                    f" {standing.estimator.name}'s"
                )
                uppers = min(standing, summary, key=lambda own: own.interval()[1]).uppers
                joined = (
                    dataclasses.replace(r, upper=u, value=None)
                    for r, u in zip(replicates, uppers, strict=True)
                )
                self.final = dataclasses.replace(summary, replicates=tuple(joined))
            return
        if complete or standing is None or summary.half_width() < standing.half_width():
            self.seen[name] = summary
            # A later run replaces an earlier one, unless it is far worse: the gap had not closed.
            if (
                request.final
                and len(replicates) >= self.replicates // 2
                and not (self.final and summary.half_width() > 2 * self.final.half_width())
            ):
                self.final, self.stream = summary, request.stream
                self.by_stream[request.stream] = summary
