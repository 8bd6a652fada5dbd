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
    "a list of columns named after the classes, a mapping from class to column, or one column of lists in the order "
    "of `labels`."
)
# A key "function.parameter" says what it means to that function alone.
MEANINGS = {
    "y_true": f"The actual classes. {_COLUMN} The table, or a tally in place of all three, may come first.",
    "y_pred": "The predicted classes, given as `y_true` is. A list of columns scores several models in one scan.",
    "y_score": _SCORES,
    "y_proba": _SCORES,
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
    "where": "Count only the rows that meet this: SQL text, or a Polars expression on a local source.",
    "ignore": "A truth, or a list of them, whose rows are left out. On other rows, predicting it is a miss.",
    "flatten": "Make each element of arrays or lists a row, as for tokens or pixels.",
    "split": 'Read text such as "a|b" as a set of labels, cut at this separator.',
    "header": "False for a text file or sheet with no header, whose columns are then called 1, 2, 3.",
    "sheet": "The sheet of a workbook to read, if it has several.",
    "storage_options": "Credentials and settings for s3://, gs:// and az://, beyond the provider's usual ones.",
    "engine": '"polars" or "duckdb" forces that engine\'s own group-by on local rows. The answer is the same.',
    "encoding": "The encoding of text files.",
    "ignore_case": "Join labels that differ only in letter case, or in spaces around them.",
    "average": '"macro", "weighted" or "micro" for one number over the classes, or None for a value for each. '
    'Sets of labels also have "samples".',
    "averages": 'Summary rows to append: any of "macro", "weighted" and "micro".',
    "metrics": 'The report\'s columns, by name: "precision", "f1", "f0.5", "mcc", "tp" and so on.',
    "cluster": "A column or vector, or a tally's key. Rows with one value are one draw, for intervals and tests.",
    "ci": "The level of the intervals, such as 0.95. A table gains `<metric>_low` and `<metric>_high`.",
    "support": "Give a table with the column `support`: the rows behind each figure, or their weight.",
    "baseline": "A tally of an earlier run, or a saved one's path. A report gains `<metric>_delta`.",
    "require": 'Gates: "accuracy>=0.9", "macro.f1_low>=0.8", "class[fraud].recall>0.7", "delta.each.recall>=-0.02".',
    "digits": "How many decimals to show. By default 2, or more where an interval or a change would round away.",
    "confusion_matrix.normalised": 'False for counts. "true" or "pred" divide by rows or columns, and True by the sum.',
    "as_frame": "Give a pandas DataFrame with the labels on its axes.",
    "n": "How many rows to give for each group.",
    "id": "A name for these rows, such as their day. Merging counts each id once.",
    "n_bins": "How many bins to cut the scores into.",
    "strategy": '"uniform" bins are equally wide, and "quantile" bins hold equally many rows, as far as ties allow.',
}


def documented(function: F) -> F:
    """Add each parameter's meaning to the docstring, before any examples.

    A module explains the parameters that are its alone in a `MEANINGS` of its own.
    """
    meanings = MEANINGS | inspect.unwrap(function).__globals__.get("MEANINGS", {})
    text, prompt, examples = inspect.cleandoc(function.__doc__ or "").partition("\n\n>>>")
    lines = [text, "", "Parameters", "----------"]
    for name in inspect.signature(function).parameters:
        meaning = meanings.get(f"{function.__name__}.{name}") or meanings[name]
        lines += [name, _indented(meaning)]
    function.__doc__ = "\n".join(lines) + (f"\n\nExamples\n--------\n>>>{examples}" if prompt else "")
    return function


@cache
def _indented(meaning: str) -> str:
    return textwrap.indent(textwrap.fill(meaning, 96), "    ")
