"""Filter a batch's rows and derive its keys, before any engine sees them."""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.labels import spelling
from crosstally.model.cells import not_numbers_message
from crosstally.model.choosing import Derived, Filter, Period, Ranges
from crosstally.model.column import Batch, Column
from crosstally.model.request import Request
from crosstally.util import dtypes
from crosstally.util.codes import encode
from crosstally.util.parallel import for_each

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


def kept_rows(where: Filter, columns: Sequence[Column]) -> pl.Series:
    """Text from a file with no types is tried in the type that it plainly has, and then as text."""
    if (
        len(columns) == 1
        and (dictionary := columns[0].dictionary) is not None
        and len(dictionary) < len(columns[0].values)
    ):
        # Each value is judged once. The last stands for the rows that have none.
        kept = kept_rows(where, [replace(columns[0], values=dictionary.extend_constant(None, 1), dictionary=None)])
        return Column(columns[0].values, kept.head(-1).fill_null(False)).plain().fill_null(bool(kept[-1]))
    errors = []
    choices = [
        _readings(column, names_text=isinstance(where.condition, pl.Expr) or "'" in where.condition)
        for column in columns
    ]
    for readings in itertools.product(*choices):
        try:
            return where.mask([column.decode(column.values) for column in readings])
        except pl.exceptions.PolarsError as error:
            errors.append(error)
    raise where.refusal(errors[0])


def _readings(column: Column, *, names_text: bool) -> list[Column]:
    values = column.values if column.dictionary is None else column.dictionary
    readings = [values.cast(pl.String) if dtypes.is_text(values.dtype) else values]
    if column.text_format:
        text = spelling.trimmed(values)
        typed = (
            None if column.text_format.quoted else spelling.parsed(text, decimal_comma=column.text_format.decimal_comma)
        )
        typed = spelling.times(text) if typed is None else typed
        readings = [text] if typed is None or typed.null_count() == len(typed) else [typed, text]
        if not column.text_format.quoted and spelling.means_missing(text).all():
            # A part with nothing but NA may be North America, if the condition is about text.
            readings.insert(
                int(names_text and (text == "NA").all()), pl.Series(dtype=pl.Null).extend_constant(None, len(text))
            )
    field = "values" if column.dictionary is None else "dictionary"
    return [replace(column, ordered=False, **{field: reading}) for reading in readings]  # type: ignore[arg-type]


def derived(column: Column, key: Derived, name: str) -> Column:
    """The key's values. `name` is what messages call the column."""
    if column.dictionary is not None:
        values = derived(replace(column, values=column.dictionary, dictionary=None), key, name).plain()
        return Column(column.values, values)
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
        times = spelling.times(spelling.trimmed(times), name)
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
    """Cut each day or quarter of an hour once, and look the rows up: 4x on a year of 10M timestamps."""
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
