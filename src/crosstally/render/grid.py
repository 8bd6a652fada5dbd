"""A table as the strings that people read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from crosstally.render.digits import AtLeast, decimals
from crosstally.render.figures import Bars
from crosstally.util import dtypes

MISSING = "(missing)"
# Control characters, line separators, and the marks that reverse the direction of text.
_INVISIBLE = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: repr(chr(code))[1:-1] for code in _INVISIBLE}


@dataclass(frozen=True)
class Grid:
    header: list[str]
    columns: list[pl.Series]
    names: int  # how many leading columns hold names, not figures
    summaries: int = 0  # how many last rows stay last when a page sorts the others
    # On a page: by a column's place, whether each row's change is "better" or "worse" beyond noise.
    tones: Mapping[int, Sequence[str]] = field(default_factory=dict)
    bars: Bars | None = None

    @classmethod
    def of(cls, table: pl.DataFrame, names: int, digits: int) -> Grid:
        """A figure's `_low`, `_high` and `_delta` columns are shown in its own."""
        leading, figures = table.get_columns()[:names], {c.name: c for c in table.get_columns()[names:]}
        shown, places = {}, decimals(figures, digits)

        def written(name: str, sign: str = "") -> pl.Series:
            return number(figures[name], places[name], sign + "z" * isinstance(digits, AtLeast))

        for name in figures:
            if name.rpartition("_")[0] in figures and name.endswith(("_low", "_high", "_delta")):
                continue
            shown[name] = written(name)
            if f"{name}_low" in figures:
                low, high = (written(name + end) for end in ("_low", "_high"))
                shown[name] += (" [" + low + ", " + high + "]").set(low == "", "")
            if f"{name}_delta" in figures:
                change = written(f"{name}_delta", "+")
                shown[name] += (" (" + change + ")").set(change == "", "")
        header = visible(pl.Series([*table.columns[:names], *shown], dtype=pl.String)).to_list()
        return cls(header, [*map(label, leading), *shown.values()], names)

    @classmethod
    def of_scoped(cls, table: pl.DataFrame, names: int, digits: int) -> Grid:
        """For names that end with `scope, label`. An average's name takes the place of its null label."""
        *keys, scope, labels = table.get_columns()[:names]
        shown = label(labels).zip_with(scope == "class", scope + " avg").alias("label")
        return cls.of(pl.DataFrame([*keys, shown, *table.get_columns()[names:]]), names - 1, digits)

    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns, strict=True))


def visible(text: pl.Series) -> pl.Series:
    """Text that cannot move a cursor or break a line."""
    return pl.Series([value and value.translate(_ESCAPES) for value in text.to_list()], dtype=pl.String)


def harmless(lines: str) -> str:
    """Lines that a terminal shows and does not obey."""
    return lines.translate({code: escape for code, escape in _ESCAPES.items() if code != ord("\n")})


def label(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean:
        column = column.cast(pl.String).str.to_titlecase()
    elif not (dtypes.is_text(column.dtype) or dtypes.is_number(column.dtype)):
        column = pl.Series([None if value is None else str(value) for value in column], dtype=pl.String)
    texts = column.cast(pl.String)
    return visible(texts.set(texts.is_null(), MISSING) if texts.has_nulls() else texts)


def number(column: pl.Series, digits: int, flags: str = "") -> pl.Series:
    form = f"{flags.rstrip('z')}d" if column.dtype.is_integer() else f"{flags}.{digits:d}f"
    if column.name == "p_value":
        form = ".2g"
    return pl.Series(["" if value is None else format(value, form) for value in column.to_list()], dtype=pl.String)


def group_titles(keys: Sequence[pl.Series]) -> pl.Series:
    """`region = eu, day = 2024-01-31` for each row of the keys."""
    names = visible(pl.Series([key.name for key in keys]))
    pairs = [f"{name} = " + label(key) for name, key in zip(names, keys, strict=True)]
    return pl.select(pl.concat_str(pairs, separator=", ")).to_series()
