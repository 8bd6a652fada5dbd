"""The fields of structs and of dicts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, unknown
from crosstally.util import dtypes


def field_of(values: Any, path: Sequence[str], name: str) -> Any:
    """A field of a vector of structs or of dicts. `name` is the whole of what the caller wrote."""
    if path and not isinstance(values, pl.Series):
        import pyarrow as pa

        try:
            values = pl.Series(
                values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
            )
        except (pa.ArrowException, TypeError):
            raise CrosstallyError(
                f"The objects that hold {name!r} differ in their fields' types. Make it a column."
            ) from None
    for field in path:
        values = values.struct.field(field_name(field, values.dtype, name))
    return values


def field_name(field: str, dtype: pl.DataType, name: str) -> str:
    if not isinstance(dtype, pl.Struct):
        raise CrosstallyError(
            f"There is no column {name!r}, and {dtypes.describe(dtype)} have no field {field!r}. Check it."
        )
    if field not in (fields := [known.name for known in dtype.fields]):
        raise unknown("field", field, fields, repr(name))
    return field
