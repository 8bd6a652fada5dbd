"""Scores that this process reads: arrays, frames, streams and files."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crosstally.derive.scores.backend import Draws, Ranking, Steps
from crosstally.engines.loop import reduced
from crosstally.engines.ranking import bands
from crosstally.engines.ranking.memory import Rows
from crosstally.engines.ranking.pieces import Piece
from crosstally.engines.ranking.spill import Spill
from crosstally.engines.ranking.unpacking import Unpacking
from crosstally.formulas.scores import of_positives
from crosstally.formulas.terms import BAND_SUMS, RowTerm
from crosstally.labels.scores import SCORED, Bins, ScoreCells, ScoreTask
from crosstally.model.cells import Cells
from crosstally.model.column import Batch, PartSets, slices
from crosstally.model.request import Request
from crosstally.util import codes
from crosstally.util.codes import Array, encode_rows
from crosstally.util.parallel import for_each

# A piece fits the cache.
_PIECE_ROWS = 1 << 19
# Past this many scores from a file or stream, ranking goes through the disk.
MEMORY_SCORES = 24_000_000


@dataclass(frozen=True)
class LocalScores:
    read: Callable[[Request], PartSets]
    fits_in_memory: bool

    def sums(self, task: ScoreTask, terms: Mapping[str, RowTerm], bins: Bins | None = None) -> ScoreCells:
        return task.checked(self._scan(task, bins, lambda piece: piece.cells.hstack(piece.summed(terms)), list(terms)))

    def ranked(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array]]:
        with Spill() as spill:
            cells, sums, pieces = self._collect(
                task, ranking, None if self.fits_in_memory else spill, bool(ranking.terms)
            )
            if not ranking.terms:
                return cells, sums
            return cells, sums | (
                spill.ranked(cells, ranking) if spill.runs else _rows(cells, pieces).ranked(ranking, task)
            )

    def steps(self, task: ScoreTask) -> tuple[ScoreCells, Steps]:
        cells, _, pieces = self._collect(task, Ranking({}))
        return cells, _rows(cells, pieces).steps()

    def drawn(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array], list[Draws]]:
        cells, sums, pieces = self._collect(task, ranking)
        rows = _rows(cells, pieces)
        draws = [rows.draws(side, task.code_of(side)) for side in range(task.sides)]
        return cells, sums | rows.ranked(ranking, task), draws

    def banded(self, task: ScoreTask) -> Cells:
        cells = self._scan(task, None, lambda piece: bands.banded(piece, task), [bands.EVERY, *BAND_SUMS])
        return replace(cells, frame=cells.frame.drop("rows", SCORED).rename({bands.EVERY: "rows"}))

    def _collect(
        self, task: ScoreTask, ranking: Ranking, spill: Spill | None = None, keep: bool = True
    ) -> tuple[ScoreCells, dict[str, Array], list[tuple[int, Piece]]]:
        """The row terms' sums, and each piece with the number of its first cell, unless they have gone to `spill`."""
        held: list[tuple[int, Piece]] = []
        cells, scores, lock = 0, 0, threading.Lock()
        sides = [{f"{name}_{n}": term for name, term in ranking.row_terms.items()} for n in range(task.sides)]

        def use(piece: Piece) -> pl.DataFrame:
            nonlocal cells, scores
            size = piece.cells.height
            summed = [s for n, terms in enumerate(sides) if terms for s in piece.against_rest(n, task).summed(terms)]
            if not keep:
                return piece.cells.hstack(summed)
            with lock:
                numbers = pl.Series("cell", np.arange(cells, cells + size))
                held.append((cells, replace(piece, cell=piece.cell.astype(np.min_scalar_type(size)))))
                cells, scores = cells + size, scores + len(piece.cell) * task.sides
                leaving = [(spill, held.pop()) for _ in range(len(held))] if spill and scores > MEMORY_SCORES else []
            for disk, numbered in leaving:
                disk.write(*numbered)
            return piece.cells.hstack([*summed, numbers])

        found = task.checked(self._scan(task, None, use, [name for terms in sides for name in terms]))
        sums = {}
        for name in ranking.row_terms:
            values = [found.values(f"{name}_{n}") for n in range(task.sides)]
            sums[name] = np.column_stack([found.sums(column) for column in values])
            own = (column * (found.code == task.code_of(n)) for n, column in enumerate(values))
            sums[of_positives(name)] = np.column_stack([found.sums(column) for column in own])
        return found, sums, held

    def _scan(self, task: ScoreTask, bins: Bins | None, use: Callable[[Piece], pl.DataFrame], sums: list[str]) -> Cells:
        def reduce(batch: Batch) -> pl.DataFrame:
            frames: list[pl.DataFrame] = []
            for_each(lambda rows: frames.append(use(_piece(rows, task, bins))), slices(batch, _PIECE_ROWS))
            return frames[0] if len(frames) == 1 else pl.concat(frames)

        stored = (task.pairs_of or task).request.stored()
        return reduced(self.read(stored), task.request, reduce, sums, Unpacking(task))


