"""What crosstally needs of any database, and the source that is built on it."""

from __future__ import annotations

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import polars as pl
from sqlglot import exp

from crosstally.derive.scores.backend import Backend
from crosstally.engines import database
from crosstally.errors import CrosstallyError, DatabaseError
from crosstally.model import refusals
from crosstally.model.cells import Cells, not_numbers_message
from crosstally.model.choosing import Ranges
from crosstally.model.column import Column, Part, PartSets
from crosstally.model.request import Request
from crosstally.sources.base import Source, field_path
from crosstally.sqlgen import nodes, score_lists, shapes
from crosstally.sqlgen.cells import Scan
from crosstally.sqlgen.dialects import Dialect
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.origin import ColumnType, Exact, Field, Origin
from crosstally.util import dtypes

NO_ORIGIN = Origin()
# DuckDB refuses a second call on a busy connection, and has no lock for writers. A relation does not show
# which connection is its own, so there is one lock for all.
DUCKDB_TURN = threading.RLock()


class Session(ABC):
    """An open connection. Statements are generated text, into which `origin` puts the caller's own SQL."""

    dialect: Dialect
    secrets: Sequence[str] = ()

    @abstractmethod
    def execute(self, statement: str, origin: Origin = NO_ORIGIN) -> None: ...

    @abstractmethod
    def rows(self, statement: str, columns: Sequence[str], origin: Origin = NO_ORIGIN) -> pl.DataFrame: ...

    @abstractmethod
    def description(self, statement: str, origin: Origin) -> list[tuple[str, object]]:
        """Each result column's name and the driver's code for its type."""

    def stream(self, statement: str, origin: Origin) -> object | None:
        """The result as an Arrow stream, if the database runs in this process."""
        return None

    def in_transaction(self) -> bool | None:
        """None where that cannot be known."""
        return None

    def reading(self) -> AbstractContextManager[object]:
        """Leave the caller's transaction as it was found."""
        return nullcontext()

    def commit(self) -> None:  # noqa: B027
        """Make a write last, where that takes a step."""

    def rollback(self) -> None:  # noqa: B027
        """End a failed write, where that takes a step."""

    def has_savepoints(self) -> bool:
        return False

    def must_not_fail(self) -> bool:
        """Whether a failed statement could end a transaction for good."""
        return (
            self.dialect.error_aborts_transaction and not self.has_savepoints() and self.in_transaction() is not False
        )

    def savepoint(self) -> AbstractContextManager[object]:
        """Inside a transaction, undo only what the block did if it fails."""
        return nullcontext()

    def columns(self, origin: Origin, select: Node = None) -> list[tuple[str, ColumnType]]:
        select = select or nodes.rows_of(origin, self.dialect, nodes.star())
        described = self.description(nodes.text(select.limit(0), self.dialect), origin)
        return [(name, self.dialect.column_type(code)) for name, code in described]

    def columns_if_present(self, table: tuple[str, ...]) -> dict[str, ColumnType] | None:
        """If the table is there but cannot be read, creating it fails next, and says so."""
        if self._is_known_absent(table):
            return None
        try:
            with self.savepoint():
                return dict(self.columns(Origin(table)))
        except Exception:
            return None

    def _is_known_absent(self, table: tuple[str, ...]) -> bool:
        """The catalog is asked only where trying the table could end a transaction."""
        if not (table and self.dialect.find_table and self.must_not_fail()):
            return False
        schema, name = map(nodes.literal, ("", *table)[-2:])
        lookup = nodes.filled(self.dialect.find_table, self.dialect, schema=schema, name=name)
        return self.rows(nodes.text(lookup, self.dialect), ["found"]).is_empty()

    def scan(self, origin: Origin, request: Request) -> Scan:
        """The request, checked against the table's real columns."""
        if request.options.engine not in (None, "duckdb" if self.dialect.is_duckdb else None):
            raise CrosstallyError("A database counts its own rows, so engine= does not apply. Leave it out.")
        # Redshift's catalog leaves out external and shared tables, so only a write's target is looked up there.
        if self.dialect.transactions and self._is_known_absent(origin.table):
            raise DatabaseError(f"Cannot read {origin}: there is none. Check its name and schema.")
        columns = self.columns(origin)
        names, exact, types = [name for name, _ in columns], {}, {}
        for role, given in request.stored().column_names("a database").items():
            place, path = field_path(
                given if given in names else nodes.name(given, self.dialect).name, names, str(origin)
            )
            name, types[role] = columns[place]
            in_json = types[role].dtype in (None, pl.String) or re.fullmatch(
                self.dialect.json_types, types[role].code.lower()
            )
            exact[role] = Field(name, path, in_json=bool(in_json)) if path else Exact(name)
        scan = Scan(replace(request, columns=exact), origin, self.dialect, types)
        if fields := [role for role, name in exact.items() if isinstance(name, Field)]:
            described = self.columns(origin, scan.select(*nodes.aliased({role: scan.column(role) for role in fields})))
            types |= {role: kind for role, (_, kind) in zip(fields, described, strict=True)}
        types |= {role: self._with_element(kind) for role, kind in types.items()}
        scan = score_lists.unpacked(scan, request) if request.lists else scan
        if not request.keeps_rows:
            scan = self._checked(shapes.shaped(scan))
        for role in (*request.numbers, *(role for role, key in request.derived.items() if isinstance(key, Ranges))):
            if scan.has_sets and role in request.scores:
                continue
            dtype = scan.dtype(role)
            if not (dtype is None or dtype == pl.Null or dtypes.is_number(dtype) or role in scan.in_json):
                raise CrosstallyError(not_numbers_message(request.origin_of(role), "values of another type"))
        return scan

    def _with_element(self, kind: ColumnType) -> ColumnType:
        """Only the catalog can tell an enum from an array of them."""
        arrays, number = self.dialect.arrays, re.search(r"(?:^|oid:)(\d{5,})", kind.code)
        if kind.element or not (arrays and arrays.find_element and number):
            return kind
        found = self.rows(arrays.find_element.format(x=number[1]), ["code"])["code"]
        return ColumnType(pl.Binary(), kind.code, self.dialect.column_type(found[0])) if len(found) else kind

    def _checked(self, scan: Scan) -> Scan:
        """Where a failure would end the caller's transaction, look for its cause first."""
        for rows in scan.checked if scan.checked and self.must_not_fail() else ():
            problem = nodes.col("problem", "t")
            first = exp.select(problem).from_(rows.subquery("t")).where(nodes.not_null(problem)).limit(1)
            for text in self.fetch(scan, first)["problem"]:
                raise CrosstallyError(text)
        return scan

    def fetch(self, scan: Scan, select: Node) -> pl.DataFrame:
        return self.rows(scan.text(select), select.named_selects, scan.origin)


