"""Score tallies: rows summed by narrow bands of each score, and every question about scores answered from those."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crosstally.derive.arrays import NumpyRows
from crosstally.derive.scores.backend import Draws, Ranking, Steps, by_side
from crosstally.engines.ranking.memory import Rows, by_column
from crosstally.engines.ranking.pieces import Piece
from crosstally.errors import CrosstallyError
from crosstally.formulas import terms
from crosstally.formulas.scores import UNORDERED
from crosstally.formulas.terms import BAND_SUMS, RowTerm
from crosstally.labels.scores import SCORED, Bins, ScoreCells, ScoreTask
from crosstally.model.cells import Cells
from crosstally.util.codes import Array, quotient, sums

# A row is in the cells once for each score column. While they are checked, only the first has its `rows`.
EVERY = "rows_of_every_side"
_NO_BAND = -(1 << 31)


def banded(piece: Piece, task: ScoreTask) -> pl.DataFrame:
    """A piece's cells, split by score column and band."""
    cells = piece.cells.drop("rows", "weight", "low", "high", strict=False)
    unscored = cells[SCORED].is_null().to_numpy()
    parts = []
    for side in range(len(piece.scores)):
        own = piece.against_rest(side, task)
        score = own.scores[0].astype(np.float64, copy=False)
        with np.errstate(invalid="ignore"):
            band = terms.band(NumpyRows(), score, terms.from_nearer_end(NumpyRows(), score))
            rows = dict(zip(BAND_SUMS, own.values(BAND_SUMS), strict=True))
        band = np.where(unscored[piece.cell], _NO_BAND, band) if unscored.any() else band
        rows |= {} if piece.weight is None else {"weight": piece.weight, "weight_sq": piece.weight**2}
        key, value = pl.col("key"), pl.col("score")
        summed = (
            pl.LazyFrame({"key": (piece.cell.astype(np.int64) << 32) + band.astype(np.int64), "score": score, **rows})
            .group_by(key)
            .agg(pl.len().cast(pl.Int64).alias(EVERY), pl.col(rows).sum(), low=value.min(), high=value.max())
            .with_columns(cell=(key - _NO_BAND) // (1 << 32), band=(key - _NO_BAND) % (1 << 32) + _NO_BAND)
            .with_columns(pl.col("band").replace(_NO_BAND, None), side=side, rows=pl.col(EVERY) * (side == 0))
            .collect(engine="streaming")
        )
        parts.append(cells[summed["cell"]].hstack(summed.drop("key", "cell")))
    return pl.concat(parts)


def checked(cells: Cells, task: ScoreTask) -> ScoreCells:
    """The bands of the task's score columns. Its request has the `side` of each in place of a column."""
    request, frame = task.request, cells.frame
    if len(request.scores) < len(cells.classes):
        side = request.columns["score"]
        frame = frame.filter(side=side).with_columns(side=0, code=(pl.col("code") != side).cast(pl.Int64))
    amount = "weight" if cells.weighted else "rows"
    frame = frame.with_columns(
        pl.col(*dict.fromkeys(["rows", amount])) * (pl.col("side") == 0),
        pl.when(pl.col("band").is_not_null()).then(True).alias(SCORED),
        pl.col("rows").alias(EVERY),
        amount=amount,
        squares="weight_sq" if cells.weighted else "rows",
    )
    return task.checked(replace(cells, frame=frame))


@dataclass(frozen=True)
class TalliedScores:
    cells: Cells

    def sums(self, task: ScoreTask, terms: Mapping[str, RowTerm], bins: Bins | None = None) -> ScoreCells:
        bands = _Bands.of(checked(self.cells, task))
        columns = {name: bands.of_all_columns(term) for name, term in terms.items()}
        if bins is not None:
            columns |= {"bin": bands.bin(bins), "reached": bands.low}
        return replace(bands.cells, frame=bands.cells.frame.with_columns(**columns))

    def ranked(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array]]:
        bands = _Bands.of(checked(self.cells, task), pooled=ranking.pooled)
        return bands.cells, bands.ranked(ranking)

    def steps(self, task: ScoreTask) -> tuple[ScoreCells, Steps]:
        bands = _Bands.of(checked(self.cells, task))
        return bands.cells, bands.rows(0).steps()

    def drawn(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array], list[Draws]]:
        bands = _Bands.of(checked(self.cells, task))
        return bands.cells, bands.ranked(ranking), [bands.draws(side) for side in range(task.width)]

    def banded(self, task: ScoreTask) -> Cells:
        return self.cells


