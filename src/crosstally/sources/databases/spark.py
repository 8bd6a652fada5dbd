"""Spark, classic or Connect. It runs the same SQL as a database."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.sources.databases.dbapi import arrow_frame
from crosstally.sources.databases.session import NO_ORIGIN, Database, Session, explained
from crosstally.sqlgen.dialects import DIALECTS
from crosstally.sqlgen.origin import Origin


class SparkSession(Session):
    dialect = DIALECTS["spark"]

    def __init__(self, spark: Any, writing: bool) -> None:
        self._spark = spark
        if writing and spark.version < "4":  # where a table is by default Hive's text, which line breaks corrupt
            self.dialect = replace(self.dialect, table_options=f"USING {spark.conf.get('spark.sql.sources.default')}")

    def _sql(self, statement: str, origin: Origin) -> Any:
        return self._spark.sql(origin.splice(statement), args=origin.params)

    def execute(self, statement: str, origin: Origin = NO_ORIGIN) -> None:
        self._sql(statement, origin)

    def rows(self, statement: str, columns: Sequence[str], origin: Origin = NO_ORIGIN) -> pl.DataFrame:
        return arrow_frame(to_arrow(self._sql(statement, origin)), columns)

    def description(self, statement: str, origin: Origin) -> list[tuple[str, object]]:
        return [(name, kind) for name, kind in self._sql(statement, origin).dtypes]


def to_arrow(frame: Any) -> Any:
    if hasattr(frame, "toArrow"):
        return frame.toArrow()
    # Spark 3.5, whose rows give an instant as a naive time on this machine's clock.
    import pyarrow as pa
    from pyspark.sql.pandas.types import to_arrow_type

    rows, columns = frame.collect(), []
    for place, field in enumerate(frame.schema):
        values = [row[place] for row in rows]
        if field.dataType.typeName() == "timestamp":
            values = [value and value.astimezone(UTC) for value in values]
        columns.append(pa.array(values, to_arrow_type(field.dataType)))
    return pa.table(columns, frame.columns)


def _with_arrays(frame: Any) -> Any:
    """SQL cannot look into a Spark ML vector."""
    if not (vectors := [name for name, kind in frame.dtypes if kind == "vector"]):
        return frame
    from pyspark.ml.functions import vector_to_array
    from pyspark.sql.functions import when

    columns = {name: frame[f"`{name.replace('`', '``')}`"] for name in vectors}
    return frame.withColumns({name: when(c.isNotNull(), vector_to_array(c)) for name, c in columns.items()})


class SparkFrame(Database):
    def __init__(self, frame: Any) -> None:
        if not hasattr(frame, "createOrReplaceTempView") or frame.isStreaming:
            raise CrosstallyError("Pass a Spark DataFrame that is not a stream. Score a stream in foreachBatch.")
        self._frame, self._view = frame, f"crosstally_{uuid.uuid4().hex}"
        self.origin = Origin((self._view,), shown="the DataFrame")

    @contextmanager
    def session(self, *, writing: bool = False) -> Iterator[Session]:
        spark = self._frame.sparkSession
        # Dropping a view uncaches its plan, so the view must not be the caller's own plan.
        with explained("Cannot read the DataFrame"):
            _with_arrays(self._frame).filter(f"'{self._view}' IS NOT NULL").createOrReplaceTempView(self._view)
        try:
            yield SparkSession(spark, writing)
        finally:
            spark.catalog.dropTempView(self._view)
