"""Tables in a database: as sources, and as SQL text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from crosstally.api.call import Call
from crosstally.api.forms import call_forms
from crosstally.api.keywords import Keys, Querying
from crosstally.api.parameters import documented
from crosstally.errors import CrosstallyError
from crosstally.model.options import Layout
from crosstally.model.request import check_key_names
from crosstally.sources import source_of
from crosstally.sources.base import Source
from crosstally.sources.joined import Joined

if TYPE_CHECKING:
    from crosstally.sqlgen.cells import Scan

__all__ = ["counts_sql", "query", "report_sql", "table"]

MEANINGS = {
    "name": "A table or view: name, schema.name, catalog.schema.name, a tuple of those parts, or SQLAlchemy's.",
    "sql": "A SELECT, which is passed on as it is written, or SQLAlchemy's select.",
    "con": "A DuckDB, DB-API or SQLAlchemy connection, a Spark session, a ClickHouse or BigQuery client, or a URL.",
    "table.where": "SQL that picks the rows, which is passed on as it is written.",
    "params": "Values for the markers in your SQL: the driver's own, or `:name` with SQLAlchemy and URLs.",
    "dialect": 'The SQL to write, where no connection says it: "postgres", "bigquery", "snowflake" and so on.',
}

# SQLGlot is imported inside each function, so that users of frames and files never load it.


@documented
def table(
    name: Any,
    con: Any = None,
    *,
    where: Any = None,
    params: Sequence[Any] | Mapping[str, Any] | None = None,
    dialect: str | None = None,
) -> Source:
    """A table or view, as a source for any function. The database counts it, and only counts travel.

    `name` may be a SQLAlchemy table or ORM class. `where` is SQL that picks a partition, with `params` bound to
    its markers. `dialect` names the SQL of a connection that is not recognised.
    """
    from crosstally.sources.databases.alchemy import is_rows
    from crosstally.sources.databases.connect import SqlSource, compiled
    from crosstally.sqlgen.origin import Origin, table_name

    if is_rows(name):
        return SqlSource(compiled(name, con, where, params), con, dialect)
    if not isinstance(where, str | None):
        raise CrosstallyError("Beside a table's name, where is SQL text. An expression goes with SQLAlchemy's table.")
    return SqlSource(Origin(table_name(name), where=where, params=params), con, dialect)


@documented
def query(
    sql: Any, con: Any = None, *, params: Sequence[Any] | Mapping[str, Any] | None = None, dialect: str | None = None
) -> Source:
    """The rows of a SELECT, as a source for any function. The other arguments are those of `table`."""
    from crosstally.sources.databases.alchemy import is_rows
    from crosstally.sources.databases.connect import SqlSource
    from crosstally.sqlgen.origin import Origin, without_terminator

    if is_rows(sql):
        return table(sql, con, params=params, dialect=dialect)
    return SqlSource(Origin(query=without_terminator(str(sql)), params=params), con, dialect)


@call_forms
def report_sql(
    y_true: str | None = None,
    y_pred: str | None = None,
    *,
    dialect: str | None = None,
    by: Keys | None = None,
    metrics: Iterable[str] | None = None,
    averages: Iterable[str] | None = None,
    **options: Unpack[Querying],
) -> str:
    """One SELECT that gives the report from one scan, for a table name, a `table`, a `query` or a `join` of two.

    It needs no connection. By default the SELECT fails on a null label, as the functions do.
    """
    from crosstally.sqlgen.report import ReportQuery
    from crosstally.sqlgen.rules import CheckedCells

    layout = Layout.report(metrics, averages)
    scan = unconnected(y_true, y_pred, by, dialect, options, layout.columns())
    return scan.standalone(ReportQuery(CheckedCells(scan), layout).build())


@call_forms
def counts_sql(
    y_true: str | None = None,
    y_pred: str | None = None,
    *,
    dialect: str | None = None,
    by: Keys | None = None,
    **options: Unpack[Querying],
) -> str:
    """One SELECT that gives `confusion_counts`. It takes what `report_sql` takes."""
    from crosstally.sqlgen.counts import confusion_counts
    from crosstally.sqlgen.rules import CheckedCells

    scan = unconnected(y_true, y_pred, by, dialect, options, ["actual", "predicted", "count"])
    return scan.standalone(confusion_counts(CheckedCells(scan)))


def single_model(y_true: Any, y_pred: Any, by: Any, options: Mapping[str, Any]) -> Call:
    call = Call.of(y_true, y_pred, by, options)
    if call.models:
        raise CrosstallyError("SQL is written for one model at a time. Call this once for each column.")
    return call


def unconnected(
    y_true: Any, y_pred: Any, by: Any, dialect: str | None, options: Mapping[str, Any], columns: Iterable[str]
) -> Scan:
    from crosstally.sources.databases.connect import SqlSource
    from crosstally.sources.databases.joining import joined_in_text, on_one_connection
    from crosstally.sqlgen.cells import Scan, no_arrays
    from crosstally.sqlgen.dialects import find_dialect, require_results

    source = options.get("data")
    source = table(source) if isinstance(source, str | tuple) else source_of(source)
    joined = source if isinstance(source, Joined) else None
    if joined and not (sides := on_one_connection(joined)):
        raise CrosstallyError("SQL joins two of table(name) or query(sql), with one connection or none. Pass those.")
    source = sides[0] if joined and sides else source
    if not isinstance(source, SqlSource):
        raise CrosstallyError("Pass a table's name, table(name) or query(sql) first, and then the column names.")
    call = single_model(y_true, y_pred, by, {**options, "data": source})
    if call.options.split or call.options.flatten:
        raise no_arrays("SQL text is written for one label a row")
    check_key_names(call.by, columns)
    named = source.dialect or source.con is not None
    found = require_results(find_dialect(dialect or (source.dialect_name() if named else "duckdb")))
    if joined and sides:
        return joined_in_text(joined, sides, call.request, found)
    return Scan(call.request, source.origin, found)
