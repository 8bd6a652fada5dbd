"""A finished Polars table in the caller's kind."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.render.grid import MISSING
from crosstally.util import dtypes
from crosstally.util.codes import Array

if TYPE_CHECKING:
    import pandas as pd


def deferred(compute: Callable[[], pl.DataFrame], sample: Callable[[], pl.DataFrame]) -> pl.LazyFrame:
    """A LazyFrame that calls `compute` when it is collected. `sample` has its schema, and reads no rows."""
    try:
        schema = sample().schema
    except CrosstallyError as error:
        # The types alone are at fault. Like any other label error, this one is raised by collect().
        def fail(refusal: CrosstallyError = error) -> pl.DataFrame:
            raise refusal

        return pl.LazyFrame().map_batches(lambda _: fail(), schema={})
    return pl.defer(lambda: pl.DataFrame([_as_promised(c, schema[c.name]) for c in compute()]), schema=schema)


def _as_promised(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Labels of two types meet in one that depends on their values, which the schema could not know."""
    if column.dtype == dtype or column.null_count() == len(column):
        return dtypes.cast(column, dtype)
    promised = column.cast(dtype, strict=False)
    if not promised.cast(column.dtype).equals(column):
        raise CrosstallyError(f"The values of {column.name!r} do not fit {dtype}. Cast both label columns to one type.")
    return promised


def to_pandas(frame: pl.DataFrame) -> pd.DataFrame:
    return _pandas_frame(frame.get_columns(), None)


def _pandas_frame(columns: Collection[pl.Series], index: pd.Index[Any] | None) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame({column.name: pandas_values(column) for column in columns}, index, copy=False)


def indexed_by_label(report: pl.DataFrame) -> pd.DataFrame:
    """An ungrouped report as scikit-learn lays it out, with the averages named in the index."""
    import pandas as pd

    columns = {column.name: column for column in report.get_columns()}
    label, scope = columns.pop("label"), columns.pop("scope", None)
    if scope is None:
        index = pandas_index(label, "label")
    else:
        averages = (scope.filter(scope != "class") + " avg").to_list()
        index = pd.Index(label.drop_nulls().to_list() + averages, name="label")
    return _pandas_frame(columns.values(), index)


def pandas_index(labels: pl.Series, name: str) -> pd.Index[Any]:
    import pandas as pd

    values = pandas_values(labels.cast(pl.String) if dtypes.is_text(labels.dtype) else labels)
    index: pd.Index[Any] = pd.Index(values, name=name)
    return index


def pandas_values(column: pl.Series) -> Any:
    """Integers and booleans beside a null stay what they are, where NumPy would make them floats."""
    import pandas as pd

    column = dtypes.narrowed(column)
    dtype = column.dtype
    if dtype == pl.Int128:
        return pd.array(column.to_list(), dtype=object)
    if dtype.is_float() or (dtypes.is_number(dtype) and not column.has_nulls()):
        return column.to_numpy(writable=True)
    if dtype.is_integer() or dtype == pl.Boolean:
        return pd.api.types.pandas_dtype("boolean" if dtype == pl.Boolean else str(dtype)).__from_arrow__(  # type: ignore[union-attr]
            column.to_arrow()
        )
    return column.to_pandas(date_as_object=True).array


def labelled_matrix(values: Array, labels: pl.Series) -> pd.DataFrame:
    import pandas as pd

    across = pandas_index(labels, "predicted")
    if values.shape[1] > len(labels):
        across = pd.Index([*across, MISSING], name="predicted")
    return pd.DataFrame(values, pandas_index(labels, "actual"), across, copy=False)
