"""Arrays and frames in memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.model.column import PartSets, slices
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource, field_path
from crosstally.sources.columns import to_column
from crosstally.sources.fields import field_of
from crosstally.sources.foreign import is_instance

# Parts of this size bound the memory that a count needs, and keep Polars' 32-bit counts from overflowing.
_PART_ROWS = 1 << 25


def is_name(column: object) -> bool:
    return isinstance(column, str | int)


def _holds_values(vector: Any) -> bool:
    try:
        return not to_column(getattr(vector, "iloc", vector)[:1000], "").plain().dtype.is_nested()
    except CrosstallyError:
        return False


def _text_side_by_side(vectors: dict[str, Any]) -> dict[str, Any]:
    """Arrow's text is copied into Polars' layout, and a table's columns in parallel: 1.3x on 10M rows from pandas."""
    texts = {}
    for role, values in vectors.items():
        if is_instance(values, "pandas", "Series") and getattr(values.dtype, "storage", None) == "pyarrow":
            values = values.array.__arrow_array__()
        if is_instance(values, "pyarrow", "ChunkedArray") and str(values.type) in ("string", "large_string"):
            texts[role] = values
    if len(texts) < 2 or len(set(map(len, texts.values()))) > 1:
        return vectors
    import pyarrow as pa

    return vectors | pl.DataFrame(pl.from_arrow(pa.table(texts), rechunk=False)).to_dict()


class Arrays(LocalSource):
    """Vectors that pair by position. Subclasses find some of them in a frame."""

    fits_in_memory = True

    def lookup(self, column: Any) -> Any:
        if is_name(column) or isinstance(column, pl.Expr):
            shown = repr(column) if is_name(column) else "An expression"
            raise CrosstallyError(
                f"{shown} names a column, but there is no table. Pass the table first, as in "
                "f1_score(df, 'y', 'yhat'), or as data=df."
            )
        return column

    def part_sets(self, request: Request) -> PartSets:
        vectors = _text_side_by_side({role: self.lookup(column) for role, column in request.columns.items()}).items()
        batch = {role: to_column(vector, repr(request.names[role])) for role, vector in vectors}
        rows = len(batch["actual"].values)
        for role, column in batch.items():
            if len(column.values) != rows:
                raise CrosstallyError(
                    f"{request.names['actual']!r} has {rows:,} values but {request.names[role]!r} has "
                    f"{len(column.values):,}. They pair by position, so their lengths must be equal."
                )
        return [[[batch]] if rows <= _PART_ROWS else ([part] for part in slices(batch, _PART_ROWS))]


class NamedColumns(Arrays):
    """A pandas DataFrame, an Arrow table, or a mapping from name to vector."""

    def __init__(self, table: Any, names: Iterable[Any]) -> None:
        self._table, self._names = table, list(names)

    def columns(self, request: Request) -> dict[Any, bool]:
        return {name: _holds_values(self.lookup(name)) for name in self._names}

    def lookup(self, column: Any) -> Any:
        if isinstance(column, pl.Expr):
            raise CrosstallyError("A Polars expression needs a Polars frame. Pass a column name or an array.")
        if not is_name(column):
            return column
        place, path = field_path(column, self._names)
        return field_of(self._table[self._names[place]], path, column)


class PolarsFrame(Arrays):
    output = "polars"

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def columns(self, request: Request) -> dict[Any, bool]:
        return {name: not dtype.is_nested() for name, dtype in self._frame.schema.items()}

    def lookup(self, column: Any) -> Any:
        if isinstance(column, pl.Expr):
            return self._frame.with_columns(column.alias("")).get_column("")
        if not is_name(column):
            return column
        place, path = field_path(column, self._frame.columns)
        return field_of(self._frame.to_series(place), path, column)
