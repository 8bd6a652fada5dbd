"""Scores that a database or Spark holds. It computes the sums, and only those travel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import polars as pl
import polars.selectors as cs
from sqlglot import exp

from crosstally.derive.scores.backend import Backend, Draws, Ranking, Steps, by_side
from crosstally.engines.database import measured
from crosstally.errors import CrosstallyError
from crosstally.formulas.terms import RowTerm
from crosstally.labels.scores import SCORED, Bins, ScoreCells, ScoreTask
from crosstally.model.cells import Cells
from crosstally.model.request import Request
from crosstally.sources.databases.session import Database, Session
from crosstally.sources.frames import PolarsFrame
from crosstally.sources.peeking import Shape
from crosstally.sources.streams import ArrowStream
from crosstally.sqlgen import nodes
from crosstally.sqlgen.cells import Scan
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.score_lists import first_width
from crosstally.sqlgen.scores import ScoreQueries
from crosstally.util.codes import Array

# Any collation joins two of these, or sorts them in another order.
_TOLD_APART = ("a", "A", "B", "\u00e1", "a\u0301")


class DatabaseScores:
    def __init__(self, source: Database) -> None:
        self._source = source

    def sums(self, task: ScoreTask, terms: Mapping[str, RowTerm], bins: Bins | None = None) -> ScoreCells:
        return _checked(task, self._fetch(task, lambda queries: queries.sums(terms, bins)))

    def ranked(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array]]:
        with self._scanning(task) as (session, queries):
            # DuckDB's rows are in this process already, and ranking them here beats its window function.
            is_plain = ranking.terms and _has_plain_keys(session, queries.scan)
            if (
                is_plain
                and (rows := session.stream(queries.scan.text(queries.rows()), queries.scan.origin)) is not None
            ):
                request = task.request.by_role(task.request.columns)
                return ArrowStream(rows).scores().ranked(replace(task, request=request), ranking)
            frame = measured(session.fetch(queries.scan, queries.ranked(ranking)), task.request)
        if task.sides == 1:
            frame = frame.with_columns(side=0)
        # A row is there once for each score column, and is counted under the first.
        once = pl.col(name for name in ("rows", "weight") if name in frame.columns) * (pl.col("side") == 0)
        cells = _checked(task, frame.with_columns(once))
        side = cells.frame["side"].cast(pl.Int64).to_numpy()
        axes = [(side * (not ranking.pooled), 1 if ranking.pooled else task.sides)]
        axes += [(cells.code, task.width + 1)] * ranking.by_class
        sums = {
            name: cells.sums(cells.values(name) * ((cells.code == task.code_of(side)) == term.of_positives), *axes)
            for name, term in ranking.terms.items()
        }
        for name in ranking.row_terms:
            sums |= by_side(cells, name, cells.values(name), side)
        return cells, sums

    def steps(self, task: ScoreTask) -> tuple[ScoreCells, Steps]:
        """A curve has a point for each distinct score, so those do travel."""
        backend, task = self._fetched(task, ScoreQueries.steps)
        return backend.steps(task)

    def drawn(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array], list[Draws]]:
        backend, task = self._fetched(task, ScoreQueries.draws)
        return backend.drawn(task, ranking)

    def banded(self, task: ScoreTask) -> Cells:
        frame = self._fetch(task, ScoreQueries.banded)
        return Cells(frame.with_columns(side=0) if task.sides == 1 else frame, task.request.names)

    def _fetched(self, task: ScoreTask, query: Callable[[ScoreQueries], Node]) -> tuple[Backend, ScoreTask]:
        """Cells that keep their scores, as local rows."""

        def typed(queries: ScoreQueries) -> Node:
            single.extend(role for role in task.request.scores if queries.scan.dtype(role) == pl.Float32)
            return query(queries)

        single: list[str] = []
        frame = self._fetch(task, typed).rename({"rows": "counts"}).drop("each_weight", strict=False)
        request = replace(task.request.by_role(frame.columns), names={"counts": "rows", **task.request.names})
        return PolarsFrame(frame.cast(dict.fromkeys(single, pl.Float32))).scores(), replace(task, request=request)

    def _fetch(self, task: ScoreTask, query: Callable[[ScoreQueries], Node]) -> pl.DataFrame:
        with self._scanning(task) as (session, queries):
            return measured(session.fetch(queries.scan, query(queries)), task.request)

    @contextmanager
    def _scanning(self, task: ScoreTask) -> Iterator[tuple[Session, ScoreQueries]]:
        if task.request.options.ignore_case:
            raise CrosstallyError("A database compares labels as their column does. Apply LOWER() in a query instead.")
        with self._source.scanning(replace(task.request, squares=False)) as (session, scan):
            yield session, ScoreQueries(scan, task)


def shapes_in(source: Database, request: Request) -> dict[str, Shape]:
    """From the columns' types, and one row for a width that they do not state."""
    roles = ["actual", *request.scores]
    found = dict.fromkeys(roles, Shape())
    with source.reading() as session:
        if not session.dialect.arrays:
            return found
        columns = {role: request.columns[role] for role in roles}
        scan = session.scan(source.origin, replace(request, columns=columns, scores=(), derived={}, keeps_rows=True))
        for role in roles:
            kind, depth = scan.types[role], 0
            while kind.element:
                kind, depth = kind.element, depth + 1
            width = scan.types[role].width
            if depth and not width and role != "actual" and not request.options.flatten:
                width = int(session.fetch(scan, first_width(scan, role))["width"].sum())
            found[role] = Shape(depth, width or 0)
    return found


def _has_plain_keys(session: Session, scan: Scan) -> bool:
    """Only the database knows which texts a collation holds equal, and it derives keys in its own way."""
    kinds, keys = (pl.Boolean, pl.Int64, pl.Date, pl.String), scan.request.keys
    if not scan.dialect.is_duckdb or scan.request.derived or not all(scan.dtype(role) in kinds for role in keys):
        return False
    return not any(_is_collated(session, scan, role) for role in keys if scan.dtype(role) == pl.String)


def _is_collated(session: Session, scan: Scan, role: str) -> bool:
    """DuckDB's types do not show a collation, but a union takes it on, from a column with no rows."""
    none = exp.select("k").from_(scan.select(scan.column(role).as_("k")).limit(0).subquery("n"))
    texts = nodes.union([none, *(exp.select(nodes.literal(text)) for text in _TOLD_APART)])
    distinct = exp.select("k").from_(texts.subquery("u")).group_by("k").order_by("k")
    return session.fetch(scan, distinct)["k"].to_list() != sorted(_TOLD_APART)


def _checked(task: ScoreTask, frame: pl.DataFrame) -> ScoreCells:
    typed = frame.cast({SCORED: pl.Boolean, cs.by_name("code", "bin", require_all=False): pl.Int64})
    return task.checked(Cells(typed, task.request.names))
