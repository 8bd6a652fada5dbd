"""Filter a batch's rows and derive its keys, before any engine sees them."""

from __future__ import annotations

import datetime
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import polars as pl

from crosstally.engines.filtering import kept_rows, without_unused
from crosstally.errors import CrosstallyError
from crosstally.labels import spelling
from crosstally.model.cells import not_numbers_message
from crosstally.model.choosing import Derived, Period, Ranges
from crosstally.model.column import Batch, Column
from crosstally.model.request import Request
from crosstally.util import dtypes
from crosstally.util.codes import encode
from crosstally.util.parallel import for_each

__all__ = ["derived", "filtered", "kept_rows", "with_keys"]

_EVERY = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_TICKS_A_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
# Since 2012, every zone's offset and every change of it has fallen on a quarter of an hour.
_QUARTER_HOUR, _REGULAR_SINCE = 900, 1_325_376_000
_CHUNK = 1 << 17


def filtered(batch: Batch, request: Request) -> Batch:
    if not request.filter:
        return batch
    roles = request.filter.roles
    kept = kept_rows(request.filter, [batch[role] for role in roles])
    rows = pl.DataFrame({role: column.values for role, column in batch.items() if role not in roles}).filter(kept)
    return {column.name: replace(batch[column.name], values=column) for column in rows}


def with_keys(batch: Batch, request: Request) -> Batch:
    keys = {role: derived(batch[role], key, request.origin_of(role)) for role, key in request.derived.items()}
    return {**batch, **keys}


def derived(column: Column, key: Derived, name: str) -> Column:
    """The key's values. `name` is what messages call the column."""
    if column.dictionary is not None:
        try:
            keys = derived(replace(column, values=column.dictionary, dictionary=None), key, name)
        except CrosstallyError:
            keys = derived(replace(column, values=without_unused(column).entries, dictionary=None), key, name)
        return Column(column.values, keys.plain())
    return _ranges(column, key, name) if isinstance(key, Ranges) else _periods(column, key, name)


def _ranges(column: Column, key: Ranges, name: str) -> Column:
    values, edges = column.values, key.edges
    if column.text_format:
        values = spelling.numbers(values, column.text_format, name, "key")
    if not dtypes.is_number(values.dtype) and values.null_count() < len(values):
        raise CrosstallyError(not_numbers_message(name, dtypes.describe(values.dtype)))
    if not values.dtype.is_integer():
        values = (values if values.dtype.is_float() else dtypes.cast(values, pl.Float64())).fill_nan(None)
        edges = column.in_own_precision(edges, values).tolist()
    reached = reduce(add, ((pl.first() >= edge).cast(pl.UInt8) for edge in edges))
    return Column(values.to_frame().lazy().select(reached).collect(engine="streaming").to_series(), key.names)


def _periods(column: Column, key: Period, name: str) -> Column:
    times = column.values
    if dtypes.is_text(times.dtype) or times.null_count() == len(times):
        times = spelling.times(text := spelling.trimmed(times), name)
        if times.dtype != pl.Date and (is_day := text.str.len_bytes().eq_missing(len("2026-03-01"))).any():
            # A date is the same day in every zone, whatever times stand beside it.
            return Column(_starts(times.dt.date(), key, None).zip_with(is_day, _starts(times, key, None)))
    if not isinstance(times.dtype, pl.Date | pl.Datetime):
        raise CrosstallyError(
            f"A period needs dates or times, but {name!r} holds {dtypes.describe(times.dtype)}. Cast it."
        )
    offset = None if key.time_zone else column.utc_offset
    return _by_table(times, key, offset) or Column(_starts(times, key, offset))


def _starts(times: pl.Series, key: Period, offset: datetime.timedelta | None) -> pl.Series:
    """A date from "day" up. An hour is its start in UTC, so that the repeated hour of a clock change stays two."""
    utc = local = times.cast(pl.Datetime("us"))
    if isinstance(times.dtype, pl.Datetime) and (zone := key.time_zone or times.dtype.time_zone):
        local = utc + offset if offset else utc.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    if key.unit == "hour":
        return utc - (local - local.dt.truncate("1h"))
    return local.dt.date().dt.truncate(_EVERY[key.unit])


def _by_table(times: pl.Series, key: Period, offset: datetime.timedelta | None) -> Column | None:
    """Cut each day or quarter of an hour once, and look the rows up: 2.7x on a year of 10M timestamps."""
    ticks = times.to_physical()
    if ticks.null_count() == len(ticks):
        return None
    a_second = _TICKS_A_SECOND[times.dtype.time_unit] if isinstance(times.dtype, pl.Datetime) else 0
    step, ends = a_second * _QUARTER_HOUR or 1, (ticks.min(), ticks.max())
    first, last = (int(end) // step for end in ends)  # type: ignore[arg-type]
    if 4 * (last - first) > len(ticks) or first * step < _REGULAR_SINCE * a_second:
        return None
    steps = pl.Series(np.arange(first, last + 1) * step).cast(ticks.dtype).cast(times.dtype)
    starts, table = encode(_starts(steps, key, offset).extend_constant(None, 1))
    table = table.astype(np.min_scalar_type(len(starts)))
    codes = np.empty(len(ticks), table.dtype)

    def look_up(start: int) -> None:
        chunk = ticks.slice(start, _CHUNK)
        places = (chunk.fill_null((last + 1) * step) if chunk.has_nulls() else chunk).to_numpy() // step
        places -= first
        table.take(places, out=codes[start : start + _CHUNK], mode="clip")

    for_each(look_up, range(0, len(ticks), _CHUNK))
    return Column(pl.Series(codes), starts.extend_constant(None, 1))
