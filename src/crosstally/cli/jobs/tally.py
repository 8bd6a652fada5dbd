"""`crosstally tally`."""

from __future__ import annotations

from contextlib import ExitStack

import click

from crosstally import api, labels
from crosstally.api.tallies import Tally
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.jobs.scores import score_columns
from crosstally.cli.output import progress_on_terminal, tally_destination


def run(arguments: Arguments, stack: ExitStack) -> int:
    data, files = given.source(arguments, stack)
    path = tally_destination(arguments, files)
    options = given.keywords(arguments) | {"data": data, "by": given.slices(arguments), "id": arguments["id"]}
    if arguments["score"] and (arguments["y_pred"] or not arguments["y_true"]):
        raise click.UsageError("With --score, name the truth alone after SOURCE: Y_TRUE --score COLUMN.")
    for flag in options.keys() & {"threshold", "split", "counts", "engine"} if arguments["score"] else ():
        raise click.UsageError(f"--{flag} is for predicted labels, so it does not go with --score.")
    with progress_on_terminal():
        if arguments["score"]:
            counted = api.score_tally(arguments["y_true"], score_columns(arguments["score"]), **options)
        else:
            counted = api.tally(*given.columns(arguments), **options)
    # The command cannot relabel, so text against numbers is a mistake here.
    Tally(labels.in_one_type(counted.cells)).save(path)
    return 0
