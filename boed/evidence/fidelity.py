"""Whether the prior fitted to `[prior] draws` is true to its rows in what a design would show.

Rows and draws of the fit go through the scenario's model, to points in units of the readings'
noise. The information in each cloud of points is estimated in the same ways, from equally many
points, so that the estimates' biases cancel. A row is scored by the other rows alone, never by
the fit, so a fit that has memorised the rows fails like one that has smoothed them.
"""

import dataclasses
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from boed.arrays import Array, shares, spans
from boed.errors import InputError
from boed.evidence.belief import Belief
from boed.evidence.clouds import (
    NEIGHBOUR_VARIANCE,
    Cloud,
    gaussian_error,
    kernel_scores,
    neighbour_scores,
    whitened,
)
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, log_density
from boed.evidence.meter import Meter
from boed.evidence.refitting import effective_size
from boed.model.empirical import KEY, Rows, rows_behind
from boed.model.empirical.columns import normal_scores
from boed.model.graph import FUTURE, Scope
from boed.model.problem import Problem
from boed.model.validity import undefined_draws
from boed.sampling import Seed

_SAMPLES = 2  # of the fit, each as large as that of the rows
_ALARM, _ALARM_IN_PART = 4.0, 4.5  # standard errors; the parts are many
_SUSPICION = 0.7  # share of an alarm at which a quick look becomes a thorough one
_MATTERS, _LEAST_MATTERING = 0.02, 0.002  # nats: the default tolerance, which small EIGs shrink
_THOROUGH_DESIGNS = 16  # of one problem; later ones get a quick look first
_QUICK_ROWS, _FEWEST_ROWS, _ENOUGH_ROWS = 256, 20, 200
_WORK = 3e8  # for one thorough look
_MOST_ELEMENTS, _MOST_PARTS = 64, 6  # of one observation that are used, and seen one by one
_RESOLUTION = 20  # steps in a standard deviation, of a quantity that has no noise
_FINER = 50  # times that, for neighbours, whose distances have no cap
_SIMULATIONS = 16  # for each draw, where a reading's arguments cannot be seen
_PREDICTION = "the prediction"
_REMEDY = (
    "Give more draws, or only those of the parameters that were sampled, on the scale on which"
    " they were (such as non-centred), and compute the rest under [model]; or state the prior"
    " under [parameters]"
)


@dataclass(frozen=True)
class _Gap:
    """The information that the rows give less that of the fit, and its standard error."""

    subject: str
    nats: float
    error: float
    alarm: float
    matters: float

    @property
    def severity(self) -> float:
        """Over 1 if it is both beyond chance and large enough to matter."""
        return abs(self.nats) / max(self.alarm * self.error, self.matters)


@dataclass
class _Memory:
    """What the designs of one problem share."""

    samples: dict[int, Draws] = field(default_factory=dict)
    passed: int = 0
    columns_passed: bool = False


_memories: weakref.WeakKeyDictionary[Problem, _Memory] = weakref.WeakKeyDictionary()


def check_draws(experiment: Experiment, may_run: bool = True) -> None:
    """Refuse a fit that would give this design another EIG than its rows would.

    A slow model is never run, nor is any unless `may_run`. The columns are then compared as if
    each were read precisely.
    """
    if (rows := rows_behind(experiment.model)) is None:
        return
    experiment = experiment.metered(Meter())
    memory = _memories.setdefault(experiment.problem, _Memory())
    blind = experiment.setup.slow or not may_run
    if experiment.problem.data and not memory.passed:
        _require_rows_near_posterior(experiment, rows)
    if blind and memory.columns_passed:
        return

    def worst(count: int) -> _Gap | None:
        gaps = _gaps(*_clouds(experiment, rows, count, blind), count, blind)
        return max(gaps, key=lambda gap: gap.severity, default=None)

    hurried = not blind and memory.passed >= _THOROUGH_DESIGNS
    if hurried and not ((gap := worst(_QUICK_ROWS)) and gap.severity > _SUSPICION):
        return
    if (gap := worst(_affordable(experiment, blind))) and gap.severity > 1:
        raise InputError(
            f"the prior fitted to these draws differs from the rows in {gap.subject}: it gives"
            f" about {abs(gap.nats):.2g} nats {'less' if gap.nats > 0 else 'more'} information"
            f" than they do (standard error {gap.error:.1g}). {_REMEDY}",
            KEY,
        )
    memory.passed += 1
    memory.columns_passed |= blind


