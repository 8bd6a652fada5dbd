"""A session on any DB-API connection. DuckDB's differs in how it fetches and how it shows a transaction."""

from __future__ import annotations

import decimal
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

import polars as pl

from crosstally.sources.columns import from_arrow, to_column
from crosstally.sources.databases import drivers
from crosstally.sources.databases.session import NO_ORIGIN, Session
from crosstally.sqlgen.dialects import Dialect, Transactions
from crosstally.sqlgen.origin import Origin
from crosstally.util import limits

_FETCH_ROWS = 100_000
# ADBC passes on, undecoded, the values of types that Arrow lacks: NUMERIC, and enums or citext.
_UNDECODED: dict[str, Any] = {"type_name=numeric": decimal.Decimal, r"storage_type=binary.*oid:\d{5}": bytes.decode}


class DbApiSession(Session):
    def __init__(
        self,
        connection: Any,
        dialect: Dialect,
        *,
        alchemy: Any = None,
        begun: bool = False,
        secrets: Sequence[str] = (),
    ) -> None:
        """`alchemy` is SQLAlchemy's dialect, and `begun` says that it has a transaction unknown to the driver."""
        self.connection, self.dialect, self.secrets = connection, dialect, secrets
        self._alchemy, self._begun = alchemy, begun

    @contextmanager
    def _result(self, statement: str, origin: Origin) -> Iterator[Any]:
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(*self._bound(statement, origin))
            yield cursor

    def _bound(self, statement: str, origin: Origin) -> tuple[Any, ...]:
        return drivers.bound(self.connection, statement, drivers.with_own_markers(origin, self._alchemy))

    def execute(self, statement: str, origin: Origin = NO_ORIGIN) -> None:
        with self._result(statement, origin) as cursor:
            if statement.startswith("SELECT"):  # ADBC's connection is busy until the rows are read
                cursor.fetchall()

    def description(self, statement: str, origin: Origin) -> list[tuple[str, object]]:
        with self._result(statement, origin) as cursor:
            cursor.fetchall()
            return [
                (column[0], self.dialect.type_code.format(*column) if column[1] is not None else None)
                for column in cursor.description
            ]

    def rows(self, statement: str, columns: Sequence[str], origin: Origin = NO_ORIGIN) -> pl.DataFrame:
        rows: list[Any] = []
        with self._result(statement, origin) as cursor:
            while fetched := cursor.fetchmany(_FETCH_ROWS):
                rows += [row.values() for row in fetched] if isinstance(fetched[0], Mapping) else fetched
                limits.check_cells(len(rows))
            codes = [str(column[1]) for column in cursor.description] if rows else []
        values = map(_decoded, zip(*rows, strict=True), codes) if rows else [()] * len(columns)
        return python_frame(values, columns)

    def in_transaction(self) -> bool | None:
        return self._begun or self._driver_in_transaction()

    def _driver_in_transaction(self) -> bool | None:
        return drivers.in_transaction(self.connection)

    @contextmanager
    def reading(self) -> Iterator[None]:
        found = self._driver_in_transaction()
        try:
            with self.savepoint() if found and self.dialect.error_aborts_transaction else nullcontext():
                yield
        finally:
            if found is False:
                self.rollback()

    def has_savepoints(self) -> bool:
        rules = self.dialect.transactions
        return bool(rules and rules.savepoints and drivers.runs_after_an_error(self.connection))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        if not (self.has_savepoints() and self._driver_in_transaction()):
            yield
            return
        savepoint = f"SAVEPOINT crosstally_{uuid.uuid4().hex}"
        self.execute(savepoint)
        try:
            yield
        except BaseException:
            with suppress(Exception):
                self.execute(f"ROLLBACK TO {savepoint}")
                self.execute(f"RELEASE {savepoint}")
            raise
        self.execute(f"RELEASE {savepoint}")

    @contextmanager
    def transaction(self, rules: Transactions, inside: bool, lock: str) -> Iterator[None]:
        """Our own transaction, or a part of the caller's, which the caller then commits."""
        key = zlib.crc32(lock.encode())
        if not self._driver_in_transaction():
            if rules.after_implicit_begin and not drivers.autocommits(self.connection):
                self.execute("SELECT 1" if inside else rules.after_implicit_begin)  # the caller's isolation stays
            else:
                self.execute(rules.begin)
        try:
            with self.savepoint() if inside else nullcontext():
                if rules.lock:
                    self.execute(rules.lock.format(key=key))
                yield
            if not inside:
                self.commit()
        except BaseException:
            if not inside:
                self.rollback()
            raise
        finally:
            if rules.unlock:
                with suppress(Exception):
                    self.execute(rules.unlock.format(key=key))

    def commit(self) -> None:
        self._end("commit")

    def rollback(self) -> None:
        # A lost connection has rolled back already, and its first error is the one to show.
        with suppress(Exception):
            self._end("rollback")

    def _end(self, how: str) -> None:
        getattr(self.connection, how)()
        if self._driver_in_transaction():  # some drivers' methods do nothing under autocommit
            self.execute(how.upper())


class DuckDbSession(DbApiSession):
    @contextmanager
    def _result(self, statement: str, origin: Origin) -> Iterator[Any]:
        # A cursor here is another connection, which sees neither temporary tables nor the transaction.
        yield self.connection.execute(*self._bound(statement, origin))

    def rows(self, statement: str, columns: Sequence[str], origin: Origin = NO_ORIGIN) -> pl.DataFrame:
        return arrow_frame(self._relation(statement, origin).to_arrow_table(), columns)

    def description(self, statement: str, origin: Origin) -> list[tuple[str, object]]:
        return [(column[0], column[1]) for column in self._relation(statement, origin).description]

    def stream(self, statement: str, origin: Origin) -> object:
        relation: object = self._relation(statement, origin)
        return relation

    def _relation(self, statement: str, origin: Origin) -> Any:
        text, *params = self._bound(statement, origin)
        return self.connection.sql(text, params=params[0] if params else None)

    def reading(self) -> Any:
        """Reads start no transaction."""
        return nullcontext()

    def _driver_in_transaction(self) -> bool:
        first, second = (self.connection.execute("SELECT txid_current()").fetchall() for _ in range(2))
        return bool(first == second)


def _decoded(values: Sequence[Any], code: str) -> Sequence[Any]:
    decode = next((decode for pattern, decode in _UNDECODED.items() if re.search(pattern, code)), None)
    return [None if value is None else decode(value) for value in values] if decode else values


def python_frame(columns: Iterable[Sequence[Any]], names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame({name: to_column(c, "A column").plain() for name, c in zip(names, columns, strict=True)})


def arrow_frame(table: Any, names: Sequence[str]) -> pl.DataFrame:
    columns = zip(names, table.columns, strict=True)
    return pl.DataFrame([from_arrow(column, "A column").plain().alias(name) for name, column in columns])
