"""A figure over time, placed on axes that run from 0 to 1."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from crosstally.render.document import PAGE_ROWS, Section
from crosstally.render.grid import Grid, label
from crosstally.util.codes import Array

MAX_LINES = 10
# With more periods than this, their dots would touch.
_MAX_DOTS = 62


@dataclass(frozen=True)
class Track:
    name: str
    dots: list[str]  # what each says under the pointer
    x: Array
    y: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Trend:
    title: str
    tracks: list[Track]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    baseline: float | None

    @classmethod
    def of(cls, title: str, points: pl.DataFrame, digits: int, baseline: float | None = None) -> Trend:
        """`points` are `time, line, value, value_low, value_high` in order of time."""
        names, said = label(points["time"]), Grid.of(points.drop("line"), 1, digits).columns[1]
        points = points.with_columns(pl.col("value_low", "value_high").fill_nan(None).fill_null(pl.col("value")))
        figures = points.select("value", "value_low", "value_high")
        ticks = _round_ticks(np.append(figures.to_numpy(), [] if baseline is None else baseline))

        def height(value: Array) -> Array:
            return np.asarray((value - ticks[0]) / (ticks[-1] - ticks[0]))

        times = points["time"].to_physical().to_numpy().astype(np.float64)
        across = (times - times.min()) / np.ptp(times) if np.ptp(times) else np.full(len(times), 0.5)
        points = points.with_columns(x=across, said=names + ": " + said)
        tracks = [
            Track(
                part["line"][0],
                part["said"].to_list() if part.height <= _MAX_DOTS else [],
                part["x"].to_numpy(),
                *height(part.select(figures.columns).to_numpy().T),
            )
            for part in points.partition_by("line", maintain_order=True)[:MAX_LINES]
        ]
        # A time of day makes a name too long for three to fit.
        spots = (0, 0.5, 1) if points["time"].dtype == pl.Date else (0, 1)
        named = sorted({int(np.abs(across - spot).argmin()) for spot in spots}, key=across.__getitem__)
        named = [n for n in named if across[n] in (0, 1) or 0.4 <= across[n] <= 0.6]
        steps = max(0, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-9))
        return cls(
            title,
            tracks,
            [(across[n], names[n]) for n in named],
            [(place, f"{tick:z.{steps}f}") for place, tick in zip(height(ticks), ticks, strict=True)],
            None if baseline is None else float(height(np.array(baseline))),
        )


def _round_ticks(values: Array) -> Array:
    """A few multiples of 1, 2 or 5 that span the values."""
    low, high = values.min(), values.max()
    low, high = (low, high) if high - low > 1e-9 else (low - 0.01, high)
    unit = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 4.001 >= high - low)
    return np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step


def as_times(key: pl.Series, least: int = 2) -> pl.Series | None:
    """The key, if it holds at least so many dates or times. A text file's dates are text."""
    if key.dtype == pl.String and key.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        key = key.str.to_date("%F", strict=False)
    return key if key.dtype in (pl.Date, pl.Datetime) and key.drop_nulls().n_unique() >= least else None


def trend_section(
    rows: pl.DataFrame,
    key: pl.Series,
    lines: pl.Series | None,
    titles: Mapping[str, str],
    digits: int,
    baseline: Mapping[str, float] | None = None,
) -> list[Section]:
    """A chart for each figure in `titles`, if the key holds times. `key` and `lines` run beside `rows`."""
    if (times := as_times(key)) is None:
        return []
    recent, charts = times.drop_nulls().unique().sort().tail(PAGE_ROWS), []
    for name, title in titles.items():
        ends = {f"value{end}": rows.get_column(name + end, default=None) for end in ("", "_low", "_high")}
        points = pl.DataFrame({"time": times}).with_columns(line=pl.lit("") if lines is None else lines, **ends)
        points = points.cast(dict.fromkeys(ends, pl.Float64)).sort("time", maintain_order=True)
        points = points.filter(pl.col("time").is_in(recent.implode()), pl.col("value").is_finite())
        level = baseline[name] if baseline and math.isfinite(baseline[name]) else None
        charts += [Trend.of(title, points, digits, level)] if points.height else []
    said = {
        "The band is each period's interval.": any(f"{name}_low" in rows.columns for name in titles),
        "The dashed line is the baseline.": baseline,
        f"These are the last {PAGE_ROWS:,} periods.": times.drop_nulls().n_unique() > PAGE_ROWS,
        f"These are the first {MAX_LINES} lines.": lines is not None and lines.n_unique() > MAX_LINES,
        "Rows with no time are not drawn.": times.has_nulls(),
    }
    note = " ".join(sentence for sentence, applies in said.items() if applies)
    return [Section("trends", f"Trend by {label(pl.Series([key.name]))[0]}", charts, note)] if charts else []