def error_from_rows(experiment: Experiment, may_run: bool = True) -> float:
    """The root mean square error, in nats, that having only so many rows leaves in the EIG.

    It is the spread of the rows' influence on the EIG over the root of their number, with the
    bias of a fitted covariance. If the model is not run it is that of precise readings.
    """
    if (rows := rows_behind(experiment.model)) is None:
        return 0.0
    experiment, blind = experiment.metered(Meter()), experiment.setup.slow or not may_run
    count = min(_affordable(experiment, blind), 2 * _QUICK_ROWS)
    readings, goal = _clouds(experiment, rows, count, blind, padded=True)
    if not readings.labels:
        return 0.0
    # The first sample is the rows, which may be too few to show their own error.
    readings, goal = readings.pooled(1), goal and goal.pooled(1)
    spread, bias = gaussian_error(readings, goal)
    # Each estimate of the spread errs low where it does not suit, so the largest is taken.
    variances = [spread**2, readings.variance(_about(kernel_scores, readings, goal)[1])[0]]
    if goal is None:  # what two scores with different noise share is due to the row
        one, other = (neighbour_scores(whitened(readings, turn))[0] for turn in range(2))
        shared = readings.variance(one + other) - readings.variance(one - other)
        variances.append(shared[0] / 4 - NEIGHBOUR_VARIANCE)
    spread = np.sqrt(max(variances))
    return float(np.hypot(spread / np.sqrt(rows.effective), bias / rows.effective))


def _affordable(experiment: Experiment, blind: bool) -> int:
    repeats = _SIMULATIONS if experiment.has_plugin_likelihood else 1
    cost = 0 if blind else experiment.cost_per_run * repeats * experiment.setup.excess
    return max(int(_WORK / (1 + _SAMPLES) / (cost + 1000)), _QUICK_ROWS)


def _require_rows_near_posterior(experiment: Experiment, rows: Rows) -> None:
    """Beyond the rows the fit is a guess, which only data that swamp the prior make harmless."""
    belief, count = experiment.belief, 1024
    if belief.fitted is None or not len(belief.mean):
        return
    points = Seed(0).generator().standard_normal((belief.dimension, count))
    z, state, _ = belief.propose(points)
    scope = Scope(experiment.model, {}, z[:, None], state[None])
    outward = belief.mean / max(np.linalg.norm(belief.mean), 1e-300)
    if outward @ belief.covariance @ outward < 2 * _MATTERS:  # the prior's share of the precision
        return
    for name, values in rows.table.items():
        if (beyond := ((scope[name] < values.min()) | (scope[name] > values.max())).mean()) > 0.5:
            raise InputError(
                f"the data move {beyond:.0%} of the belief about {_label(name)} beyond all the"
                " draws, which say nothing of the prior there. Make the draws again from a fit"
                " that includes these data, or state the prior under [parameters]",
                KEY,
            )


def _label(column: str) -> str:
    """An array's elements are named `(b)0`, `(b)1` and so on."""
    name, _, element = column.lstrip("(").partition(")")
    return f"element {element} of '{name}'" if element else f"'{name}'"


def _samples(experiment: Experiment, rows: Rows, count: int, blind: bool, padded: bool) -> Draws:
    """The rows, then the samples of the fit. Weights are the rows' own, times the data's."""
    model, generator = experiment.model, Seed(0).spawn("fidelity").generator()
    picks = np.arange(count if padded else min(count, len(rows.weights))) % len(rows.weights)
    weights = rows.weights[picks]
    size = (1 + _SAMPLES) * len(picks)
    prior = Belief.prior(model)
    z, state, log_weight = prior.propose(generator.standard_normal((prior.dimension, size)), False)
    z, state = z[:, None], state[None]
    scope = Scope(model, {}, z, state)
    known = {name: np.array(np.broadcast_to(scope[name], (1, size))) for name in rows.table}
    for name, values in rows.table.items():
        known[name][0, : len(picks)] = values[picks]
    draws = Draws(z, state, log_weight[None], known=known)
    log_weight = np.zeros(size)
    for part in spans(size * (not blind), experiment.batch):
        some = _columns(draws, part)
        scope, inputs = experiment.scope(some, run=False), {**experiment.functions, **some.known}
        switches = scope.log_switch_mass() + some.log_weight
        data = log_density(experiment.problem.data.factors(scope, inputs))
        log_weight[part] = np.fmax(switches + data, -np.inf)[0]
    # Data that few rows explain are weakened, until enough do to compare.
    own = np.tile(np.log(weights), 1 + _SAMPLES)
    wanted = min(_ENOUGH_ROWS, effective_size(own[: len(picks)]) / 2)
    for power in 0.5 ** np.arange(60):
        tempered = own + power * log_weight
        if effective_size(tempered[: len(picks)]) >= wanted:
            break
    return dataclasses.replace(draws, log_weight=tempered[None])


