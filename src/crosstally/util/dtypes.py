"""When values of different types are the same value: the one place where types meet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from crosstally.errors import CrosstallyError

_WIDTHS: dict[Any, int] = {pl.Int8: 8, pl.Int16: 16, pl.Int32: 32, pl.Int64: 64, pl.Int128: 128}
_UNSIGNED_WIDTHS: dict[Any, int] = {pl.Boolean: 1, pl.UInt8: 8, pl.UInt16: 16, pl.UInt32: 32, pl.UInt64: 64}


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or isinstance(dtype, pl.Boolean)


def describe(dtype: pl.DataType) -> str:
    name = str(dtype.base_type())
    return f"text ({name})" if is_text(dtype) else f"numbers ({name})" if is_number(dtype) else f"{dtype} values"


def fractions(column: pl.Series) -> pl.Series:
    """The values that are not whole numbers, infinities among them."""
    if column.dtype.is_float():
        values = column.to_numpy()
        return column.filter(pl.Series((values > np.floor(values)) | np.isinf(values)))
    return column.filter(column != column.floor()) if column.dtype.is_decimal() else column.clear()


def narrowed(column: pl.Series) -> pl.Series:
    """128-bit integers, which only Polars has, as 64-bit ones if they fit."""
    if column.dtype == pl.Int128:
        for dtype in (pl.Int64, pl.UInt64):
            if (narrow := column.cast(dtype, strict=False)).null_count() == column.null_count():
                return narrow
    return column


def unify(columns: Sequence[pl.Series], names: Sequence[str]) -> list[pl.Series]:
    """The columns in one type that loses no value, or an error naming the two that do not compare."""
    if all(column.dtype == columns[0].dtype for column in columns):
        return list(columns)
    # A column of nothing but nulls has a type by accident.
    pairs = list(zip(columns, names, strict=True))
    typed = [pair for pair in pairs if pair[0].null_count() < len(pair[0])]
    typed = typed or [pair for pair in pairs if pair[0].dtype != pl.Null and not len(pair[0])] or pairs[:1]
    first, first_name = typed[0]
    for column, name in typed:
        if _family(column.dtype) != _family(first.dtype):
            raise CrosstallyError(
                f"{first_name} holds {describe(first.dtype)} but {name} holds {describe(column.dtype)}, "
                "so no value of one can equal a value of the other. Cast one of them, or map its values "
                "to the other's."
            )
    dtype = _common_type([column for column, _ in typed])
    return [cast(column, dtype) for column in columns]


def cast(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=dtype).extend_constant(None, len(column))
    return (column.fill_nan(None) if column.dtype.is_float() and not dtype.is_float() else column).cast(dtype)


def _family(dtype: pl.DataType) -> object:
    return (
        "text"
        if is_text(dtype)
        else "number"
        if is_number(dtype)
        else (dtype.base_type(), getattr(dtype, "time_zone", None))
    )


def _common_type(columns: Sequence[pl.Series]) -> pl.DataType:
    dtypes = {column.dtype for column in columns}
    if len(dtypes) == 1:
        return columns[0].dtype
    if is_text(columns[0].dtype):
        return pl.String()
    if not is_number(columns[0].dtype):
        return pl.concat([column.clear().to_frame("x") for column in columns], how="vertical_relaxed").dtypes[0]
    if all(dtype.is_float() for dtype in dtypes) or any(len(fractions(column)) for column in columns):
        return pl.Float64()
    # Whole floats become integers, never the reverse, which would join 2**53 and 2**53 + 1.
    widths = [_integer_width(column) for column in columns]
    if all(dtype.base_type() in _UNSIGNED_WIDTHS for dtype in dtypes):
        wide_enough: list[pl.DataType] = [
            kind() for kind, width in _UNSIGNED_WIDTHS.items() if width + 1 >= max(widths)
        ]
    else:
        wide_enough = [kind() for kind, width in _WIDTHS.items() if width >= max(widths)]
    return wide_enough[0] if wide_enough else pl.Float64()


def _integer_width(column: pl.Series) -> int:
    """The bits of a signed integer that holds the column."""
    base = column.dtype.base_type()
    if base in _UNSIGNED_WIDTHS:
        return _UNSIGNED_WIDTHS[base] + 1
    if base in _WIDTHS:
        return _WIDTHS[base]
    largest = column.cast(pl.Float64).abs().fill_nan(None).max()
    return max(64, int(largest).bit_length() + 1) if isinstance(largest, float) else 64
