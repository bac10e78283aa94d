"""Standard output and error that may be closed, or lose their reader, without ending a run."""

import errno
import io
import os
import sys
from typing import Any

_NO_READER = (errno.EPIPE, errno.EBADF, errno.ECONNRESET, errno.EINVAL)  # the last is Windows'


class _Forgiving(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            # Output that someone wanted, and that a full disk lost, is still a failure.
            if self.fileno() == 1 and error.errno not in _NO_READER:
                _discard(1)
                raise
            _discard(self.fileno())
            return len(content)


def _discard(descriptor: int) -> None:
    if (null := os.open(os.devnull, os.O_RDWR)) != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def forgive_closed_streams() -> None:
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # or the next file to be opened would get what is printed
            _discard(descriptor)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if stream is None or not stream.isatty():
            raw = _Forgiving(descriptor, "w", closefd=False)
            encoding = stream.encoding if stream else "utf-8"
            stream = io.TextIOWrapper(io.BufferedWriter(raw), encoding, line_buffering=True)
            setattr(sys, name, stream)
        stream.reconfigure(errors="replace")  # a terminal may lack some letters of a name
