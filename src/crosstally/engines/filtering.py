"""Which rows a condition keeps. Text from a file with no types is read as the condition and that row's text say."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.labels import spelling
from crosstally.model.choosing import Filter
from crosstally.model.column import Column, TextFormat
from crosstally.util import dtypes

_KINDS = ("missing", "flag", "number", "time", "text")


def kept_rows(where: Filter, columns: Sequence[Column]) -> pl.Series:
    try:
        return _kept(where, columns)
    except CrosstallyError:
        return _kept(where, [without_unused(column) for column in columns])


def without_unused(column: Column) -> Column:
    """Nulls in place of the dictionary's entries that no row has. It takes a pass, so it waits until one is refused."""
    if column.dictionary is None:
        return column
    used = pl.int_range(len(column.dictionary), eager=True).is_in(column.values.unique().cast(pl.Int64).implode())
    return replace(column, dictionary=column.dictionary.zip_with(used, column.dictionary.clear(len(used))))


def _rows(column: Column, values: pl.Series) -> pl.Series:
    """What was worked out for each entry, for each row."""
    return values if column.dictionary is None else Column(column.values, values).plain()


def _kept(where: Filter, columns: Sequence[Column]) -> pl.Series:
    if len(columns) == 1 and len(values := (only := columns[0]).entries) < len(only.values):
        # Each value is judged once. The last stands for the rows that have none.
        kept = _kept(where, [replace(only, values=values.extend_constant(None, 1), dictionary=None)])
        return _rows(only, kept.head(-1).fill_null(False)).fill_null(bool(kept[-1]))
    uses = where.uses(tuple(None if column.text_format else column.entries.dtype for column in columns))
    decided = [next((use for use in ("text", "time", "number") if use in own), None) for own in uses]
    own_kinds = {
        place: _kinds(column, column.text_format, where.columns[place], is_cast="cast" in uses[place])
        for place, column in enumerate(columns)
        if column.text_format and not decided[place]
    }
    if not own_kinds:
        return _mask(where, columns, decided, ())
    # Where the condition leaves types open, the rows whose texts are of the same kinds are judged together.
    groups = pl.DataFrame({str(place): kinds for place, kinds in own_kinds.items()}).with_row_index()
    mask = np.zeros(groups.height, np.bool_)
    for found, rows in groups.partition_by(groups.columns[1:], as_dict=True).items():
        kinds = dict(enumerate(decided)) | {place: _KINDS[kind] for place, kind in zip(own_kinds, found, strict=True)}
        group = [replace(column, values=column.values[rows["index"]]) for column in columns]
        group = [without_unused(column) if place in own_kinds else column for place, column in enumerate(group)]
        mask[rows["index"].to_numpy()] = _mask(where, group, list(kinds.values()), own_kinds).fill_null(False)
    return pl.Series(mask)


def _kinds(column: Column, style: TextFormat, name: str, *, is_cast: bool) -> pl.Series:
    """Each row's place in _KINDS."""
    text = spelling.trimmed(column.entries)
    lower, is_bare = text.str.to_lowercase(), not style.quoted
    tests = [
        text.is_null() | (spelling.means_missing(text) & (is_bare and not style.dates)),  # a folder has its own null
        lower.is_in(["true", "false"]) & is_bare,
        (lower.str.replace(",", ".") if style.decimal_comma else lower).str.contains(spelling.PLAIN) & is_bare,
        spelling.instants(text).is_not_null(),
    ]
    kinds = pl.select(pl.coalesce(*(pl.when(test).then(n) for n, test in enumerate(tests)), len(tests))).to_series()
    words, gaps = text.filter(kinds == len(tests)), text.filter(kinds == 0)
    if not is_cast and (gaps == "NA").any() and words.cast(pl.Float64, strict=False).has_nulls():
        raise CrosstallyError(
            f"{name!r} holds NA among words, where it may be a missing value or a name. Say which in the condition: "
            f"compare it with 'NA', or write CAST({name} AS TEXT), in which only an empty field is null."
        )
    return _rows(column, kinds.cast(pl.UInt8)).fill_null(0)


def _mask(where: Filter, columns: Sequence[Column], kinds: Sequence[str | None], or_text: Collection[int]) -> pl.Series:
    """By the first types that the condition accepts. A number may meet a word, so `or_text` may stay text."""
    choices = [
        _readings(column, kind, name)
        + (_readings(column, "text", name) if place in or_text and kind != "missing" else [])
        for place, (column, kind, name) in enumerate(zip(columns, kinds, where.columns, strict=True))
    ]
    errors = []
    for readings in itertools.product(*choices):
        try:
            return where.mask(list(map(_rows, columns, readings)))
        except pl.exceptions.PolarsError as error:
            errors.append(error)
    raise where.refusal(errors[0])


def _readings(column: Column, kind: str | None, name: str) -> list[pl.Series]:
    """The same values in each type that a condition may ask for."""
    values = column.entries
    if not column.text_format:
        return [values.cast(pl.String) if dtypes.is_text(values.dtype) else values]
    text = spelling.trimmed(values)
    try:
        if kind == "missing":
            return [text.clear(len(text)).cast(dtype) for dtype in (pl.Null, pl.Float64, pl.String)]
        if kind == "time":
            times = spelling.times(text, name)
            naive = times.cast(pl.Datetime("us")).dt.replace_time_zone(None)
            return [naive.dt.replace_time_zone("UTC"), naive, times]
        if kind in ("number", "flag"):
            numbers = spelling.exact_numbers(text, column.text_format, name)
            flags = [numbers == 1] if ((numbers == 0) | (numbers == 1)).all() else []
            return [*flags * (kind == "flag"), numbers, numbers.cast(pl.Float64), *flags]
    except CrosstallyError as error:
        way_out = f"CAST({name} AS TEXT)" if kind == "time" else f"TRY_CAST({name} AS DOUBLE), in which a word is null"
        raise CrosstallyError(f"{error} Or, in the condition, write {way_out}.") from None
    return [text]
