"""An Ibis table, as a query on its backend's own connection."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.sources.base import Source
from crosstally.sources.databases.connect import SqlSource
from crosstally.sources.databases.session import DUCKDB_TURN, explained
from crosstally.sources.lazy import PolarsLazy
from crosstally.sqlgen.dialects import DIALECTS
from crosstally.sqlgen.origin import Origin

# Where a backend keeps its connection, if not in `con`.
_CONNECTIONS = {"bigquery": "client", "pyspark": "_session"}


@dataclass(frozen=True, repr=False)
class _Compiled(SqlSource):
    table: Any = None  # Ibis drops an in-memory table with its last expression


def ibis_source(table: Any) -> Source:
    import ibis

    with DUCKDB_TURN, explained("Cannot read the Ibis table"):
        backend = ibis.get_backend(table)
        if backend.name not in (*DIALECTS, *_CONNECTIONS, "polars"):
            raise CrosstallyError(
                f"Ibis's {backend.name} backend cannot count for crosstally. Count there with "
                "t.group_by('y', 'yhat').agg(n=t.count()).to_pyarrow(), and pass that with counts='n'."
            )
        backend._run_pre_execute_hooks(table)  # registers its in-memory tables and functions
        plan = backend.compile(table)
    if isinstance(plan, pl.LazyFrame):
        source = PolarsLazy(plan)
        source.output = "pandas"
        return source
    con = getattr(backend, _CONNECTIONS.get(backend.name, "con"))
    return _Compiled(Origin(query=plan, shown="the Ibis table"), con, table=table)
