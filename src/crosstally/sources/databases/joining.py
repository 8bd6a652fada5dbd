"""Truth and predictions in two tables on one connection, joined there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from crosstally.engines.pairing import repeated_keys
from crosstally.errors import CrosstallyError, plural
from crosstally.model.request import Request
from crosstally.sources.base import Source, field_path, position
from crosstally.sources.databases.connect import SqlSource
from crosstally.sources.databases.session import Session
from crosstally.sources.joined import SIDES, Joined
from crosstally.sqlgen import joins, nodes
from crosstally.sqlgen.cells import Scan
from crosstally.sqlgen.dialects import Dialect
from crosstally.sqlgen.origin import ColumnType, Exact, Field, Origin
from crosstally.sqlgen.rules import PREFIX

# Each of DuckDB's threads holds this many bits at most, to look for a repeated key.
_MOST_BITS = 1 << 28


def joined_there(joined: Joined, request: Request) -> tuple[Source, Request] | None:
    """The join as a query, unless the two sources have different connections."""
    if not (tables := on_one_connection(joined)):
        return None
    with tables[0].reading("Cannot join the tables") as session:
        types = [session.columns(table.origin) for table in tables]
        sides = _sides(joined, tables, [[name for name, _ in own] for own in types], session.dialect)
        for title, side, own in zip(SIDES, sides[: 2 - joined.many], types, strict=False):
            if not _has_unique_integers(session, side, dict(own)) and (
                repeats := session.rows(side.repeats(), ["repeats"], side.origin).item()
            ):
                raise repeated_keys(joined.on, title, plural(int(repeats), "key"))
    columns = {role: ".".join(path) for role, path in _paths(joined, request, sides).items()}
    return replace(tables[0], origin=_origin(sides)), replace(request, columns=columns)


def joined_in_text(joined: Joined, tables: Sequence[SqlSource], request: Request, dialect: Dialect) -> Scan:
    """For SQL that runs later, and so must look for repeated keys itself."""
    if tables[0].con is None:
        names = _names_in(request, joined, dialect)
        joined = replace(joined, on=[nodes.name(key, dialect).name for key in joined.on])
        keys = {role: nodes.name(name, dialect).name for role, name in request.columns.items() if role not in names}
        columns = keys | {role: f"{SIDES[side]}.{name}" for role, (side, name) in names.items()}
        request = replace(request, columns={role: columns[role] for role in request.columns})
        own = [[*joined.on, *(name for side, name in names.values() if side == place)] for place in (0, 1)]
    else:
        with tables[0].reading("Cannot join the tables") as session:
            own = [[name for name, _ in session.columns(table.origin)] for table in tables]
    sides = _sides(joined, tables, [list(dict.fromkeys(each)) for each in own], dialect)
    for place, title in enumerate(SIDES[: 2 - joined.many]):
        sides[place] = replace(sides[place], guard=f"{PREFIX}{repeated_keys(joined.on, title, 'some keys')}")
    if not dialect.full_joins and isinstance(_origin(sides).params, list):
        raise CrosstallyError(f"In {dialect.name} a join reads each table twice. Give its params by name.")
    paths = _paths(joined, request, sides).items()
    columns = {role: Field(name, path) if path else Exact(name) for role, (name, *path) in paths}
    return Scan(replace(request, columns=columns), _origin(sides), dialect)


def on_one_connection(joined: Joined) -> tuple[SqlSource, SqlSource] | None:
    truth, predictions = joined.sides
    if not (isinstance(truth, SqlSource) and isinstance(predictions, SqlSource) and truth.con == predictions.con):
        return None
    if not joined.on:
        raise CrosstallyError("The rows of a database have no order to pair them by. Pass on= (--on).")
    return truth, predictions


def _sides(joined: Joined, tables: Sequence[SqlSource], names: list[list[str]], dialect: Dialect) -> list[joins.Side]:
    return [
        joins.Side(table.origin, own, [own[position(key, own, str(table.origin))] for key in joined.on], dialect)
        for table, own in zip(tables, names, strict=True)
    ]


def _has_unique_integers(session: Session, side: joins.Side, types: Mapping[str, ColumnType]) -> bool:
    """False where that is not quick to show. A bit for each value makes a join on 10M row ids 2.8x as fast."""
    is_stored = session.dialect.is_duckdb and side.origin.table
    if not (is_stored and len(side.keys) == 1 and types[side.keys[0]].code in ("INTEGER", "BIGINT")):
        return False
    low, high, rows = session.rows(side.span(), ["low", "high", "rows"], side.origin).row(0)
    if not rows or high - low >= min(_MOST_BITS, 256 * rows):
        return False
    return bool(session.rows(side.distinct(low, high), ["distinct"], side.origin).item() == rows)


def _names_in(request: Request, joined: Joined, dialect: Dialect) -> dict[str, tuple[int, str]]:
    """The side and column of each role but the join's keys, with no connection to ask."""
    if request.options.where is not None:
        raise CrosstallyError("With no connection, a join's columns are unknown. Pass one, or give where to table().")
    found = {}
    for role, name in request.column_names("a database").items():
        is_label = role in ("actual", *request.predictions)
        if not (is_label or name in joined.on or name.startswith(tuple(f"{side}." for side in SIDES))):
            raise CrosstallyError(
                f"With no connection, say which table has {name!r}: write 'truth.{name}' or 'predictions.{name}'."
            )
        if is_label or name not in joined.on:
            side, column = joined.place_of(role, name, request, lambda *_: True)
            found[role] = side, nodes.name(column, dialect).name
    return found


def _paths(joined: Joined, request: Request, sides: Sequence[joins.Side]) -> dict[str, list[str]]:
    """For each role, the join's column, and the way to a field inside it."""
    paths = {}
    for role, name in request.column_names("a database").items():
        if name in joined.on and role not in ("actual", *request.predictions, *request.scores):
            paths[role] = [name]
            continue
        which, column = joined.place_of(role, name, request, lambda which, name: _has(sides[which].names, name))
        place, path = field_path(column, sides[which].names, str(sides[which].origin))
        paths[role] = [joins.name_of(sides[which].names[place], which, sides), *path]
    return paths


def _origin(sides: Sequence[joins.Side]) -> Origin:
    query, turns = joins.full_join(sides)
    return Origin(query=query, params=_params([sides[turn].origin.params for turn in turns]), shown="the joined tables")


def _has(names: Sequence[str], name: str) -> bool:
    return any(name == own or name.startswith(f"{own}.") for own in names)


def _params(given: Sequence[Any]) -> Any:
    given = [params for params in given if params]
    if not any(isinstance(params, Mapping) for params in given):
        return [value for params in given for value in params] or None
    merged = {name: value for params in given if isinstance(params, Mapping) for name, value in params.items()}
    if not all(isinstance(params, Mapping) and params.items() <= merged.items() for params in given):
        raise CrosstallyError("The two sources' params clash. Give both named ones, with a name for each value.")
    return merged
