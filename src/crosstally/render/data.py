"""CSV and JSON, with the tidy table's own columns."""

from __future__ import annotations

import polars as pl

from crosstally.util import dtypes

# A spreadsheet runs a cell that starts like this, unless it is just a number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def csv(table: pl.DataFrame) -> str:
    header = _inert(pl.Series(table.columns))
    columns = [_inert(column.cast(pl.String)) if dtypes.is_text(column.dtype) else column for column in table]
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, header, strict=True)]).write_csv()


def json(table: pl.DataFrame) -> str:
    """A list of row objects, one a line. Polars writes NaN and the infinities as null."""
    rows = table.write_ndjson().removesuffix("\n").replace("\n", ",\n")
    return f"[\n{rows}\n]\n" if rows else "[]\n"


def _inert(text: pl.Series) -> pl.Series:
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(is_formula.fill_null(False), text)
