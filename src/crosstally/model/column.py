"""What a source hands to the engines: columns by role, a batch at a time.

A column of lists or of arrays holds several labels a row.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from crosstally.model.request import is_key
from crosstally.util.codes import Array

# Streams are read in batches of about this many rows.
BATCH_ROWS = 1 << 21
# This many rows are scored sooner as a cell each than they are grouped: 2.3x on 100 rows of text.
FEW_ROWS = 1000


@dataclass(frozen=True)
class TextFormat:
    """How a column that arrives as text writes its values."""

    decimal_comma: bool = False
    dates: bool = False
    quoted: bool = False  # its values are marked as text, as JSON's strings are

    def __or__(self, other: TextFormat | None) -> TextFormat:
        """The format of a column that is in two parts."""
        if other is None:
            return self
        return TextFormat(
            self.decimal_comma or other.decimal_comma, self.dates or other.dates, self.quoted or other.quoted
        )


@dataclass(frozen=True)
class Column:
    """Values, or their places in a dictionary. Codes are counted as they are, and only cells are decoded."""

    values: pl.Series
    dictionary: pl.Series | None = None
    ordered: bool = False
    text_format: TextFormat | None = None  # set where the source has no types, so the values are text
    bfloat16: bool = False  # the values were widened from a type that neither Polars nor NumPy has
    utc_offset: datetime.timedelta | None = None  # the times' zone, where that is only an offset, which Polars lacks
    classes: pl.Series | None = None  # of a matrix's columns, which for a sparse one its lists number
    literal: bool = False  # nested Python lists, which are a matrix or sets of labels as their values suggest

    def decode(self, codes: pl.Series) -> pl.Series:
        if self.dictionary is None:
            return codes
        dictionary = self.dictionary
        if self.ordered and is_key(codes.name) and dictionary.dtype == pl.String:
            dictionary = dictionary.cast(pl.Enum(dictionary.drop_nulls()))
        if codes.min() == -1:  # how pandas marks a missing value
            codes = codes.set(codes == -1, None)
        return dictionary[codes.cast(pl.UInt32)].alias(codes.name)

    @property
    def entries(self) -> pl.Series:
        """The dictionary, or else the values."""
        return self.values if self.dictionary is None else self.dictionary

    def plain(self) -> pl.Series:
        return self.decode(self.values)

    def slice(self, start: int, length: int) -> Column:
        return replace(self, values=self.values.slice(start, length))

    def in_own_precision(self, cuts: Sequence[Any], scores: pl.Series) -> Array:
        """Thresholds rounded as this column's `scores` were, so that a float32 0.7 reaches a cut at 0.7."""
        with np.errstate(over="ignore"):
            rounded = np.asarray(cuts, str(scores.dtype).lower())
        if self.bfloat16:  # the leading half of a float32, rounded to even
            bits = rounded.view(np.uint32)
            return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
        return rounded


# By role. A source that has counted some rows already adds `counts`, whether or not they were requested.
Batch: TypeAlias = Mapping[str, Column]
# One worker reads a part from start to end, so a lazy part is read in parallel with the others.
Part: TypeAlias = Iterable[Batch]
# The parts of each kind of file. Each kind's text is typed before it meets another's labels.
PartSets: TypeAlias = Iterable[Iterable[Part]]


def slices(batch: Batch, rows: int) -> Iterable[Batch]:
    """At least one, of up to so many rows."""
    starts = range(0, max(len(batch["actual"].values), 1), rows)
    return ({role: column.slice(start, rows) for role, column in batch.items()} for start in starts)
