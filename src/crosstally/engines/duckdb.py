"""The count of local rows as a DuckDB group-by."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from crosstally.model.cells import INVALID
from crosstally.model.options import Options
from crosstally.model.request import Request
from crosstally.sqlgen.cells import ROWS, Scan
from crosstally.sqlgen.dialects import DIALECTS
from crosstally.sqlgen.origin import Origin


def connect(database: Path | str = ":memory:", **settings: Any) -> Any:
    """A connection of our own. On a long query, DuckDB would draw its progress bar into standard output."""
    connection = duckdb.connect(database, **settings)
    connection.execute("SET enable_progress_bar = false")
    return connection


def count(rows: pl.DataFrame, keys: int, squares: bool) -> pl.DataFrame:
    """The cells of the first `keys` columns. The others are the weights and counts."""
    roles = {role: role for role in rows.columns}
    scan = Scan(Request(roles, roles, Options(), squares=squares), Origin(("batch",)), DIALECTS["duckdb"])
    select = scan.cells({key: scan.column(key) for key in rows.columns[:keys]})
    with connect() as connection:
        connection.register("batch", pl.DataFrame([_portable(column) for column in rows]).to_arrow())
        cells: pl.DataFrame = connection.sql(scan.text(select)).pl().drop(INVALID, strict=False).rename({ROWS: "rows"})
    return cells.with_columns(_restored(cells[key], rows[key]) for key in rows.columns[:keys])


def _portable(column: pl.Series) -> pl.Series:
    """The column in a type that goes to DuckDB and back unchanged."""
    stand_ins = {pl.Int128: pl.String, pl.UInt128: pl.String, pl.Null: pl.Boolean, pl.Float16: pl.Float32}
    if column.dtype.base_type() in stand_ins:
        return column.cast(stand_ins[column.dtype.base_type()])
    return column if column.dtype.is_decimal() else column.to_physical()


def _restored(counted: pl.Series, original: pl.Series) -> pl.Series:
    dtype = original.dtype
    return counted.cat.to(dtype) if isinstance(dtype, pl.Enum | pl.Categorical) else counted.cast(dtype)
