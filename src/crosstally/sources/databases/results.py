"""A finished result on its way into a table: its rows, which of its columns are figures, and which name its groups."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, listing
from crosstally.formulas.counts import find_metric
from crosstally.formulas.scores import SCORE_METRICS
from crosstally.sources.columns import to_column
from crosstally.sources.databases.session import DUCKDB_TURN
from crosstally.sources.foreign import is_instance

# Names such as `a` and `count` could be anyone's, so they are figures only beside the columns that mark their table.
_FIGURES_BESIDE = {
    ("metric", "delta"): ("a", "b", "delta", "p_value"),
    ("gate", "passed"): ("value", "bound", "passed"),
    ("actual", "predicted"): ("count", "share"),
    ("bin", "observed_rate"): ("low", "high", "rows", "mean_score", "observed_rate"),
    ("threshold", "tpr"): ("tpr",),
    ("top", "lift"): ("rows", "threshold", "lift"),
    ("slice", "excess"): ("rows", "value", "low", "high", "rest", "excess", "p_value"),
    ("metric", "lowest_group"): ("lowest", "highest", "difference", "ratio", "lowest_group", "highest_group"),
    ("mix", "contribution"): ("rows_before", "rows_after", "before", "after", "mix", "rate", "contribution"),
}
# What tells the rows of one group apart.
ROW_NAMES = ("scope", "label", "actual", "predicted", "metric", "gate", "threshold", "bin", "top", "slice")


def _stem(column: str) -> str:
    return re.sub("_(low|high|delta_bound|delta|bound)$", "", column.lower())


def is_metric(column: str) -> bool:
    name = _stem(column)
    with suppress(CrosstallyError):
        return name in SCORE_METRICS or bool(find_metric(name))
    return False


def figures_among(columns: Collection[str]) -> set[str]:
    present = {name.lower() for name in columns}
    marked = {name for marks, names in _FIGURES_BESIDE.items() if present.issuperset(marks) for name in names}
    return {name for name in columns if is_metric(name) or re.sub("_(low|high)$", "", name.lower()) in marked}


def misnamed(types: Mapping[str, pl.DataType | None]) -> set[str]:
    """The columns that have a metric's name, and a type that the metric never has."""
    return {
        name
        for name, dtype in types.items()
        if is_metric(name) and dtype is not None and dtype != pl.Null
        if not (dtype.is_float() or dtype.is_decimal() or (dtype.is_integer() and counts_rows(name)))
    }


def rows_named(result: pl.DataFrame) -> list[str]:
    figures = figures_among(result.columns)
    return [name for name in result.columns if name in ROW_NAMES and name not in figures]


def naming_columns(result: pl.DataFrame) -> list[str]:
    """The columns before the figures: the result's `by` keys, and its `ROW_NAMES`."""
    figures = figures_among(result.columns) - misnamed(result.schema)
    names = [name for name in result.columns if name not in figures]
    if not figures or names != result.columns[: len(names)]:
        raise CrosstallyError(
            f"It is not clear which of {listing(result.columns)} name a group. Name those to match on in keys= (--key)."
        )
    return names


def possible_keys(result: pl.DataFrame, *, has_keys: bool) -> list[str]:
    """The first figures, where they stand as keys called `prevalence` or `error` would.

    A table of scores opens with a score, so that is doubted only where the whole table would go.
    """
    naming = naming_columns(result)
    if set(naming) & set(ROW_NAMES):
        return []
    figures = result.columns[len(naming) :]
    leading = takewhile(lambda name: is_metric(name) and _stem(name) != _stem(figures[-1]), figures)
    return list(takewhile(lambda name: not (has_keys and _stem(name) in SCORE_METRICS), leading))


def require_distinct_rows(result: pl.DataFrame, keys: Collection[str]) -> None:
    figures = figures_among(result.columns) - misnamed(result.schema) - set(keys)
    naming = result.drop(figures)
    if result.height > (naming.n_unique() if naming.width else 1):
        raise CrosstallyError(
            f"Rows of the result differ only in {listing([name for name in result.columns if name in figures])}, so a "
            "later run could not tell which it replaces. Add a column that names them, or name the match in keys= "
            "(--key)."
        )


def counts_rows(column: str) -> bool:
    with suppress(CrosstallyError):
        return find_metric(column.lower().removesuffix("_delta")).counts_rows
    return False


def frame_of(result: Any) -> pl.DataFrame:
    if isinstance(result, pl.DataFrame | pl.LazyFrame):
        return result.lazy().collect()
    if is_instance(result, "duckdb", "DuckDBPyRelation"):
        with DUCKDB_TURN:
            return pl.DataFrame(result.to_arrow_table())
    if not is_instance(result, "pandas", "DataFrame"):
        raise CrosstallyError(
            f"A {type(result).__name__} is not a table of results. Pass a Polars or pandas frame or a relation, such "
            "as classification_report gives, or a verdict's .table."
        )
    if any(result.index.names) or result.index.dtype.kind != "i":  # unnamed row numbers say nothing
        result = result.reset_index(allow_duplicates=True)
    if result.columns.has_duplicates:
        raise CrosstallyError("Two columns of the result have one name. Rename one.")
    columns = {}
    for name, values in result.items():
        is_mixed = values.dtype == object and values.dropna().map(type).nunique() > 1  # classes, then "macro avg"
        columns[str(name)] = to_column(values.map(str, na_action="ignore") if is_mixed else values, repr(name)).plain()
    return pl.DataFrame(columns)
