"""The `boed` command."""

import os
import sys

from boed.cli.supervision import supervise, supervised
from boed.streams import forgive_closed_streams


def main() -> None:
    forgive_closed_streams()
    if "MPLBACKEND" in os.environ:  # a notebook's own is of no use here, and may not be installed
        os.environ["MPLBACKEND"] = "agg"
    if (status := supervise(sys.argv[1:])) is not None:
        sys.exit(status)
    with supervised():
        from boed.cli.commands import app

        app(prog_name="boed")
