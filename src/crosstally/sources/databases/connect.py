"""From a connection, an engine or a URL to a session."""

from __future__ import annotations

import importlib.util
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from crosstally.errors import CrosstallyError, MissingFileError, needs_extra
from crosstally.sources.databases import alchemy, drivers
from crosstally.sources.databases.clickhouse import ClickHouseSession
from crosstally.sources.databases.dbapi import DbApiSession, DuckDbSession
from crosstally.sources.databases.session import DUCKDB_TURN, Database, Session, explained
from crosstally.sources.databases.spark import SparkSession
from crosstally.sources.foreign import is_instance, package_of
from crosstally.sqlgen.dialects import find_dialect
from crosstally.sqlgen.origin import Origin

_BAD_URL = (
    "The database URL cannot be read. Write it as postgresql://user:password@host:port/database, with any "
    "@ in the password as %40, or as sqlite:///file.db or duckdb:///file.duckdb."
)


@dataclass(frozen=True)
class SqlSource(Database):
    """What `table` and `query` return. Its repr shows neither the connection nor the parameters."""

    origin: Origin
    con: Any = field(default=None, repr=False)
    dialect: str | None = None

    def __repr__(self) -> str:
        return f"<rows of {self.origin}>"

    @contextmanager
    def session(self, *, writing: bool = False) -> Iterator[Session]:
        if self.con is None:
            raise CrosstallyError("This needs a connection: pass one to table() or query().")
        with ExitStack() as stack:
            yield self._open(self.con, stack, writing)

    def dialect_name(self) -> str:
        if self.dialect:
            return self.dialect
        if isinstance(self.con, str):
            if "://" not in self.con:
                raise CrosstallyError(_BAD_URL)
            return re.split(r"[+:]", self.con)[0]
        if is_instance(self.con, "sqlalchemy", "URL"):
            return str(self.con.get_backend_name())
        if is_instance(self.con, "sqlalchemy", "Engine", "Connection"):
            return str(self.con.dialect.name)
        if alchemy.is_session(self.con):
            with explained("Cannot connect"):
                return str(self.con.get_bind().dialect.name)
        return drivers.dialect_of(self.con)

    def _open(self, con: Any, stack: ExitStack, writing: bool) -> Session:
        dialect, secrets, settings = find_dialect(self.dialect_name()), [], {}
        if dialect.is_duckdb:
            stack.enter_context(DUCKDB_TURN)
        if isinstance(con, str) and (local := re.fullmatch(r"(sqlite|duckdb):///(.+)", con)):
            con = stack.enter_context(closing(_open_file(local[1], Path(local[2]), writing)))
        elif isinstance(con, str) or is_instance(con, "sqlalchemy", "URL"):
            stack.callback((con := _engine(con)).dispose)
        elif alchemy.is_session(con):
            with explained("Cannot connect", _secrets(con.get_bind().engine.url)):
                con = alchemy.bind_of(con)
        if is_instance(con, "sqlalchemy", "Engine", "Connection"):
            secrets = _secrets(con.engine.url)
            with explained("Cannot connect", secrets):
                held = con if hasattr(con, "in_transaction") else stack.enter_context(con.connect())
                con, begun = held.connection.dbapi_connection, held.in_transaction()
                with suppress(NotImplementedError):  # under autocommit, SQLAlchemy's transaction is only a name
                    begun = begun and not held.dialect.detect_autocommit_setting(con)
                settings = {"alchemy": held.dialect, "begun": begun, "secrets": secrets}
        if "pyspark" in package_of(con):
            return SparkSession(con, writing)
        if "clickhouse_connect" in package_of(con) and not settings:
            return ClickHouseSession(con.client if hasattr(con, "cursor") else con)
        if is_instance(con, "google.cloud.bigquery", "Client"):
            con = importlib.import_module("google.cloud.bigquery.dbapi").connect(con, prefer_bqstorage_client=False)
        if not hasattr(con, "cursor"):
            raise CrosstallyError(
                f"A {type(con).__name__} is not a connection. Pass a DuckDB or DB-API connection, a SQLAlchemy "
                "engine, connection or session, a Spark session, a ClickHouse or BigQuery client, or a URL."
            )
        return (DuckDbSession if dialect.is_duckdb else DbApiSession)(con, dialect, **settings)


def compiled(rows: Any, con: Any, where: Any, params: Any) -> Origin:
    """One of SQLAlchemy's tables, selects or ORM classes, for the driver behind `con`."""
    bind = _engine(con) if isinstance(con, str) or is_instance(con, "sqlalchemy", "URL") else con
    if not (alchemy.is_session(bind) or is_instance(bind, "sqlalchemy", "Engine", "Connection")):
        raise CrosstallyError("SQLAlchemy's objects need its engine, connection or session, or a URL. Pass one as con.")
    with explained("Cannot compile the query"):
        return alchemy.compiled(rows, bind.get_bind() if alchemy.is_session(bind) else bind, where, params)


def _open_file(kind: str, path: Path, writing: bool) -> Any:
    """SQLite and DuckDB need no extra. Left to themselves, both would create a mistyped file."""
    if not path.is_file():
        raise MissingFileError(f"There is no database file {str(path)!r}. An absolute path follows four slashes.")
    with explained("Cannot connect"):
        if kind == "sqlite":
            return sqlite3.connect(path, timeout=60)
        import duckdb

        from crosstally.engines.duckdb import connect

        try:
            return connect(path, read_only=not writing)
        except duckdb.ConnectionException:  # this process has the file open already, for writing
            return connect(path)


def _engine(given: Any) -> Any:
    with needs_extra("db", "sqlalchemy", "psycopg"):
        import sqlalchemy

        try:
            url = sqlalchemy.make_url(given)
        except (sqlalchemy.exc.ArgumentError, ValueError):
            raise CrosstallyError(_BAD_URL) from None
        # With a bare @ in the password, its tail would be read as the host and shown in errors.
        if "@" in f"{url.host}{url.database}":
            raise CrosstallyError(_BAD_URL)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        elif url.drivername in ("mysql", "mariadb") and importlib.util.find_spec("pymysql"):
            url = url.set(drivername=f"{url.drivername}+pymysql")
        with explained("Cannot connect", _secrets(url)):
            return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


def _secrets(url: Any) -> list[str]:
    named = [value for key, value in url.query.items() if re.search("pass|pwd|token|secret|key", key, re.I)]
    return [form for secret in (url.password, *named) if secret for form in (str(secret), quote(str(secret), safe=""))]
