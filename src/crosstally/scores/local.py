"""Scores that this process reads: arrays, frames, streams and files."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from crosstally import cells as cell_frames
from crosstally import codes, progress, spelling
from crosstally.codes import Array, encode_rows
from crosstally.engines.batches import Batch, Part, numbers
from crosstally.errors import CrosstallyError
from crosstally.parallel import for_each
from crosstally.scores.backend import Ranking, Steps
from crosstally.scores.memory import Rows
from crosstally.scores.pieces import Piece
from crosstally.scores.spill import Spill
from crosstally.scores.task import SCORED, Bins, Survey, Task
from crosstally.scores.terms import RowTerm
from crosstally.sources.base import LocalSource
from crosstally.sources.frames import Arrays
from crosstally.spelling import Spelling

_PIECE_ROWS = 1 << 19
_MOST_PIECES = 64
# Past this many scores from a file or stream, ranking goes through the disk.
MEMORY_SCORES = 24_000_000


class LocalScores:
    def __init__(self, source: LocalSource) -> None:
        self._source = source

    def sums(self, task: Task, terms: Mapping[str, RowTerm], bins: Bins | None = None) -> Survey:
        reader, lock = _Reader(task, bins), threading.Lock()
        frames: list[pl.DataFrame] = []

        def add(piece: Piece) -> None:
            summed = piece.summed(terms)
            with lock:
                frames.append(summed)
                if len(frames) > _MOST_PIECES:
                    frames[:] = [_merged(frames, task)]

        reader.read(self._source, add)
        return reader.survey(frames)

    def ranked(self, task: Task, ranking: Ranking) -> tuple[Survey, dict[str, Array]]:
        limit = np.inf if isinstance(self._source, Arrays) else MEMORY_SCORES
        with Spill() as spill:
            survey, pieces = self._collect(task, spill, limit)
            return survey, spill.ranked(survey, ranking) if spill.runs else _rows(survey, pieces).ranked(ranking)

    def steps(self, task: Task) -> tuple[Survey, Steps]:
        survey, pieces = self._collect(task, Spill(), np.inf)
        return survey, _rows(survey, pieces).steps()

    def _collect(self, task: Task, spill: Spill, limit: float) -> tuple[Survey, list[tuple[int, Piece]]]:
        """Every piece with the number of its first cell, or none once they have gone to `spill`."""
        reader, lock = _Reader(task, None), threading.Lock()
        frames: list[pl.DataFrame] = []
        held: list[tuple[int, Piece]] = []
        cells = scores = 0

        def add(piece: Piece) -> None:
            nonlocal cells, scores
            with lock:
                held.append((cells, replace(piece, cell=piece.cell.astype(np.min_scalar_type(piece.cells.height)))))
                frames.append(piece.cells)
                cells, scores = cells + piece.cells.height, scores + len(piece.cell) * task.width
                leaving = [held.pop() for _ in range(len(held))] if scores > limit else []
            for first, left in leaving:
                spill.write(first, left)

        reader.read(self._source, add)
        return reader.survey(frames), held


class _Reader:
    """Cuts batches into pieces that fit the cache, and sorts out each piece's cells."""

    def __init__(self, task: Task, bins: Bins | None) -> None:
        self._task, self._request, self._bins = task, task.request, bins
        self._spellings: dict[str, Spelling] = {}
        self._lock = threading.Lock()

    def read(self, source: LocalSource, use: Callable[[Piece], object]) -> None:
        def cut(part: Part) -> None:
            for batch in part:
                for_each(lambda rows: use(self._piece(rows)), _slices(batch))
                progress.advance(len(batch["actual"].values))

        for_each(cut, source.parts(self._request))

    def survey(self, frames: list[pl.DataFrame]) -> Survey:
        request = self._request
        frame = cell_frames.concat(frames, request.names)
        return self._task.survey(spelling.typed_cells(frame, self._spellings, request))

    def _piece(self, batch: Batch) -> Piece:
        request = self._request
        with self._lock:
            for role, column in batch.items():
                spelling.note(self._spellings, role, column.spelling)
        values = {role: numbers(batch[role], role, request).to_numpy() for role in request.numbers}
        scores, weight, repeats = (
            [values[role] for role in request.scores],
            values.get("weight"),
            values.get("counts"),
        )
        roles = [*request.groups, "actual"]
        keys = [batch[role].values.alias(role) for role in roles]
        if self._bins is not None:
            edges = np.asarray(self._bins.edges, np.float64)
            if self._bins.in_own_precision:
                edges = batch["score"].in_own_precision(self._bins.edges, pl.Series(scores[0]))
            keys.append(pl.Series("bin", edges.searchsorted(scores[0], "right").astype(np.int64)))
        ends = np.array([(score.min(), score.max()) if len(score) else (0, 1) for score in scores], np.float64)
        if np.isnan(ends).any():
            missing = np.isnan(scores).any(axis=0)
            keys.append(pl.Series(SCORED, ~missing).set(pl.Series(missing), None))
        distinct, cell = encode_rows(keys, len(keys[0]))
        size = len(distinct[0])
        columns = {c.name: batch[c.name].decode(c) if c.name in roles else c for c in distinct}
        columns.setdefault(SCORED, pl.Series(np.ones(size, np.bool_)))
        columns["rows"] = pl.Series(_rows_in_cells(cell, repeats, size))
        if weight is not None:
            if invalid := np.count_nonzero(~((weight >= 0) & (weight < np.inf))):
                raise CrosstallyError(cell_frames.invalid_measures_message(request.names, f"{invalid:,} or more rows"))
            columns["weight"] = pl.Series(codes.sums(cell, weight, size))
        columns["code"] = pl.Series(self._task.codes(columns["actual"], batch["actual"].spelling))
        columns |= dict(zip(("low", "high"), _ranges(scores, ends, cell, size), strict=True))
        return Piece(pl.DataFrame(columns), cell, scores, weight, repeats)


