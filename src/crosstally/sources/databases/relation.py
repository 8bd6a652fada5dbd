"""A DuckDB relation. Its tidy tables are relations too, on the same connection and as lazy."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from crosstally.model.options import Layout
from crosstally.model.request import Request
from crosstally.sources.base import SqlResults
from crosstally.sources.databases.dbapi import arrow_frame
from crosstally.sources.databases.session import DUCKDB_TURN, NO_ORIGIN, Database, Session
from crosstally.sqlgen import rules
from crosstally.sqlgen.dialects import DIALECTS
from crosstally.sqlgen.origin import Origin
from crosstally.sqlgen.report import ReportQuery

_VIEW = "crosstally_rows"


class RelationSession(Session):
    dialect = DIALECTS["duckdb"]

    def __init__(self, relation: Any) -> None:
        self.relation = relation

    def execute(self, statement: str, origin: Origin = NO_ORIGIN) -> None:
        self.relation.query(_VIEW, statement)

    def rows(self, statement: str, columns: Sequence[str], origin: Origin = NO_ORIGIN) -> pl.DataFrame:
        return arrow_frame(self.relation.query(_VIEW, statement).to_arrow_table(), columns)

    def description(self, statement: str, origin: Origin) -> list[tuple[str, object]]:
        result = self.relation.query(_VIEW, statement)
        return list(zip(result.columns, result.types, strict=True))


class Relation(Database, SqlResults):
    origin = Origin((_VIEW,), shown="the relation")

    def __init__(self, relation: Any) -> None:
        self._relation = relation

    @contextmanager
    def session(self, *, writing: bool = False) -> Iterator[Session]:
        with DUCKDB_TURN:
            yield RelationSession(self._relation)

    def report(self, request: Request, layout: Layout) -> Any:
        with self.scanning(request) as (_, scan):
            select = ReportQuery(rules.CheckedCells(scan), layout).build(require_rows=True)
            return self._lazy(scan.text(select))

    def confusion_counts(self, request: Request) -> Any:
        with self.scanning(request) as (_, scan):
            return self._lazy(scan.text(rules.confusion_counts(rules.CheckedCells(scan))))

    def holding(self, frame: pl.DataFrame) -> Any:
        # DuckDB finds this variable by its name, and the relation keeps it alive.
        crosstally_result = frame.fill_nan(None).to_arrow()  # noqa: F841
        with DUCKDB_TURN:
            return self._relation.query(_VIEW, "SELECT * FROM crosstally_result").set_alias(_alias())

    def _lazy(self, statement: str) -> Any:
        return self._relation.query(_VIEW, statement).set_alias(_alias())


def _alias() -> str:
    """Two results can be joined only if their aliases differ."""
    return f"crosstally_{uuid.uuid4().hex[:12]}"
