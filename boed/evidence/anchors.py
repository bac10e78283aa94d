"""Where to start looking for each group's mode, when the shared coordinates have moved.

A subject's readings pin down its own values, such as its clearance, whatever the population's mean
and spread may be. Its coordinates then move a long way with the shared ones. So each group's
likelihood is remembered as a Gaussian in those values, and combined afresh with each new prior.
"""

import numpy as np

from boed.arrays import Array
from boed.evidence.climbing import Peaks
from boed.evidence.groups import Groups
from boed.evidence.plates import Plates
from boed.evidence.slopes import local_shape

_STEP = 0.05  # in prior sds
_FURTHEST = 8.0


class Anchors:
    """Leading axes are `(n_places, groups)`. They start out knowing nothing.

    A place is an outcome in one state.
    """

    def __init__(self, plates: Plates, n_places: int) -> None:
        shape, width = (n_places, plates.n_groups), len(plates.values)
        self.u = np.zeros((*shape, len(plates.local)))
        self.values, self.slope = np.zeros((2, *shape, width))
        self.information = np.zeros((*shape, width, width))
        # A shared parameter that the readings use, such as a rate, tilts the likelihood itself.
        self.shared = np.zeros((n_places, len(plates.shared)))
        self.tilt = np.zeros((*shape, width, len(plates.shared)))

    def forget(self, places: Array) -> None:
        for array in (self.u, self.slope, self.information, self.tilt):
            array[places] = 0

    def starts(self, groups: Groups, places: Array) -> tuple[Array, Array]:
        """A start and a guess at the information, for each column; `places` is by slot."""
        moved = groups.shared.u[:, 0].T - self.shared[places]
        slope = self.slope[places] + np.einsum("ngvs,ns->ngv", self.tilt[places], moved)
        u, values, slope, information = (
            array.reshape(groups.n_columns, *array.shape[2:])
            for array in (self.u[places], self.values[places], slope, self.information[places])
        )
        here, change = _linearised(groups, u)
        back = change.swapaxes(1, 2)
        guess = back @ information @ change
        pull = back @ (slope[..., None] - information @ (here - values)[..., None]) - u[..., None]
        guess, pull = np.nan_to_num(guess, posinf=0, neginf=0), np.nan_to_num(pull)
        np.einsum("nii->ni", guess)[...] *= 1 + 1e-9
        step = np.linalg.solve(guess + np.eye(groups.dimension), pull)[..., 0]
        groups.experiment.meter.add(1500.0 * groups.n_columns)
        return np.nan_to_num(u + step).clip(-_FURTHEST, _FURTHEST), guess

    def drop(self, groups: Groups, places: Array, peaks: Peaks) -> None:
        """Anchor at the modes found in these groups, which have a slot for each place."""
        mode, information = peaks.centre, peaks.precision - np.eye(groups.dimension)
        values, change = _linearised(groups, mode)
        inverse = np.linalg.pinv(change, rtol=1e-9)
        back = inverse.swapaxes(1, 2)
        # At a mode the likelihood's slope balances the prior's.
        found = mode, values, (back @ mode[..., None])[..., 0], back @ information @ inverse
        kept = self.u, self.values, self.slope, self.information
        for array, new in zip(kept, found, strict=True):
            array[places] = new.reshape(len(places), *array.shape[1:])
        self.shared[places], self.tilt[places] = groups.shared.u[:, 0].T, 0

    def tilt_by(self, groups: Groups, places: Array, nudge: float) -> None:
        """From slots `(1 + shared coordinates, places)`: the anchors, then a nudge of each."""
        count, state = 1 + self.shared.shape[1], np.zeros((1, groups.n_columns), int)
        start, information = self.starts(groups, np.tile(places, count))
        precision = information + np.eye(groups.dimension)
        unforeseen = local_shape(groups, start, state, groups.columns, precision).slope - start
        inverse = np.linalg.pinv(_linearised(groups, start)[1], rtol=1e-9)
        slopes = (unforeseen[:, None] @ inverse).reshape(count, len(places), *self.slope.shape[1:])
        tilt = np.nan_to_num((slopes[1:] - slopes[0]) / nudge, posinf=0, neginf=0)
        self.tilt[places] = np.moveaxis(tilt, 0, -1)


def _linearised(groups: Groups, u: Array) -> tuple[Array, Array]:
    """The values at `(columns, dimension)` points, and their Jacobians."""
    steps = _STEP * np.eye(groups.dimension, groups.dimension + 1, 1)
    values = groups.values(u.T[:, None] + steps[:, :, None])
    values = np.nan_to_num(values, posinf=0, neginf=0).transpose(2, 0, 1)
    return values[..., 0], (values[..., 1:] - values[..., :1]) / _STEP
