"""Rows in memory, each with the number of its cell, and the sums of terms over them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from crosstally.engines.ranking.memory import NumpyRows
from crosstally.formulas.terms import Row, RowTerm
from crosstally.util.codes import Array, sums


@dataclass(frozen=True)
class Piece:
    cells: pl.DataFrame
    cell: Array
    scores: list[Array]
    weight: Array | None
    repeats: Array | None

    def summed(self, terms: Mapping[str, RowTerm]) -> pl.DataFrame:
        """The cells, with each term's weighted sum."""
        if not terms:
            return self.cells
        codes = self.cells["code"].to_numpy()
        with np.errstate(invalid="ignore"):  # rows with no score have cells of their own
            totals = self._of_two_cells(terms, codes) if len(codes) == 2 else self._of_any_cells(terms, codes)
        return self.cells.hstack([pl.Series(name, total) for name, total in zip(terms, totals, strict=True)])

    def _of_any_cells(self, terms: Mapping[str, RowTerm], codes: Array) -> list[Array]:
        code, scores = codes.take(self.cell), _doubles(self.scores)
        if len(scores) == 1:
            own = scores[0] * (1.0 - 2.0 * code) + code  # the score for code 0 and 1 - score for 1, without a branch
        else:
            own = np.stack(scores)[np.minimum(code, len(scores) - 1), np.arange(len(code))]
        return [sums(self.cell, values, len(codes)) for values in self._values(terms, scores, code, own, self.weight)]

    def _of_two_cells(self, terms: Mapping[str, RowTerm], codes: Array) -> list[Array]:
        """A binary problem. Taken apart, each side has one code and one sum, and needs half the arithmetic."""
        cell, totals = pl.Series(self.cell), []
        for place, code in enumerate(codes):
            inside = cell == place
            scores = _doubles([pl.Series(score).filter(inside).to_numpy() for score in self.scores])
            weight = None if self.weight is None else pl.Series(self.weight).filter(inside).to_numpy()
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
