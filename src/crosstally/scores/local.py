"""Scores that this process reads: arrays, frames, streams and files."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crosstally import cells as cell_frames
from crosstally import codes, progress, spelling
from crosstally.cells import Cells
from crosstally.codes import Array, encode_rows
from crosstally.engines.batches import Batch, Part, numbers
from crosstally.errors import CrosstallyError
from crosstally.parallel import for_each
from crosstally.scores import terms as formulas
from crosstally.scores.backend import Ranking, Steps
from crosstally.scores.memory import NumpyRows, Rows
from crosstally.scores.spill import Spill
from crosstally.scores.task import SCORED, Bins, Survey, Task
from crosstally.sources.base import LocalSource
from crosstally.sources.frames import Arrays
from crosstally.spelling import Spelling

_PIECE_ROWS = 1 << 19
_MOST_PIECES = 64
# Past this many scores from a file or stream, ranking goes through the disk.
MEMORY_SCORES = 24_000_000


@dataclass(frozen=True)
class _Piece:
    """Some rows, each with the number of its cell."""

    cells: pl.DataFrame
    cell: Array
    scores: list[Array]
    weight: Array | None
    repeats: Array | None


class LocalScores:
    def __init__(self, source: LocalSource) -> None:
        self._source = source

    def sums(self, task: Task, terms: Mapping[str, formulas.RowTerm], bins: Bins | None = None) -> Survey:
        reader, lock = _Reader(task, bins), threading.Lock()
        frames: list[pl.DataFrame] = []

        def add(piece: _Piece) -> None:
            scores = [score.astype(np.float64, copy=False) for score in piece.scores]
            code = piece.cells["code"].to_numpy().astype(np.int32)[piece.cell]
            epsilon = float(np.finfo(piece.scores[0].dtype).eps)
            row = formulas.Row(NumpyRows(), scores, code, _own_scores(scores, code) if terms else None, epsilon)
            sums = {}
            with np.errstate(invalid="ignore"):  # rows with no score have cells of their own
                for name, term in terms.items():
                    values = term(row) if piece.weight is None else term(row) * piece.weight
                    sums[name] = _cell_sums(piece.cell, values, piece.cells.height)
            with lock:
                frames.append(piece.cells.hstack([pl.Series(name, values) for name, values in sums.items()]))
                if len(frames) > _MOST_PIECES:
                    frames[:] = [_merged(frames, task)]

        reader.read(self._source, add)
        return reader.survey(frames)

    def ranked(self, task: Task, ranking: Ranking) -> tuple[Survey, dict[str, Array]]:
        limit = np.inf if isinstance(self._source, Arrays) else MEMORY_SCORES
        with Spill() as spill:
            survey, pieces = self._collect(task, spill, 0 if task.request.options.engine == "duckdb" else limit)
            return survey, spill.ranked(survey, ranking) if spill.used else _rows(survey, pieces).ranked(ranking)

    def steps(self, task: Task) -> tuple[Survey, Steps]:
        survey, pieces = self._collect(task, Spill(), np.inf)
        return survey, _rows(survey, pieces).steps()

    def _collect(self, task: Task, spill: Spill, limit: float) -> tuple[Survey, list[tuple[int, _Piece]]]:
        """Every piece with the number of its first cell, or none once they have gone to `spill`."""
        reader, lock = _Reader(task, None), threading.Lock()
        frames: list[pl.DataFrame] = []
        held: list[tuple[int, _Piece]] = []
        cells = scores = 0

        def add(piece: _Piece) -> None:
            nonlocal cells, scores
            with lock:
                held.append((cells, replace(piece, cell=piece.cell.astype(np.min_scalar_type(piece.cells.height)))))
                frames.append(piece.cells)
                cells, scores = cells + piece.cells.height, scores + len(piece.cell) * task.width
                leaving = [held.pop() for _ in range(len(held))] if scores > limit else []
            for first, left in leaving:
                spill.write(left.cell.astype(np.int64) + first, left.scores, left.weight)

        reader.read(self._source, add)
        return reader.survey(frames), held


class _Reader:
    """Cuts batches into pieces that fit the cache, and sorts out each piece's cells."""

    def __init__(self, task: Task, bins: Bins | None) -> None:
        self._task, self._request, self._bins = task, task.request, bins
        self._spellings: dict[str, Spelling] = {}

    def read(self, source: LocalSource, use: Callable[[_Piece], object]) -> None:
        def cut(part: Part) -> None:
            for batch in part:
                for_each(lambda rows: use(self._piece(rows)), _slices(batch))
                progress.advance(len(batch["actual"].values))

        for_each(cut, source.parts(self._request))

    def survey(self, frames: list[pl.DataFrame]) -> Survey:
        request = self._request
        frame = spelling.typed(cell_frames.concat(frames, request.names), self._spellings, request)
        return self._task.survey(Cells(frame, request.names, spelled="actual" in self._spellings))

    def _piece(self, batch: Batch) -> _Piece:
        request = self._request
        self._spellings.update({role: column.spelling for role, column in batch.items() if column.spelling})
        values = {role: numbers(batch[role], role, request).to_numpy() for role in request.numbers}
        scores, weight, repeats = (
            [values[role] for role in request.scores],
            values.get("weight"),
            values.get("counts"),
        )
        roles = [*request.groups, "actual"]
        keys = [batch[role].values.alias(role) for role in roles]
        if self._bins is not None:
            with np.errstate(over="ignore"):
                edges = np.asarray(self._bins.edges, scores[0].dtype if self._bins.in_own_precision else np.float64)
            keys.append(pl.Series("bin", edges.searchsorted(scores[0], "right").astype(np.int64)))
        ends = np.array([(score.min(), score.max()) if len(score) else (0, 1) for score in scores], np.float64)
        if np.isnan(ends).any():
            missing = np.isnan(scores).any(axis=0)
            keys.append(pl.Series(SCORED, ~missing).set(pl.Series(missing), None))
        distinct, cell = encode_rows(keys, len(keys[0]))
        size = len(distinct[0])
        columns = {c.name: batch[c.name].decode(c) if c.name in roles else c for c in distinct}
        columns.setdefault(SCORED, pl.Series(np.ones(size, np.bool_)))
        columns["rows"] = pl.Series(_cell_sums(cell, repeats, size).astype(np.int64))
        if weight is not None:
            if invalid := np.count_nonzero(~((weight >= 0) & (weight < np.inf))):
                raise CrosstallyError(cell_frames.invalid_measures_message(request.names, f"{invalid:,} or more rows"))
            columns["weight"] = pl.Series(codes.sums(cell, weight, size))
        columns["code"] = pl.Series(self._task.codes(columns["actual"], untyped=bool(batch["actual"].spelling)))
        columns |= dict(zip(("low", "high"), _ranges(scores, ends, cell, size), strict=True))
        return _Piece(pl.DataFrame(columns), cell, scores, weight, repeats)


