"""From a column's profile: whether it is worth slicing by, and where to cut it."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
import polars as pl

from crosstally.model.slicing import MAX_VALUES, Binning, Cut, Profile
from crosstally.util import dtypes
from crosstally.util.codes import may_hold_nan

UNSUPPORTED = "not text, numbers or times"
# Up to this many values, any run of them is a range.
_FEW_VALUES = 12
# Each cut is the roundest value within five points of a decile.
_PERCENTS = np.arange(10, 100, 10)[:, None] + [-5, 5]
_UNITS = ("1y", "1mo", "1d", "1h", "1m", "1s")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index)$)|[a-z]I[dD]$")
_OUTPUT_NAME = re.compile(r"(^|[\W_])(pred(s|icted|ictions?)?|y_?hat|y_?pred|logits?|proba?s?)([\W\d_]|$)", re.I)


def is_supported(dtype: pl.DataType) -> bool:
    return dtypes.is_text(dtype) or dtypes.is_number(dtype) or dtype in (pl.Date, pl.Datetime, pl.Null)


def comparable(values: pl.Series) -> pl.Series:
    """The values as they meet the cuts. In UTC, no hour is ambiguous."""
    if values.dtype.is_decimal() or may_hold_nan(values):
        return values.cast(pl.Float64) if values.dtype.is_decimal() else values.fill_nan(None)
    return values.dt.convert_time_zone("UTC") if getattr(values.dtype, "time_zone", None) else values


def objection(name: str, profile: Profile, truth: Profile) -> str | None:
    """Why a column that nobody named should be left out."""
    values = profile.values["value"]
    if _OUTPUT_NAME.search(name):
        return "named like predictions"
    if dtypes.is_text(values.dtype) and _days(values) is None and profile.distinct > max(20, profile.rows / 2):
        return "ids or free text"
    if values.dtype.is_numeric() and profile.distinct > _FEW_VALUES:
        if _is_whole(values):
            is_id = profile.distinct > MAX_VALUES and (profile.distinct == profile.rows or _ID_NAME.search(name))
            if is_id:
                return "ids"
        elif values[0] >= 0 and values[-1] <= 1:
            return "scores, from 0 to 1"
    # Any flag has the values of a truth of 0 and 1.
    is_telling = truth.distinct > (1 if dtypes.is_text(values.dtype) else 2) and truth.distinct == profile.distinct
    return "the classes" if is_telling and set(values) == set(truth.values["value"]) else None


def binning(role: str, profile: Profile) -> Binning:
    values = profile.values["value"]
    if values.dtype == pl.Boolean:
        return Binning(role, "flag", [False, True])
    if values.dtype.is_numeric() or values.dtype.is_temporal():
        return _ranges(role, profile, values)
    if (days := _days(values)) is not None and profile.distinct > _FEW_VALUES:
        # ISO text sorts as its days do.
        cuts = sorted({Cut(cut.at.isoformat()) for cut in _quantile_cuts(profile, days)})
        return Binning(role, "text", cuts=tuple(cuts), joints=frozenset(cuts))
    commonest = profile.values.sort("n", descending=True, maintain_order=True).head(MAX_VALUES)
    return Binning(role, "text", commonest["value"].to_list())


def _ranges(role: str, profile: Profile, values: pl.Series) -> Binning:
    """Few values get a bin each, between two cuts. So do whole numbers, which may be codes."""
    is_number, is_few = values.dtype.is_numeric(), profile.distinct <= _FEW_VALUES
    each = is_few or (is_number and profile.distinct <= MAX_VALUES and _is_whole(values))
    own = {Cut(value, strict) for value in (values if each else ()) for strict in (False, True)}
    joints = {cut for cut in own if not cut.strict} if is_few else _quantile_cuts(profile, values)
    cuts = sorted(cut for cut in own | joints if not is_number or math.isfinite(cut.at))
    return Binning(role, "number" if is_number else "time", cuts=tuple(cuts), joints=frozenset(joints))


def _quantile_cuts(profile: Profile, values: pl.Series) -> set[Cut]:
    """A value that fills a whole window, as 0 often does, gets a bin to itself."""
    places = (profile.values["upto"].to_numpy() * 100.0).searchsorted(_PERCENTS * float(profile.rows))
    places = places.clip(max=len(values) - 1)  # a database counts NaN among the rows
    lows, highs = values[places[:, 0]], values[places[:, 1]]
    if values.dtype.is_temporal():
        starts = zip(
            *(highs.dt.truncate(unit) for unit in _UNITS[: 3 if values.dtype == pl.Date else None]), strict=True
        )
        rounded = [next((at for at in own if at > low), own[-1]) for low, own in zip(lows, starts, strict=True)]
    else:
        rounded = list(map(_roundest, lows, highs))
    ties = lows.filter(lows == highs)
    return {*map(Cut, rounded), *(Cut(value, True) for value in ties)}


def _roundest(low: float, high: float) -> Any:
    """The number with the fewest digits, above `low` and up to `high`."""
    if not 0 < high - low < math.inf:
        return high
    if low < 0 <= high:
        return 0
    widest = math.ceil(math.log10(high - low))
    steps = ((size, power) for power in range(widest, widest - 3, -1) for size in (10, 5))
    found = (float(f"{int(high // (size * 10.0**power)) * size}e{power}") for size, power in steps)
    at = next((at for at in found if low < at <= high), high)
    return math.ceil(at) if isinstance(high, int) else at


def _is_whole(values: pl.Series) -> bool:
    return dtypes.fractions(values).is_empty()


def _days(values: pl.Series) -> pl.Series | None:
    """The days of text that is all ISO dates or times."""
    if values.dtype != pl.String or values.is_empty() or not re.match(r"\d{4}-\d\d-\d\d", values[0]):
        return None
    days = values.str.head(10).str.to_date("%Y-%m-%d", strict=False)
    return None if days.has_nulls() else days
