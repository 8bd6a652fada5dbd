"""When two sources' keys are the same key, although one is text or they differ in type."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from crosstally.labels import spelling
from crosstally.model.column import Column
from crosstally.util import dtypes

_WHOLE = r"^(-?(?:0|[1-9][0-9]*))\.0*$"


def of_both(sides: Sequence[Column], name: str) -> pl.Series:
    """The truth's keys and then the predictions', in one type. A file's text is read in the type of its partner."""
    typed = [side.values for side in sides if not side.text_format]
    if not typed:
        keys = _of_two_files(sides)
    elif len(typed) == 2:
        keys = typed
    else:
        keys = [_beside_a_file(side, typed[0].dtype, name) for side in sides]
    zones = [key.dtype.time_zone if isinstance(key.dtype, pl.Datetime) else None for key in keys]
    if zones[0] and zones[1]:
        keys[1] = keys[1].dt.convert_time_zone(zones[0])
    elif len(typed) < 2 and {key.dtype.base_type() for key in keys} == {pl.Date, pl.Datetime}:
        keys = [key.cast(pl.Datetime) if key.dtype == pl.Date else key for key in keys]  # midnight may be left out
    keys = [key.fill_nan(None) if key.dtype.is_float() else key for key in keys]
    return pl.concat(dtypes.unify(keys, [f"In the truth {name!r}", "in the predictions it"]))


def _beside_a_file(side: Column, dtype: pl.DataType, name: str) -> pl.Series:
    """`dtype` is that of the side that has types."""
    if not (dtypes.is_number(dtype) or isinstance(dtype, pl.Date | pl.Datetime)):
        return spelling.trimmed(side.values)
    if not side.text_format:
        return side.values
    if side.values.null_count() == len(side.values):
        return dtypes.cast(side.values, dtype)
    if dtypes.is_number(dtype):
        return spelling.exact_numbers(spelling.trimmed(side.values), side.text_format, name)
    return spelling.times(spelling.trimmed(side.values), name, getattr(dtype, "time_unit", "us"))


def _of_two_files(sides: Sequence[Column]) -> list[pl.Series]:
    """Nothing says that 007 is 7 here, so only plain numbers and times have several spellings."""
    texts = [spelling.trimmed(side.values) for side in sides]
    if not all(side.text_format and side.text_format.quoted for side in sides):
        integers = spelling.parsed(pl.concat(texts))
        if integers is not None and integers.dtype.is_integer():
            return [integers.head(len(texts[0])), integers.slice(len(texts[0]))]
        texts = [_without_gaps(text).str.replace(_WHOLE, "$1") for text in texts]
    times = [spelling.times(text) if text.count() else text for text in texts]
    return texts if times[0] is None or times[1] is None else [times[0], times[1]]


def _without_gaps(text: pl.Series) -> pl.Series:
    """Among words, NA may be Namibia."""
    if not (is_gap := text.is_in(spelling.MISSING_WORDS).fill_null(False)).any():
        return text
    has_words = not text.filter(~is_gap).str.contains("^[+-]?[0-9]").all()
    return text.set(is_gap & text.ne_missing("NA") if has_words else is_gap, None)


def digest(key: pl.Series) -> pl.Series:
    """A hash that equal keys share, whatever type they prove to have. Numbers and times go by their nearest float."""
    if key.dtype == pl.Binary:
        return key.hash()
    if isinstance(key.dtype, pl.Date | pl.Datetime | pl.Duration):
        key = key.dt.total_milliseconds() if key.dtype == pl.Duration else key.dt.epoch("ms")
    if dtypes.is_number(key.dtype) and not key.dtype.is_decimal():
        return key.cast(pl.Float64).hash()
    text = spelling.trimmed(key)
    digits = spelling.bare_digits(text.str.to_lowercase()).str.replace(",", ".", literal=True)
    if (values := digits.cast(pl.Float64, strict=False)).null_count() > text.null_count():
        values = values.fill_null(spelling.instants(text).dt.epoch("ms"))
    return values.hash().zip_with(values.is_not_null(), text.hash())
