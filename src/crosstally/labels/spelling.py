"""Values from files that have no types: what is missing, and what is a number."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Literal, TypeAlias, overload

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.model.cells import Cells, with_columns, written
from crosstally.model.column import TextFormat
from crosstally.model.request import Request, is_key
from crosstally.util import dtypes

TimeUnit: TypeAlias = Literal["ms", "us", "ns"]

MISSING_WORDS = ("NA", "N/A", "#N/A", "NaN", "NULL", "\\N")
_FOLDED_MISSING_WORDS = [word.lower() for word in MISSING_WORDS]
# No leading zeros, and no bare exponent: 07 and 2E1 are codes.
PLAIN = r"^(true|false|[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[+-][0-9]+)?)$"
# What follows the mark may be decimals, or thousands.
_THOUSANDS = r"^\+?[1-9][0-9]{0,2}[.,][0-9]{3}$"
# A float would round it.
LONG_INTEGER = r"^[+-]?[0-9]{16,}$"
_ISO = (
    r"^(?<day>\d{4}-\d\d-\d\d)(?:[Tt ](?<minute>\d\d:\d\d)(?<second>:\d\d(?:\.\d{1,9})?)?"
    r" ?(?:(?<zone>[Zz]|[+-]\d\d(?::?\d\d)?)|UTC)?)?$"
)
_USUAL_PARTS = {"minute": "00:00", "second": ":00", "zone": "Z"}
# Printable ASCII with no space at either end.
_TIDY = r"^[!-~]([ -~]*[!-~])?$"


def trimmed(column: pl.Series) -> pl.Series:
    if (text := column.cast(pl.String)).str.contains(_TIDY).all():
        return text
    # Files joined end to end keep their BOMs. After a separator and a space, a parser leaves the quotes on.
    unquoted = text.str.strip_prefix("\ufeff").str.replace(r'^\s+"(.*)"\s*$', "$1")
    # An accent typed as a character of its own looks the same, and is.
    stripped = unquoted.str.strip_chars().str.normalize("NFC")
    return stripped.set(stripped.eq_missing(""), None)


def folded(column: pl.Series) -> pl.Series:
    """What `ignore_case` compares."""
    return column.cast(pl.String).str.strip_chars().str.to_lowercase()


def means_missing(column: pl.Series) -> pl.Series:
    """Where a number is expected, the words for "missing" count in any letter case."""
    return column.str.to_lowercase().is_in(_FOLDED_MISSING_WORDS)


def parsed(texts: pl.Series, *, decimal_comma: bool = False) -> pl.Series | None:
    """`texts` as booleans or numbers, if every one of them is plainly that or missing."""
    if texts.null_count() == len(texts):
        return None
    # The two usual answers need no query: one word settles it, and so do integers that print as they were written.
    first = (texts[0] or "0").lower()
    if not (first in _FOLDED_MISSING_WORDS or re.match(PLAIN, first.replace(",", "."))):
        return None
    if (integers := texts.cast(pl.Int64, strict=False)).cast(pl.String).equals(texts):
        return integers
    distinct = texts.unique().drop_nulls()
    distinct = distinct.filter(~means_missing(distinct))
    lower = distinct.str.to_lowercase()
    if decimal_comma:
        lower = lower.str.replace(",", ".", literal=True)
    if distinct.is_empty() or not lower.str.contains(PLAIN).all():
        return None
    if lower.is_in(["true", "false"]).all():
        values = lower == "true"
    else:
        digits = bare_digits(lower)
        values = dtypes.narrowed(digits.cast(pl.Int128, strict=False))
        if values.has_nulls():
            if digits.str.contains(LONG_INTEGER).any():
                return None
            values = digits.cast(pl.Float64)
            if dtypes.fractions(values).is_empty() and (values.abs() < 2**53).all():
                values = values.cast(pl.Int64)
    return texts.replace_strict(distinct, values, default=None, return_dtype=values.dtype)


def bare_digits(plain: pl.Series) -> pl.Series:
    return plain.replace({"true": "1", "false": "0"}).str.replace(r"\.0*$", "")


@overload
def times(texts: pl.Series) -> pl.Series | None: ...
@overload
def times(texts: pl.Series, name: str, unit: TimeUnit = "us") -> pl.Series: ...
def times(texts: pl.Series, name: str | None = None, unit: TimeUnit = "us") -> pl.Series | None:
    """ISO 8601 text as dates or times. One with no zone is in UTC. Other text gives None, or with a `name` an error."""
    if name is None and not re.match(r"\d{4}-\d\d-\d\d", texts.drop_nulls().first() or ""):  # type: ignore[arg-type]
        return None
    left = (
        texts.set(means_missing(texts).fill_null(False), None) if name or texts.str.len_bytes().min() != 10 else texts
    )
    if left.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        values = left.str.to_date("%Y-%m-%d", strict=False)
    else:
        values = instants(left, unit)
    unread = left.filter(values.is_null() & left.is_not_null())
    if len(unread) and name:
        raise CrosstallyError(
            f"{name!r} holds {unread[0]!r}, which is no ISO 8601 time such as 2026-03-01T09:30:00+01:00. Convert it."
        )
    return None if len(unread) else values.alias(texts.name)


def instants(texts: pl.Series, unit: TimeUnit = "us") -> pl.Series:
    """Null for what is no ISO 8601 time."""
    parts = texts.str.extract_groups(_ISO).struct.unnest()
    clock = pl.format("{}T{}{}{}", "day", *(pl.col(part).fill_null(usual) for part, usual in _USUAL_PARTS.items()))
    in_utc = parts.select(clock.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit=unit, strict=False)).to_series()
    return in_utc.dt.replace_time_zone(None) if parts["zone"].is_null().all() else in_utc


def exact_numbers(texts: pl.Series, spelling: TextFormat, name: str) -> pl.Series:
    """Text that is known to stand for numbers, so that 007, 7.0 and 7 are one. Integers keep all of their digits."""
    for dtype in (pl.Int64, pl.Float64):
        values = texts.cast(dtype, strict=False)
        if values.null_count() == texts.null_count() and (dtype == pl.Int64 or len(dtypes.fractions(values))):
            return values
    digits = bare_digits(texts.str.to_lowercase())
    values, whole = numbers(digits, spelling, name, "key"), digits.cast(pl.Int128, strict=False)
    is_whole = whole.null_count() == values.fill_nan(None).null_count()
    return dtypes.narrowed(whole) if is_whole and not values.is_nan().all() else values


def numbers(texts: pl.Series, spelling: TextFormat, name: str, role: str) -> pl.Series:
    """Weights, counts or scores, which cannot wait for the cells to be parsed."""
    if spelling.decimal_comma and role in ("weight", "counts"):
        _refuse_thousands(texts, name, "." if role == "weight" else ".,")
    values = texts.cast(pl.Float64, strict=False)
    if values.null_count() == texts.null_count():
        return values
    texts = trimmed(texts)
    values = (texts.str.replace(",", ".", literal=True) if spelling.decimal_comma else texts).cast(
        pl.Float64, strict=False
    )
    unread = texts.filter(values.is_null() & ~means_missing(texts))
    if len(unread):
        raise CrosstallyError(
            f"{name!r} must hold numbers, but it holds {unread[0]!r}. Write plain numbers, such as 1234.5."
        )
    return values


def _refuse_thousands(texts: pl.Series, name: str, marks: str) -> None:
    """Where semicolons are usual, 12.000 is twelve thousand, unless a 0.5 beside it shows a decimal point."""
    texts = trimmed(texts.filter(texts.str.contains("[.,]")))
    for mark in marks:
        marked = texts.filter(texts.str.contains(mark, literal=True))
        doubtful = marked.filter(marked.str.contains(_THOUSANDS))
        decimals = marked.str.count_matches("[.,]").eq(1).sum() - len(doubtful)
        if len(doubtful) and (not decimals or len(marked) < len(texts)):
            raise CrosstallyError(
                f"{name!r} holds {doubtful[0]!r}, which is ambiguous in a file with semicolons: {mark!r} may mark "
                "thousands or decimals. Write it with no thousands separator, and with more or fewer than three "
                "decimals."
            )


def typed_cells(frame: pl.DataFrame, spellings: Mapping[str, TextFormat], request: Request) -> Cells:
    from_text = all(role in spellings for role in request.labels)
    quoted = from_text and any(spellings[role].quoted for role in request.labels)
    return Cells(
        typed(frame, spellings, request) if spellings else frame, request.names, from_text=from_text, quoted=quoted
    )


def typed(frame: pl.DataFrame, spellings: Mapping[str, TextFormat], request: Request) -> pl.DataFrame:
    """Cells with their text keys in the types that all of their values plainly have, row for row."""
    keys = [role for role in request.keys if role in spellings and role not in request.numbers]
    labels = [role for role in request.labels if role in keys]
    columns = [
        column for role in keys if role not in labels for column in typed_columns([frame[role]], spellings[role])
    ]
    if labels and not any(dtypes.is_text(frame[role].dtype) for role in request.labels if role not in keys):
        spelling = reduce(TextFormat.__or__, map(spellings.__getitem__, labels))
        columns += typed_columns([frame[role] for role in labels], spelling, request.options.named)
    return with_columns(frame, columns)


def typed_columns(columns: Sequence[pl.Series], spelling: TextFormat, named: Sequence[Any] = ()) -> list[pl.Series]:
    """One key, or all the labels, and after them the text of those that are no longer text."""
    texts = [trimmed(column) for column in columns]
    if spelling.quoted:
        return texts
    values = [_typed_key(texts[0], spelling)] if is_key(texts[0].name) else _typed_labels(texts, spelling, named)
    return values if values[0].dtype == pl.String else [*values, *(text.alias(written(text.name)) for text in texts)]


def as_written(cells: Cells, roles: Sequence[str]) -> Cells:
    """Cells with `roles` as text again."""
    frame = cells.frame
    texts = [frame.get_column(written(role), default=frame[role]).cast(pl.String).alias(role) for role in roles]
    return cells.without_written(roles).with_columns(texts)


def _typed_key(text: pl.Series, spelling: TextFormat) -> pl.Series:
    """A slicing key. Only an empty field is missing here: NA is also North America."""
    values = parsed(text, decimal_comma=spelling.decimal_comma)
    if values is None and spelling.dates and text.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        values = text.str.to_date("%Y-%m-%d", strict=False)
    if values is None or values.null_count() > text.null_count():
        return text
    # Versions 1.1 and 1.10 are different keys.
    return text if len(dtypes.fractions(values)) and values.n_unique() < text.n_unique() else values


def _typed_labels(texts: list[pl.Series], spelling: TextFormat, named: Sequence[Any]) -> list[pl.Series]:
    values = parsed(pl.concat(texts), decimal_comma=spelling.decimal_comma)
    if values is None:
        return texts
    # Naming NA, or both 1.1 and 1.10, says that the labels are text.
    words = pl.Series([label for label in named if isinstance(label, str)], dtype=pl.String)
    numbers = parsed(words)
    if means_missing(words).any() or (numbers is not None and numbers.n_unique() < words.n_unique()):
        return texts
    height = len(texts[0])
    return [values.slice(place * height, height).alias(text.name) for place, text in enumerate(texts)]
