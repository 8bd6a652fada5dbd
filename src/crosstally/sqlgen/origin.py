"""Where a query's rows come from. The caller's own SQL is never parsed or rewritten."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError

# These stand for the caller's SQL in generated text. No name or label may hold a NUL, so none can forge one.
QUERY_MARK = "\0query\0"
WHERE_MARK = "\0where\0"

_PART = re.compile(r'"((?:[^"]|"")+)"(?=\.|$)|`([^`]+)`(?=\.|$)|([^.]+)', re.DOTALL)


class Exact(str):
    """A name that was given in quotes, or read from the database, so its letter case is never changed."""


class Field(Exact):
    """A column's name, and the way to a field inside its struct or JSON."""

    path: Sequence[str]
    in_json: bool

    def __new__(cls, column: str, path: Sequence[str], *, in_json: bool = False) -> Field:
        field = super().__new__(cls, column)
        field.path, field.in_json = path, in_json
        return field


@dataclass(frozen=True)
class Origin:
    """A table, perhaps filtered, or a query."""

    table: tuple[str, ...] = ()
    where: str | None = None
    query: str | None = None
    params: Any = None
    shown: str | None = None  # what messages call it, if its name is ours

    @property
    def sql(self) -> str:
        """The caller's own SQL."""
        return self.query or self.where or ""

    def with_sql(self, sql: str) -> Origin:
        return replace(self, query=sql) if self.query else replace(self, where=sql)

    def splice(self, generated: str) -> str:
        """`generated` with the caller's SQL in place."""
        # The line breaks end a trailing comment of the caller's.
        return generated.replace(QUERY_MARK, f"(\n{self.query}\n)").replace(WHERE_MARK, f"(\n{self.where}\n)")

    def __str__(self) -> str:
        return self.shown or (f"the table {'.'.join(self.table)!r}" if self.table else "the query")


@dataclass(frozen=True)
class ColumnType:
    """A column's type, as far as the rules need it. `dtype` is None where the driver does not say."""

    dtype: pl.DataType | None
    code: str
    element: ColumnType | None = None  # of an array
    width: int | None = None  # of an array of fixed size


def table_name(name: str | Sequence[str]) -> tuple[str, ...]:
    """The parts of `schema.name`. A part that holds a dot goes in double quotes, or pass a tuple."""
    if not isinstance(name, str):
        return tuple(map(Exact, name))
    parts = [plain or Exact(quoted.replace('""', '"') or ticked) for quoted, ticked, plain in _PART.findall(name)]
    if not 1 <= len(parts) <= 3:
        raise CrosstallyError(f"{name!r} is not a table name. Write name, schema.name or catalog.schema.name.")
    return tuple(parts)


def column_or_field(name: str) -> str:
    """With no connection to ask, a dot is part of a name. Only `"response"."label"`, in quotes, is a field."""
    if type(name) is not str or not re.fullmatch(r'"(?:[^"]|"")+"(?:\."(?:[^"]|"")+")+', name):
        return name
    column, *path = (quoted.replace('""', '"') for quoted, _, _ in _PART.findall(name))
    return Field(column, path)


def without_terminator(sql: str) -> str:
    return re.sub(r";[\s;]*(--[^\n']*\s*)*$", "", sql.strip())
