"""The count as one GROUP BY in a database. Only cells travel."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.labels import spelling
from crosstally.model import refusals
from crosstally.model.cells import (
    INVALID,
    MEASURES,
    MULTILABEL,
    PRESENT,
    ROW_OUTCOMES,
    Cells,
    checked_measures,
    with_columns,
)
from crosstally.model.choosing import Derived, Ranges
from crosstally.model.column import TextFormat
from crosstally.model.request import Request
from crosstally.sqlgen import sets
from crosstally.sqlgen.cells import ROWS, Scan, no_arrays
from crosstally.sqlgen.nodes import Node
from crosstally.util import dtypes, limits


class Fetch(Protocol):
    def __call__(self, scan: Scan, select: Node) -> pl.DataFrame: ...


def count(scan: Scan, fetch: Fetch) -> Cells:
    request, order = scan.request, None
    if scan.has_collation():
        frame, order = _one_spelling_each(fetch(scan, scan.placed_cells()), request)
    else:
        frame = fetch(scan, scan.cells())
    if any(frame[role].dtype.is_nested() and frame[role].dtype != pl.Struct for role in request.labels):
        raise no_arrays(f"This is {scan.dialect.name}, where crosstally reads no arrays")  # its driver did not say
    limits.check_cells(frame.height)
    frame = measured(frame, request)
    if request.options.threshold is not None:
        frame = frame.cast(dict.fromkeys(request.predictions, pl.Boolean))
    texts = [role for role in scan.in_json if role in request.keys and frame[role].dtype == pl.String]
    cells = spelling.typed_cells(frame, dict.fromkeys(texts, TextFormat()), request)
    return replace(cells, order=order if cells.frame["actual"].dtype == pl.String else None, quoted=cells.from_text)


def count_sets(scan: Scan, fetch: Fetch) -> Cells:
    """The cells that `engines.sets` gives for the same rows."""
    request, frame = scan.request, fetch(scan, sets.cells(scan))
    limits.check_cells(frame.height)
    for fault in frame["fault"].cast(pl.Int64).drop_nulls().unique().sort():
        if fault > 0:
            raise _not_a_set(fault, request)
    if set(frame.filter(pl.col(PRESENT[0]).cast(pl.Boolean))["fault"].drop_nulls()) == set(sets.ONE_HOT):
        raise refusals.one_hot_pairs(
            request.names["actual"], "both columns DuckDB's INTEGER[2], or list the labels that are 1"
        )
    if INVALID in frame.columns:  # a row is there once more for each of its labels
        frame = frame.with_columns(pl.col(INVALID) * pl.col("label").is_null())
    frame = measured(frame, request)
    frame = frame.select(
        *request.groups,
        *(pl.when(pl.col(f"is_{side}").cast(pl.Boolean)).then("label").alias(side) for side in sets.SIDES),
        pl.col(ROW_OUTCOMES).cast(pl.Int32),
        *(pl.when(pl.col(name).cast(pl.Boolean)).then(True).alias(name) for name in PRESENT),
        *(name for name in MEASURES if name in frame.columns),
    )
    texts = [role for role in scan.in_json if role in request.groups and frame[role].dtype == pl.String]
    cells = spelling.typed_cells(frame, dict.fromkeys(texts, TextFormat()), request)
    width = scan.types["actual"].width
    return replace(cells, kind=MULTILABEL, order=pl.Series(range(width)) if width else None)


def _not_a_set(fault: int, request: Request) -> CrosstallyError:
    names = [request.names[side] for side in sets.SIDES]
    if fault == sets.TOO_DEEP:
        return refusals.not_sets(f"{names[0]!r} or {names[1]!r} has arrays of several dimensions", "a set has one")
    if fault == sets.HAS_NULL:
        return refusals.null_in_list()
    if fault == sets.REPEATS:
        return refusals.repeats(names[0], "in DuckDB, an array of fixed size such as INTEGER[3]")
    return refusals.not_binary(names[fault - sets.NOT_BINARY])


def measured(frame: pl.DataFrame, request: Request) -> pl.DataFrame:
    """A database's measures under the names and in the types that cells have."""
    types = {ROWS: pl.Int64, "weight": pl.Float64, "weight_sq": pl.Float64, INVALID: pl.Int64}
    columns = [
        column.cast(types[column.name]).alias("rows" if column.name == ROWS else column.name)
        if column.name in types
        else column
        for column in frame.get_columns()
    ]
    keys = [_derived_key(frame[role], key) for role, key in request.derived.items() if role in frame.columns]
    return checked_measures(with_columns(pl.DataFrame(columns), keys), request.names)


def _derived_key(values: pl.Series, key: Derived) -> pl.Series:
    if isinstance(key, Ranges):
        return key.names.gather(values.cast(pl.UInt32)).alias(values.name)
    times = spelling.times(values, values.name) if values.dtype == pl.String else values  # from SQLite, for one
    return times.cast(pl.Datetime("us") if key.unit == "hour" else pl.Date)


def _one_spelling_each(placed: pl.DataFrame, request: Request) -> tuple[pl.DataFrame, pl.Series | None]:
    """Cells in which labels that the database holds equal have one spelling, and those labels in its order."""
    roles = request.labels
    cells = placed.filter(pl.col("side") == 0).drop("side", "place", "named")
    if not all(dtypes.is_text(placed[role].dtype) for role in roles):
        return cells, None
    sides = [
        placed.filter(pl.col("side") == side).select("place", "side", "named", label=pl.col(role).cast(pl.String))
        for side, role in enumerate(roles)
    ]
    spellings = (
        pl.concat(sides)
        .drop_nulls("label")
        .sort("place", "side", "label")
        .select("label", chosen=pl.coalesce(pl.col("named").cast(pl.String), "label").first().over("place"))
        .unique("label", maintain_order=True)
    )
    chosen = pl.col(roles).cast(pl.String).replace(spellings["label"], spellings["chosen"])
    order = spellings["chosen"].unique(maintain_order=True)
    return cells.with_columns(chosen), None if order.is_sorted() else order