def _merged(frames: list[pl.DataFrame], task: Task) -> pl.DataFrame:
    """Many pieces' summed cells as one frame, which keeps memory flat."""
    frame = cell_frames.concat(frames, task.request.names)
    keys = [name for name in (*task.request.groups, "actual", "bin", SCORED, "code") if name in frame.columns]
    sums = pl.exclude(*keys, "low", "high").sum()
    return frame.group_by(keys).agg(sums, pl.col("low").min(), pl.col("high").max()).select(frame.columns)


def _slices(batch: Batch) -> Iterator[Batch]:
    for start in range(0, max(len(batch["actual"].values), 1), _PIECE_ROWS):
        yield {role: column.slice(start, _PIECE_ROWS) for role, column in batch.items()}


def _rows_in_cells(cell: Array, repeats: Array | None, size: int) -> Array:
    if repeats is not None:
        return codes.sums(cell, repeats, size).astype(np.int64)
    # With two cells, each addition by place would wait for the one before it.
    return np.array([len(cell) - (second := cell.sum()), second]) if size == 2 else np.bincount(cell, minlength=size)


def _ranges(scores: list[Array], ends: Array, cell: Array, size: int) -> tuple[pl.Series, pl.Series]:
    """The lowest and highest score of each cell. While all are from 0 to 1, the piece's own range will do."""
    low, high = np.full(size, ends.min()), np.full(size, ends.max())
    if not (ends.min() >= 0 and ends.max() <= 1):
        low, high = np.full(size, np.inf), np.full(size, -np.inf)
        np.fmin.at(low, cell, np.fmin.reduce(scores, dtype=np.float64))
        np.fmax.at(high, cell, np.fmax.reduce(scores, dtype=np.float64))
    return pl.Series(low), pl.Series(high)


def _rows(survey: Survey, pieces: list[tuple[int, Piece]]) -> Rows:
    parts: list[Rows] = []

    def add(first: int, piece: Piece) -> None:
        parts.append(Rows.of(survey, first, piece.cell, piece.scores, piece.weight, piece.repeats))

    for_each(lambda numbered: add(*numbered), pieces)
    return Rows.joined(parts)
