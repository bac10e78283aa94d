"""Choosing an estimator for one design, and the sizes that reach the tolerance.

Pilots fix a plan, and fresh replicates give the answer. An interval is never accepted from the
draws that planned it, because stopping as soon as one looks narrow favours those that are too
narrow. All choices rest on counted work, so one seed gives one answer on any number of workers.
"""

import dataclasses
import math

from boed.errors import InputError
from boed.estimators import AUTO, AUTO_CHOICES, FALLBACK, GROUPED, named
from boed.estimators.base import Estimator, Size
from boed.estimators.grouped import supersedes_others
from boed.estimators.replicate import Replicate
from boed.evidence.experiment import Experiment
from boed.precision.forecast import Allowance, Forecast, final_replicates, forecast, merit
from boed.precision.interval import ENOUGH_OUTER, Summary
from boed.precision.requests import CHEAP, LAST, Request, Stream, first_pilot, next_pilot, top_up

_HOPELESS = 1.0  # nats between the bounds
_CLOSABLE = 2.0  # nats between the bounds, beyond which a forecast is not believed
_OUTCLASSED = 20.0  # nats between the bounds, and times another estimator's gap
_AMPLE = 0.6  # of the tolerance
_OPENING = "early", 0  # sorts before every final stream
_MOST_PILOTS, _MOST_FINALS = 14, 8


def contenders(experiment: Experiment, name: str) -> list[Estimator]:
    """For `auto` some may not apply; finding that out can take work, so it waits for their turn."""
    if name == AUTO and not experiment.has_density:
        return [FALLBACK]
    if name == AUTO:
        return [GROUPED] if supersedes_others(experiment) else list(AUTO_CHOICES)
    if obstacle := named(name).obstacle(experiment):
        raise InputError(f"{name} does not apply here: {obstacle}", "estimator")
    return [named(name)]


def _meets(run: Summary, tolerance: float, multiplicity: int) -> bool:
    if run.dominated(tolerance) or run.outer_size < ENOUGH_OUTER:
        return False
    if run.sides != "both":  # only its noise can be narrowed
        return 2.5 * multiplicity**0.1 * run.se <= tolerance
    return run.half_width(multiplicity) <= tolerance


