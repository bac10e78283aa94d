"""Replicates made up from given numbers, to test what is built on them."""

from boed.estimators.replicate import Replicate


def replicates_of(lowers, uppers=None, draws=1e9, largest=0.0):
    """With no `uppers` the bounds meet."""
    return tuple(
        Replicate(lower, upper, None, 0.0, largest, draws, draws, None, 1e6, 100, 0.0)
        for lower, upper in zip(lowers, lowers if uppers is None else uppers, strict=True)
    )
