"""Weights, counts and scores, in the types that arithmetic needs and checked once for every local engine."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.engines.shapes import is_nested
from crosstally.errors import CrosstallyError, plural
from crosstally.labels import spelling
from crosstally.model.cells import invalid_measures_message, not_numbers_message
from crosstally.model.column import Batch, Column
from crosstally.model.request import Request
from crosstally.util import dtypes, limits
from crosstally.util.parallel import for_each

_CHUNK = 1 << 20
_INFINITY = np.float64(np.inf).view(np.uint64)


def with_numbers(batch: Batch, request: Request) -> Batch:
    """Weights become Float64 and counts Int64. A score keeps its precision."""
    if not request.numbers:
        return batch
    numbers = {role: _numbers(batch[role], role, request) for role in request.numbers if not is_nested(batch[role])}
    faults = [_faults(numbers[role], whole=role == "counts") for role in numbers if role not in request.scores]
    if faults := [fault for fault in faults if fault is not None and fault.any()]:
        rows = int(pl.select(pl.any_horizontal(faults).sum()).item())
        raise CrosstallyError(invalid_measures_message(request.names, f"at least {plural(rows, 'row')}"))
    if "counts" in numbers:
        limits.check_rows(int(numbers["counts"].cast(pl.Int128).sum()))
        numbers["counts"] = numbers["counts"].cast(pl.Int64)
    return {**batch, **{r: replace(batch[r], values=v, dictionary=None, text_format=None) for r, v in numbers.items()}}


def _numbers(column: Column, role: str, request: Request) -> pl.Series:
    values = column.plain()
    if column.text_format:
        return spelling.numbers(values, column.text_format, request.names[role], role)
    if not dtypes.is_number(values.dtype) and values.null_count() < len(values):
        raise CrosstallyError(not_numbers_message(request.names[role], dtypes.describe(values.dtype)))
    is_ready = values.dtype.is_integer() if role == "counts" else role in request.scores and values.dtype.is_float()
    return values if is_ready else dtypes.cast(values, pl.Float64())


def _highest_bits(values: pl.Series) -> int:
    found = [0]
    parts = (values.slice(start, _CHUNK).get_chunks() for start in range(0, len(values), _CHUNK))
    for_each(lambda part: found.extend(c.to_numpy().view(np.uint64).max(initial=0) for c in part), parts)
    return max(found)


def _faults(values: pl.Series, *, whole: bool) -> pl.Series | None:
    """The rows that cannot be used, if there may be any."""
    if values.dtype.is_integer():
        return (values < 0).fill_null(True)
    # Read as integers, NaN and negative floats are above infinity, so one pass clears a column of weights.
    if not whole and _highest_bits(values) < _INFINITY:
        return None
    usable = (values >= 0) & values.is_finite()
    return ~(usable & (values == values.floor()) & (values < 2.0**126) if whole else usable).fill_null(False)
