"""Texts that may be one label, or none: words for a missing value, letter case, and numbers spelled two ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, listing
from crosstally.labels.spelling import LONG_INTEGER, MISSING_WORDS, PLAIN, bare_digits, folded
from crosstally.model.cells import Cells
from crosstally.util import dtypes


def without_missing_words(cells: Cells, keep: Sequence[Any] = ()) -> Cells:
    if not cells.from_text or cells.quoted or cells.frame["actual"].dtype != pl.String:
        return cells
    words = [word for word in MISSING_WORDS if word not in keep]
    columns = [column for column in map(cells.frame.get_column, cells.label_roles) if column.dtype == pl.String]
    return cells.with_columns([column.set(column.is_in(words, nulls_equal=True), None) for column in columns])


def case_joined(cells: Cells, listed: Sequence[Any]) -> Cells:
    """Labels that differ only in case or outer spaces, as they are listed or else commonest in the truth."""
    columns = [cells.frame[role] for role in cells.label_roles]
    columns = [column.cast(pl.String) for column in columns if dtypes.is_text(column.dtype)]
    if not columns:
        return cells
    named = pl.Series([label for label in listed if isinstance(label, str)], dtype=pl.String)
    uses = [pl.DataFrame({"text": named}).with_columns(rows=pl.lit(0, pl.Int64), source=-1)]
    for source, column in enumerate(columns):
        uses.append(pl.DataFrame({"text": column, "rows": cells.frame["rows"]}).with_columns(source=source))
    ranked = pl.concat(uses).group_by("source", "text").sum().sort("source", -pl.col("rows"), "text")
    shown = pl.when(source=-1).then("text").otherwise(pl.col("text").str.strip_chars())
    spellings = (
        ranked.with_columns(folded=folded(ranked["text"]))
        .select("text", chosen=shown.first().over("folded"))
        .unique("text")
    )
    joined = [column.replace(spellings["text"], spellings["chosen"]) for column in columns]
    return cells.with_columns(joined)


def check_case(classes: pl.Series, listed: Sequence[Any]) -> None:
    """Refuse classes that differ only in letter case, unless `labels` lists all of them."""
    lower = classes.str.to_lowercase()
    if lower.equals(classes):
        return
    unlisted = lower.filter(lower.is_duplicated() & ~classes.is_in([str(label) for label in listed]))
    if len(unlisted):
        raise CrosstallyError(
            f"The labels {listing(classes.filter(lower == unlisted[0]))} differ only in letter case. "
            "Join them with ignore_case=True (--ignore-case), or list each in labels (--labels) to keep "
            "them apart."
        )


def check_numbers(cells: Cells, listed: Sequence[Any]) -> None:
    """Refuse numbers that a stray word has kept as text, where that would make right predictions wrong."""
    columns = [cells.frame[role] for role in cells.label_roles]
    if any(column.dtype != pl.String for column in columns):
        return
    every = pl.concat(columns)
    if not every.str.contains(r"(?i)^([+.,0-9-]|true$|false$)").any():
        return
    classes = every.unique().drop_nulls().sort()
    lower = classes.str.to_lowercase().str.replace(",", ".", literal=True)
    is_plain = lower.str.contains(PLAIN)
    plain, digits, words = classes.filter(is_plain), bare_digits(lower.filter(is_plain)), classes.filter(~is_plain)
    values = digits.cast(pl.Float64)
    exact = pl.DataFrame({"value": values, "long": digits.str.extract(LONG_INTEGER, 0)})
    unlisted = ~plain.is_in([str(label) for label in listed])
    cause = f"the labels are text because of {listing(words, 3)}" if len(words) else "the labels are text"
    if len(twice := values.filter(exact.is_duplicated() & unlisted)):
        raise CrosstallyError(
            f"The labels {listing(plain.filter(values == twice[0]))} spell one value in different ways, but would not "
            f"match: {cause}. Correct the file, with an empty field for no answer, or list each spelling in labels "
            "(--labels) to keep them apart."
        )
    is_whole = values == values.floor()
    truth_is_whole = columns[0].drop_nulls().is_in(plain.filter(is_whole).implode()).all()
    if truth_is_whole and len(words) and len(scores := plain.filter(~is_whole & unlisted)):
        raise CrosstallyError(
            f"The predictions {listing(scores, 3)} look like scores, not classes, and {cause}. Correct the file, with "
            "an empty field for no answer, and pass threshold= (--threshold), or name every such class in labels."
        )