@dataclass(frozen=True)
class _Bands:
    """Cells whose ranges of scores touch or overlap make one step, and each has the range of its whole step.

    Only the ranges are trusted, so all holds even where two engines put one score into neighbouring bands.
    """

    cells: ScoreCells
    side: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, cells: ScoreCells, *, pooled: bool = False) -> _Bands:
        side, low, high = cells.frame["side"].to_numpy(), cells.values("low"), cells.values("high")
        ladder = np.where(cells.scored, cells.group * cells.task.width + side * (not pooled), -1)
        order = np.lexsort((low, ladder))
        ordered = pl.DataFrame({"ladder": ladder[order], "low": low[order], "high": high[order]})
        before = pl.col("high").cum_max().shift().over("ladder")
        step = (pl.col("low") > before).fill_null(True).cum_sum()
        ends = ordered.with_columns(step=step).select(pl.min("low").over("step"), pl.max("high").over("step"))
        low[order], high[order] = ends["low"], ends["high"]
        return cls(cells, side, low, high)

    def rows(self, side: int) -> Rows:
        cells, own = self.cells, self._on(side)
        weight = cells.values("amount")[own] if cells.weighted else None
        repeats = cells.frame[EVERY].to_numpy()[own]
        return Rows(cells.groups, cells.group[own], cells.code[own], [self.low[own]], weight, repeats)

    def draws(self, side: int) -> Draws:
        own, draws = self._on(side), self.rows(side).draws(0, side)
        return replace(draws, score=self._mean_score()[own], squares=self.cells.values("squares")[own], aligned=False)

    def ranked(self, ranking: Ranking) -> dict[str, Array]:
        cells, width = self.cells, self.cells.task.width
        sides = [self.rows(side) for side in range(width)]
        if ranking.pooled:
            return Rows.joined([rows.against_rest(side) for side, rows in enumerate(sides)]).ranked(ranking, cells.task)
        found = by_column([rows.column(rows.scores[0], side, width, ranking) for side, rows in enumerate(sides)])
        for name, term in ranking.row_terms.items():
            found |= by_side(cells, name, self._against_rest(term), self.side)
        return found | {UNORDERED: np.column_stack([self._unordered(side) for side in range(width)])}

    def _unordered(self, side: int) -> Array:
        rows = self.rows(side).against_rest(side)
        is_open = (self.low < self.high)[self._on(side)]
        steps = replace(rows, weight=rows.amount * is_open.astype(np.float64)).steps()
        return sums(steps.group, steps.positives * steps.negatives, rows.groups)

    def bin(self, bins: Bins) -> Array:
        """A step that an edge cuts through reaches it whole."""
        edges = np.asarray(bins.edges, np.float64)
        with np.errstate(over="ignore"):
            # Scores that a float32 holds exactly were float32s, or so round that it makes no difference.
            if bins.in_own_precision and (self.high == self.high.astype(np.float32)).all():
                edges = edges.astype(np.float32)
        return edges.searchsorted(self.high, "right")

    def of_all_columns(self, term: RowTerm) -> Array:
        """Each cell's part in the sum of a term that reads all of a row's scores."""
        if self.cells.task.width == 1:
            return self._against_rest(term)
        if term is terms.log_loss:
            return np.asarray(self._against_rest(term) * (self.cells.code == self.side))
        if term is terms.squared_error:
            return self._against_rest(term) / 2
        raise CrosstallyError(
            "This compares the scores within each row, and a score tally keeps each column apart. Pass the table."
        )

    def _against_rest(self, term: RowTerm) -> Array:
        """A term that was not summed when the rows were counted is taken at each cell's mean score."""
        cells = self.cells
        for name in (name for name, summed in BAND_SUMS.items() if summed is term):
            return cells.values(name)
        row = terms.against_rest(NumpyRows(), self._mean_score(), (cells.code != self.side) * 1.0, 0.0)
        return np.asarray(term(row) * cells.values("amount"))

    def _mean_score(self) -> Array:
        total, amount, low, high = map(self.cells.values, ("score_sum", "amount", "low", "high"))
        return quotient(total, amount, 0.0).clip(low, high)

    def _on(self, side: int) -> Array:
        return np.asarray((self.side == side) & self.cells.scored)
