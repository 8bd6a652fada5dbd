"""Tables in a database: as sources, as SQL text, and as somewhere to store a report."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack, get_args

from crosstally.api.call import Call
from crosstally.api.forms import call_forms
from crosstally.api.keywords import Keys, Querying
from crosstally.api.parameters import documented
from crosstally.derive import tables
from crosstally.errors import CrosstallyError, DatabaseError, unknown
from crosstally.model.options import IfExists, Layout, check_choice, distinct_names
from crosstally.model.request import check_key_names
from crosstally.sources import source_of
from crosstally.sources.base import Source
from crosstally.sources.joined import Joined
from crosstally.util import dtypes

if TYPE_CHECKING:
    import polars as pl

    from crosstally.sqlgen.cells import Scan

__all__ = ["counts_sql", "query", "report_sql", "store", "table", "write_report"]

MEANINGS = {
    "name": "A table or view: name, schema.name, catalog.schema.name, a tuple of those parts, or SQLAlchemy's.",
    "sql": "A SELECT, which is passed on as it is written, or SQLAlchemy's select.",
    "con": "A DuckDB, DB-API or SQLAlchemy connection, a Spark session, a ClickHouse or BigQuery client, or a URL.",
    "result": "A tidy result: a Polars or pandas frame, whose named index is stored too, a LazyFrame or a relation.",
    "table.where": "SQL that picks the rows, which is passed on as it is written.",
    "params": "Values for the markers in your SQL: the driver's own, or `:name` with SQLAlchemy and URLs.",
    "dialect": 'The SQL to write, where no connection says it: "postgres", "bigquery", "snowflake" and so on.',
    "into": "The table to write, which is created if it does not exist.",
    "constants": "Values by name, such as a model's version. Each becomes a leading column.",
    "if_exists": '"fail", "append", "replace" all rows, or "replace_groups" that this run writes again.',
    "keys": 'The columns that "replace_groups" matches on. By default, the constants and `by`.',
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
    scan = _unconnected(y_true, y_pred, by, dialect, options, layout.columns())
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
    from crosstally.sqlgen.rules import CheckedCells, confusion_counts

    scan = _unconnected(y_true, y_pred, by, dialect, options, ["actual", "predicted", "count"])
    return scan.standalone(confusion_counts(CheckedCells(scan)))


@call_forms
def write_report(
    y_true: str | None = None,
    y_pred: str | None = None,
    *,
    into: str | Sequence[str],
    constants: Mapping[str, Any] | None = None,
    if_exists: IfExists = "fail",
    keys: str | Iterable[str] | None = None,
    by: Keys | None = None,
    metrics: Iterable[str] | None = None,
    averages: Iterable[str] | None = None,
    **options: Unpack[Querying],
) -> None:
    """Compute the report inside the database, and store it in the table `into`, in one transaction.

    Each of `constants` becomes a leading column. "replace_groups" first deletes the rows whose constants and
    `by` keys (or those named in `keys`) are being written, so that a job can be run again. No mode drops
    a table, and a report of no rows raises `NoRowsError` and changes nothing. Inside a transaction of the caller's,
    the write becomes part of it, and the caller commits.
    """
    from crosstally.sources.databases.session import Database, explained
    from crosstally.sources.databases.writing import Write
    from crosstally.sqlgen.dialects import require_results
    from crosstally.sqlgen.origin import table_name
    from crosstally.sqlgen.report import ReportQuery
    from crosstally.sqlgen.rules import PREFIX, CheckedCells
    from crosstally.sqlgen.storing import with_constants

    layout, constants = Layout.report(metrics, averages), constants or {}
    call = _single_model(y_true, y_pred, by, options)
    if not isinstance(call.source, Database):
        raise CrosstallyError(
            "write_report works inside a database. "
            "Pass table(name, con), query(sql, con) or a join of two on one connection, or store a result."
        )
    identifying = [*constants, *call.by]
    check_key_names(identifying, layout.columns())
    named = _named_keys(keys or (), if_exists, [*identifying, *layout.leading_columns])
    if identifying and keys is not None and not named:
        raise CrosstallyError("With no keys, every row would match. Name some, or use if_exists='replace'.")

    def check_in_python() -> None:
        tables.scores(call.matrix(), layout)

    try:
        with call.source.session(writing=True) as session, explained("Cannot write the report", session.secrets):
            require_results(session.dialect)
            with session.reading():
                scan = session.scan(call.source.origin, call.request)
            if session.must_not_fail():
                check_in_python()  # a label rule that failed in SQL would end the caller's transaction
            Write(
                session,
                with_constants(ReportQuery(CheckedCells(scan), layout).build(), constants, session.dialect),
                table_name(into),
                if_exists,
                keys=named or identifying,
                keys_confirmed=bool(named),
                origin=scan.origin,
                source=scan.origin,
                reads=[scan.request.columns[role] for role in ("actual", "predicted")],
                groups=identifying,
                # Without `labels` the report has every class, so it also replaces one that has vanished.
                unsure_keys=[n for n in layout.leading_columns if n == "scope" or call.options.labels is not None],
            ).run()
    except DatabaseError as error:
        # If a label rule stopped the statement, say so in the words that every engine uses.
        if PREFIX in str(error):
            with suppress(DatabaseError):
                check_in_python()
        raise


@documented
def store(
    result: Any,
    con: Any,
    *,
    into: str | Sequence[str],
    keys: str | Iterable[str] = (),
    constants: Mapping[str, Any] | None = None,
    if_exists: IfExists = "fail",
    dialect: str | None = None,
) -> None:
    """Store any tidy result in the table `into`, wherever it was computed, under the rules of `write_report`.

    NaN is stored as NULL. "replace_groups" matches on the constants and on the result's `by` keys. A frame does not
    say which columns those are, so where that matters it is refused until `keys` names them.
    """
    from crosstally.sources.databases.results import frame_of

    target = table(into, con, dialect=dialect)
    store_frame(frame_of(result), target, into=into, keys=keys, constants=constants or {}, if_exists=if_exists)


def store_frame(
    frame: pl.DataFrame,
    database: Any,
    *,
    into: str | Sequence[str],
    keys: str | Iterable[str] | None,
    constants: Mapping[str, Any],
    if_exists: IfExists,
    by: Sequence[str] | None = None,
    scored: Sequence[str] = (),
) -> None:
    """`store`, beside the source `database`. The command knows the frame's keys, and the columns that it scored."""
    from crosstally.sources.databases import results
    from crosstally.sources.databases.session import explained
    from crosstally.sources.databases.writing import Write, no_rows
    from crosstally.sqlgen.dialects import require_results
    from crosstally.sqlgen.literal_rows import literal_rows
    from crosstally.sqlgen.origin import table_name
    from crosstally.sqlgen.storing import with_constants

    check_key_names(map(str.lower, [*constants, *frame.columns]), ())  # many databases ignore the case of names
    named = _named_keys(keys or (), if_exists, [*constants, *frame.columns])
    if frame.is_empty():
        raise no_rows()
    doubted = []
    if not named and if_exists == "replace_groups":
        if by is None:
            by = [name for name in results.naming_columns(frame) if name not in results.ROW_NAMES]
            doubted = results.possible_keys(frame, has_keys=bool(by or constants))
        results.require_distinct_rows(frame, by)
    with database.session(writing=True) as session, explained("Cannot store the result", session.secrets):
        select, rows = literal_rows(frame, require_results(session.dialect))
        Write(
            session,
            with_constants(select, constants, session.dialect),
            table_name(into),
            if_exists,
            keys=named or [*constants, *(by or ())],
            keys_confirmed=bool(named),
            origin=rows,
            source=None if database.origin.table == table_name(into) else database.origin,
            reads=scored,
            groups=[*constants, *(by or ()), *named, *results.misnamed(frame.schema)],
            unsure_keys=[name for name in (*results.rows_named(frame), *doubted) if name not in (by or ())],
            fractions=[name for name in by or () if len(dtypes.fractions(frame[name]))],
        ).run()


def _named_keys(keys: str | Iterable[str], if_exists: IfExists, columns: Sequence[str]) -> Sequence[str]:
    check_choice("if_exists", if_exists, get_args(IfExists))
    named = distinct_names(keys)
    for key in set(named) - set(columns):
        raise unknown("key", key, columns, "keys")
    return named


def _single_model(y_true: Any, y_pred: Any, by: Any, options: Mapping[str, Any]) -> Call:
    call = Call.of(y_true, y_pred, by, options)
    if call.models:
        raise CrosstallyError("SQL is written for one model at a time. Call this once for each column.")
    return call


def _unconnected(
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
    call = _single_model(y_true, y_pred, by, {**options, "data": source})
    if call.options.split or call.options.flatten:
        raise no_arrays("SQL text is written for one label a row")
    check_key_names(call.by, columns)
    named = source.dialect or source.con is not None
    found = require_results(find_dialect(dialect or (source.dialect_name() if named else "duckdb")))
    if joined and sides:
        return joined_in_text(joined, sides, call.request, found)
    return Scan(call.request, source.origin, found)
