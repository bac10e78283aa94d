"""How much work goes into one outcome's proposal, at each level."""

from dataclasses import dataclass

FIRST_DRAWS = 32
GROWTH = 4


@dataclass(frozen=True)
class Effort:
    """One rung of the ladder. Each costs several times the one below."""

    level: int
    dimension: int

    @property
    def draws(self) -> int:
        return FIRST_DRAWS * GROWTH**self.level

    @property
    def starts(self) -> int:
        wanted = (1, 8, 32, 64, 128)[min(self.level, 4)]
        return wanted if self.dimension <= 12 else min(wanted, 2**self.level)

    @property
    def components(self) -> int:
        return (
            (4, 12, 40, 64, 96)[min(self.level, 4)] if self.dimension <= 12 else 4 + 2 * self.level
        )

    @property
    def rounds(self) -> int:
        """Of trial draws and refitting; all but the last also add components."""
        return (0, 2, 3, 3, 4)[min(self.level, 4)]

    @property
    def trial_draws(self) -> int:
        return min(max(self.draws // 4, 64), 1024)

    @property
    def patches(self) -> int:
        return (0, 4, 6, 8, 12)[min(self.level, 4)]

    @property
    def steps(self) -> int:
        return 15 + 10 * self.level

    def batch(self, n_states: int) -> int:
        """Outcomes to fit at once, within a fixed amount of memory."""
        components = self.components if self.level else 1 + min(n_states, 4)
        each = max(self.draws * components // 2, 4 * self.dimension * self.starts, self.starts**2)
        return 2**20 // (max(self.dimension, 1) * each)

    @property
    def freedom(self) -> float:
        """Heavy enough for a wrong fit, light enough not to waste a right one."""
        return 8.0 + 3 * self.dimension if self.level == 0 else 4.0 + 1.5 * self.dimension
