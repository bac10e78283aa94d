"""Quadrature over the parameters, in normal scores, laid out along a target's level sets."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import special, stats

from .laws import Unresolved

_REACH = 9.0  # the furthest normal score, which data may pull the posterior towards
_NEGLIGIBLE = np.log(1e-7)  # of the highest density; the mass left out is about 1e-8
_FINEST_SCAN = 20_000  # panels, where they are cheap: enough to see each mode of a periodic model
_MOST_COUNTS = 1500
_MOST_NODES = 8e6  # more could not be summed within the oracle's work, and may not fit in memory
_BISECTIONS = 12
_GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)


@dataclass(frozen=True)
class Nodes:
    """Columns of values. Besides the parameters, `t` is a target and `level` names its value."""

    values: dict
    log_weights: np.ndarray
    lost: float = 0.0  # the share of the mass that the grid is known to get wrong

    def __getitem__(self, rows):
        return Nodes({k: x[rows] for k, x in self.values.items()}, self.log_weights[rows])

    @property
    def weights(self):
        return special.softmax(self.log_weights.ravel())

    def crossed(self, log_weights, **values):
        """With another axis, along the columns of the arguments."""
        total = self.log_weights + log_weights
        values = {k: np.broadcast_to(x, total.shape) for k, x in (self.values | values).items()}
        return Nodes({k: x.reshape(-1, 1) for k, x in values.items()}, total.reshape(-1, 1))


_START = Nodes({}, np.zeros((1, 1)))


def _joined(*parts):
    values = {k: np.vstack([p.values[k] for p in parts]) for k in parts[0].values}
    return Nodes(values, np.vstack([p.log_weights for p in parts]))


def _gauss(edges):
    """Two points in each panel along the last axis, and their log weights."""
    widths = np.diff(edges)
    points = edges[..., :-1, None] + widths[..., None] * _GAUSS
    return points.reshape(*edges.shape[:-1], -1), np.log(np.repeat(widths / 2, 2, axis=-1))


def _scores(spans, panels, breaks=()):
    length, rules = sum(high - low for low, high in spans), []
    for low, high in spans:
        ends = [low, *sorted({b for b in breaks if low < b < high}), high]
        for start, stop in pairwise(ends):
            share = max((stop - start) / length, 1 / 8)  # every mode is refined, however narrow
            rules.append(_gauss(np.linspace(start, stop, int(np.ceil(panels * share)) + 1)))
    z, log_widths = (np.concatenate(part)[None] for part in zip(*rules, strict=True))
    return z, log_widths + stats.norm.logpdf(z)


def tempered_quantiles(x, weights, levels):
    """Quantiles of a flattened distribution, which reach well into the tails."""
    order = np.argsort(x)
    total = np.cumsum(np.cbrt(weights[order]))
    return x[order][np.minimum(np.searchsorted(total / total[-1], levels), len(x) - 1)]


class Posterior:
    """The prior times the likelihood of any rows of data."""

    def __init__(self, laws, rows):
        self.laws, self.rows, self.continuous, values = laws, rows, [], {}
        for name, law in laws.items():
            values[name] = law(values).at_score(np.zeros((1, 1)))
            self.continuous += [name] * (not law(values).discrete)
        self.spans = {name: [(-5.7, 5.7)] for name in self.continuous}
        if rows and self.continuous:
            self.spans = {name: [(-_REACH, _REACH)] for name in self.continuous}
            self._narrow()
            self._narrow()

    def _narrow(self):
        panels = 60 if len(self.continuous) == 2 else 300
        if len(self.laws) == 1 and self.laws["a"]({}).name in ("norm", "uniform"):
            panels = _FINEST_SCAN
        nodes = self._weighed(self._product(panels), prune=False)
        for name, spans in self.spans.items():
            z, index = np.unique(nodes.values[f"score {name}"].ravel(), return_inverse=True)
            mass = np.bincount(index, nodes.weights)
            held = np.log(mass / mass.max()) > _NEGLIGIBLE
            if abs(z[held]).max() > _REACH - 0.2:
                raise Unresolved("posterior out of reach")
            self.spans[name] = []
            for low, high in spans:
                inside = (z > low) & (z < high)
                points = np.concatenate([[low], z[inside], [high]])
                changes = np.flatnonzero(np.diff(np.pad(held[inside], 1)))
                self.spans[name] += zip(
                    points[changes[::2]], points[changes[1::2] + 1], strict=True
                )

    def _axis(self, nodes, name, panels, breaks=()):
        law = self.laws[name](nodes.values)
        if law.discrete:
            least, most = law.at_score(-7.0).min(), law.at_score(7.0).max()
            if not most - least < _MOST_COUNTS:
                raise Unresolved("too many counts")
            x = np.arange(max(2 * least - most, 0), most * (2 if self.rows else 1) + 1)[None]
            nodes = nodes.crossed(law.log_density(x), **{name: x})
            return nodes[~(nodes.log_weights.ravel() < (-60 if self.rows else -25))]
        breaks = [
            special.ndtri(law.cdf(b)) if law.cdf(b) < 0.5 else -special.ndtri(law.sf(b))
            for b in breaks
        ]
        z, log_weights = _scores(self.spans[name], panels, [b.item() for b in breaks])
        return nodes.crossed(log_weights, **{name: law.at_score(z), f"score {name}": z})

    def _first(self, panels, breaks=()):
        nodes = self._axis(_START, "a", panels, breaks)
        level = np.arange(len(nodes.log_weights))[:, None]
        return Nodes(nodes.values | {"t": nodes.values["a"], "level": level}, nodes.log_weights)

    def _second(self, nodes, panels):
        return self._axis(nodes, "b", panels) if "b" in self.laws else nodes

    def _product(self, panels, breaks=()):
        return self._second(self._first(panels, breaks), panels)

    def _weighed(self, nodes, prune=True):
        total = nodes.log_weights + sum(row.log_likelihood(nodes.values) for row in self.rows)
        undefined = ~(total < np.inf)
        if (undefined & ~(nodes.log_weights < -25)).any() or not np.isfinite(total).any():
            raise Unresolved("not representable")
        nodes = Nodes(nodes.values, np.where(undefined, -np.inf, total))
        return nodes[nodes.weights > 1e-12] if prune else nodes

    def product(self, panels, breaks=()):
        """The target is `a`; `breaks` are values of it where the integrand jumps."""
        return self._weighed(self._product(panels, breaks))

    def folded(self, panels, centre):
        """The target is the distance of `a` from `centre`: a node shares with its mirror image."""
        law = self.laws["a"]({})
        ends = [2 * centre - law.at_score(z).item() for z in (-_REACH, _REACH)]
        near = self._first(panels, [centre, *ends])
        mirror = 2 * centre - near.values["a"]
        odds = law.log_density(mirror) - law.log_density(near.values["a"])
        far = Nodes(near.values | {"a": mirror}, near.log_weights + odds)[odds.ravel() > -30]
        near = self._weighed(self._second(near, panels), prune=False)
        both = _joined(near, self._weighed(self._second(far, panels), prune=False))
        level, weights = both.values["level"].ravel(), both.weights
        own = np.arange(len(level)) < len(near.log_weights)
        share = np.bincount(level, weights * own) / np.bincount(level, weights)
        weights = weights * np.nan_to_num(share)[level]
        return Nodes(both.values, np.log(weights)[:, None])[weights > 1e-12]

    def level_sets(self, panels, target, branches, breaks=()):
        """For a `target` of two continuous parameters.

        A branch runs along one parameter, and is `(its name, solve)`; `solve(t, x)` gives the other
        parameter and its derivative in `t`, which is zero off the branch.
        """
        pilot = self.product(64)
        levels = (1 - np.cos(np.linspace(0, np.pi, panels + 1))) / 2
        edges = tempered_quantiles(target(pilot.values).ravel(), pilot.weights, levels)
        # Even in the log of the distance from zero, so that a panel may span decades.
        unit = abs(edges[edges != 0]).min()
        u, log_widths = (
            x[:, None] for x in _gauss(np.arcsinh(np.unique([*edges, *breaks]) / unit))
        )
        t, log_widths = unit * np.sinh(u), log_widths + np.log(unit * np.cosh(u))
        start = Nodes({"t": t, "level": np.arange(len(t))[:, None]}, log_widths)
        nodes = self._weighed(_joined(*(self._branch(start, panels, *b) for b in branches)))
        own, due = (special.logsumexp(n.log_weights) for n in (nodes, pilot))
        return replace(nodes, lost=abs(own - due))

    def _branch(self, start, panels, along, solve):
        other = "b" if along == "a" else "a"
        if len(start.log_weights) * panels * len(_GAUSS) > _MOST_NODES:
            raise Unresolved("too many nodes")

        def at(z):
            x = self.laws[along]({}).at_score(z)
            solved, slope = solve(start.values["t"], x)
            density = self.laws[other]({along: x}).log_density(solved) + np.log(abs(slope))
            density = np.where(np.isfinite(density), density, -np.inf) + stats.norm.logpdf(z)
            return density, {along: x, other: solved}

        scan = np.linspace(self.spans[along][0][0], self.spans[along][-1][1], 1000)
        density = at(scan[None])[0]
        least = density.max(1, keepdims=True) + _NEGLIGIBLE * (3 if self.rows else 1)
        held = density >= least
        inside = np.stack([scan[held.argmax(1)], scan[::-1][held[:, ::-1].argmax(1)]], axis=1)
        outside = inside + np.array([-1, 1]) * (scan[1] - scan[0])
        bounded = at(outside)[0] == -np.inf
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            holds = at(middle)[0] >= least
            inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
        # Crowd the points towards a bound of the other parameter: its density may be infinite.
        even, log_widths = _gauss(np.linspace(0, 1, panels + 1))
        crowding = 1 + 2 * bounded[:, :1], 1 + 2 * bounded[:, 1:]
        low, length = inside[:, :1], np.diff(inside)
        z = low + length * stats.beta.cdf(even, *crowding)
        log_widths = log_widths + np.log(length) + stats.beta.logpdf(even, *crowding)
        density, values = at(z)
        nodes = start.crossed(density + log_widths, **values)
        return nodes[nodes.log_weights.ravel() > -np.inf]
