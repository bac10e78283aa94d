"""Finding groups of readings that are independent once a few shared coordinates are fixed.

Subjects in a hierarchical model are such groups. Their evidence is a product of small integrals,
where one importance sample of them all would need exponentially many draws.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from boed.arrays import Array, Shape, own_shape, spans
from boed.evidence.experiment import Outer, chosen
from boed.evidence.integrand import Integrand, Points
from boed.evidence.targets import Given
from boed.model.ode import SOLUTION
from boed.sampling import Seed

_MOST_LOCAL, _MOST_SHARED = 6, 12
_TRIALS = 16
_CHECKS = 512


@dataclass(frozen=True, eq=False)
class Used:
    """The values through which parameters reach the readings; as logs where they are positive."""

    names: list[str]
    positive: Array | bool = False

    @classmethod
    def of(cls, integrand: Integrand, outer: Outer) -> "Used":
        model = integrand.experiment.model
        moving = {*model.design_names, *model.observations, SOLUTION}
        steady = {name for name in model.nodes if not model.ancestors([name]) & moving}
        plain = cls(sorted(model.reached(model.observations, steady) & steady))
        points = integrand.own_points(outer, Seed(0).generator())
        least = plain.at(integrand, points, outer.given).min(axis=(1, 2), keepdims=True)
        return cls(plain.names, least > 0)

    def at(self, integrand: Integrand, points: Points, given: Given) -> Array:
        """Their elements laid end to end, `(values, n_inner, n_outer)`."""
        draws, _ = integrand.place(points, given)
        scope = integrand.experiment.scope(draws, run=False)
        numbers = (scope[name] for name in self.names if scope[name].dtype.kind == "f")
        whole = (np.broadcast_to(value, (*own_shape(value), *draws.shape)) for value in numbers)
        rows = [np.zeros(draws.shape), *whole]  # a first row, in case there is no other
        values = np.concatenate([row.reshape(-1, *draws.shape) for row in rows])
        integrand.experiment.meter.add(15.0 * values.size)
        return np.log(values, out=values, where=self.positive)


@dataclass(frozen=True, eq=False)
class Plates:
    """Positions among an integrand's free coordinates, each factor's terms, and the values used.

    `local`, `values` and each of `terms` have a column for each group, padded with -1.
    """

    shared: Array
    local: Array
    terms: list[Array]
    shapes: list[Shape]
    used: Used
    values: Array

    @property
    def n_groups(self) -> int:
        return self.local.shape[1]


def _terms(integrand: Integrand, u: Array, state: Array, given: Given) -> list[Array]:
    factors = integrand.every_factor(Points(u, state), given)
    terms = (distribution.log_prob(value) for distribution, value in factors)
    return [np.broadcast_to(term, (*own_shape(term), *u.shape[1:])) for term in terms]


def _changed(
    integrand: Integrand, outer: Outer, redrawn: Array, generator: np.random.Generator
) -> Array:
    """Which terms move when the `(dimension, m, n_outer)` coordinates marked are redrawn."""
    own, found = integrand.own_points(outer, generator), []
    for part in spans(own.u.shape[2], integrand.batch // (redrawn.shape[1] + 1)):
        u, marked = own.u[..., part], redrawn[..., part]
        others = np.where(marked, generator.uniform(-3, 3, marked.shape), u)
        moved = np.concatenate([u, others], axis=1)
        terms = _terms(integrand, moved, own.state[:, part], chosen(outer.given, part))
        flat = np.concatenate([term.reshape(-1, *term.shape[-2:]) for term in terms])
        # An ODE solver's own error is no dependence.
        found.append(~np.isclose(flat[:, 1:], flat[:, :1], rtol=1e-6, atol=1e-4))
    return np.concatenate(found, axis=2)


def find_plates(integrand: Integrand) -> Plates | None:
    experiment, dimension = integrand.experiment, integrand.dimension
    if dimension < 2 or experiment.readings < 2 or dimension * experiment.readings > 10**6:
        return None
    generator, outer = Seed(0).generator(), experiment.outer(Seed(0), _TRIALS, widen=False)
    each = np.broadcast_to(
        np.eye(dimension, dtype=bool)[:, :, None], (dimension, dimension, _TRIALS)
    )
    touches = np.transpose(_changed(integrand, outer, each, generator).any(axis=2))
    if (split := _split(touches)) is None:
        return None
    local, label = split
    count = label.max() + 1
    # A term that nothing local touches may go in any group.
    owner = label[touches[local].argmax(axis=0)]
    # A dependence that the first trials missed would make the product wrong, so try again, widely.
    wide = experiment.outer(Seed(1), _CHECKS, widen=False)
    picked = generator.random((count, 1, _CHECKS)) < 0.5
    redrawn = np.zeros((dimension, 1, _CHECKS), bool)
    redrawn[local] = picked[label]
    if (_changed(integrand, wide, redrawn, generator) & ~picked[owner]).any():
        return None
    first = integrand.own_points(outer, generator).columns(slice(2))
    given = chosen(outer.given, slice(2))
    shapes = [own_shape(term) for term in _terms(integrand, first.u, first.state, given)]
    owners = np.split(owner, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    rows, used = _members(label, count), Used.of(integrand, wide)
    # A value belongs to the group whose coordinates move it.
    probes = np.repeat(first.u, count + 1, axis=1)
    probes[np.flatnonzero(local), label + 1] += 0.5
    values = used.at(integrand, Points(probes, first.state), given)
    moved = (values[:, 1:] != values[:, :1]).any(axis=2)
    return Plates(
        np.flatnonzero(~local),
        np.where(rows < 0, -1, np.flatnonzero(local)[rows]),
        [_members(of_factor, count) for of_factor in owners],
        shapes,
        used,
        _members(np.where(moved.any(axis=1), moved.argmax(axis=1), -1), count),
    )


def _split(touches: Array) -> tuple[Array, Array] | None:
    """From the terms that each coordinate touches: which are local, and the group of each."""
    reach = touches.sum(axis=1)
    for most in np.unique(reach[reach > 0])[::-1]:
        local = (reach > 0) & (reach <= most)
        if (shared := int((~local).sum())) > _MOST_SHARED:  # and each turn shares more
            break
        if touches[local].sum(axis=0).max() > _MOST_LOCAL:  # those of one term are of one group
            continue
        links = scipy.sparse.csr_array(touches[local].astype(float))
        count, label = scipy.sparse.csgraph.connected_components(links @ links.T, directed=False)
        if np.bincount(label).max() <= _MOST_LOCAL and count >= 2 + bool(shared):
            return local, label
    return None


def _members(label: Array, count: int) -> Array:
    table = np.full((np.bincount(label[label >= 0], minlength=count).max(), count), -1)
    for group in range(count):
        members = np.flatnonzero(label == group)
        table[: len(members), group] = members
    return table