class Database(Source):
    """A table or query, and a way to reach it."""

    origin: Origin

    @abstractmethod
    def session(self, *, writing: bool = False) -> AbstractContextManager[Session]: ...

    @contextmanager
    def reading(self, failure: str = "") -> Iterator[Session]:
        """A session whose errors start with `failure`."""
        failure = failure or f"Cannot read {self.origin}"
        with self.session() as session, explained(failure, session.secrets), session.reading():
            yield session

    @contextmanager
    def scanning(self, request: Request) -> Iterator[tuple[Session, Scan]]:
        with self.reading() as session:
            yield session, session.scan(self.origin, request)

    def columns(self, request: Request) -> dict[Any, bool]:
        with self.scanning(request) as (session, scan):
            return {name: scan.dialect.is_plain(kind) for name, kind in session.columns(self.origin)}

    def count(self, request: Request) -> Cells:
        with self.scanning(request) as (session, scan):
            return (database.count_sets if scan.has_sets else database.count)(scan, session.fetch)

    def part_sets(self, request: Request) -> PartSets:
        with self.scanning(request) as (_, scan):
            select = scan.select(*nodes.aliased({role: scan.column(role) for role in request.columns}))

        def fetched() -> Part:
            with self.scanning(request) as (session, _):
                rows = session.fetch(scan, select)
            yield {column.name: Column(column) for column in rows}

        return [[fetched()]]

    def scores(self) -> Backend:
        from crosstally.sources.databases.scores import DatabaseScores

        return DatabaseScores(self)


@contextmanager
def explained(doing: str, secrets: Sequence[str] = ()) -> Iterator[None]:
    """Turn any driver's exception into one line with no password in it. Drivers share no base class."""
    try:
        yield
    except (CrosstallyError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip() or type(error).__name__
        for secret in secrets:
            cause = cause.replace(secret, "***")
        # A message that quotes the statement has a quotation mark where the sizes would be.
        if ours := re.search(rf"{refusals.UNEQUAL}.*? have [^' ]+ and \S+ elements\. {refusals.PAD_CLASSES}", cause):
            raise CrosstallyError(ours[0]) from None
        # Outside the error itself, a statement's own quotation marks are doubled or escaped.
        if ours := re.search(r"(?<!['\\])'[^']*' holds ragged lists: .*? for each row\.", cause.partition("\n")[0]):
            raise CrosstallyError(ours[0]) from None
        # SQLite has no function that raises, so its message travels as a bad JSON path.
        if ours := re.match(r"(?:\S+ )?(?:JSON path error near|bad JSON path:) 'crosstally: (.*)'", cause):
            raise CrosstallyError(f"{doing}: {ours[1]}".replace("''", "'")) from None
        # What follows the first lines is the statement, a plan or a stack.
        lines = re.split(r"\n\s*(?:\n|LINE \d|\[SQL|JVM stack|at |'?\w+ \[)", cause)[0].split()
        raise DatabaseError(
            f"{doing}. The database said: {' '.join(lines)[:400].rstrip('.;')}. "
            "Check the names, the connection and your privileges."
        ) from None
