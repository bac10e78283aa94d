"""The two ways in which boed fails: bad input, and a run that could not finish."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class BoedError(Exception):
    """A failure with a message for the user, placed by file and key where they are known."""

    def __init__(self, cause: str, key: str | None = None, file: str | None = None) -> None:
        super().__init__(cause)
        self.cause, self.key, self.file = cause, key, file

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.key, self.cause) if part)


class InputError(BoedError, ValueError):
    """The scenario, a table or an option is wrong."""


class RunError(BoedError, RuntimeError):
    """The input was accepted but the work could not be finished."""


@contextmanager
def located(key: str | None = None, file: str | None = None) -> Iterator[None]:
    """Give errors raised inside a key and a file, unless they already name their own."""
    try:
        yield
    except BoedError as error:
        if error.file is None:
            error.key = error.key or key
            error.file = file
        raise


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause for the end of a message: the nearest known word, or else what is known."""
    by_case = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_case, n=1)
    if nearest:
        return f"; did you mean '{by_case[nearest[0]]}'?"
    return f"; expected one of: {', '.join(by_case.values())}" if 0 < len(by_case) <= 20 else ""
