"""The `boed` command."""

import io
import sys

from boed.cli.supervision import needs_supervision, supervise, supervised


def main() -> None:
    if needs_supervision(sys.argv[1:]):
        sys.exit(supervise(sys.argv[1:]))
    from boed.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack some letters of a name
        sys.stdout.reconfigure(errors="replace")
    with supervised():
        app(prog_name="boed")
