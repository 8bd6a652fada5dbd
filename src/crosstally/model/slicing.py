"""How a column is cut into bins, and how the bins of two columns number a slice."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import polars as pl

from crosstally.errors import CrosstallyError

MAX_COLUMNS = 50
MAX_SLICES = 3_000_000
MAX_VALUES = 100  # of one column, that are tried one by one

# A column's codes: null, a value that has no bin, and then the bins.
NULL, OTHER, FIRST_BIN = 0, 1, 2
CODES = 256
# An atom is one code of one column. Column 0 stands for no condition, and its one atom holds every row.
ATOMS = (MAX_COLUMNS + 1) * CODES
# Cells have the key SLICE = atom * ATOMS + atom, and their count in SLICED.
SLICE, SLICED = "slice_number", "sliced"

Reading: TypeAlias = Literal["number", "time", "flag", "text"]


@dataclass(frozen=True)
class Profile:
    """What a column holds, nulls apart. It may come from a sample, and may lack values that no cut needs."""

    values: pl.DataFrame  # `value, n, upto`, sorted by value
    distinct: int
    rows: int


class Cut(NamedTuple):
    """A value passes if it reaches `at`, or with `strict` exceeds it."""

    at: Any
    strict: bool = False


@dataclass(frozen=True)
class Binning:
    """A bin for each of `values`, or else for each number of `cuts` passed."""

    role: str
    reading: Reading  # what the text of a file with no types is taken for
    values: list[Any] = field(default_factory=list)
    cuts: tuple[Cut, ...] = ()
    # The cuts at which a range of several bins may start or stop.
    joints: frozenset[Cut] = frozenset()

    @property
    def size(self) -> int:
        return FIRST_BIN + (len(self.cuts) + 1 if self.cuts else len(self.values))

    @property
    def conditions(self) -> int:
        """About how many conditions will be tried on the column."""
        return len(self.values) + len(self.cuts) // 2 + (len(self.joints) + 1) * (len(self.joints) + 2) // 2


def column_pairs(columns: int, depth: int) -> list[tuple[int, int]]:
    """The tables to count: all rows, each column alone, and at depth 2 each pair."""
    pairs = itertools.combinations(range(columns + 1), 2)
    return [(0, 0), *(pair for pair in pairs if depth == 2 or not pair[0])]


def check_columns(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise CrosstallyError(
            f"There are {columns:,} columns to slice by, and the limit is {MAX_COLUMNS}. Name fewer with over (--over)."
        )


def check_pairs(conditions: list[int]) -> None:
    """`conditions` are each column's."""
    if (slices := (sum(conditions) ** 2 - sum(own**2 for own in conditions)) // 2) > MAX_SLICES:
        raise CrosstallyError(
            f"These columns make about {slices:,} slices, and the limit is {MAX_SLICES:,}. Name fewer with over "
            "(--over), or pass depth=1 (--depth 1)."
        )
