"""What each parameter means, written once for every docstring."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_COLUMN = "A vector, or beside a table a column's name or a Polars expression."
_SCORES = (
    f"The score of `pos_label`. {_COLUMN} For a score of each class: a matrix in the order of the sorted classes, "
    "a list of columns named after the classes, or a mapping from class to column."
)
# A key "function.parameter" says what it means to that function alone.
MEANINGS = {
    "y_true": f"The actual classes. {_COLUMN} The table, or a tally in place of all three, may come first.",
    "y_pred": "The predicted classes, given as `y_true` is. A list of columns scores several models in one scan.",
    **{
        f"{name}.{column}": "A column's name, or an expression."
        for name in ("accuracy", "precision", "recall", "f1")
        for column in ("y_true", "y_pred")
    },
    "y_score": _SCORES,
    "y_proba": _SCORES,
    "y_a": "The first model's predictions, given as `y_true` is.",
    "y_b": "The second model's predictions.",
    "data": "The table, if it is not the first argument: a frame, files, `table(name, con)`, a relation or a tally.",
    "by": "Columns or vectors to slice by, or a mapping from name to either. Each group scores as if it were alone.",
    "confusion_matrix.by": "Refused, since this is one matrix. `confusion_counts` takes groups.",
    "sample_weight": "A column or vector of weights, finite and not negative. Counts become floats.",
    "counts": "A column that says how many rows each row stands for, in a table that is aggregated already.",
    "labels": 'The classes to report, in this order, or "actual" for those in the truth. It never filters rows.',
    "tally.labels": "Vouches for classes that look like scores, or like a word for a missing value.",
    "target_names": "Display names: a mapping from label, or a list in the labels' order.",
    "pos_label": "The positive class, 1 or True by default: that of a binary average, a threshold or one score.",
    "threshold": "Reads `y_pred` as the score of `pos_label`, which it predicts where score >= threshold.",
    "missing": 'A null or NaN is an "error", a row to "drop", or as a prediction "wrong".',
    "zero_division": "The value of 0/0: 0.0, 1.0, or nan, which averages skip.",
    "output": '"pandas" or "polars", for a table of that kind. By default it is of the input\'s kind.',
    "engine": '"polars" or "duckdb" forces that engine\'s own group-by on local rows. The answer is the same.',
    "encoding": "The encoding of text files.",
    "ignore_case": "Join labels that differ only in letter case, or in spaces around them.",
    "average": '"macro", "weighted" or "micro" for one number over the classes, or None for a value for each.',
    "averages": 'Summary rows to append: any of "macro", "weighted" and "micro".',
    "metrics": 'The report\'s columns, by name: "precision", "f1", "f0.5", "mcc", "tp" and so on.',
    "compare.metrics": 'More figures, named as in gates: "mcc", "weighted.recall", "class[fraud].recall", "each.f1".',
    "ci": "The level of the intervals, such as 0.95. A report gains `<metric>_low` and `<metric>_high`.",
    "baseline": "A tally of an earlier run, or a saved one's path. A report gains `<metric>_delta`.",
    "require": 'Gates: "accuracy>=0.9", "macro.f1_low>=0.8", "class[fraud].recall>0.7", "delta.each.recall>=-0.02".',
    "best_threshold.require": 'Constraints on the positive class, such as "precision>=0.9".',
    "digits": "How many decimals to show.",
    "normalised": "True for a share, and False for a number of rows.",
    "confusion_matrix.normalised": 'False for counts. "true" or "pred" divide by rows or columns, and True by the sum.',
    "normalize": "True for the mean over the rows, and False for the sum.",
    "as_frame": "Give a pandas DataFrame with the labels on its axes.",
    "beta": "How many times as much recall counts as precision.",
    "adjusted": "Rescale so that chance scores 0.",
    "weights": '"linear" or "quadratic" makes a miss cost its distance in the order of the classes.',
    "replace_undefined_by": "The value where agreement by chance is certain.",
    "n": "How many rows to give for each group.",
    "id": "A name for these rows, such as their day. Merging counts each id once.",
    "max_fpr": "Take only the area up to this false positive rate, rescaled so that chance scores 0.5.",
    "multi_class": 'With several score columns: "ovr" for each class against the rest, or "ovo" for each pair.',
    "scale_by_half": 'Halve the error, so that it lies in 0 to 1. "auto" does that for two classes.',
    "k": "How many of each row's highest scores count as right.",
    "drop_intermediate": "Leave out the points that do not change the curve's shape.",
    "thresholds": "The cuts to try. By default, each distinct score.",
    "metric": 'The report column to make best: "f1" by default.',
    "costs": 'The cost of each outcome, such as {"fp": 1, "fn": 5}, to minimise in place of a metric.',
    "n_bins": "How many bins to cut the scores into.",
    "strategy": '"uniform" bins are equally wide, and "quantile" bins hold equally many rows, as far as ties allow.',
    "ax": "The Matplotlib Axes to draw on. By default, a new figure's.",
    "name": "A table or view: name, schema.name, catalog.schema.name, or a tuple of those parts.",
    "sql": "A SELECT, which is passed on as it is written.",
    "con": "A DuckDB or DB-API connection, a SQLAlchemy engine or connection, a Spark session, or a URL.",
    "table.where": "SQL that picks the rows, which is passed on as it is written.",
    "params": "Values for the markers in your SQL: the driver's own, or `:name` with SQLAlchemy and URLs.",
    "dialect": 'The SQL to write, where no connection says it: "postgres", "bigquery", "snowflake" and so on.',
    "into": "The table to write, which is created if it does not exist.",
    "constants": "Values by name, such as a model's version. Each becomes a leading column.",
    "if_exists": '"fail", "append", "replace" all rows, or "replace_groups" that this run writes again.',
    "keys": 'The columns that "replace_groups" matches on. By default, the constants and `by`.',
}


def documented(function: F) -> F:
    """Add each parameter's meaning to the docstring, before any examples."""
    text, prompt, examples = inspect.cleandoc(function.__doc__ or "").partition("\n\n>>>")
    lines = [text, "", "Parameters", "----------"]
    for name in inspect.signature(function).parameters:
        meaning = MEANINGS.get(f"{function.__name__}.{name}") or MEANINGS[name]
        lines += [name, _indented(meaning)]
    function.__doc__ = "\n".join(lines) + (f"\n\nExamples\n--------\n>>>{examples}" if prompt else "")
    return function


@cache
def _indented(meaning: str) -> str:
    return textwrap.indent(textwrap.fill(meaning, 96), "    ")
