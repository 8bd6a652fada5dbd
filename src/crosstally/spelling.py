"""Labels from files that have no types: what is missing, what is a number, and what letter case means."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from crosstally import dtypes
from crosstally.cells import Cells, with_columns
from crosstally.errors import CrosstallyError, listing
from crosstally.request import Request

MISSING_WORDS = ("NA", "N/A", "#N/A", "NaN", "NULL", "\\N")
_FOLDED_MISSING_WORDS = [word.lower() for word in MISSING_WORDS]
# No leading zeros, and no bare exponent: 07 and 2E1 are codes.
_PLAIN = r"^(true|false|[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[+-][0-9]+)?)$"
# Printable ASCII with no space at either end.
_TIDY = r"^[!-~]([ -~]*[!-~])?$"


@dataclass(frozen=True)
class Spelling:
    """How a column that arrives as text writes its values."""

    decimal_comma: bool = False
    dates: bool = False


def trimmed(column: pl.Series) -> pl.Series:
    if (text := column.cast(pl.String)).str.contains(_TIDY).all():
        return text
    # Files joined end to end keep their BOMs. After a separator and a space, a parser leaves the quotes on.
    unquoted = text.str.strip_prefix("\ufeff").str.replace(r'^\s+"(.*)"\s*$', "$1")
    # An accent typed as a character of its own looks the same, and is.
    stripped = unquoted.str.strip_chars().str.normalize("NFC")
    return stripped.set(stripped.eq_missing(""), None)


def means_missing(column: pl.Series) -> pl.Series:
    """Where a number is expected, the words for "missing" count in any letter case."""
    return column.str.to_lowercase().is_in(_FOLDED_MISSING_WORDS)


def parsed(texts: pl.Series, *, decimal_comma: bool = False) -> pl.Series | None:
    """`texts` as booleans or numbers, if every one of them is plainly that or missing."""
    if texts.null_count() == len(texts):
        return None
    # The two usual answers need no query: one word settles it, and so do integers that print as they were written.
    first = (texts[0] or "0").lower()
    if not (first in _FOLDED_MISSING_WORDS or re.match(_PLAIN, first.replace(",", "."))):
        return None
    if (integers := texts.cast(pl.Int64, strict=False)).cast(pl.String).equals(texts):
        return integers
    distinct = texts.unique().drop_nulls()
    distinct = distinct.filter(~means_missing(distinct))
    folded = distinct.str.to_lowercase()
    if decimal_comma:
        folded = folded.str.replace(",", ".", literal=True)
    if distinct.is_empty() or not folded.str.contains(_PLAIN).all():
        return None
    if folded.is_in(["true", "false"]).all():
        values = folded == "true"
    else:
        digits = folded.replace({"true": "1", "false": "0"}).str.replace(r"\.0*$", "")
        values = dtypes.narrowed(digits.cast(pl.Int128, strict=False))
        if values.has_nulls():
            if digits.str.contains(r"^[+-]?[0-9]{16,}$").any():
                return None  # a float would round it
            values = digits.cast(pl.Float64)
            if dtypes.fractions(values).is_empty() and (values.abs() < 2**53).all():
                values = values.cast(pl.Int64)
    return texts.replace_strict(distinct, values, default=None, return_dtype=values.dtype)


def numbers(texts: pl.Series, spelling: Spelling, name: str) -> pl.Series:
    """Weights, counts or scores, which cannot wait for the cells to be parsed."""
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


def typed(frame: pl.DataFrame, spellings: Mapping[str, Spelling], request: Request) -> pl.DataFrame:
    """Cells with their text keys in the types that all of their values plainly have, row for row."""
    keys = [role for role in request.keys if role in spellings and role not in request.numbers]
    untyped = [role for role in request.labels if role in keys]
    columns = [_typed_key(frame[role], spellings[role]) for role in keys if role not in untyped]
    if untyped and not any(dtypes.is_text(frame[role].dtype) for role in request.labels if role not in keys):
        named = [*request.options.listed, request.options.pos_label]
        columns += _typed_labels([frame[role] for role in untyped], spellings[untyped[0]], named)
    return with_columns(frame, columns)


def _typed_key(column: pl.Series, spelling: Spelling) -> pl.Series:
    """A slicing key. Only an empty field is missing here: NA is also North America."""
    text = trimmed(column)
    values = parsed(text, decimal_comma=spelling.decimal_comma)
    if values is None and spelling.dates and text.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        values = text.str.to_date("%Y-%m-%d", strict=False)
    if values is None or values.null_count() > text.null_count():
        return text
    # Versions 1.1 and 1.10 are different keys.
    return text if len(dtypes.fractions(values)) and values.n_unique() < text.n_unique() else values


def _typed_labels(columns: Sequence[pl.Series], spelling: Spelling, named: Sequence[Any]) -> list[pl.Series]:
    texts = [trimmed(column) for column in columns]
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


def without_missing_words(cells: Cells, keep: Sequence[Any] = ()) -> Cells:
    if not cells.spelled or cells.frame["actual"].dtype != pl.String:
        return cells
    words = [word for word in MISSING_WORDS if word not in keep]
    columns = [column for column in map(cells.frame.get_column, cells.label_roles) if column.dtype == pl.String]
    return cells.with_columns([column.set(column.is_in(words, nulls_equal=True), None) for column in columns])


def case_joined(cells: Cells, listed: Sequence[Any]) -> Cells:
    """Labels that differ only in case, under the spelling that is listed or else the commonest in the truth."""
    columns = [cells.frame[role] for role in cells.label_roles]
    columns = [column.cast(pl.String) for column in columns if dtypes.is_text(column.dtype)]
    if not columns:
        return cells
    named = pl.Series([label for label in listed if isinstance(label, str)], dtype=pl.String)
    uses = [pl.DataFrame({"text": named}).with_columns(rows=pl.lit(0, pl.Int64), source=-1)]
    for source, column in enumerate(columns):
        uses.append(pl.DataFrame({"text": column, "rows": cells.frame["rows"]}).with_columns(source=source))
    spellings = (
        pl.concat(uses)
        .group_by("source", "text")
        .sum()
        .sort("source", -pl.col("rows"), "text")
        .select("text", chosen=pl.col("text").first().over(pl.col("text").str.to_lowercase()))
        .unique("text")
    )
    joined = [column.replace(spellings["text"], spellings["chosen"]) for column in columns]
    return cells.with_columns(joined)


def check_case(classes: pl.Series, listed: Sequence[Any]) -> None:
    """Refuse classes that differ only in letter case, unless `labels` lists all of them."""
    folded = classes.str.to_lowercase()
    if folded.equals(classes):
        return
    unlisted = folded.filter(folded.is_duplicated() & ~classes.is_in([str(label) for label in listed]))
    if len(unlisted):
        raise CrosstallyError(
            f"The labels {listing(classes.filter(folded == unlisted[0]))} differ only in letter case. "
            "Join them with ignore_case=True (--ignore-case), or list each in labels (--labels) to keep "
            "them apart."
        )
