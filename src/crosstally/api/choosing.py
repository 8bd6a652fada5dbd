"""Keys and sources that are made of others."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from crosstally.api.keywords import Values
from crosstally.api.parameters import documented
from crosstally.model.choosing import Period, Ranges, Unit
from crosstally.model.options import distinct_names, plain
from crosstally.sources import source_of
from crosstally.sources.base import Source
from crosstally.sources.joined import Joined

MEANINGS = {
    "column": "A column's name, a vector or a Polars expression.",
    "unit": '"hour", "day", "week" (from Monday), "month", "quarter" or "year". The key is named after it.',
    "time_zone": 'The zone to cut in, such as "Europe/Paris". By default the column\'s own, or else UTC.',
    "edges": "Rising numbers. Each belongs to the range that it starts.",
    "truth": "The source that `y_true` is read from: a frame, files, or a table in a database.",
    "predictions": "The source that predictions and scores are read from.",
    "on": "The columns that identify a row in both. Without them, rows pair by position.",
    "many": "Allow a key to repeat among the predictions.",
}


@documented
def period(column: Values, unit: Unit, time_zone: str | None = None) -> Period:
    """A key for `by`: the start of the period that a time or ISO text falls in.

    It is a date from "day" up. An hour is its start in UTC, so that the repeated hour of a clock change stays two.
    """
    return Period(column, unit, time_zone)


@documented
def bins(column: Values, edges: Iterable[float]) -> Ranges:
    """A key for `by`: the range that a number falls in, such as "<18", "[18, 40)" or ">=40", sorted in that order."""
    return Ranges(column, tuple(map(plain, edges if isinstance(edges, Iterable) else ())))


@documented
def join(truth: Any, predictions: Any, on: str | Iterable[str] | None = None, *, many: bool = False) -> Source:
    """Two sources as one. A row with no partner has a missing label, so `missing` decides what becomes of it.

    Other columns are read from the source that has them. If both do, write "truth.day" or "predictions.day".
    """
    return Joined(source_of(truth), source_of(predictions), distinct_names(on or ()), many)
