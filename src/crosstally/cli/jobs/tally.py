"""`crosstally tally`."""

from __future__ import annotations

from contextlib import ExitStack

from crosstally import api, labels
from crosstally.api.tallies import Tally
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import progress_on_terminal, tally_destination


def run(arguments: Arguments, stack: ExitStack) -> int:
    data, files = given.source(arguments, stack)
    path = tally_destination(arguments, files)
    with progress_on_terminal():
        counted = api.tally(
            *given.columns(arguments),
            data=data,
            by=given.slices(arguments),
            id=arguments["id"],
            **given.keywords(arguments),
        )
    # The command cannot relabel, so text against numbers is a mistake here.
    Tally(labels.in_one_type(counted.cells)).save(path)
    return 0
