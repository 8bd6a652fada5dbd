"""Any vector of the caller's as a `Column`, without a copy where its memory allows."""

from __future__ import annotations

import datetime
import decimal
import itertools
import math
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import polars as pl

from crosstally.engines.coded.sparse import recoded
from crosstally.errors import CrosstallyError
from crosstally.model.column import Column
from crosstally.sources.foreign import is_instance
from crosstally.sources.matrices import is_bfloat16, is_frame, split_columns, to_numpy
from crosstally.util import dtypes
from crosstally.util.codes import Array


def to_column(values: Any, name: str) -> Column:
    """`name` is what messages call the vector."""
    try:
        return _from_any(values, name)
    except UnicodeEncodeError as error:
        raise CrosstallyError(f"{name} holds {error.object!r}, which is not valid Unicode. Decode it again.") from None
    except OverflowError:
        raise CrosstallyError(f"{name} holds an integer of more than 128 bits. Convert its values to text.") from None


def _from_any(values: Any, name: str) -> Column:
    if isinstance(values, Column):
        return values
    if isinstance(values, pl.Series):
        return _from_polars(values, name)
    if isinstance(values, np.ndarray) and values.dtype.kind != "V":
        return _from_numpy(values, name)
    if isinstance(values, list | tuple):
        return replace(_from_objects(values, name), literal=not (values and isinstance(values[0], Set)))
    if is_instance(values, "pandas", "Series", "Index", "Categorical"):
        return _from_pandas(values, name)
    if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(values, name)
    if is_instance(values, "ibis", "Expr"):  # two fetches need not give their rows in one order
        raise CrosstallyError(f"{name} is an Ibis expression. Pass the Ibis table first, and then its columns' names.")
    if is_frame(values):
        return _from_frame(values, name)
    if is_instance(values, "scipy.sparse", "sparray", "spmatrix"):
        return _from_sparse(values, name)
    if hasattr(values, "__arrow_array__"):
        return from_arrow(values.__arrow_array__(), name)
    if hasattr(values, "__array__"):
        return replace(_from_numpy(to_numpy(values), name), bfloat16=is_bfloat16(values))
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | Set | pl.LazyFrame):
        return _from_objects(list(values), name)
    raise CrosstallyError(
        f"{name} must be a sequence of values in row order, such as a list, an array or a Series, not "
        f"{type(values).__name__}. To name columns, pass the table first."
    )


def from_arrow(values: Any, name: str, *, keep_order: bool = True) -> Column:
    import pyarrow as pa

    is_dictionary = pa.types.is_dictionary(values.type)
    if isinstance(values, pa.ChunkedArray) and (is_dictionary or values.num_chunks == 1):
        values = values.chunk(0) if values.num_chunks == 1 else _with_one_dictionary(values)
    if is_dictionary:
        dictionary = from_arrow(values.dictionary, name).plain()
        return Column(pl.Series(values.indices), dictionary, keep_order and values.type.ordered)
    if pa.types.is_interval(values.type) or pa.types.is_decimal256(values.type):
        raise CrosstallyError(f"{name} holds {values.type} values, which are not supported. Cast them to text.")
    if pa.types.is_timestamp(values.type) and (values.type.tz or "").startswith(("+", "-")):
        in_utc = from_arrow(values.cast(pa.timestamp(values.type.unit, "UTC")), name)
        return replace(in_utc, utc_offset=datetime.datetime.strptime(values.type.tz, "%z").utcoffset())
    if isinstance(values.type, pa.BaseExtensionType):
        return _from_objects([None if value is None else str(value) for value in values.to_pylist()], name)
    # A Series made from chunks would copy them into one.
    series = pl.from_arrow(values, rechunk=False) if isinstance(values, pa.ChunkedArray) else pl.Series(values)
    assert isinstance(series, pl.Series)
    return _from_polars(series, name)


def _with_one_dictionary(chunks: Any) -> Any:
    """Arrow joins dictionaries only if none holds a null, and if their codes' type has room for them all."""
    import pyarrow as pa

    roomy = pa.dictionary(pa.int32(), chunks.type.value_type, chunks.type.ordered)
    recoded_chunks = (
        c.dictionary_decode().dictionary_encode() if c.dictionary.null_count else c for c in chunks.chunks
    )
    return pa.chunked_array([c if c.type == roomy else c.cast(roomy) for c in recoded_chunks], roomy).combine_chunks()


def _from_polars(values: pl.Series, name: str) -> Column:
    if isinstance(values.dtype, pl.Extension) and values.dtype.ext_storage() == pl.String:
        return Column(values.ext.storage())
    if values.dtype == pl.Object:
        return _from_objects(values.to_list(), name)
    if isinstance(values.dtype, pl.Array):
        return _from_polars(values.arr.first(), name) if values.dtype.shape == (1,) else Column(values)
    if isinstance(values.dtype, pl.List):
        return Column(values)
    if values.dtype.is_nested():
        raise CrosstallyError(f"{name} holds {values.dtype} values. Name one field of it, as in 'column.field'.")
    return Column(values)


