"""The subcommands and their help. What they do is in `jobs`."""

from __future__ import annotations

import gc
import importlib
from contextlib import ExitStack
from typing import Any

import click

from crosstally.cli import flags, storing

_columns = flags.together(click.argument("y_true", required=False), click.argument("y_pred", nargs=-1))


def run_job(job: str, arguments: dict[str, Any]) -> int:
    # Modules are never garbage, so searching them for it, now and again at exit, only adds to start-up.
    gc.disable()
    module = importlib.import_module(f"crosstally.cli.jobs.{job}")
    gc.freeze()
    gc.enable()
    with ExitStack() as stack:
        status: int = module.run(arguments, stack)
    return status


class _Subcommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Left to Click, a flag's second value would silently replace its first."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for flag in given:
            if isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag) and given.count(flag) > 1:
                raise click.UsageError(f"{flag.opts[0]} is given twice, and takes one value. Keep one.", ctx)
        return super().parse_args(ctx, args)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="crosstally", message="crosstally %(version)s")
def command() -> None:
    """Exact classification metrics on tables of any size.

    SOURCE is a Parquet, CSV, NDJSON or Arrow file, a glob or folder of them, - for standard input, a saved
    tally, or with --db a table or a SELECT. The exit status is 0 when done, 1 if a gate failed, and 2 for bad
    input.

    \b
    Examples:
      crosstally report predictions.parquet y yhat --by region
      crosstally report predictions.csv y yhat --require 'macro.f1>=0.8' -o report.html
    """


command.command_class = _Subcommand


@command.command()
@click.argument("source")
@_columns
@flags.together(flags.naming, flags.deciding, flags.showing, flags.layout, flags.interval, flags.output, flags.require)
@click.option("--baseline", metavar="TALLY", help="Show the change from this tally, and allow delta. gates.")
@click.option("--over", multiple=True, metavar="COLUMN", help="Add the weak slices of this column; repeatable.")
@flags.counting
@storing.flags
def report(**arguments: Any) -> int:
    """Precision, recall, F1 and accuracy for each class. Several Y_PRED columns score several models.

    A GATE is accuracy>=0.9, macro.f1>=0.8, each.recall>0.5, class[fraud].recall>=0.7 or macro.f1_low>=0.8,
    and with --baseline also delta.macro.f1>=-0.01. Put it in quotes.

    \b
    Examples:
      crosstally report predictions.parquet y yhat --by region -o report.html
      crosstally report today.csv y yhat --baseline last.tally.parquet --require 'delta.macro.f1>=-0.01'
      crosstally report month.tally.parquet --ci 0.95
      crosstally report predictions y yhat --db postgresql:///ml --by day --into metrics.daily
    """
    return run_job("report", arguments)


@command.command()
@click.argument("source")
@_columns
@click.option("--normalised", type=click.Choice(["true", "pred", "all"]), help="Shares of the row, column or total.")
@flags.together(flags.naming, flags.deciding, flags.showing, flags.output, flags.counting)
def matrix(**arguments: Any) -> int:
    """The confusion matrix: a square to read, or a row for each cell in CSV and JSON.

    \b
    Examples:
      crosstally matrix predictions.parquet y yhat
      crosstally matrix predictions.parquet y yhat --by region --normalised true
    """
    return run_job("matrix", arguments)


@command.command()
@click.argument("source")
@_columns
@click.option("--score", multiple=True, metavar="[CLASS=]COLUMN", help="Tally this score, not Y_PRED; repeatable.")
@click.option("--id", metavar="NAME", help="Names these rows, so that merge takes them once. [default: a new one]")
@flags.together(flags.tally_output, flags.naming, flags.deciding, flags.counting)
def tally(**arguments: Any) -> int:
    """Count once and save the counts, to report or merge later.

    \b
    Examples:
      crosstally tally today.parquet y yhat --by region --id 2026-03-01 -o today.tally.parquet
      crosstally report today.tally.parquet
      crosstally tally today.parquet y --score p -o today.scores.parquet
    """
    return run_job("tally", arguments)


@command.command()
@click.argument("files", nargs=-1, required=True)
@flags.tally_output
def merge(**arguments: Any) -> int:
    """Add saved tallies together, each id once. The output may be one of them.

    An input that another already holds is skipped, so a merge is safe to run again.

    \b
    Examples:
      crosstally merge 'days/*.tally.parquet' -o month.tally.parquet
      crosstally merge total.tally.parquet today.tally.parquet -o total.tally.parquet
    """
    return run_job("merge", arguments)


@command.command()
@flags.together(*map(click.argument, ("source", "y_true", "pred_a", "pred_b")))
@click.option("--metrics", "--metric", multiple=True, metavar="A,B,...", help="More figures, named as in gates.")
@flags.together(flags.naming, flags.deciding)
@click.option("--threshold-b", type=float, help="PRED_B's own threshold. Both may name the same column of scores.")
@flags.together(flags.showing, flags.interval, flags.output, flags.require, flags.counting)
@storing.flags
def compare(**arguments: Any) -> int:
    """Two models on the same rows: the difference (B - A), its interval, and McNemar's test.

    With metrics of scores, such as roc_auc, the columns are scores and the test is DeLong's. A GATE is a figure
    and one of this table's columns: roc_auc.delta_low>=0, macro.f1.delta>0 or accuracy.p_value<0.05.

    \b
    Examples:
      crosstally compare predictions.parquet y old new
      crosstally compare predictions.parquet y old new --by region --metrics 'mcc,class[fraud].recall'
      crosstally compare predictions.parquet y old_p new_p --require 'roc_auc.delta_low>=0'
    """
    return run_job("compare", arguments)


@command.command()
@flags.together(click.argument("source"), click.argument("y_true", required=False))
@click.argument("scores", nargs=-1, metavar="[SCORE]...")
@click.option(
    "--metrics", "--metric", multiple=True, metavar="A,B,...", help="The figures to show, or calibration_error."
)
@flags.together(flags.naming, flags.missing, flags.interval, flags.output, flags.require)
@click.option("--baseline", metavar="FILE", help="Show the change from a score tally, or an earlier run's JSON.")
@flags.reading
@storing.flags
def scores(**arguments: Any) -> int:
    """ROC AUC, average precision, log loss and the Brier score. The HTML page has the curves.

    One SCORE column belongs to --pos-label. Several are named after their classes, or given as CLASS=COLUMN.
    If none is, each is one model's. A saved score tally needs no columns. A GATE is roc_auc>=0.9,
    roc_auc_low>=0.85 or log_loss<=0.3, and with a column for each class also each.roc_auc>=0.8.

    \b
    Examples:
      crosstally scores predictions.parquet y p_fraud --pos-label fraud --require 'roc_auc>=0.9'
      crosstally scores predictions.csv y cat=p0 dog=p1 bird=p2 -o scores.html
    """
    return run_job("scores", arguments)


@command.command()
@flags.together(*map(click.argument, ("table", "y_true", "y_pred")))
@click.option(
    "--dialect", metavar="NAME", default="duckdb", show_default=True, help="postgres, bigquery, snowflake, ..."
)
@click.option("--matrix", is_flag=True, help="The confusion counts, not the report.")
@flags.together(flags.naming, flags.deciding, flags.showing, flags.layout)
@click.option("-o", "--output", metavar="FILE", help="Write here, whole or not at all.")
def sql(**arguments: Any) -> int:
    """Print the SELECT that computes the report of a TABLE or query. It connects to nothing.

    \b
    Examples:
      crosstally sql analytics.predictions y yhat --by region --dialect bigquery
    """
    return run_job("sql", arguments)
