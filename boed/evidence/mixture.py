"""A Student-t mixture for each outcome, as an importance proposal."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from boed.arrays import Array, shares
from boed.evidence.climbing import Peaks
from boed.evidence.integrand import Points

ANY_STATE = -1

_GUARD_SHARE, _GUARD_INFORMATION = 0.15, 0.1


@dataclass(frozen=True, eq=False)
class Mixture:
    """Leading axes are `(n_outer, components)`. `whitener` maps an offset to standard units.

    A component draws only its own state, unless that is `ANY_STATE`.
    """

    centre: Array
    whitener: Array
    log_share: Array
    state: Array

    @classmethod
    def of(cls, centre: Array, precision: Array, log_share: Array, state: Array) -> "Mixture":
        return cls(centre, np.linalg.cholesky(precision).swapaxes(-1, -2), log_share, state)

    @classmethod
    def at(cls, peaks: Peaks, state: Array) -> "Mixture":
        """A component for each peak, laid out as `state` is and weighted by its mass."""
        log_mass = np.fmax(peaks.log_mass, -np.inf) if state.shape[1] > 1 else np.zeros(len(state))
        arrays = peaks.centre, peaks.precision, log_mass
        centre, precision, log_mass = (a.reshape(*state.shape, *a.shape[1:]) for a in arrays)
        return cls.of(centre, precision, log_mass, state)

    @classmethod
    def guard(cls, peaks: Peaks, state: Array) -> "Mixture":
        """Wider copies of the peaks, to join to a fit whose tails may be too light."""
        unit = np.eye(peaks.centre.shape[1])
        precision = _GUARD_INFORMATION * (peaks.precision - unit) + unit
        return cls.at(Peaks(peaks.centre, precision, peaks.height), state).normalised(_GUARD_SHARE)

    @cached_property
    def root(self) -> Array:
        return np.linalg.inv(self.whitener)

    @cached_property
    def log_sharpness(self) -> Array:
        """Log determinant of each whitener, which is triangular."""
        return np.log(np.abs(np.einsum("...ii->...i", self.whitener))).sum(axis=-1)

    def _arrays(self) -> list[Array]:
        return [self.centre, self.whitener, self.log_share, self.state]

    def outcomes(self, part: slice | Array) -> "Mixture":
        return Mixture(*(array[part] for array in self._arrays()))

    def components(self, chosen: Array) -> "Mixture":
        rows = np.arange(len(chosen))[:, None]
        return Mixture(*(array[rows, chosen] for array in self._arrays()))

    def joined(self, other: "Mixture") -> "Mixture":
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return Mixture(*(np.concatenate(pair, axis=1) for pair in pairs))

    def shared(self, weights: Array) -> "Mixture":
        return dataclasses.replace(self, log_share=np.log(weights))

    def normalised(self, total: float = 1.0) -> "Mixture":
        weights = shares(self.log_share, axis=1)
        weights[weights.sum(axis=1) == 0, 0] = 1
        return self.shared(total * weights)

    def heaviest(self, most: int) -> "Mixture":
        """Without the components that no outcome needs."""
        needed = int((shares(self.log_share, axis=1) > 1e-6).sum(axis=1).max())
        return self.components(np.argsort(-self.log_share, axis=1)[:, : max(min(needed, most), 1)])

    def margin(self, kept: list[int]) -> "Mixture":
        """Of some of the coordinates."""
        root = self.root[:, :, kept]
        # By QR, since the covariance itself may span more than a double's digits.
        upper = np.linalg.qr(root[:, :, ::-1].swapaxes(2, 3)).R.swapaxes(2, 3)
        whitener = np.linalg.inv(upper[..., ::-1, ::-1])
        return Mixture(self.centre[..., kept], whitener, self.log_share, self.state)

    def distances(self, u: Array) -> Array:
        """Squared, from `(n_outer, dimension, m)` points to each component: `(n_outer, k, m)`."""
        count, components, dimension = self.centre.shape
        origin = self.centre[:, 0, :, None]  # nearby, so that the subtraction keeps its digits
        white = self.whitener.reshape(count, components * dimension, dimension) @ (u - origin)
        white = white.reshape(count, components, dimension, -1)
        if components > 1:
            white -= self.whitener @ (self.centre[..., None] - origin[:, None])
        return np.einsum("nkdm,nkdm->nkm", white, white)

    def log_parts(self, u: Array, state: Array | None, freedom: float, n_states: int) -> Array:
        """Each component's weighted density, `(n_outer, k, m)`; `state` is `(n_outer, m)`."""
        dimension = self.centre.shape[2]
        constant = special.gammaln((freedom + dimension) / 2) - special.gammaln(freedom / 2)
        constant -= dimension / 2 * np.log(freedom * np.pi)
        level = (
            self.log_share
            + self.log_sharpness
            + constant
            - np.log(n_states) * (self.state == ANY_STATE)
        )
        parts = self.distances(u)
        parts /= freedom
        parts += 1
        np.log(parts, out=parts)
        parts *= -(freedom + dimension) / 2
        parts += level[..., None]
        if state is not None and n_states > 1:
            drawn = self.state[..., None]
            parts[(drawn != state[:, None]) & (drawn != ANY_STATE)] = -np.inf
        return parts

    def sample(
        self, count: int, freedom: float, n_states: int, generator: np.random.Generator
    ) -> tuple[Array, Array]:
        """Independent draws `(n_outer, dimension, count)`, and their states."""
        n_outer, components, dimension = self.centre.shape
        rows = np.arange(n_outer)[:, None]
        edges = np.cumsum(shares(self.log_share, axis=1), axis=1) + rows
        picked = np.searchsorted(
            edges.ravel(), generator.random((n_outer, count)) + rows, side="right"
        )
        picked = np.minimum(picked - rows * components, components - 1)
        white = generator.standard_normal((n_outer, dimension, count))
        white *= np.sqrt(freedom / generator.chisquare(freedom, (n_outer, 1, count)))
        u = self.centre[:, 0, :, None] + self.root[:, 0] @ white
        if dimension > 2 * components + 4:  # a matrix for each draw would not fit in memory
            for k in range(1, components):
                u = np.where(
                    (picked == k)[:, None], self.centre[:, k, :, None] + self.root[:, k] @ white, u
                )
        else:
            outer, inner = np.nonzero(picked)
            component = outer, picked[outer, inner]
            u[outer, :, inner] = self.centre[component] + np.einsum(
                "nij,nj->ni", self.root[component], white[outer, :, inner]
            )
        state = self.state[rows, picked]
        return u, np.where(
            state == ANY_STATE, generator.integers(n_states, size=state.shape), state
        )

    def mirrored(self, u: Array, log_parts: Array, generator: np.random.Generator) -> Array:
        """Each draw reflected in the centre of a component that it may have come from.

        The reflections are draws of the mixture too, and each pair's errors largely cancel.
        """
        edges = np.cumsum(shares(log_parts, axis=1), axis=1)[:, :-1]
        picked = (edges < generator.random((len(u), 1, u.shape[2]))).sum(axis=1)
        return 2 * self.centre[np.arange(len(u))[:, None], picked].swapaxes(1, 2) - u

    def refitted(self, u: Array, log_weight: Array, log_parts: Array) -> "Mixture":
        """One weighted EM step, held back towards the present fit where few draws count."""
        dimension = self.centre.shape[2]
        weights = shares(log_weight, axis=1)
        effective = 1 / np.maximum(np.square(weights).sum(axis=1), 1e-300) * weights.any(axis=1)
        mass = weights[:, None] * shares(log_parts, axis=1)
        share = mass.sum(axis=2)
        seen = share**2 / np.maximum(np.square(mass).sum(axis=2), 1e-300)
        trust = (seen / (seen + 4 + 2 * dimension))[..., None]
        mass /= np.maximum(share, 1e-300)[..., None]
        white = self.whitener @ (u[:, None] - self.centre[..., None])
        weighted = white * mass[:, :, None]
        shift = trust * weighted.sum(axis=3)
        scatter = (
            trust[..., None] * (weighted @ white.swapaxes(2, 3))
            - shift[..., None] * shift[:, :, None]
        )
        scatter += (1 - trust[..., None]) * np.eye(dimension)
        scatter += 1e-9 * np.einsum("nkii->nk", scatter)[..., None, None] * np.eye(dimension)
        # An upper triangular root keeps the new whitener triangular.
        upper = np.linalg.cholesky(scatter[..., ::-1, ::-1])[..., ::-1, ::-1]
        before = shares(self.log_share, axis=1)
        kept = (2 + 0.5 / np.square(before).sum(axis=1))[:, None]
        return Mixture(
            self.centre + (self.root @ shift[..., None])[..., 0],
            np.linalg.solve(upper, self.whitener),
            np.log((effective[:, None] * share + kept * before) / (effective[:, None] + kept)),
            self.state,
        )


def as_points(u: Array, state: Array) -> Points:
    """Draws of a mixture in the model's layout."""
    return Points(np.ascontiguousarray(u.transpose(1, 2, 0)), state.T)
