"""The random choices that make a scenario."""

import zlib

import numpy as np

# So many draws in a row change only the numbers, lest redraws favour the kinds that are easy.
TRIES_OF_A_KIND = 5


def rounded(x, spread=None):
    """To three digits of itself, or of `spread`."""
    size = abs(x if spread is None else spread)
    return round(float(x), 2 - int(np.floor(np.log10(size)))) if 0 < size < np.inf else float(x)


class Dice:
    def __init__(self, seed, attempt=0):
        self._kinds = [seed, attempt // TRIES_OF_A_KIND]
        self.rng = np.random.default_rng([seed, attempt, 0])
        self.tags = set()

    def kind(self, question, options):
        """One of `options`. Each question has its own stream, which no other choice disturbs."""
        rng, options = (
            np.random.default_rng([*self._kinds, zlib.crc32(question.encode())]),
            [*options],
        )
        return options[rng.integers(len(options))]

    def tagged(self, question, options):
        answer = self.kind(question, options)
        self.tags.add(f"{question}:{answer}")
        return answer

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def uniform(self, low, high):
        return rounded(self.rng.uniform(low, high))

    def log_uniform(self, low, high):
        return rounded(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def count(self, low, high):
        return round(self.log_uniform(low, high))