def _from_numpy(values: Array, name: str) -> Column:
    if not values.ndim:
        raise CrosstallyError(f"{name} must hold a value for each row, but it is one value. Pass a list or an array.")
    if values.ndim > 1:
        flat = values.reshape(-1) if np.ma.isMaskedArray(values) else np.asarray(values).reshape(-1)
        if values.shape[1:] == (1,):
            return _from_numpy(flat, name)
        if not math.prod(values.shape[1:]):
            raise CrosstallyError(f"{name} has the shape {values.shape}, so its rows hold nothing. Check it.")
        # Booleans would be packed into bits, and unpacked again to be summed.
        elements = _from_numpy(flat.view(np.uint8) if flat.dtype == np.bool_ else flat, name).plain()
        return Column(
            elements.reshape(values.shape)
            if len(values)
            else pl.Series(dtype=pl.Array(elements.dtype, values.shape[1:]))
        )
    if np.ma.isMaskedArray(values):
        unmasked = _from_numpy(np.ma.getdata(values), name).plain()
        return Column(unmasked.set(pl.Series(np.ma.getmaskarray(values)), None))
    kind = values.dtype.kind
    # Labels are usually a few objects many times over, so their addresses can stand for them.
    if kind == "O" and (shared := recoded(pl.Series(np.frombuffer(np.ascontiguousarray(values), np.uintp)))):
        codes, examples = shared
        return Column(pl.Series(codes), _from_objects(values[examples], name).plain())
    if kind == "O" and len(values) and type(values[0]) is str:
        with suppress(TypeError):  # the quickest way, for nothing but text and None
            return Column(pl.Series(values, dtype=pl.String))
    if kind in "biufMm":
        native = values.dtype.newbyteorder("=") if values.itemsize <= 8 else np.float64
        if kind in "Mm" and np.datetime_data(values.dtype)[0] not in ("D", "ms", "us", "ns"):
            native = np.dtype(f"{kind}8[us]")
        return Column(pl.Series(values.astype(native, copy=False)))
    return _from_objects(values.astype(object) if kind == "T" else values, name)


def _from_pandas(values: Any, name: str) -> Column:
    if isinstance(values.dtype, np.dtype):
        return _from_numpy(values.to_numpy(), name)
    array = getattr(values, "array", values)
    if values.dtype.name == "category":
        dictionary = _from_pandas(array.categories, name).plain()
        return Column(pl.Series(array.codes), dictionary, bool(array.ordered))
    if is_instance(array, "pandas.arrays", "IntegerArray", "BooleanArray") and not array.isna().any():
        return _from_numpy(array.to_numpy(array.dtype.numpy_dtype), name)
    if values.dtype.name.startswith(("interval", "period")):
        return to_column(values.astype(str).where(values.notna()), name)
    return to_column(array, name) if hasattr(array, "__arrow_array__") else _from_objects(values, name)


def _from_objects(values: Any, name: str) -> Column:
    if isinstance(values, list | tuple) and values and type(values[0]) in (int, str, bool):
        with suppress(TypeError, OverflowError):  # the quickest way, for values of one plain type
            return Column(dtypes.narrowed(pl.Series(values)))
    import pyarrow as pa

    try:
        # from_pandas reads NaN, NaT and pandas.NA as null, among text too.
        return from_arrow(pa.array(values, from_pandas=True), name)
    except (pa.ArrowException, OverflowError, TypeError):
        return _from_mixed([value.tolist() if hasattr(value, "tolist") else value for value in values], name)


def _from_mixed(values: list[Any], name: str) -> Column:
    """Values that Arrow puts in no one type: True beside 2, 2**63, scalar tensors, or a real mistake."""
    values = [None if is_instance(value, "pandas.api.typing", "NAType") else value for value in values]
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
    examples = {_family(value): value for value in reversed(values) if value is not None}
    if len(examples) > 1:
        found = " and ".join(f"{type(value).__name__} ({value!r})" for value in examples.values())
        raise CrosstallyError(f"{name} mixes {found}. Give it one type: all text, or all numbers.")
    if Number not in examples:
        return _from_polars(_supported(values, name), name)
    present = [value for value in values if value is not None]
    if all(math.isfinite(value) and value == int(value) for value in present):
        whole = [None if value is None else int(value) for value in values]
        return Column(dtypes.narrowed(pl.Series(whole, dtype=pl.Int128)))
    return Column(pl.Series([None if value is None else float(value) for value in values], dtype=pl.Float64))


def _family(value: object) -> type:
    return Number if isinstance(value, int | float | decimal.Decimal) else type(value)


def _supported(values: list[Any], name: str) -> pl.Series:
    example = next(value for value in values if value is not None)
    if not isinstance(example, str | bytes | list):
        raise CrosstallyError(f"{name} holds {type(example).__name__} objects. Convert them to text or numbers.")
    return pl.Series(values, strict=False)


def _from_frame(frame: Any, name: str) -> Column:
    """Several columns are a matrix, whose classes are their names."""
    columns, _ = split_columns(frame)
    if len(columns) == 1:
        return to_column(columns[0], name)
    vectors = dtypes.unify(
        [to_column(column, name).plain() for column in columns],
        [f"One column of {name}", *["another"] * len(columns[1:])],
    )
    matrix = pl.DataFrame(dict(zip(map(str, itertools.count()), vectors, strict=False))).select(pl.concat_arr(pl.all()))
    return Column(matrix.to_series(), classes=to_column(list(frame.columns), f"The header of {name}").plain())


def _from_sparse(matrix: Any, name: str) -> Column:
    """Each row as a list of the columns that hold a 1."""
    import pyarrow as pa

    rows = matrix.tocsr()
    if not (rows.has_canonical_format and rows.data.all()):
        (rows := rows.copy()).sum_duplicates()
        rows.eliminate_zeros()
    if rows.ndim != 2 or not (rows.data == 1).all():
        raise CrosstallyError(f"{name} is sparse, so it must be a matrix of 0 and 1. For scores, pass ({name} >= 0.5).")
    lists = pa.LargeListArray.from_arrays(rows.indptr.astype(np.int64), rows.indices)
    return Column(pl.Series(lists), classes=pl.Series(np.arange(rows.shape[1])))
