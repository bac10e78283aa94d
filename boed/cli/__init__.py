"""The `boed` command."""

import sys

from boed.cli.supervision import needs_supervision, supervise, supervised


def main() -> None:
    if needs_supervision(sys.argv[1:]):
        sys.exit(supervise(sys.argv[1:]))
    from boed.cli.commands import app

    with supervised():
        app(prog_name="boed")
