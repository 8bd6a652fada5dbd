"""A DuckDB relation. Its tidy tables are relations too, on the same connection and as lazy."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import duckdb
import polars as pl

from crosstally.model.options import Layout
from crosstally.model.request import Request
from crosstally.sources.base import SqlResults
from crosstally.sources.databases.dbapi import arrow_frame
from crosstally.sources.databases.session import DUCKDB_TURN, NO_ORIGIN, Database, Session
from crosstally.sqlgen import counts, rules
from crosstally.sqlgen.dialects import DIALECTS
from crosstally.sqlgen.origin import Origin
from crosstally.sqlgen.report import ReportQuery


class RelationSession(Session):
    dialect = DIALECTS["duckdb"]

    def __init__(self, relation: Any, view: str) -> None:
        self.relation, self._view = relation, view

    def execute(self, statement: str, origin: Origin = NO_ORIGIN) -> None:
        self.relation.query(self._view, statement)

    def rows(self, statement: str, columns: Sequence[str], origin: Origin = NO_ORIGIN) -> pl.DataFrame:
        return arrow_frame(self.relation.query(self._view, statement).to_arrow_table(), columns)

    def stream(self, statement: str, origin: Origin) -> object:
        result: object = self.relation.query(self._view, statement)
        return result

    def description(self, statement: str, origin: Origin) -> list[tuple[str, object]]:
        result = self.relation.query(self._view, statement)
        return list(zip(result.columns, result.types, strict=True))


class Relation(Database, SqlResults):
    """Before DuckDB 2, a query on a relation goes through a temporary view, which a lazy result goes on reading."""

    def __init__(self, relation: Any) -> None:
        self._relation, self._view, self._is_read_later = relation, _alias(), False
        self.origin = Origin((self._view,), shown="the relation")

    @contextmanager
    def session(self, *, writing: bool = False) -> Iterator[Session]:
        with DUCKDB_TURN:
            try:
                yield RelationSession(self._relation, self._view)
            finally:
                if duckdb.__version__ < "2" and not self._is_read_later:
                    with suppress(duckdb.Error):  # a failed transaction takes the view with it
                        self._relation.query(self._view, f"DROP VIEW {self._view}")

    def report(self, request: Request, layout: Layout) -> Any:
        with self.scanning(request) as (_, scan):
            if scan.has_sets or scan.rows:
                return None
            return self._lazy(scan.text(ReportQuery(rules.CheckedCells(scan), layout).build(require_rows=True)))

    def confusion_counts(self, request: Request) -> Any:
        with self.scanning(request) as (_, scan):
            if scan.has_sets or scan.rows:
                return None
            return self._lazy(scan.text(counts.confusion_counts(rules.CheckedCells(scan))))

    def holding(self, frame: pl.DataFrame) -> Any:
        # DuckDB finds this variable by its name, and the relation keeps it alive.
        crosstally_result = frame.fill_nan(None).to_arrow()  # noqa: F841
        with self.session():
            return self._relation.query(self._view, "SELECT * FROM crosstally_result").set_alias(_alias())

    def _lazy(self, statement: str) -> Any:
        self._is_read_later = True
        return self._relation.query(self._view, statement).set_alias(_alias())


def _alias() -> str:
    """Two results can be joined only if their aliases differ."""
    return f"crosstally_{uuid.uuid4().hex[:12]}"
