"""Rank more scores than memory should hold.

Each piece goes to a temporary file as a run in order of score. The runs are then read back a band of scores at
a time, from the highest down, and each band is ranked in memory behind the weight of those before it.
"""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np

from crosstally.derive.scores.backend import Ranking
from crosstally.engines.ranking import sorting
from crosstally.engines.ranking.memory import Outside, Rows, by_column
from crosstally.engines.ranking.pieces import Piece
from crosstally.labels.scores import ScoreCells
from crosstally.util.codes import Array

# A band holds about four million rows.
_ROWS_A_SAMPLE, _SAMPLES_A_BAND = 1 << 12, 1 << 10


@dataclass(frozen=True)
class _Run:
    """One score column of one piece, from the lowest score up."""

    column: int
    first_cell: int
    offset: int
    rows: int
    record: np.dtype[Any]
    sample: Array


class Spill(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.runs: list[_Run] = []
        self._lock = threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(prefix="crosstally-"))

    def write(self, first_cell: int, piece: Piece) -> None:
        for column, scores in enumerate(piece.scores):
            known = (~np.isnan(scores)).nonzero()[0]
            order = known.take(sorting.sort(scores.take(known), np.zeros(len(known), np.bool_), None, 1).rows()[::-1])
            fields = {"score": scores, "cell": piece.cell} | ({} if piece.weight is None else {"weight": piece.weight})
            records = np.empty(len(order), [(name, values.dtype) for name, values in fields.items()])
            for name, values in fields.items():
                records[name] = values.take(order)
            sample = records["score"][::_ROWS_A_SAMPLE].astype(np.float64)
            with self._lock:
                self.runs.append(_Run(column, first_cell, self._file.tell(), len(order), records.dtype, sample))
                self._file.write(records.view(np.uint8).data)

    def ranked(self, cells: ScoreCells, ranking: Ranking) -> dict[str, Array]:
        if ranking.pooled:
            return by_column([self._ranked(self.runs, 0, cells, ranking)])
        columns = ([run for run in self.runs if run.column == place] for place in range(cells.task.sides))
        return by_column([self._ranked(runs, cells.task.code_of(n), cells, ranking) for n, runs in enumerate(columns)])

    def _ranked(self, runs: Sequence[_Run], place: int, cells: ScoreCells, ranking: Ranking) -> dict[str, Array]:
        nothing = np.zeros(cells.groups)
        outside = Outside(nothing, nothing, negatives=cells.support.sum(1) - cells.support[:, place])
        totals: dict[str, Any] = dict.fromkeys(ranking.terms, 0.0)
        for band in self._bands(runs, cells, ranking.pooled):
            sums = band.column(band.scores[0], place, cells.task.width, ranking, outside)
            totals = {name: total + sums[name] for name, total in totals.items()}
            outside = outside.after(band, place)
        return totals

    def _bands(self, runs: Sequence[_Run], cells: ScoreCells, pooled: bool) -> Iterator[Rows]:
        """The scores between two cuts, and those equal to a cut, in turn. So no tie is ever split."""
        sample = np.sort(np.concatenate([run.sample for run in runs]))
        cuts = np.unique(sample[_SAMPLES_A_BAND::_SAMPLES_A_BAND])
        bounds = [self._bounds(run, cuts) for run in runs]
        for band in reversed(range(2 * len(cuts) + 1)):
            spans = [(run, ends[band], ends[band + 1]) for run, ends in zip(runs, bounds, strict=True)]
            spans = [(run, start, stop) for run, start, stop in spans if start < stop] or spans[:1]
            parts = (_rows(run, self._read(run, start, stop), cells, pooled) for run, start, stop in spans)
            yield _tied(parts, cells) if band % 2 else Rows.joined(list(parts))

    def _bounds(self, run: _Run, cuts: Array) -> list[int]:
        scores = self._read(run, 0, run.rows)["score"].astype(np.float64)
        around = np.column_stack([scores.searchsorted(cuts, "left"), scores.searchsorted(cuts, "right")])
        return [0, *around.ravel().tolist(), run.rows]

    def _read(self, run: _Run, start: int, stop: int) -> Array:
        self._file.seek(run.offset + start * run.record.itemsize)
        return np.frombuffer(self._file.read((stop - start) * run.record.itemsize), run.record)


def _rows(run: _Run, records: Array, cells: ScoreCells, pooled: bool) -> Rows:
    weight = records["weight"] if "weight" in (run.record.names or ()) else None
    rows = Rows.of(cells, run.first_cell, records["cell"], [records["score"]], weight, None)
    return rows.against_rest(run.column) if pooled else rows


def _tied(parts: Iterable[Rows], cells: ScoreCells) -> Rows:
    """Rows that all have one score, of which there may be any number, as one for each group and class."""
    weight = np.zeros((cells.groups, cells.task.width + 1))
    for part in parts:
        group = 0 if part.group is None else part.group
        np.add.at(weight.ravel(), group * weight.shape[1] + part.code.astype(np.intp), part.amount)
    group, code = weight.nonzero()
    return Rows(cells.groups, group, code, [np.zeros(len(code))], weight[group, code])