def _columns(draws: Draws, part: slice) -> Draws:
    known = {name: values[:, part] for name, values in draws.known.items()}
    return dataclasses.replace(draws.columns(part), known=known)


def _clouds(
    experiment: Experiment, rows: Rows, count: int, blind: bool, padded: bool = False
) -> tuple[Cloud, Cloud | None]:
    """What the readings depend on, and the goal if it is not every parameter."""
    samples = _memories.setdefault(experiment.problem, _Memory()).samples
    if (key := 4 * count + 2 * blind + padded) not in samples:
        samples[key] = _samples(experiment, rows, count, blind, padded)
    draws = samples[key]
    log_weight = draws.log_weight[0].copy()
    features: dict[tuple[bool, str, int], list[Array]] = {}
    if blind:
        used = experiment.model.ancestors(experiment.simulated)
        for name in (name for name in rows.table if name in used):
            low, high = np.quantile(np.unique(values := draws.known[name][0]), [0.16, 0.84])
            root = np.full(len(values), 2 * _RESOLUTION / max(high - low, 1e-300))
            features[False, f"the column {_label(name)}", 0] = [np.stack([values, root])[:, None]]
    generator = Seed(0).spawn("fidelity", "noise").generator()
    anchors: dict[str, Array] = {}
    for part in spans(len(log_weight) * (not blind), experiment.batch):
        scope = experiment.scope(_columns(draws, part))
        size = part.stop - part.start
        for name in experiment.simulated:
            log_weight[part][
                np.broadcast_to(undefined_draws(scope, [name]), (1, size))[0]
            ] = -np.inf
            law = scope.distribution(name)
            noise = generator.standard_normal((*law.noise_shape, 1, size))
            scope.values[name] = law.simulate(noise, generator)
            label = _PREDICTION if name == FUTURE else f"what the readings '{name}' depend on"
            for k, pair in enumerate(_arguments(scope, name, anchors, generator)):
                features.setdefault((name == FUTURE, label, k), []).append(_flat(*pair, size))
        for target in () if experiment.targets.everything else experiment.problem.goal.targets:
            value = 1.0 * target.expression.evaluate(scope.needing(target.expression.names))
            label = f"the target '{target.text}'"
            features.setdefault((True, label, -1), []).append(_flat(value, 0 * value, size))
    weights = shares(log_weight.reshape(1 + _SAMPLES, -1), axis=1)
    found: dict[bool, list[tuple[str, Array]]] = {False: [], True: []}
    for (in_goal, label, k), parts in features.items():
        for values, root in zip(*np.concatenate(parts, axis=2), strict=True):
            if not np.nanmax(values, initial=-np.inf) > np.nanmin(values, initial=np.inf):
                continue
            place = _RESOLUTION * normal_scores(values) if k < 0 else _arc_length(values, root)
            found[in_goal].append((label, place))
    readings, goal = (Cloud.of(found[in_goal], weights) for in_goal in (False, True))
    return readings, goal if goal.labels else None


def _flat(values: Array, root: Array, size: int) -> Array:
    """`(2, elements, draws)`: some elements, which stand for all, and their root information."""
    shape = np.broadcast_shapes(values.shape, root.shape, (1, size))
    both = np.stack([np.broadcast_to(array, shape).reshape(-1, size) for array in (values, root)])
    elements = both.shape[1]
    if elements > _MOST_ELEMENTS:
        both = both[:, np.sort(Seed(0).generator().choice(elements, _MOST_ELEMENTS, replace=False))]
        both[1] *= np.sqrt(elements / _MOST_ELEMENTS)
    return both


