"""A small frame as a SELECT of literals, so that one statement can store it on any connection."""

from __future__ import annotations

import polars as pl
from sqlglot import exp

from crosstally.errors import CrosstallyError
from crosstally.sqlgen import nodes, storing
from crosstally.sqlgen.dialects import Dialect
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.origin import Origin
from crosstally.util import dtypes

# Databases nest a UNION's terms, and limit their depth.
_ROWS_IN_A_UNION = 400
_TYPES = {pl.Boolean: "BOOLEAN", pl.Date: "DATE", pl.Datetime: "DATETIME"}


def literal_rows(frame: pl.DataFrame, dialect: Dialect) -> tuple[Node, Origin]:
    """A SELECT of the frame's columns, and the text of the rows that it reads. A tree of them would be slow."""
    columns = [_plain(column, dialect) for column in frame]
    literals = pl.DataFrame({f"c{n}": _literals(column, dialect) for n, column in enumerate(columns)})
    opening, between, closing = dialect.row_list
    named = literals.select(pl.col(name) + f" AS {name}" for name in literals.columns)
    first = ", ".join(named.row(0))
    rest = (named if "UNION" in between else literals)[1:].select(pl.concat_str(pl.all(), separator=", "))
    parts = rest.iter_slices(_ROWS_IN_A_UNION if "UNION" in between else frame.height)
    lists = [opening + part.to_series().str.join(between).item() + closing for part in parts]
    origin = Origin(query=" UNION ALL ".join([f"SELECT {first}", *lists]), shown="the result")
    typed = [
        _typed(nodes.col(f"c{n}", "t"), column, dialect).as_(nodes.name(column.name, dialect))
        for n, column in enumerate(columns)
    ]
    return nodes.rows_of(origin, dialect, *typed), origin


def _plain(column: pl.Series, dialect: Dialect) -> pl.Series:
    dtype = column.dtype
    if dtypes.is_text(dtype) or dtype == pl.Null:
        return column.cast(pl.String)
    if dtype.is_float():
        return column.cast(pl.Float64).fill_nan(None)
    if dtype.is_integer() and (whole := column.cast(pl.Int64, strict=False)).null_count() == column.null_count():
        return whole
    if isinstance(dtype, pl.Datetime) and (column.dt.nanosecond() % 1000 != 0).any():
        raise storing.too_fine(f"The column {column.name!r}")
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return column.dt.convert_time_zone("UTC").dt.replace_time_zone("UTC" if dialect.holds_zones else None)
    if dtype.base_type() in _TYPES or dtype.is_decimal():
        return column
    raise CrosstallyError(f"The column {column.name!r} holds {dtype}, which cannot be stored. Cast it to text.")


def _literals(column: pl.Series, dialect: Dialect) -> pl.Series:
    """Numbers are written as text, since databases type a bare one by its digits, and then round or refuse."""
    kind = "TIMESTAMPTZ" if getattr(column.dtype, "time_zone", None) else _TYPES.get(column.dtype.base_type(), "TEXT")
    if column.dtype.is_numeric():
        if dialect.infinity is None and column.cast(pl.Float64).is_infinite().any():
            raise CrosstallyError(f"{dialect.name} cannot hold the infinity in {column.name!r}. Replace or filter it.")
        written = "'" + column.cast(pl.String).str.replace("inf", dialect.infinity or "") + "'"
    else:
        values = column.drop_nulls().unique()
        texts = pl.Series([nodes.text(nodes.literal(value), dialect) for value in values], dtype=pl.String)
        written = column.replace_strict(values, texts, default=None, return_dtype=pl.String)
    return written.fill_null(nodes.text(nodes.cast(exp.Null(), kind), dialect))


def _typed(node: Node, column: pl.Series, dialect: Dialect) -> Node:
    if isinstance(column.dtype, pl.Decimal):
        return nodes.cast(node, f"DECIMAL(38, {column.dtype.scale})")
    if column.dtype == pl.String:
        return storing.wide_text(node, dialect, is_long=bool((column.str.len_chars() > 255).any()))
    if column.dtype == pl.Int64:
        return storing.wide_integer(node, dialect)
    return nodes.double(node) if column.dtype.is_float() else node
