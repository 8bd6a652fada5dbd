"""Store the rows of a SELECT inside the database: all of them or none, and safely beside another run."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import compress

import polars as pl
from sqlglot import exp

from crosstally.errors import CrosstallyError, DatabaseError, NoRowsError, listing
from crosstally.sources.databases.dbapi import DbApiSession
from crosstally.sources.databases.session import NO_ORIGIN, Session
from crosstally.sources.databases.target import Columns, Target, counted
from crosstally.sqlgen import nodes, storing
from crosstally.sqlgen.dialects import Transactions
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.origin import Origin
from crosstally.util import dtypes


@dataclass(frozen=True)
class Write:
    """No mode drops a table. Checks come before the first change, where they can."""

    session: Session
    select: Node
    target: Target
    if_exists: str
    origin: Origin = NO_ORIGIN  # the caller's SQL inside `select`
    source: Origin | None = None  # the rows that were scored, if they are in this database

    def run(self) -> None:
        session, rules = self.session, self.session.dialect.transactions
        inside = session.in_transaction()
        if rules and isinstance(session, DbApiSession) and inside is not None:
            with session.transaction(rules, inside, lock=self.target.into[-1].lower()):
                self._through_a_stage(rules, inside)
        elif self.if_exists in ("fail", "append"):
            try:
                self._in_one_statement()
            except BaseException:
                if inside is False:
                    session.rollback()
                raise
            if not inside:
                session.commit()
        else:
            raise _no_transaction(self.if_exists, "this connection")

    def _through_a_stage(self, rules: Transactions, inside: bool) -> None:
        columns = self.target.writable_columns(self.if_exists, self.source)
        if columns is None and inside and not rules.undoes_ddl:
            raise CrosstallyError("Creating a table here would commit your transaction. Create it first.")
        with self._temporary(rules, self.select, self.origin) as stage:
            staged = self._rows(stage, *map(self._column, self.target.names))
            self._require_rows(staged)
            if columns is None:
                self._create(staged)
                return
            ours = dict(self.session.columns(stage))
            absent = self.target.absent(columns, addable=rules.undoes_ddl)
            self._try_on(rules, stage, ours, columns)
            deletes = self._deletes(rules, stage, columns)
            for name in absent:
                kind = "BIGINT" if ours[name].dtype == pl.Int64 else "DOUBLE"
                column = exp.ColumnDef(this=self._column(name).this, kind=exp.DataType.build(kind))
                self.session.execute(f"ALTER TABLE {self._table(self.target.into)} ADD COLUMN {self._sql(column)}")
            for delete in deletes:
                self.session.execute(self._sql(delete))
            if deletes and self.source and columns.keys() - ours.keys() - self.target.figures(columns):
                self._require_source_intact(self.source)
            self._insert(self.target.into, staged)

    def _in_one_statement(self) -> None:
        """With nowhere to stage the rows, they are computed once for the checks and once to be stored."""
        columns, result = self.target.writable_columns(self.if_exists, self.source), self.select.subquery("t")
        if columns is None:
            self._require_rows(self.select, self.origin)
            self._create(self.select, self.origin)
            return
        self.target.absent(columns, addable=False)
        dialect = self.session.dialect
        ours = dict(self.session.columns(self.origin, exp.select("*").from_(result)))
        changes, figures = {}, self.target.own_figures
        for name in self.target.names:
            value, kind, kept = self._column(name), ours[name], columns[name]
            if kind.code == kept.code:
                continue
            if dialect.codes_name_types:
                stored = exp.Cast(this=value.copy(), to=exp.DataType.build(kept.code, dialect=dialect.name))
                changes[name] = storing.is_changed(value, stored, kind, kept, dialect, exactly=name not in figures)
            elif kind.dtype != kept.dtype or kind.dtype not in (pl.Int64, pl.String):  # an overflow of these fails
                raise self._other_type([name])
        rows, *changed = counted(self.session, [exp.true(), *changes.values()], exp.Select().from_(result), self.origin)
        if not rows:
            raise no_rows()
        if any(changed):
            raise self._other_type([name for name, count in zip(changes, changed, strict=True) if count])
        self._insert(self.target.into, self.select, self.origin)

    def _try_on(self, rules: Transactions, stage: Origin, ours: Columns, columns: Columns) -> None:
        """Databases round and cut values to fit without a word. So store each in its target's type, and compare."""
        dialect, names = self.session.dialect, [name for name in self.target.names if name in columns]
        if text := [name for name in names if _is_text_for_number(ours[name].dtype, columns[name].dtype)]:
            raise self._other_type(text)
        # Databases compare text with a number or a date by converting it, which would match '007' with 7.
        matched = self.target.keys if self.if_exists == "replace_groups" else ()
        if mixed := [name for name in matched if _is_one_text(ours[name].dtype, columns[name].dtype)]:
            raise self._other_keys(mixed)
        sides = {f"{of}{n}": self._column(name, of) for of in "tk" for n, name in enumerate(names)}
        # The outer join makes the target's columns nullable.
        beside = self._rows(stage, *nodes.aliased(sides)).join(
            nodes.table(self.target.into, dialect), on="1 = 0", join_type="left", join_alias="k"
        )
        with self._temporary(rules, beside.where("1 = 0")) as trial:
            self._insert(trial.table, self._rows(stage, *map(self._column, names * 2)), columns=list(sides))
            changes = [
                storing.is_changed(
                    self._column(f"t{n}"),
                    self._column(f"k{n}"),
                    ours[name],
                    columns[name],
                    dialect,
                    exactly=name not in self.target.own_figures,
                )
                for n, name in enumerate(names)
            ]
            counts = counted(self.session, changes, self._rows(trial))
            if dialect.mixes_types and not any(counts):
                pairs = [(self._column(f"t{n}"), self._column(f"k{n}")) for n in map(names.index, matched)]
                checks = [storing.is_retyped(*pair, dialect) for pair in pairs]
                if any(retyped := counted(self.session, checks, self._rows(trial))):
                    raise self._other_keys(list(compress(matched, retyped)))
        if any(counts):
            raise self._other_type([name for name, count in zip(names, counts, strict=True) if count])

    def _deletes(self, rules: Transactions, stage: Origin, columns: Columns) -> list[Node]:
        if self.if_exists == "append":
            return []
        target, dialect, by_group = self.target, self.session.dialect, self.if_exists == "replace_groups"
        if rules.table_engine:
            definition = self.session.rows(f"SHOW CREATE TABLE {self._table(target.into)}", ["name", "sql"])["sql"][0]
            if f"ENGINE={rules.table_engine}" not in definition:
                raise _no_transaction(self.if_exists, f"a table that is not {rules.table_engine}")
        matches = (
            storing.same_keys(target.into[-1], stage, target.keys, dialect) if by_group and target.keys else [None]
        )
        if not target.keys_confirmed:
            if by_group:
                target.require_rewritten(stage, columns, matches)
            else:
                target.require_a_report(columns)
        return [exp.Delete(this=nodes.table(target.into, dialect)).where(match) for match in matches]

    def _require_source_intact(self, source: Origin) -> None:
        """The last guard, for predictions whose columns pass for a report's."""
        first = self._rows(source, nodes.literal(1).as_("one")).limit(1)
        if self.session.rows(self._sql(first), ["one"], source).is_empty():
            raise self.target.refusal(
                "holds the predictions themselves. Roll back any transaction, and write to another."
            )

    def _require_rows(self, select: Node, origin: Origin = NO_ORIGIN) -> None:
        if counted(self.session, [exp.true()], exp.Select().from_(select.subquery("r")), origin) == [0]:
            raise no_rows()

    @contextmanager
    def _temporary(self, rules: Transactions, select: Node, origin: Origin = NO_ORIGIN) -> Iterator[Origin]:
        table = (f"crosstally_{uuid.uuid4().hex}",)
        self._create(select, origin, f"TEMPORARY TABLE {self._table(table)}")
        try:
            yield Origin(table)
        finally:
            with suppress(Exception):  # a failed transaction takes the table with it
                self.session.execute(f"DROP {'' if rules.undoes_ddl else 'TEMPORARY '}TABLE {self._table(table)}")

    def _create(self, select: Node, origin: Origin = NO_ORIGIN, what: str | None = None) -> None:
        what = what or f"TABLE {self._table(self.target.into)}"
        self.session.execute(f"CREATE {what} {self.session.dialect.table_options} AS {self._sql(select)}", origin)

    def _insert(
        self, table: Sequence[str], select: Node, origin: Origin = NO_ORIGIN, columns: Sequence[str] = ()
    ) -> None:
        names = ", ".join(self._sql(self._column(name).this) for name in columns or self.target.names)
        self.session.execute(f"INSERT INTO {self._table(table)} ({names}) {self._sql(select)}", origin)

    def _column(self, name: str, of: str = "t") -> Node:
        return exp.column(exp.to_identifier(name, quoted=True), of)

    def _rows(self, origin: Origin, *columns: Node) -> Node:
        return nodes.rows_of(origin, self.session.dialect, *columns)

    def _table(self, table: Sequence[str]) -> str:
        return self._sql(nodes.table(table, self.session.dialect))

    def _sql(self, tree: Node) -> str:
        return nodes.text(tree, self.session.dialect)

    def _other_type(self, names: Sequence[str]) -> CrosstallyError:
        return self.target.refusal(
            f"has another type for {listing(names)}, which would change a value. Widen it, or write to a new table."
        )

    def _other_keys(self, names: Sequence[str]) -> CrosstallyError:
        return self.target.refusal(
            f"has another type for {listing(names)}: text on one side only, so it is not clear which rows match. "
            "Give that key the table's type, or write to a new table."
        )


def _is_text_for_number(ours: pl.DataType | None, kept: pl.DataType | None) -> bool:
    return ours is not None and kept is not None and dtypes.is_text(ours) and dtypes.is_number(kept)


def _is_one_text(ours: pl.DataType | None, kept: pl.DataType | None) -> bool:
    return ours is not None and kept is not None and dtypes.is_text(ours) != dtypes.is_text(kept)


def no_rows() -> NoRowsError:
    return NoRowsError("The result has no rows, so nothing was written. Check the source, and any filter on it.")


def _no_transaction(if_exists: str, what: str) -> DatabaseError:
    return DatabaseError(
        f"if_exists={if_exists!r} deletes rows, and with {what} a failure could not undo that. Use 'append', "
        "or put report_sql into the warehouse's own MERGE or CREATE OR REPLACE."
    )
