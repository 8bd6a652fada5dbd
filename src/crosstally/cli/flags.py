"""The flags that subcommands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

FORMATS = ("text", "csv", "json", "markdown", "html")


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    return lambda function: reduce(lambda wrapped, decorate: decorate(wrapped), reversed(decorators), function)


def _list(*names: str, help: str, metavar: str) -> Callable[[F], F]:
    return click.option(*names, multiple=True, metavar=metavar, help=help)


by = together(
    _list("--by", metavar="COLUMN", help="Slice by this; repeat for more. Also ts:week, age:18,40,65 and NAME=COLUMN."),
    click.option("--time-zone", metavar="ZONE", help="Cut periods in this zone. [default: the column's own, or UTC]"),
    click.option("--where", metavar="SQL", help="Count only the rows that meet this."),
)
naming = together(
    by,
    click.option("--sample-weight", "--weight", metavar="COLUMN", help="Weigh each row by this column."),
    _list("--labels", metavar="A,B,...", help="The classes to report, in order, or 'actual' for those in the truth."),
    _list("--ignore", metavar="A,B,...", help="Leave out the rows with one of these as their truth."),
    click.option("--flatten", is_flag=True, help="Make each element of a row's lists a row, as for tokens."),
    click.option("--pos-label", metavar="LABEL", help="The class that a score belongs to. [default: 1 or true]"),
)
deciding = together(
    click.option("--threshold", type=float, help="Read the prediction as a score: this or more is --pos-label."),
    click.option("--split", metavar="TEXT", help="Read a cell such as a|b as a set of labels, cut at this."),
    click.option("--counts", metavar="COLUMN", help="Each row stands for this many rows."),
)
reading = together(
    click.option("--db", metavar="URL", help="SOURCE is a table or SELECT in this database. [env: CROSSTALLY_DB]"),
    click.option("--truth", metavar="SOURCE", help="Read Y_TRUE from this other source."),
    _list("--on", metavar="COLUMN", help="With --truth, what identifies a row. [default: its position]"),
    click.option("--many", is_flag=True, help="With --on, allow a key to repeat among the predictions."),
    click.option("--dialect", metavar="NAME", help="With --db, the SQL dialect, if the URL does not say it."),
    click.option("--encoding", metavar="NAME", help="The encoding of CSV files. [default: utf-8]"),
    click.option("--no-header", "header", flag_value=False, default=None, help="The columns are called 1, 2, 3."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook to read."),
    click.option("--ignore-case", is_flag=True, help="Join labels that differ only in letter case."),
)
counting = together(
    reading, click.option("--engine", type=click.Choice(["polars", "duckdb"]), help="Force this engine's own group-by.")
)
missing = click.option(
    "--missing",
    type=click.Choice(["error", "drop", "wrong"]),
    help="What a missing label means: an error (default), a row to leave out, or a miss.",
)
showing = together(
    missing,
    click.option("--zero-division", type=float, metavar="0|1|nan", help="The value of 0/0. [default: 0]"),
    _list("--target-names", metavar="LABEL=NAME,...", help="Display names, by label or in the labels' order."),
)
layout = together(
    _list(
        "--metrics", "--metric", metavar="A,B,...", help="The scores to show. [default: precision,recall,f1,accuracy]"
    ),
    _list("--averages", metavar="A,B,...", help="Summary rows: macro, weighted, micro. [default: macro,weighted]"),
)
interval = together(
    click.option("--ci", type=float, metavar="LEVEL", help="Give intervals at this level, such as 0.95."),
    click.option("--cluster", metavar="COLUMN", help="For intervals and tests, rows with one value are one draw."),
)
output = together(
    click.option("--format", "format_", type=click.Choice(FORMATS), help="[default: by -o's extension, or text]"),
    _list("-o", "--output", metavar="FILE", help="Write here, whole or not at all; repeat for more formats."),
    click.option("--digits", type=click.IntRange(0, 17), help="Decimals in text, Markdown and HTML."),
)
require = together(
    _list("--require", metavar="GATE", help="Exit with status 1 unless this holds in every group; repeatable."),
    click.option("--verdicts", metavar="FILE", help="Write a row here for each figure that a gate tested."),
)
tally_output = click.option("-o", "--output", metavar="FILE", required=True, help="Where to save the tally.")
