"""The first scan of a slice search: what each local column holds, judged by an even, seeded sample of all rows.

The sample only chooses the cuts. Every row is counted afterwards.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from crosstally.derive.binning import comparable
from crosstally.engines.choosing import filtered
from crosstally.engines.numbers import with_numbers
from crosstally.engines.shapes import is_nested
from crosstally.labels import spelling
from crosstally.model import refusals
from crosstally.model.cells import concat
from crosstally.model.column import Part, PartSets, TextFormat
from crosstally.model.request import Request
from crosstally.model.slicing import Profile
from crosstally.util import dtypes
from crosstally.util.parallel import for_each

SAMPLE_ROWS = 10_000


def profiles(part_sets: PartSets, request: Request) -> dict[str, Profile]:
    """By role, for the keys and the truth."""
    roles = [*request.groups, "actual"]
    samples = [_sample(parts, request, roles) for parts in part_sets]
    rows = _lowest(concat(samples, request.names)).filter(pl.col("n") > 0)
    return {role: profile(rows[role], rows["n"]) for role in roles}


def _sample(parts: Iterable[Part], request: Request, roles: Sequence[str]) -> pl.DataFrame:
    """Each row draws a lot, and the lowest are kept, so the order in which batches arrive does not matter."""
    frames: list[pl.DataFrame] = []
    formats: dict[str, TextFormat] = {}
    lock = threading.Lock()

    def add(part: Part) -> None:
        for read in part:
            batch = with_numbers(filtered(read, request), request)
            if any(is_nested(batch[role]) for role in ("actual", "predicted")):
                raise refusals.slices_of_sets()
            random = np.random.default_rng(rows := len(batch["actual"].values))
            places = random.choice(rows, min(rows, SAMPLE_ROWS), replace=False)
            columns = {role: batch[role].decode(batch[role].values[places]) for role in roles}
            frame = pl.DataFrame(
                {role: c.cast(pl.String) if dtypes.is_text(c.dtype) else c for role, c in columns.items()}
                | {"n": batch["counts"].values[places] if "counts" in batch else np.ones(len(places), np.int64)}
                | {"lot": random.exponential(size=len(places)).cumsum() / max(rows, 1)}
            )
            with lock:
                formats.update({r: c.text_format | formats.get(r) for r in roles if (c := batch[r]).text_format})
                frames.append(frame)
                if len(frames) > 16:
                    frames[:] = [_lowest(concat(frames, request.names))]

    for_each(add, parts)
    rows = _lowest(concat(frames, request.names))
    return (
        rows.with_columns(_typed(rows[role], style).alias(role) for role, style in formats.items()) if formats else rows
    )


def _lowest(rows: pl.DataFrame) -> pl.DataFrame:
    lots = rows["lot"].to_numpy()
    return rows if len(lots) <= SAMPLE_ROWS else rows.filter(lots <= np.partition(lots, SAMPLE_ROWS)[SAMPLE_ROWS])


def _typed(column: pl.Series, style: TextFormat) -> pl.Series:
    """The type that all of the sample plainly has."""
    text = spelling.trimmed(column)
    if text.null_count() == len(text) or text.str.contains(spelling.LONG_INTEGER).any():
        return text
    typed = None if style.quoted else spelling.parsed(text, decimal_comma=style.decimal_comma)
    typed = spelling.times(text) if typed is None else typed
    return text if typed is None else typed


def profile(column: pl.Series, counts: pl.Series) -> Profile:
    rows = pl.DataFrame({"value": comparable(column), "n": counts})
    summed = rows.lazy().drop_nulls().group_by("value").sum().sort("value").with_columns(upto=pl.col("n").cum_sum())
    values = summed.collect(engine="in-memory")
    return Profile(values, values.height, int(values["n"].sum()))
