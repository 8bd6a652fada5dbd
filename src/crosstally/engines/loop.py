"""The one loop over local rows: read a batch, reduce it to cells, and merge those as they pile up."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from crosstally import labels
from crosstally.engines.choosing import filtered, with_keys
from crosstally.engines.numbers import with_numbers
from crosstally.engines.shapes import shaped
from crosstally.labels import spelling
from crosstally.labels.merging import added
from crosstally.model.cells import Cells, concat, merge, rows_in, with_columns
from crosstally.model.column import BATCH_ROWS, Batch, Part, PartSets, TextFormat
from crosstally.model.request import Request
from crosstally.util import limits, progress
from crosstally.util.parallel import for_each

# Turns a batch into cells, whose keys are still in the batch's own codes.
Reduce = Callable[[Batch], pl.DataFrame]
# Turns a batch as it was read into batches of the rows to count.
Shape = Callable[[Batch], Iterable[Batch]]

_MOST_FRAMES = 512
# The fewest new cells that are worth a merge. Those with sums of scores are several times as wide, and repeat in
# every piece, so they are merged sooner: a score tally of a billion rows then takes under 400 MB.
_FEWEST, _FEWEST_WITH_SUMS = 2 * BATCH_ROWS, BATCH_ROWS // 8
_SAMPLE = 2048


def reduced(
    part_sets: PartSets, request: Request, reduce: Reduce, sums: Sequence[str] = (), shape: Shape | None = None
) -> Cells:
    """The cells of all the rows. `sums` name the measures that `reduce` adds to the usual ones."""
    shape = shape or partial(shaped, request=request)
    counted = [_Pile(request, shape, reduce, tuple(sums)).of(parts) for parts in part_sets]
    return counted[0] if len(counted) == 1 else added(counted)


class _Pile:
    def __init__(self, request: Request, shape: Shape, reduce: Reduce, sums: tuple[str, ...]) -> None:
        self._request, self._shape, self._reduce, self._sums = request, shape, reduce, sums
        self._fewest = _FEWEST_WITH_SUMS if sums else _FEWEST
        self._frames: list[pl.DataFrame] = []
        self._cells = self._settled = 0  # in all the frames, and when they were last merged
        self._order: pl.Series | None = None
        self._spellings: dict[str, TextFormat] = {}
        self._lock = threading.Lock()

    def of(self, parts: Iterable[Part]) -> Cells:
        """The cells of `parts`, which hold at least one batch."""
        for_each(self._add, parts)
        # Scoring adds up the rows of one cell anyway, and sooner than a group-by would.
        frame = self._frames[0] if len(self._frames) == 1 else concat(self._frames, self._request.names)
        cells = spelling.typed_cells(frame, self._spellings, self._request)
        return replace(cells, order=self._order, sums=self._sums)

    def _add(self, part: Part) -> None:
        request = self._request
        for batch in (rows for read in part for rows in self._shape(filtered(read, request))):
            ready = with_numbers(with_keys(batch, request), request)
            frame = _decoded(self._reduce(ready), ready)
            rows = _rows_of(ready)
            if (counted := rows_in(frame)) != rows:
                raise AssertionError(
                    f"crosstally read {rows:,} rows but counted {counted:,}. Please report this fault."
                )
            with self._lock:
                self._note(ready, frame)
                self._frames.append(frame)
                self._cells += frame.height
                self._merge_if_due()
            progress.advance(rows)

    def _note(self, batch: Batch, frame: pl.DataFrame) -> None:
        request = self._request
        self._spellings |= {
            role: c.text_format | self._spellings.get(role) for role, c in batch.items() if c.text_format
        }
        if self._frames:
            return
        self._settled = frame.height
        self._order = labels.joined_order([batch[role].dictionary for role in request.labels if batch[role].ordered])
        if self._spellings and frame.height > _SAMPLE:  # scores given as labels would make a cell of every row
            labels.refuse_scores(spelling.typed_cells(frame.head(_SAMPLE), self._spellings, request), request)

    def _merge_if_due(self) -> None:
        """Merging when the new cells outnumber the merged ones keeps memory flat and time linear."""
        most = min(self._settled + max(self._settled, self._fewest), max(limits.MAX_CELLS, self._settled))
        if len(self._frames) <= _MOST_FRAMES and self._cells <= most:
            return
        frame = merge(self._frames, self._request.names, self._sums)
        self._frames[:], self._cells, self._settled = [frame], frame.height, frame.height
        limits.check_classes_of(frame, self._request.labels)


def _decoded(cells: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    coded = [role for role, column in batch.items() if column.dictionary is not None and role in cells]
    return with_columns(cells, [batch[role].decode(cells[role]) for role in coded]) if coded else cells


def _rows_of(batch: Batch) -> int:
    return int(batch["counts"].values.sum()) if "counts" in batch else len(batch["actual"].values)
