"""The subcommands that say where a model is wrong, and why a figure moved."""

from __future__ import annotations

from typing import Any

import click

from crosstally.cli import flags
from crosstally.cli.commands import command, run_job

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
    return run_job("explain", arguments)


@command.command()
@flags.together(click.argument("source"), click.argument("y_true", required=False), click.argument("y_pred", nargs=-1))
@click.option("--over", multiple=True, metavar="COLUMN", help="Slice by this; repeatable. [default: all usable]")
@_metric
@click.option("--depth", type=click.IntRange(1, 2), default=2, show_default=True, help="Columns in one slice.")
@click.option("--min-rows", type=click.IntRange(1), default=30, show_default=True, help="The smallest slice.")
@click.option("-n", type=click.IntRange(1), default=10, show_default=True, help="The most slices to list.")
@click.option("--where", metavar="SQL", help="Count only the rows that meet this.")
@click.option("--pos-label", metavar="LABEL", help="The class that a score belongs to. [default: 1 or true]")
@flags.together(_labels, flags.deciding, flags.missing, flags.output, flags.reading)
def slices(**arguments: Any) -> int:
    """The slices in which the model is worse than elsewhere, by more than chance. --where takes their text.

    \b
    Examples:
      crosstally slices predictions.parquet y yhat
      crosstally slices predictions.csv y yhat --over device --over age --metric 'class[fraud].recall'
    """
    return run_job("slices", arguments)
