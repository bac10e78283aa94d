"""A distribution's arguments: constants of some unit and tail, or driven by parameters."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from .dice import rounded
from .formulas import Formula, exp, formula, sigmoid, tanh


@dataclass(frozen=True)
class Signal:
    """The forms in which parameters can enter an argument."""

    index: Formula  # near 0, and varies by about 1
    light: bool = False  # its exponential stays in range
    ratio: Formula | None = None  # positive, and near 1
    chance: Formula | None = None  # from 0 to 1
    count: Formula | None = None


class Arguments:
    """Each method gives one role's argument. A signal moves it by about `gain` times the noise."""

    def __init__(self, dice, purpose, signals=None, gain=1.0):
        self.dice, self.purpose, self.signals, self.gain = dice, purpose, signals or {}, gain
        scale = dice.kind(f"{purpose} scale", ["plain"] * 4 + ["tiny", "huge", "offset"])
        self.heavy = dice.kind(f"{purpose} tail", [False, False, True])
        self.large = scale in ("huge", "offset") and not purpose.startswith("prior")
        self.unit = dice.log_uniform(
            *{"tiny": (1e-9, 1e-3), "huge": (1e3, 1e9)}.get(scale, (0.3, 3))
        )
        self._scale = scale

    def _note(self, feature):
        self.dice.tags.add(feature)

    def _signal(self, role):
        if role in self.signals and self.purpose.startswith("reading"):
            self._note(f"argument:{role}")
        return self.signals.get(role)

    def either(self, usual, heavy):
        """A number from the usual range, or from the one that makes a hard tail."""
        if self.heavy:
            self._note("tail:heavy")
        return self.dice.log_uniform(*(heavy if self.heavy else usual))

    def size(self, usual, large):
        if self.large:
            self._note("scale:large count")
        return self.dice.log_uniform(*(large if self.large else usual))

    def location(self, centre=None, noise=None):
        if centre is None:
            far = self._scale == "offset"
            centre = self.dice.log_uniform(1e3, 1e9) if far else self.dice.pick(0, 1, -2)
            centre, noise = rounded(centre * self.unit), self.unit
            self._note(f"scale:{self._scale}")
        if signal := self._signal("location"):
            return centre + rounded(self.gain * noise) * signal.index
        return formula(centre)

    def positive(self, role, typical, noise=1.0, reach=6):
        """`noise` is the relative change that one reading can tell; `reach` bounds its log."""
        if not (signal := self._signal(role)):
            return formula(typical)
        if signal.ratio and noise > 0.02 and self.dice.kind("direct", [True, True, False]):
            return typical * (signal.ratio if role != "shape" else 0.3 + signal.ratio)
        slope = rounded(min(self.gain * noise, 1.5))
        if signal.light and role != "shape":
            return typical * exp(slope * signal.index)
        return typical * exp(reach * tanh(rounded(slope / reach) * signal.index))

    def scale(self, noise=1.0):
        if self._scale != "offset":
            self._note(f"scale:{self._scale}")
        return self.positive("scale", self.unit, noise)

    def shape(self, usual, heavy):
        return self.positive("shape", self.either(usual, heavy), reach=1.2)

    def chance(self, trials=1):
        typical = self.either((0.15, 0.7), (1e-3 / trials**0.5, 0.03))
        if not (signal := self._signal("chance")):
            return formula(max(typical, 1e-3))
        if signal.chance and trials < 1e4 and self.dice.kind("direct", [True, True, False]):
            return signal.chance
        slope = rounded(min(self.gain / np.sqrt(trials * typical), 3))
        index = signal.index if signal.light else 8 * tanh(signal.index / 8)
        return sigmoid(rounded(special.logit(typical)) + slope * index)

    def trials(self):
        """The number of trials, and a typical value of it."""
        if (signal := self.signals.get("location")) and signal.count:
            self._note("argument:count")
            return signal.count, 5
        n = round(self.size((2, 60), (1e3, 1e9)))
        return formula(n), n