def _merged(frames: list[pl.DataFrame], task: Task) -> pl.DataFrame:
    """Many pieces' summed cells as one frame, which keeps memory flat."""
    frame = cell_frames.concat(frames, task.request.names)
    keys = [name for name in (*task.request.groups, "actual", "bin", SCORED, "code") if name in frame.columns]
    sums = pl.exclude(*keys, "low", "high").sum()
    return frame.group_by(keys).agg(sums, pl.col("low").min(), pl.col("high").max()).select(frame.columns)


def _slices(batch: Batch) -> Iterator[Batch]:
    for start in range(0, max(len(batch["actual"].values), 1), _PIECE_ROWS):
        yield {role: column.slice(start, _PIECE_ROWS) for role, column in batch.items()}


def _cell_sums(cell: Array, values: Array | None, size: int) -> Array:
    """None counts the rows. With two cells, each addition by place would wait for the one before it."""
    if size == 2 and values is None:
        return np.array([len(cell) - (second := np.count_nonzero(cell)), second])
    if size == 2 and values is not None and np.isfinite(total := values.sum()):
        return np.array([total - (in_second := (values * cell.astype(np.bool_)).sum()), in_second])
    return np.bincount(cell, minlength=size) if values is None else codes.sums(cell, values, size)


def _ranges(scores: list[Array], ends: Array, cell: Array, size: int) -> tuple[pl.Series, pl.Series]:
    """The lowest and highest score of each cell. While all are from 0 to 1, the piece's own range will do."""
    low, high = np.full(size, ends.min()), np.full(size, ends.max())
    if not (ends.min() >= 0 and ends.max() <= 1):
        low, high = np.full(size, np.inf), np.full(size, -np.inf)
        np.fmin.at(low, cell, np.fmin.reduce(scores, dtype=np.float64))
        np.fmax.at(high, cell, np.fmax.reduce(scores, dtype=np.float64))
    return pl.Series(low), pl.Series(high)


def _own_scores(scores: list[Array], code: Array) -> Array:
    if len(scores) == 1:
        # The score itself for code 0, and 1 - score for code 1, without a branch.
        return np.asarray(scores[0] * (1 - 2 * code) + code)
    return np.asarray(np.stack(scores)[np.minimum(code, len(scores) - 1), np.arange(len(code))])


def _rows(survey: Survey, pieces: list[tuple[int, _Piece]]) -> Rows:
    """The pieces end to end, without the rows of cells that the survey left out or that have no score."""
    width, cells = survey.task.width, sum(piece.cells.height for _, piece in pieces)
    # Cells that were left out get a code past the last.
    code, group = np.full(cells, width + 1, np.min_scalar_type(width + 1)), np.zeros(cells, np.int32)
    scored = survey.scored
    places = survey.frame["cell"].to_numpy()[scored]
    code[places], group[places] = survey.code[scored], survey.group[scored]

    def joined(values: Callable[[int, _Piece], Array]) -> Array:
        parts: list[Array] = [np.empty(0)] * len(pieces)
        for_each(lambda place: parts.__setitem__(place, values(*pieces[place])), range(len(pieces)))
        return np.concatenate(parts)

    own = joined(lambda first, piece: code[first:].take(piece.cell))
    kept = own <= width if len(places) < cells else slice(None)
    sample = pieces[0][1]
    return Rows(
        survey.groups,
        joined(lambda first, piece: group[first:].take(piece.cell))[kept] if survey.groups > 1 else None,
        own[kept],
        [np.concatenate([piece.scores[place] for _, piece in pieces])[kept] for place in range(width)],
        None if sample.weight is None else np.concatenate([piece.weight for _, piece in pieces])[kept],
        None if sample.repeats is None else np.concatenate([piece.repeats for _, piece in pieces])[kept],
    )
