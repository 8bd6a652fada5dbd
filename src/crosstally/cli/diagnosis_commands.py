"""The subcommands that say where a model is wrong, and why a figure moved."""

from __future__ import annotations

from typing import Any

import click

from crosstally.cli import flags
from crosstally.cli.commands import _run, command

_metric = click.option("--metric", metavar="FIGURE", default="accuracy", show_default=True, help="Named as in gates.")
_labels = click.option("--labels", multiple=True, metavar="A,B,...", help="The classes, as in a report.")


@command.command()
@flags.together(click.argument("before"), click.argument("after"), _metric, flags.by, _labels, flags.showing)
@click.option("--ignore-case", is_flag=True, help="Join labels that differ only in letter case.")
@flags.output
def explain(**arguments: Any) -> int:
    """Why a figure moved between two saved tallies: each slice's changed share (mix) and score (rate).

    \b
    Examples:
      crosstally explain last.tally.parquet this.tally.parquet --by region
      crosstally explain last.tally.parquet this.tally.parquet --metric macro.f1
    """
    return _run("explain", arguments)