class Pursuit:
    def __init__(self, experiment: Experiment, estimator: str) -> None:
        self.experiment, self.automatic = experiment, estimator == AUTO
        self.replicates = final_replicates(experiment)
        self.untried = contenders(experiment, estimator)
        self.seen: dict[str, Summary] = {}
        self.given_up: set[str] = set()  # estimators whose next step proved too dear
        self.piloted: dict[str, float] = {}
        self.by_stream: dict[Stream, Summary] = {}  # every final run
        self.final: Summary | None = None
        self.by_method: dict[tuple[str, int], Summary] = {}  # the latest run of each
        self.fitted: list[Replicate] | None = None  # the last resort's, once it has been tried
        self.reason = "asked for"
        self.work, self.model_runs, self.pilots, self.finals = 0.0, 0, 0, 0
        self.stopped = False
        self.stream = "final", 0  # of the standing final run

    @property
    def summary(self) -> Summary | None:
        """The answer, or else the narrowest pilot."""
        return self.final or min(
            self.seen.values(), key=lambda s: (s.half_width(), -s.lower), default=None
        )

    @property
    def hopeless(self) -> bool:
        """Whether the last resort might say more than the estimators so far."""
        rescuable, standing = self.automatic and self.experiment.has_density, self.summary
        return rescuable and standing is not None and standing.gap >= _HOPELESS

    @property
    def explanation(self) -> str:
        """Why the answer is this estimator's. A plan that came to nothing explains nothing."""
        if not self.automatic or (self.fitted and self.final and self.final.estimator is FALLBACK):
            return self.reason
        if not self.experiment.has_density:
            return "it alone needs nothing but simulation"
        if self.final is None or self.hopeless:
            return f"of the runs that finished ({', '.join(self.seen)}), its was the narrowest"
        return self.reason

    def met(self, tolerance: float, multiplicity: int) -> bool:
        return self.final is not None and _meets(self.final, tolerance, multiplicity)

    def _accept_opening(self, tolerance: float, multiplicity: int) -> None:
        """No draws planned the first pilot, so it can be the answer if it is ample."""
        opening = next(iter(self.seen.values()), None)
        if self.final or self.pilots != 1 or not opening or opening.sides != "both":
            return
        whole = len(opening.replicates) == self.replicates
        if whole and _meets(opening, _AMPLE * tolerance, multiplicity):
            self.final = self.by_stream[_OPENING] = opening
            self.stream = _OPENING
            if self.automatic:
                self.reason = f"a first run of {opening.estimator.name} was ample"

    def request(self, tolerance: float, multiplicity: int, allowance: Allowance) -> Request | None:
        """The next run to make, or None if there is no more to gain."""
        self._accept_opening(tolerance, multiplicity)
        if self.stopped or self.met(tolerance, multiplicity):
            return None
        # A share is kept back, for overruns and for the last resort.
        return self._planned(tolerance, multiplicity, allowance.scaled(0.9))

    def _planned(self, tolerance: float, multiplicity: int, allowance: Allowance) -> Request | None:
        experiment, final = self.experiment, self.final
        if self.finals >= _MOST_FINALS:
            return None
        width = final.half_width(multiplicity) if final else math.inf
        if final and (more := top_up(experiment, final, self.stream, width, tolerance, allowance)):
            return more
        usable = [seen for name, seen in self.seen.items() if name not in self.given_up]
        narrowest = min((seen.gap for seen in usable), default=0)
        usable = [seen for seen in usable if seen.gap <= max(_OUTCLASSED * narrowest, _OUTCLASSED)]
        forecasts = (
            forecast(experiment, pilot_run, tolerance, multiplicity, allowance)
            for pilot_run in usable
        )
        options = [option for option in forecasts if option]
        # An estimator that keeps promising and failing loses its turn.
        best = min(options, key=lambda option: merit(self._with_sunk_work(option)), default=None)
        if self.untried and not final and (first := self._another_estimator(best, allowance)):
            return first
        if best is None or (not best.reaches and best.half_width > 0.8 * width):
            return None
        if self.automatic:
            self.reason = self._explained(best, options)
        seen = self.seen[best.estimator.name]
        if self.pilots < _MOST_PILOTS and (
            pilot := next_pilot(experiment, seen, best, allowance, self.pilots)
        ):
            return pilot
        if self.automatic and best.half_width > _HOPELESS / 2 and not experiment.setup.slow:
            return None
        return Request(
            best.estimator, best.size, self.replicates, ("final", self.finals), best.needs.work
        )

    def _another_estimator(self, best: Forecast | None, allowance: Allowance) -> Request | None:
        """The next contender's first pilot, unless the best plan leaves it little to gain."""
        experiment = self.experiment
        to_beat = best.needs.work if best and best.reaches else math.inf
        if to_beat < CHEAP * (20 if self.untried[0] is GROUPED else 1):
            return None
        if experiment.setup.slow and best and not best.reaches and best.half_width < 0.3:
            return None
        while self.untried and self.untried[0].obstacle(experiment):
            del self.untried[0]
        pilot = (
            first_pilot(experiment, self.untried[0], allowance, bool(self.seen))
            if self.untried
            else None
        )
        return pilot if pilot and 4 * pilot.work <= to_beat else None

    def work_to_reach(self, tolerance: float, multiplicity: int) -> float:
        options = (
            forecast(self.experiment, s, tolerance, multiplicity, Allowance(math.inf))
            for s in self.seen.values()
        )
        return min(
            (option.needs.work for option in options if option and option.reaches), default=math.inf
        )

    def needs_to_converge(self, tolerance: float, multiplicity: int) -> Allowance | None:
        """What would plausibly be enough; None if there is no sign that any amount would."""
        experiment, unlimited = self.experiment, Allowance(math.inf)
        options = (
            forecast(experiment, seen, tolerance, multiplicity, unlimited)
            for seen in self.seen.values()
            if seen.gap < _CLOSABLE
        )
        found = [option.needs for option in options if option and option.reaches]
        return min(found, key=lambda needs: needs.work, default=None)

    def untested(self) -> list[str]:
        """The estimators that apply, but that the budget did not let show what they can do."""
        waiting = [each.name for each in self.untried if not each.obstacle(self.experiment)]
        return sorted({*waiting, *self.given_up})

    def _with_sunk_work(self, option: Forecast) -> Forecast:
        work = option.needs.work + 2 * self.piloted.get(option.estimator.name, 0)
        return dataclasses.replace(option, needs=Allowance(work))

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
        return "; ".join(remarks) or f"{name} was forecast to be the cheapest"

    def record(self, request: Request, replicates: list[Replicate]) -> None:
        """Take in a run, of which some replicates may have been cut short."""
        name = request.estimator.name
        work = sum(replicate.work for replicate in replicates)
        complete = len(replicates) == request.replicates
        if not complete and request.most_work < math.inf:
            work, replicates = request.most_work, []
            self.given_up.add(name)
        else:
            self.stopped |= not complete and request.stream != LAST
        self.work += work
        self.model_runs += sum(replicate.model_runs for replicate in replicates)
        if request.stream == LAST:
            self.fitted = replicates
            return
        self.piloted[name] = self.piloted.get(name, 0) + work
        if complete or name in self.given_up:
            self.untried = [other for other in self.untried if other is not request.estimator]
        self.finals += request.final
        self.pilots += not request.final
        added = len(replicates) if request.start else 0
        if request.start and self.final:
            replicates = [*self.final.replicates, *replicates]
        if len(replicates) < 2:
            return
        summary = Summary(request.estimator, request.size, tuple(replicates), added)
        standing = self.summary
        if complete or standing is None or summary.half_width() < standing.half_width():
            self.seen[name] = self.by_method[summary.method] = summary
            # A later run replaces an earlier one, unless it is far worse: the gap had not closed.
            worse = self.final is not None and summary.half_width() > 2 * self.final.half_width()
            if request.final and len(replicates) >= self.replicates // 2 and not worse:
                self.final, self.stream = summary, request.stream
                self.by_stream[request.stream] = summary

    def join_last_resort(self, size: Size) -> None:
        """Take its lower bound, if that is no worse, with the better of the two upper ones."""
        assert self.fitted and self.summary
        count = min(len(self.fitted), len(self.summary.replicates))
        fitted = Summary(FALLBACK, size, tuple(self.fitted[:count]))
        own = Summary(self.summary.estimator, self.summary.size, self.summary.replicates[:count])
        above = min(own, fitted, key=lambda each: each.interval()[1])
        gain = fitted.interval()[0] - self.summary.interval()[0]
        if gain < 0 or (gain == 0 and above is own):
            return
        pairs = zip(fitted.replicates, above.uppers, strict=True)
        joined = (dataclasses.replace(each, upper=upper, value=None) for each, upper in pairs)
        self.final = dataclasses.replace(fitted, replicates=tuple(joined))
        self.reason = (
            f"no estimator closed the gap; the lower bound is {fitted.estimator.name}'s,"
            f" the upper {above.estimator.name}'s"
        )
