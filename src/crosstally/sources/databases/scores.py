"""Scores that a database or Spark holds. It computes the sums, and only those travel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import polars as pl
import polars.selectors as cs

from crosstally.derive.scores.backend import Ranking, Steps
from crosstally.engines.database import measured
from crosstally.errors import CrosstallyError
from crosstally.formulas.terms import RowTerm
from crosstally.labels.scores import SCORED, Bins, ScoreCells, ScoreTask
from crosstally.model.cells import Cells
from crosstally.sources.databases.session import Database
from crosstally.sources.frames import PolarsFrame
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.scores import ScoreQueries
from crosstally.util.codes import Array


class DatabaseScores:
    def __init__(self, source: Database) -> None:
        self._source = source

    def sums(self, task: ScoreTask, terms: Mapping[str, RowTerm], bins: Bins | None = None) -> ScoreCells:
        return _checked(task, self._fetch(task, lambda queries: queries.sums(terms, bins)))

    def ranked(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array]]:
        frame = self._fetch(task, lambda queries: queries.ranked(ranking))
        if task.width == 1:
            frame = frame.with_columns(side=0)
        # A row is there once for each score column, and is counted under the first.
        once = pl.col(name for name in ("rows", "weight") if name in frame.columns) * (pl.col("side") == 0)
        cells = _checked(task, frame.with_columns(once))
        side = cells.frame["side"].cast(pl.Int64).to_numpy()
        axes = [(side * (not ranking.pooled), 1 if ranking.pooled else task.width)]
        axes += [(cells.code, task.width + 1)] * ranking.by_class
        return cells, {
            name: cells.sums(cells.values(name) * ((cells.code == side) == term.of_positives), *axes)
            for name, term in ranking.terms.items()
        }

    def steps(self, task: ScoreTask) -> tuple[ScoreCells, Steps]:
        """A curve has a point for each distinct score, so those do travel."""
        frame = self._fetch(task, ScoreQueries.steps).rename({"rows": "counts"})
        request = replace(task.request.by_role(frame.columns), names={"counts": "rows", **task.request.names})
        return PolarsFrame(frame).scores().steps(replace(task, request=request))

    def _fetch(self, task: ScoreTask, query: Callable[[ScoreQueries], Node]) -> pl.DataFrame:
        if task.request.options.ignore_case:
            raise CrosstallyError("A database compares labels as their column does. Apply LOWER() in a query instead.")
        with self._source.scanning(replace(task.request, squares=False)) as (session, scan):
            return measured(session.fetch(scan, query(ScoreQueries(scan, task))), task.request)


def _checked(task: ScoreTask, frame: pl.DataFrame) -> ScoreCells:
    typed = frame.cast({SCORED: pl.Boolean, cs.by_name("code", "bin", require_all=False): pl.Int64})
    return task.checked(Cells(typed, task.request.names))
