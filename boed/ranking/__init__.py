"""Ranking designs: estimates to a tolerance, paired differences, and ties.

Designs share random numbers, so their differences are sharper than their own intervals. The first
of several near-equal designs is first partly by luck, so the intervals of all designs tied with it
are widened until they hold at once.
"""

from boed.ranking.ranker import Ranker, default_tolerance
from boed.ranking.standing import Entry, Standing, standings_of

__all__ = ["Entry", "Ranker", "Standing", "default_tolerance", "standings_of"]
