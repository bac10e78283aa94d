"""A pair of estimates that are, on average, below and above the truth."""

from dataclasses import dataclass

from boed.arrays import Array


@dataclass(frozen=True, eq=False)
class Bounds:
    """One pair for each outer draw."""

    lower: Array
    upper: Array

    @classmethod
    def exactly(cls, value: Array) -> "Bounds":
        return cls(value, value)

    def __sub__(self, other: "Bounds") -> "Bounds":
        return Bounds(self.lower - other.upper, self.upper - other.lower)