def _arguments(
    scope: Scope, name: str, anchors: dict[str, Array], generator: np.random.Generator
) -> list[tuple[Array, Array]]:
    """What a reading's distribution depends on, each with the root of its Fisher information.

    Where a distribution does not tell, the mean and log spread of simulated outcomes stand in.
    """
    seen = law = scope.distribution(name)
    count = np.ones((1, 1))
    while (base := getattr(seen, "base", None)) is not None:  # inside repeats and limits
        seen, count = base, count * getattr(seen, "count", 1)
    count = count[..., None, :, :] if seen.vector else count
    if (typical := np.ones((*seen.noise_shape, 1, 1))).size:
        reading = seen.from_normal(typical)
        # Some coordinates are residuals, which show the arguments only against a fixed reading.
        if coordinates := seen.coordinates(anchors.setdefault(name, reading[..., :1])):
            pairs = zip(coordinates, seen.scores(reading), strict=True)
            return [(value, np.sqrt(score.information * count)) for value, score in pairs]
    size = (*law.noise_shape, *scope.values[name].shape[-2:])
    runs = [law.simulate(generator.standard_normal(size), generator) for _ in range(_SIMULATIONS)]
    mean, spread = np.mean(runs, axis=0), np.std(runs, axis=0)
    spread = np.hypot(spread, 0.1 * np.median(spread, axis=-1, keepdims=True))
    spread = np.where(spread > 0, spread, mean.std(axis=-1, keepdims=True) / _RESOLUTION)
    return [(mean, 1 / spread), (np.log(spread), np.full((1, 1), np.sqrt(2)))]


def _arc_length(values: Array, root: Array) -> Array:
    """The values on a scale whose unit is everywhere the noise's standard deviation."""
    sound = np.isfinite(values) & np.isfinite(root)
    if not sound.any():
        return np.zeros(len(values))
    values = np.where(sound, values, np.median(values[sound]))
    if np.ptp(root[sound]) == 0:
        return (values - np.median(values)) * root[sound][0]
    order = np.argsort(values)
    steps = np.where(sound, root, 0)[order]
    place = np.empty(len(values))
    place[order] = np.r_[0, np.cumsum(np.diff(values[order]) * np.minimum(steps[1:], steps[:-1]))]
    return place - np.median(place)


def _about(scores: Callable[[Cloud], Array], readings: Cloud, goal: Cloud | None) -> Array:
    """Scores for the information in the readings: that about the goal, if there is one."""
    if goal is None:
        return scores(readings)
    return scores(readings) + scores(goal) - scores(readings.joined(goal))


def _gaps(readings: Cloud, goal: Cloud | None, count: int, blind: bool) -> Iterator[_Gap]:
    fewest = (1 / np.square(readings.weights).sum(axis=1)).min()
    if not readings.labels or not _FEWEST_ROWS <= fewest < np.inf:
        return
    whole = " and ".join(list(dict.fromkeys(readings.labels))[:3])
    subject = whole if goal is None else f"{whole}, together with {goal.labels[0]}"
    kernel = _about(kernel_scores, readings, goal)
    information = readings.mean(kernel[0])[1:].mean()
    matters = float(np.clip(_MATTERS * information, _LEAST_MATTERING, _MATTERS))

    def gap(subject: str, scores: Array, alarm: float, least_spread: float = 0.0) -> _Gap:
        means = readings.mean(scores[0])
        errors = np.square(readings.weights * (scores[1] - readings.mean(scores[1])[:, None]))
        own, others = errors[0].sum(), max(errors[1:].sum() / _SAMPLES, least_spread**2 / fewest)
        # Rows that lack a rare, heavy score understate their own error.
        error = np.sqrt(max(own, others) + others / _SAMPLES)
        alarm *= 1 + _FEWEST_ROWS / fewest  # the standard error is itself uncertain
        return _Gap(subject, means[0] - means[1:].mean(), error, alarm, matters)

    yield gap(subject, kernel, _ALARM)
    # With many axes, neighbours' scores vary less than their mean does from sample to sample.
    spread = gaussian_error(readings, goal)[0]
    readings = readings.magnified(_FINER if blind else 1)
    goal = goal and whitened(goal.magnified(1 if goal.labels[0] == _PREDICTION else _FINER))
    axes = whitened(readings)
    if not axes.labels:  # the noise hides all fine structure
        return
    yield gap(subject, _about(neighbour_scores, axes, goal), _ALARM, spread)
    if 1 < len(axes.labels + (goal.labels if goal else ())) < fewest / _FEWEST_ROWS:
        shaped = partial(neighbour_scores, shaped=True)
        yield gap(subject, _about(shaped, axes, goal), _ALARM, spread)
    if count <= _QUICK_ROWS or (goal is None and len(readings.labels) == 1):
        return
    for cloud, combined in ((readings.noisy(), False), (axes, True)):
        spaced = np.linspace(0, len(cloud.labels) - 1, _MOST_PARTS).round().astype(int)
        for k in np.unique(spaced):
            label = f"a combination of {whole}" if combined else cloud.labels[k]
            yield gap(label, neighbour_scores(cloud.part(k)), _ALARM_IN_PART)
