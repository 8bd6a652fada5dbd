"""Count local rows a batch at a time, on the engine that suits each batch, and add the counts up."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from crosstally import dtypes, labels, limits, progress, spelling
from crosstally.cells import Cells, checked_measures, concat, merge, not_numbers_message, with_columns
from crosstally.codes import Array, encode
from crosstally.engines import coded, polars
from crosstally.errors import CrosstallyError
from crosstally.parallel import for_each
from crosstally.request import Request, is_key
from crosstally.spelling import Spelling

# Streams are read in batches of about this many rows.
BATCH_ROWS = 1 << 21
# This many rows are scored sooner as a cell each than they are grouped: 2.3x on 100 rows of text.
FEW_ROWS = 1000
_SAMPLE = 2048


@dataclass(frozen=True)
class Column:
    """Values, or their places in a dictionary. Codes are counted as they are, and only cells are decoded."""

    values: pl.Series
    dictionary: pl.Series | None = None
    ordered: bool = False
    spelling: Spelling | None = None  # set where the source has no types, so the values are text
    bfloat16: bool = False  # the values were widened from a type that neither Polars nor NumPy has

    def decode(self, codes: pl.Series) -> pl.Series:
        if self.dictionary is None:
            return codes
        dictionary = self.dictionary
        if self.ordered and is_key(codes.name) and dictionary.dtype == pl.String:
            dictionary = dictionary.cast(pl.Enum(dictionary.drop_nulls()))
        if codes.min() == -1:  # how pandas marks a missing value
            codes = codes.set(codes == -1, None)
        return dictionary[codes.cast(pl.UInt32)].alias(codes.name)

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

    def distinct(self) -> pl.Series:
        """The values that occur and are not missing."""
        values = self.values
        if len(values) > FEW_ROWS:
            cells = coded.count([values.alias("value")], {}, squares=False)
            values = values.unique() if cells is None else cells["value"]
        values, _ = encode(self.decode(values))
        return values.drop_nans() if values.dtype.is_float() else values


# By role. A source that has counted some rows already adds `counts`, whether or not they were requested.
Batch: TypeAlias = Mapping[str, Column]
# One worker reads a part from start to end, so a lazy part is read in parallel with the others.
Part: TypeAlias = Iterable[Batch]


class Counter:
    """The running count of a request's batches."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._counted: list[pl.DataFrame] = []
        self._unmerged = 0
        self._order: pl.Series | None = None
        self._spellings: dict[str, Spelling] = {}
        self._lock = threading.Lock()

    def count(self, parts: Iterable[Part]) -> Cells:
        """The cells of `parts`, which hold at least one batch."""
        for_each(self._add, parts)
        request, counted = self._request, self._counted
        # Scoring adds up the rows of one cell anyway, and sooner than a group-by would.
        frame = counted[0] if len(counted) == 1 else concat(counted, request.names)
        if frame.height > limits.MAX_CELLS:
            frame = merge([frame], request.names)
        return replace(spelling.typed_cells(frame, self._spellings, request), order=self._order)

    def _add(self, part: Part) -> None:
        request, counted = self._request, self._counted
        for batch in part:
            frame = _count_batch(batch, request)
            with self._lock:
                self._note(batch, frame)
                self._unmerged += frame.height if counted else 0
                counted.append(frame)
                # Merging when the new cells outnumber the merged ones keeps memory flat and time linear.
                if len(counted) > 512 or self._unmerged > max(len(counted[0]), 2 * BATCH_ROWS):
                    counted[:], self._unmerged = [merge(counted, request.names)], 0
                    _check_classes(counted[0], request)
            progress.advance(int(frame.get_column("rows").sum()))

    def _note(self, batch: Batch, frame: pl.DataFrame) -> None:
        for role, column in batch.items():
            spelling.note(self._spellings, role, column.spelling)
        if self._counted:
            return
        labelled = [batch[role] for role in self._request.labels]
        self._order = labels.joined_order([column.dictionary for column in labelled if column.ordered])
        if self._spellings and frame.height > _SAMPLE:
            _refuse_scores(spelling.typed(frame.head(_SAMPLE), self._spellings, self._request), self._request)


def numbers(column: Column, role: str, request: Request) -> pl.Series:
    """A weight, count or score column in the type that arithmetic needs. A score keeps its precision."""
    values = column.plain()
    if column.spelling:
        return spelling.numbers(values, column.spelling, request.names[role], role)
    if not dtypes.is_number(values.dtype) and values.null_count() < len(values):
        raise CrosstallyError(not_numbers_message(request.names[role], dtypes.describe(values.dtype)))
    if role == "counts" and values.dtype.is_integer():
        return values.cast(pl.Int64, strict=False)
    return values if role in request.scores and values.dtype.is_float() else dtypes.cast(values, pl.Float64())


def _count_batch(batch: Batch, request: Request) -> pl.DataFrame:
    columns = dict(batch)
    for role in request.numbers:
        values = numbers(batch[role], role, request)
        if role in request.predictions:
            values = values.fill_nan(None) >= pl.Series(
                batch[role].in_own_precision([request.options.threshold], values)
            )
        columns[role] = Column(values)
    named = {role: column.values.alias(role) for role, column in columns.items()}
    read = int(named["counts"].cast(pl.Int128, strict=False).sum()) if "counts" in named else len(named["actual"])
    limits.check_rows(read)
    frame = checked_measures(_group([named.pop(role) for role in request.keys], named, request), request.names)
    if (counted := frame.get_column("rows").sum()) != read:
        raise AssertionError(f"crosstally read {read:,} rows but counted {counted:,}. Please report this fault.")
    decoded = [columns[role].decode(frame[role]) for role in request.keys if columns[role].dictionary is not None]
    return with_columns(frame, decoded) if decoded else frame


def _group(keys: list[pl.Series], amounts: Mapping[str, pl.Series], request: Request) -> pl.DataFrame:
    engine = request.options.engine
    if engine is None and len(keys[0]) <= FEW_ROWS and not amounts:
        return pl.DataFrame([*keys, pl.Series("rows", np.ones(len(keys[0]), np.int64))])
    if engine is None and (cells := coded.count(keys, amounts, request.squares)) is not None:
        return cells
    rows = pl.DataFrame([*keys, *amounts.values()])
    if rows.height > 100 * _SAMPLE:
        _refuse_early(rows, request)
    if engine == "duckdb":
        from crosstally.engines import duckdb

        return duckdb.count(rows, request)
    return polars.count(rows, request)


def _refuse_early(rows: pl.DataFrame, request: Request) -> None:
    """Scores or ids given as labels would make a cell of every row, so look at a sample first."""
    places = np.arange(0, rows.height, rows.height // _SAMPLE)
    sample = pl.DataFrame([rows.get_column(role)[places] for role in request.labels])
    _refuse_scores(sample, request)
    if any(column.n_unique() > 0.99 * sample.height for column in sample):
        _check_classes(rows.head(2 * limits.MAX_CLASSES), request)


def _refuse_scores(sample: pl.DataFrame, request: Request) -> None:
    columns = [sample[role] for role in request.labels]
    labels.refuse_scores(columns, Cells(sample, request.names, spelled=True), request.options)


def _check_classes(frame: pl.DataFrame, request: Request) -> None:
    if frame.height > limits.MAX_CLASSES:
        limits.check_classes(max(frame[role].n_unique() - 1 for role in request.labels))
