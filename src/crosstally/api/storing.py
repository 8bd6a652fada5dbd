"""Storing a report, or any other result, in a table of a database."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack, get_args

from crosstally.api import warehouse
from crosstally.api.forms import call_forms
from crosstally.api.keywords import Keys, Querying
from crosstally.api.parameters import documented
from crosstally.derive import tables
from crosstally.errors import CrosstallyError, DatabaseError, unknown
from crosstally.model.options import IfExists, Layout, check_choice, distinct_names
from crosstally.model.request import check_key_names
from crosstally.util import dtypes

if TYPE_CHECKING:
    import polars as pl


__all__ = ["store", "write_report"]

MEANINGS = {
    "con": warehouse.MEANINGS["con"],
    "dialect": warehouse.MEANINGS["dialect"],
    "result": "A tidy result: a Polars or pandas frame, whose named index is stored too, a LazyFrame or a relation.",
    "into": "The table to write, which is created if it does not exist.",
    "constants": "Values by name, such as a model's version. Each becomes a leading column.",
    "if_exists": '"fail", "append", "replace" all rows, or "replace_groups" that this run writes again.',
    "keys": 'The columns that "replace_groups" matches on. By default, the constants and `by`.',
}

# SQLGlot is imported inside each function, so that users of frames and files never load it.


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
    from crosstally.sources.databases.target import Target
    from crosstally.sources.databases.writing import Write
    from crosstally.sqlgen.dialects import require_results
    from crosstally.sqlgen.origin import table_name
    from crosstally.sqlgen.report import ReportQuery
    from crosstally.sqlgen.rules import PREFIX, CheckedCells
    from crosstally.sqlgen.storing import with_constants

    layout, constants = Layout.report(metrics, averages), constants or {}
    call = warehouse.single_model(y_true, y_pred, by, options)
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

    doing = "Cannot write the report"
    try:
        with call.source.session(writing=True) as session, explained(doing, session.secrets):
            require_results(session.dialect)
            with session.reading():
                scan = session.scan(call.source.origin, call.request)
            if session.must_not_fail():
                check_in_python()  # a label rule that failed in SQL would end the caller's transaction
            select = with_constants(ReportQuery(CheckedCells(scan), layout).build(), constants, session.dialect)
            target = Target(
                session,
                table_name(into),
                select.named_selects,
                keys=named or identifying,
                keys_confirmed=bool(named),
                reads=[scan.request.columns[role] for role in ("actual", "predicted")],
                groups=identifying,
                # Without `labels` the report has every class, so it also replaces one that has vanished.
                unsure_keys=[n for n in layout.leading_columns if n == "scope" or call.options.labels is not None],
            )
            Write(session, select, target, if_exists, origin=scan.origin, source=scan.origin).run()
    except CrosstallyError as error:
        # If a label rule stopped the statement, say so in the words that every engine uses.
        if PREFIX in str(error) or str(error).startswith(f"{doing}: "):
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

    target = warehouse.table(into, con, dialect=dialect)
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
    from crosstally.sources.databases.target import Target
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
        select = with_constants(select, constants, session.dialect)
        target = Target(
            session,
            table_name(into),
            select.named_selects,
            keys=named or [*constants, *(by or ())],
            keys_confirmed=bool(named),
            reads=scored,
            groups=[*constants, *(by or ()), *named, *results.misnamed(frame.schema)],
            unsure_keys=[name for name in (*results.rows_named(frame), *doubted) if name not in (by or ())],
            fractions=[name for name in by or () if len(dtypes.fractions(frame[name]))],
        )
        source = None if database.origin.table == target.into else database.origin
        Write(session, select, target, if_exists, origin=rows, source=source).run()


def _named_keys(keys: str | Iterable[str], if_exists: IfExists, columns: Sequence[str]) -> Sequence[str]:
    check_choice("if_exists", if_exists, get_args(IfExists))
    named = distinct_names(keys)
    for key in set(named) - set(columns):
        raise unknown("key", key, columns, "keys")
    return named
