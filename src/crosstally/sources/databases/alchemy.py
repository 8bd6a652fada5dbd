"""SQLAlchemy's objects: the connection behind a session, and a select or ORM class as its driver's SQL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from crosstally.errors import CrosstallyError
from crosstally.sources.foreign import is_instance, package_of
from crosstally.sqlgen.origin import Origin


def is_session(con: object) -> bool:
    return is_instance(con, "sqlalchemy.orm", "Session", "scoped_session")


def bind_of(session: Any) -> Any:
    """What a query of the session's own would run on, so that it sees the same rows."""
    session = session() if callable(session) else session
    if not session.in_transaction():
        return session.get_bind()
    if session.autoflush:
        session.flush()
    return session.connection()


def is_rows(value: object) -> bool:
    """A table, a select, an ORM class or an ORM query."""
    return hasattr(value, "__mapper__") or ("sqlalchemy" in package_of(value) and not isinstance(value, str))


def compiled(rows: Any, bind: Any, where: Any, params: Any) -> Origin:
    """The SQL and the parameters that SQLAlchemy would hand to the driver of `bind`."""
    import sqlalchemy

    if params and not isinstance(params, Mapping):
        raise CrosstallyError("Beside SQLAlchemy's objects, write markers as :name and pass params as a mapping.")
    if hasattr(rows, "__mapper__"):  # its columns go by the attributes' names
        rows = sqlalchemy.select(*(getattr(rows, name).label(name) for name in rows.__mapper__.column_attrs.keys()))  # noqa: SIM118
    elif isinstance(rows, sqlalchemy.FromClause):
        rows = sqlalchemy.select(rows)
    rows, dialect = getattr(rows, "statement", rows), bind.dialect
    if where is not None:
        rows = rows.where(sqlalchemy.text(f"(\n{where}\n)") if isinstance(where, str) else where)
    schemas = bind.get_execution_options().get("schema_translate_map")
    statement = rows.compile(dialect=dialect, schema_translate_map=schemas, render_schema_translate=bool(schemas))
    state = statement.construct_expanded_state(params, escape_names=False)
    encoders = {
        name: marker.type.dialect_impl(dialect).bind_processor(dialect) for marker, name in statement.bind_names.items()
    } | dict(state.processors)
    values = {name: encode(v) if (encode := encoders.get(name)) else v for name, v in state.parameters.items()}
    if not values:  # a driver undoes SQLAlchemy's doubling of % only beside parameters
        return Origin(query=state.statement.replace(str(sqlalchemy.text("%").compile(dialect=dialect)), "%"))
    if dialect.positional:
        return Origin(query=state.statement, params=[values[name] for name in state.positiontup])
    return Origin(query=state.statement, params={statement.escaped_bind_names.get(n, n): v for n, v in values.items()})
