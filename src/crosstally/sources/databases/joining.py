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
from crosstally.sources.databases.session import explained
from crosstally.sources.joined import SIDES, Joined
from crosstally.sqlgen import joins
from crosstally.sqlgen.origin import Origin


def joined_there(joined: Joined, request: Request) -> tuple[Source, Request] | None:
    """The join as a query, unless the two sources have different connections."""
    truth, predictions = joined.sides
    if not (isinstance(truth, SqlSource) and isinstance(predictions, SqlSource) and truth.con == predictions.con):
        return None
    if not joined.on:
        raise CrosstallyError("The rows of a database have no order to pair them by. Pass on= (--on).")
    origins = truth.origin, predictions.origin
    with truth.session() as session, explained("Cannot join the tables", session.secrets), session.reading():
        names = [[name for name, _ in session.columns(origin)] for origin in origins]
        sides = [
            joins.Side(origin, own, [own[position(key, own, str(origin))] for key in joined.on], session.dialect)
            for origin, own in zip(origins, names, strict=True)
        ]
        for title, side in zip(SIDES, sides[: 2 - joined.many], strict=False):
            if repeats := session.rows(side.repeats(), ["repeats"], side.origin).item():
                raise repeated_keys(joined.on, title, plural(int(repeats), "key"))
        query, turns = joins.full_join(sides)
    columns = {}
    for role, name in request.column_names("a database").items():
        if name in joined.on and role not in ("actual", *request.predictions, *request.scores):
            columns[role] = name
            continue
        which, column = joined.place_of(role, name, request, lambda which, name: _has(names[which], name))
        place, path = field_path(column, names[which], str(origins[which]))
        columns[role] = ".".join([joins.name_of(names[which][place], which, sides), *path])
    origin = Origin(query=query, params=_params([origins[turn].params for turn in turns]), shown="the joined tables")
    return replace(truth, origin=origin), replace(request, columns=columns)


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
