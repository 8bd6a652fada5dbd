"""Values as dense codes 0, 1, 2, ... in sorted order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crosstally.util import dtypes

Array: TypeAlias = NDArray[Any]

NATIVE_INTEGERS = frozenset({pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32})
# Up to this many values, Python is done before the Polars queries that sort them have started: 1.5x on 100 rows.
_FEW_VALUES = 1000


def factorize(keys: Array, size: int) -> tuple[Array, Array]:
    """The distinct `keys`, which lie in `range(size)`, and each key's place among them."""
    if size > 8 * len(keys) + 4096:
        return np.unique(keys, return_inverse=True)
    seen = np.zeros(size, np.bool_)
    seen[keys] = True
    distinct = seen.nonzero()[0]
    if len(distinct) == size:
        return distinct, keys
    places = np.empty(size, np.intp)
    places[distinct] = np.arange(len(distinct))
    return distinct, places.take(keys)


def encode(column: pl.Series) -> tuple[pl.Series, Array]:
    """The sorted distinct values, and each row's place among them. Null takes the place after the last."""
    dtype = column.dtype
    if type(dtype) in NATIVE_INTEGERS and not column.has_nulls() and len(column):
        values = column.to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low < 2**62:
            offsets = np.subtract(values, low, dtype=np.int64) if low else values.astype(np.int64, copy=False)
            # Both ends occur, so a range of two needs no search.
            distinct, places = (np.arange(2), offsets) if high - low == 1 else factorize(offsets, high - low + 1)
            return pl.Series(column.name, (distinct + low).astype(values.dtype)), places
    if isinstance(dtype, pl.Null) or column.is_empty():
        return column.clear(), np.zeros(len(column), np.intp)
    if (
        len(column) <= _FEW_VALUES
        and isinstance(dtype, pl.String | pl.Boolean | pl.Float64)
        and not may_hold_nan(column)
    ):
        return _encode_few(column)
    ordered = column.unique().sort(nulls_last=True).drop_nulls()
    if dtype in (pl.String, pl.Categorical):
        found = column.cast(pl.Enum(ordered.cast(pl.String))).to_physical()
    else:
        found = ordered.search_sorted(column)
    found = found.cast(pl.Int64)
    return ordered, (found.set(column.is_null(), len(ordered)) if column.has_nulls() else found).to_numpy()


def may_hold_nan(column: pl.Series) -> bool:
    """A sum is far cheaper than a search, and only opposite infinities give it a false alarm."""
    return column.dtype.is_float() and math.isnan(column.sum())


def _encode_few(column: pl.Series) -> tuple[pl.Series, Array]:
    values = column.to_list()
    ordered = sorted(set(values) - {None})
    places = dict(zip([*ordered, None], itertools.count()))
    return pl.Series(column.name, ordered, column.dtype), np.fromiter(map(places.get, values), np.intp, len(values))


def take(values: pl.Series, places: Array) -> pl.Series:
    """The inverse of `encode`."""
    if len(places) and places.max() == len(values):
        values = values.clone().append(pl.Series([None]).cast(values.dtype))
    return values[places.astype(np.uint32)]


def encode_rows(columns: Sequence[pl.Series], height: int) -> tuple[list[pl.Series], Array]:
    """The sorted distinct combinations of `columns`, nulls last, and each row's place among them."""
    distinct: list[pl.Series] = []
    places = np.zeros(0 if columns else height, np.intp)
    for column in columns:
        values, codes = encode(column)
        radix = len(values) + column.has_nulls()
        if distinct:
            keys, places = factorize(places * radix + codes, len(distinct[0]) * radix)
        else:
            keys, places = np.arange(radix), codes
        earlier, own = np.divmod(keys, max(radix, 1))
        distinct = [*(take(kept, earlier) for kept in distinct), take(values, own)]
    return distinct, places


def matches(rows: pl.DataFrame, others: pl.DataFrame, names: Sequence[str]) -> Array:
    """For each row, the place of an equal one among `others`, or else the place after their last. Null equals null."""
    triples = zip(rows, others, names, strict=True)
    columns = [pl.concat(dtypes.unify([ours, theirs], [repr(name), "the other's"])) for ours, theirs, name in triples]
    _, places = encode_rows(columns, rows.height + others.height)
    found = np.full(len(places), others.height)
    found[places[rows.height :]] = np.arange(others.height)
    return np.asarray(found[places[: rows.height]])


def sums(places: Array, amounts: Array, size: int) -> Array:
    """The amounts added up by place. Unlike `np.bincount`'s, they are floats even when there are none."""
    return np.bincount(places, amounts, size).astype(np.float64, copy=False)


def running_sums(values: Array, group: Array) -> Array:
    """For each place, the sum of `values` over its group up to and including it. `group` is sorted."""
    if not len(group) or group[0] == group[-1]:
        return values.cumsum()
    # One running sum over all groups would lose a light group's digits after a heavy one.
    frame = pl.DataFrame({"value": values, "group": group})
    return frame.select(pl.col("value").cum_sum().over("group")).to_series().to_numpy()


def quotient(numerator: Array, denominator: Array, otherwise: float) -> Array:
    """`otherwise` where the denominator is zero."""
    is_zero = denominator == 0
    if not np.count_nonzero(is_zero):
        return np.asarray(numerator / denominator)
    return np.where(is_zero, otherwise, numerator / (denominator + is_zero))