def _piece(batch: Batch, task: ScoreTask, bins: Bins | None) -> Piece:
    """The rows, each with the number of its cell."""
    request, actual = task.request, batch["actual"]
    scores = [batch[role].values.to_numpy() for role in request.scores]
    weight, repeats = (batch[role].values.to_numpy() if role in batch else None for role in ("weight", "counts"))
    keys = [batch[role].values.alias(role) for role in (*request.groups, "actual")]
    if bins is not None:
        edges = np.asarray(bins.edges, np.float64)
        if bins.in_own_precision:
            edges = batch["score"].in_own_precision(bins.edges, batch["score"].values)
        keys.append(pl.Series("bin", edges.searchsorted(scores[0], "right").astype(np.int64)))
    ends = np.array([(score.min(), score.max()) if len(score) else (0, 1) for score in scores], np.float64)
    if np.isnan(ends).any():
        missing = np.isnan(scores).any(axis=0)
        keys.append(pl.Series(SCORED, ~missing).set(pl.Series(missing), None))
    distinct, cell = encode_rows(keys, len(keys[0]))
    size, columns = len(distinct[0]), {column.name: column for column in distinct}
    columns.setdefault(SCORED, pl.Series(np.ones(size, np.bool_)))
    columns["rows"] = pl.Series(_rows_in_cells(cell, repeats, size))
    if weight is not None:
        columns["weight"] = pl.Series(codes.sums(cell, weight, size))
    columns["code"] = pl.Series(task.codes(actual.decode(columns["actual"]), actual.text_format))
    columns |= dict(zip(("low", "high"), _ranges(scores, ends, cell, size), strict=True))
    return Piece(pl.DataFrame(columns), cell, scores, weight, repeats)


def _rows_in_cells(cell: Array, repeats: Array | None, size: int) -> Array:
    if repeats is not None:
        return codes.sums(cell, repeats, size).astype(np.int64)
    # With two cells, each addition by place would wait for the one before it: 1.4x on the losses of 10M rows.
    return np.array([len(cell) - (second := cell.sum()), second]) if size == 2 else np.bincount(cell, minlength=size)


def _ranges(scores: list[Array], ends: Array, cell: Array, size: int) -> tuple[pl.Series, pl.Series]:
    """The lowest and highest score of each cell. While all are from 0 to 1, the piece's own range will do."""
    low, high = np.full(size, ends.min()), np.full(size, ends.max())
    if not (ends.min() >= 0 and ends.max() <= 1):
        low, high = np.full(size, np.inf), np.full(size, -np.inf)
        np.fmin.at(low, cell, np.fmin.reduce(scores, dtype=np.float64))
        np.fmax.at(high, cell, np.fmax.reduce(scores, dtype=np.float64))
    return pl.Series(low), pl.Series(high)


def _rows(checked: ScoreCells, pieces: list[tuple[int, Piece]]) -> Rows:
    parts: list[Rows] = []

    def add(first: int, piece: Piece) -> None:
        parts.append(Rows.of(checked, first, piece.cell, piece.scores, piece.weight, piece.repeats))

    for_each(lambda numbered: add(*numbered), pieces)
    return Rows.joined(parts)
