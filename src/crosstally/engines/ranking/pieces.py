"""Rows in memory, each with the number of its cell, and the sums of terms over them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crosstally.derive.arrays import NumpyRows
from crosstally.formulas.terms import Row, RowTerm
from crosstally.labels.scores import ScoreTask
from crosstally.model.cells import with_columns
from crosstally.util.codes import Array, sums


@dataclass(frozen=True)
class Piece:
    cells: pl.DataFrame
    cell: Array
    scores: list[Array]
    weight: Array | None
    repeats: Array | None

    def against_rest(self, side: int, task: ScoreTask) -> Piece:
        """One score column, with code 0 for its positive rows and 1 for all others."""
        code = (self.cells["code"] != task.code_of(side)).cast(pl.Int64)
        return replace(self, cells=with_columns(self.cells, [code]), scores=[self.scores[side]])

    def summed(self, terms: Mapping[str, RowTerm]) -> list[pl.Series]:
        """Each term's weighted sum in each cell."""
        if not terms:
            return []
        codes = self.cells["code"].to_numpy()
        with np.errstate(invalid="ignore"):  # rows with no score have cells of their own
            totals = self._of_two_cells(terms, codes) if len(codes) == 2 else self._of_any_cells(terms, codes)
        return [pl.Series(name, total) for name, total in zip(terms, totals, strict=True)]

    def values(self, terms: Mapping[str, RowTerm]) -> list[Array]:
        """Each term's weighted value in each row."""
        code, scores = self.cells["code"].to_numpy().take(self.cell), _doubles(self.scores)
        if len(scores) == 1:
            own = scores[0] * (1.0 - 2.0 * code) + code  # the score for code 0 and 1 - score for 1, without a branch
        else:
            own = np.stack(scores)[np.minimum(code, len(scores) - 1), np.arange(len(code))]
        return self._values(terms, scores, code, own, self._amount)

    @property
    def _amount(self) -> Array | None:
        return self.repeats if self.weight is None else self.weight

    def _of_any_cells(self, terms: Mapping[str, RowTerm], codes: Array) -> list[Array]:
        return [sums(self.cell, values, len(codes)) for values in self.values(terms)]

    def _of_two_cells(self, terms: Mapping[str, RowTerm], codes: Array) -> list[Array]:
        """A binary problem. Taken apart, each side has one code and one sum: 2.5x on the Brier score of 10M rows."""
        cell, totals = pl.Series(self.cell), []
        for place, code in enumerate(codes):
            inside = cell == place
            scores = _doubles([pl.Series(score).filter(inside).to_numpy() for score in self.scores])
            weight = None if self._amount is None else pl.Series(self._amount).filter(inside).to_numpy()
            own = scores[code] if code < len(scores) else 1 - scores[0]
            totals.append([values.sum() for values in self._values(terms, scores, code, own, weight)])
        return list(np.array(totals).T)

    def _values(
        self, terms: Mapping[str, RowTerm], scores: list[Array], code: Array, own: Array, weight: Array | None
    ) -> list[Array]:
        row = Row(NumpyRows(), scores, code, own, float(np.finfo(self.scores[0].dtype).eps))
        return [term(row) if weight is None else term(row) * weight for term in terms.values()]


def _doubles(scores: list[Array]) -> list[Array]:
    return [score.astype(np.float64, copy=False) for score in scores]
