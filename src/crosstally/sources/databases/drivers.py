"""What DB-API leaves open: a driver's dialect, its reading of a percent sign, and whether a transaction is open."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from crosstally.errors import CrosstallyError
from crosstally.sources.foreign import package_of
from crosstally.sqlgen.origin import Origin

_DIALECTS = {
    **dict.fromkeys(("duckdb", "_duckdb"), "duckdb"),
    **dict.fromkeys(("psycopg", "psycopg2", "pg8000"), "postgres"),
    **dict.fromkeys(("pymysql", "MySQLdb", "mysql", "mariadb"), "mysql"),
    **dict.fromkeys(("chdb", "clickhouse_connect", "clickhouse_driver"), "clickhouse"),
    **{name: name for name in ("databricks", "snowflake", "trino")},
    "google": "bigquery",
    "pyspark": "spark",
    "redshift_connector": "redshift",
    "sqlite3": "sqlite",
}
# These look for no markers between quotes, which is where all our percent signs are.
_SKIP_QUOTED = {"pg8000", "redshift_connector", "adbc_driver_manager", "sqlite3", "duckdb", "_duckdb", "mariadb"}


def dialect_of(connection: Any) -> str:
    for package in package_of(connection) & _DIALECTS.keys():
        return _DIALECTS[package]
    if _adbc_status(connection):
        return "postgres"
    raise CrosstallyError(
        f"The SQL dialect of a {type(connection).__name__} is not known. Name it, as in dialect='postgres'."
    )


def in_transaction(connection: Any) -> bool | None:
    """None where the driver does not say."""
    for flag in ("in_transaction", "_in_transaction"):  # sqlite3, mysql-connector and redshift_connector; pg8000
        if isinstance(value := getattr(connection, flag, None), bool):
            return value
    if hasattr(getattr(connection, "info", None), "transaction_status"):  # psycopg
        return bool(connection.info.transaction_status)
    if hasattr(connection, "server_status"):  # PyMySQL, which learns its status from the next reply
        connection.ping(False)
        return bool(connection.server_status & 1)
    return status != "idle" if (status := _adbc_status(connection)) else None


def autocommits(connection: Any) -> bool:
    return bool(getattr(connection, "autocommit", getattr(connection, "_autocommit", False)))  # the second is ADBC's


def runs_after_an_error(connection: Any) -> bool:
    """In a failed transaction that it began, ADBC refuses every statement, ROLLBACK TO SAVEPOINT included."""
    return not _adbc_status(connection) or autocommits(connection)


def _adbc_status(connection: Any) -> str | None:
    with suppress(Exception):  # only ADBC's PostgreSQL driver has this option
        return str(connection.adbc_connection.get_option("adbc.postgresql.transaction_status"))
    return None


def with_own_markers(origin: Origin, alchemy: Any) -> Origin:
    """SQLAlchemy's `:name` parameters as the driver's. Only the caller's SQL is read for them."""
    if not (alchemy and isinstance(origin.params, Mapping) and any(f":{name}" in origin.sql for name in origin.params)):
        return origin
    import sqlalchemy

    compiled = sqlalchemy.text(origin.sql).compile(dialect=alchemy)
    values = compiled.construct_params(dict(origin.params))
    params = [values[name] for name in compiled.positiontup or ()] if compiled.positional else values
    return replace(origin.with_sql(str(compiled)), params=params)


def bound(connection: Any, statement: str, origin: Origin) -> tuple[Any, ...]:
    """The arguments of `execute`, such that the driver takes no text of ours for a marker."""
    packages = package_of(connection)
    if not origin.params or not origin.sql:
        text = origin.splice(statement)
        return (text.replace("%", "%%") if "google" in packages else text,)  # BigQuery's halves them even so
    if "mysql" in packages:
        return _for_mysql_connector(statement, origin)
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"|--.*", "", origin.sql)
    formats = not packages & _SKIP_QUOTED and re.search(r"%(\([^)]+\))?[sbt]", unquoted)
    return origin.splice(statement.replace("%", "%%") if formats else statement), origin.params


def _for_mysql_connector(statement: str, origin: Origin) -> tuple[str, Any]:
    """It has no escape, and fills either every `%s` or every `%(name)s`. So use a kind that our text is free of."""
    if not isinstance(origin.params, Mapping):
        if "%s" not in statement:
            return origin.splice(statement), origin.params
        numbers = itertools.count()
        named = origin.with_sql(re.sub("%s", lambda _: f"%({next(numbers)})s", origin.sql))
        origin = replace(named, params={str(number): value for number, value in enumerate(origin.params)})
    if marker := re.search(r"%\([^)]+\)[diouxXeEfFgGcrs%]", statement):
        raise CrosstallyError(
            f"mysql-connector would take {marker[0]!r}, in a name or label, for a parameter. Connect with PyMySQL, "
            "or leave out params."
        )
    return origin.splice(statement), origin.params
