"""A session on a clickhouse-connect client."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from crosstally.sources.databases import drivers
from crosstally.sources.databases.dbapi import python_frame
from crosstally.sources.databases.session import NO_ORIGIN, Session
from crosstally.sqlgen.dialects import DIALECTS
from crosstally.sqlgen.origin import Origin


class ClickHouseSession(Session):
    dialect = DIALECTS["clickhouse"]

    def __init__(self, client: Any) -> None:
        self._client = client

    def _result(self, statement: str, origin: Origin) -> Any:
        text, *params = drivers.bound(self._client, statement, origin)
        return self._client.query(text, *params, query_formats={"FixedString": "string"})

    def execute(self, statement: str, origin: Origin = NO_ORIGIN) -> None:
        self._client.command(*drivers.bound(self._client, statement, origin))

    def rows(self, statement: str, columns: Sequence[str], origin: Origin = NO_ORIGIN) -> pl.DataFrame:
        return python_frame(self._result(statement, origin).result_columns or [()] * len(columns), columns)

    def description(self, statement: str, origin: Origin) -> list[tuple[str, object]]:
        result = self._result(statement, origin)
        return [(name, kind.name) for name, kind in zip(result.column_names, result.column_types, strict=True)]
