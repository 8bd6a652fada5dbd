"""Store the rows of a SELECT inside the database: all of them or none, and safely beside another run."""

from __future__ import annotations

import re
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import compress

import polars as pl
from sqlglot import exp

from crosstally.errors import CrosstallyError, DatabaseError, NoRowsError, listing
from crosstally.sources.databases.dbapi import DbApiSession
from crosstally.sources.databases.results import counts_rows, figures_among, is_metric, misnamed
from crosstally.sources.databases.session import NO_ORIGIN, Session
from crosstally.sqlgen import nodes, storing
from crosstally.sqlgen.dialects import Transactions
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.origin import ColumnType, Origin
from crosstally.util import dtypes

Columns = Mapping[str, ColumnType]


@dataclass(frozen=True)
class Write:
    """No mode drops a table. Checks come before the first change, where they can."""

    session: Session
    select: Node
    into: tuple[str, ...]
    if_exists: str
    keys: Sequence[str]  # what "replace_groups" matches rows on
    keys_confirmed: bool  # the caller named them
    origin: Origin = NO_ORIGIN  # the caller's SQL inside `select`
    source: Origin | None = None  # the rows that were scored, if they are in this database
    reads: Collection[str] = ()  # the columns that were scored
    groups: Collection[str] = ()  # the constants and `by` keys, which are no figures whatever their names
    unsure_keys: Sequence[str] = ()  # columns that tell a group's rows apart, unless they are keys too
    fractions: Sequence[str] = ()  # keys that may have been read from text, where 1.10 is not 1.1

    def run(self) -> None:
        session, rules = self.session, self.session.dialect.transactions
        inside = session.in_transaction()
        if rules and isinstance(session, DbApiSession) and inside is not None:
            with session.transaction(rules, inside, lock=self.into[-1].lower()):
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
        target = self._target()
        if target is None and inside and not rules.undoes_ddl:
            raise CrosstallyError("Creating a table here would commit your transaction. Create it first.")
        with self._temporary(rules, self.select, self.origin) as stage:
            staged = self._rows(stage, *map(self._column, self._names))
            self._require_rows(staged)
            if target is None:
                self._create(staged)
                return
            ours = dict(self.session.columns(stage))
            absent = self._absent(target, addable=rules.undoes_ddl)
            self._try_on(rules, stage, ours, target)
            deletes = self._deletes(rules, stage, target)
            for name in absent:
                kind = "BIGINT" if ours[name].dtype == pl.Int64 else "DOUBLE"
                column = exp.ColumnDef(this=self._column(name).this, kind=exp.DataType.build(kind))
                self.session.execute(f"ALTER TABLE {self._table(self.into)} ADD COLUMN {self._sql(column)}")
            for delete in deletes:
                self.session.execute(self._sql(delete))
            if deletes and self.source and target.keys() - ours.keys() - self._figures(target):
                self._require_source_intact(self.source)
            self._insert(self.into, staged)

    def _in_one_statement(self) -> None:
        """With nowhere to stage the rows, they are computed once for the checks and once to be stored."""
        target, result = self._target(), self.select.subquery("t")
        if target is None:
            self._require_rows(self.select, self.origin)
            self._create(self.select, self.origin)
            return
        self._absent(target, addable=False)
        dialect = self.session.dialect
        ours = dict(self.session.columns(self.origin, exp.select("*").from_(result)))
        changes, figures = {}, self._own_figures
        for name in self._names:
            value, kind, kept = self._column(name), ours[name], target[name]
            if kind.code == kept.code:
                continue
            if dialect.codes_name_types:
                stored = exp.Cast(this=value.copy(), to=exp.DataType.build(kept.code, dialect=dialect.name))
                changes[name] = storing.is_changed(value, stored, kind, kept, dialect, exactly=name not in figures)
            elif kind.dtype != kept.dtype or kind.dtype not in (pl.Int64, pl.String):  # an overflow of these fails
                raise self._other_type([name])
        rows, *changed = self._counts([exp.true(), *changes.values()], exp.Select().from_(result), self.origin)
        if not rows:
            raise no_rows()
        if any(changed):
            raise self._other_type([name for name, count in zip(changes, changed, strict=True) if count])
        self._insert(self.into, self.select, self.origin)

    def _target(self) -> Columns | None:
        """The target's columns, if it exists and may be written to."""
        if (target := self.session.columns_if_present(self.into)) is None:
            return None
        # Table names cannot tell: the source may be a view of the target, or a query that reads it.
        has_scored = target.keys() >= set(self.reads) and not set(self.reads) <= set(self._names)
        query = (self.source and self.source.query) or ""
        is_queried = re.search(rf"(?<!\w){re.escape(self.into[-1])}(?!\w)", query, re.IGNORECASE)
        if has_scored or (is_queried and self._lacking(target)):
            raise self._refusal("looks like the predictions themselves. Write to another table.")
        if self.if_exists == "fail":
            raise self._refusal("exists. Choose if_exists='append', 'replace' or 'replace_groups' (--if-exists).")
        return target

    def _lacking(self, target: Columns) -> list[str]:
        """The columns that the target must have and does not. A metric can be added."""
        return [n for n in self._names if n not in target and (n in (*self.keys, *self.groups) or not _is_addable(n))]

    def _absent(self, target: Columns, *, addable: bool) -> list[str]:
        """The figures to add to the target, once it is known to be a table of results."""
        if lacking := self._lacking(target):
            raise self._refusal(f"has no column {listing(lacking)}. Write to a new table, or add that to this one.")
        absent = [name for name in self._names if name not in target]
        if absent and not addable:
            raise self._refusal(f"has no column {listing(absent)}, and no transaction here can add one. Add it first.")
        # A table of predictions can have columns called label and support.
        figures = self._figures(target)
        if not {name.lower() for name in figures} - {"support"}:
            is_bare = absent and not figures  # a list of the keys, say
            if held := self._filled(list(target)) if is_bare else self._foreign(target):
                raise self._refusal(
                    f"has values in {listing(held)} and no metric, so it is no report. Write to another."
                )
        return absent

    def _figures(self, target: Columns) -> set[str]:
        """The target's figures. A name is not enough: `error` may be a flag, and `f2` a key or a constant.

        One that this run does not write must have a figure's type, and stand after the columns that name a row.
        """
        columns, dialect = list(target), self.session.dialect
        last = max((columns.index(name) for name in self._naming if name in target), default=-1)
        others = figures_among(target) & set(columns[last + 1 :]) - set(self._names)
        others -= misnamed({name: target[name].dtype for name in others})
        if dialect.mixes_types:  # each value has its own type
            names = [name for name in others if is_metric(name)]
            misfits = [storing.is_no_figure(name, dialect, is_count=counts_rows(name)) for name in names]
            counts = self._counts(misfits, self._stored(None))
            others -= {name for name, count in zip(names, counts, strict=True) if count}
        return others | (self._own_figures & target.keys())

    def _foreign(self, target: Columns) -> list[str]:
        """The columns that are not ours, and in which some row has a value."""
        ours = {*self._names, *self._figures(target)}
        return self._filled([name for name in target if name not in ours])

    def _filled(self, names: Sequence[str], where: Node = None) -> list[str]:
        counts = self._counts([nodes.not_null(exp.column(name, quoted=True)) for name in names], self._stored(where))
        return [name for name, count in zip(names, counts, strict=True) if count]

    def _stored(self, where: Node) -> Node:
        return exp.Select().from_(nodes.table(self.into, self.session.dialect)).where(where)

    def _try_on(self, rules: Transactions, stage: Origin, ours: Columns, target: Columns) -> None:
        """Databases round and cut values to fit without a word. So store each in its target's type, and compare."""
        dialect, names = self.session.dialect, [name for name in self._names if name in target]
        if text := [name for name in names if _is_text_for_number(ours[name].dtype, target[name].dtype)]:
            raise self._other_type(text)
        # Databases compare text with a number or a date by converting it, which would match '007' with 7.
        matched = self.keys if self.if_exists == "replace_groups" else ()
        if mixed := [name for name in matched if _is_one_text(ours[name].dtype, target[name].dtype)]:
            raise self._other_keys(mixed)
        sides = {f"{of}{n}": self._column(name, of) for of in "tk" for n, name in enumerate(names)}
        # The outer join makes the target's columns nullable.
        beside = self._rows(stage, *nodes.aliased(sides)).join(
            nodes.table(self.into, dialect), on="1 = 0", join_type="left", join_alias="k"
        )
        with self._temporary(rules, beside.where("1 = 0")) as trial:
            self._insert(trial.table, self._rows(stage, *map(self._column, names * 2)), columns=list(sides))
            changes = [
                storing.is_changed(
                    self._column(f"t{n}"),
                    self._column(f"k{n}"),
                    ours[name],
                    target[name],
                    dialect,
                    exactly=name not in self._own_figures,
                )
                for n, name in enumerate(names)
            ]
            counts = self._counts(changes, self._rows(trial))
            if dialect.mixes_types and not any(counts):
                pairs = [(self._column(f"t{n}"), self._column(f"k{n}")) for n in map(names.index, matched)]
                retyped = self._counts([storing.is_retyped(*pair, dialect) for pair in pairs], self._rows(trial))
                if any(retyped):
                    raise self._other_keys(list(compress(matched, retyped)))
        if any(counts):
            raise self._other_type([name for name, count in zip(names, counts, strict=True) if count])

    def _deletes(self, rules: Transactions, stage: Origin, target: Columns) -> list[Node]:
        if self.if_exists == "append":
            return []
        if rules.table_engine:
            definition = self.session.rows(f"SHOW CREATE TABLE {self._table(self.into)}", ["name", "sql"])["sql"][0]
            if f"ENGINE={rules.table_engine}" not in definition:
                raise _no_transaction(self.if_exists, f"a table that is not {rules.table_engine}")
        dialect, by_group = self.session.dialect, self.if_exists == "replace_groups"
        matches = storing.same_keys(self.into[-1], stage, self.keys, dialect) if by_group and self.keys else [None]
        if not self.keys_confirmed:
            if by_group:
                self._require_rewritten(stage, target, matches)
            else:
                self._require_a_report(target)
        return [exp.Delete(this=nodes.table(self.into, dialect)).where(match) for match in matches]

    def _require_a_report(self, target: Columns) -> None:
        """Predictions can have a column called `error`, or flags called `tp` and `fp`, but hardly two of our scores."""
        scores = [name for name in self._own_figures if name in target and not counts_rows(name)]
        if (held := self._foreign(target)) and len(self._filled(scores)) < 2:
            raise self._refusal(
                f"has values in {listing(held)}, which this run does not write, so it may be no report. Write to "
                "another table, or confirm that it is one by naming its keys in keys= (--key)."
            )

    def _require_rewritten(self, stage: Origin, target: Columns, matches: Sequence[Node]) -> None:
        unwritten = [name for name in target if name not in self._names]
        for match in matches:
            if held := self._filled(unwritten, match):
                raise self._refusal(
                    f"has values in {listing(held)}, which this run does not write, in rows that it would delete. "
                    "Write that too, in by, constants or metrics, or give it up by naming the match in keys= (--key)."
                )
        if self.fractions and self._matching(matches):
            raise self._refusal(
                f"has rows with the same {listing(self.fractions)}, but read as a number a file's 1.10 is 1.1 too. "
                "If these are versions, give them as text, such as v1.10. If they are numbers, name the match in "
                "keys= (--key)."
            )
        if self.unsure_keys:
            rewritten = storing.same_keys(self.into[-1], stage, [*self.keys, *self.unsure_keys], self.session.dialect)
            if self._matching(matches) > (self._matching(rewritten) if target.keys() >= set(self.unsure_keys) else 0):
                raise self._refusal(
                    f"has rows in these groups with another {listing(self.unsure_keys)}, which this run does not "
                    "write again. Name the columns to match on in keys= (--key)"
                    + ("." if self.keys else ", or delete every row with if_exists='replace'.")
                )

    def _matching(self, matches: Sequence[Node]) -> int:
        return sum(self._counts([exp.true()], self._stored(match))[0] for match in matches)

    def _require_source_intact(self, source: Origin) -> None:
        """The last guard, for predictions whose columns pass for a report's."""
        first = self._rows(source, nodes.literal(1).as_("one")).limit(1)
        if self.session.rows(self._sql(first), ["one"], source).is_empty():
            raise self._refusal("holds the predictions themselves. Roll back any transaction, and write to another.")

    def _require_rows(self, select: Node, origin: Origin = NO_ORIGIN) -> None:
        if self._counts([exp.true()], exp.Select().from_(select.subquery("r")), origin) == [0]:
            raise no_rows()

    def _counts(self, conditions: Sequence[Node], rows: Node, origin: Origin = NO_ORIGIN) -> list[int]:
        """How many of the rows meet each condition."""
        counts = [exp.Count(this=nodes.case((met, 1))).as_(f"n{place}") for place, met in enumerate(conditions)]
        select = rows.select(*counts)
        return list(self.session.rows(self._sql(select), select.named_selects, origin).row(0)) if counts else []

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
        what = what or f"TABLE {self._table(self.into)}"
        self.session.execute(f"CREATE {what} {self.session.dialect.table_options} AS {self._sql(select)}", origin)

    def _insert(
        self, table: Sequence[str], select: Node, origin: Origin = NO_ORIGIN, columns: Sequence[str] = ()
    ) -> None:
        names = ", ".join(self._sql(self._column(name).this) for name in columns or self._names)
        self.session.execute(f"INSERT INTO {self._table(table)} ({names}) {self._sql(select)}", origin)

    @property
    def _names(self) -> list[str]:
        return list(self.select.named_selects)

    @property
    def _own_figures(self) -> set[str]:
        return figures_among(self._names) - set(self.groups)

    @property
    def _naming(self) -> list[str]:
        figures = self._own_figures
        return [name for name in self._names if name not in figures]

    def _column(self, name: str, of: str = "t") -> Node:
        return exp.column(exp.to_identifier(name, quoted=True), of)

    def _rows(self, origin: Origin, *columns: Node) -> Node:
        return nodes.rows_of(origin, self.session.dialect, *columns)

    def _table(self, table: Sequence[str]) -> str:
        return self._sql(nodes.table(table, self.session.dialect))

    def _sql(self, tree: Node) -> str:
        return nodes.text(tree, self.session.dialect)

    def _refusal(self, cause: str) -> CrosstallyError:
        return CrosstallyError(f"The table {'.'.join(self.into)!r} {cause}")

    def _other_type(self, names: Sequence[str]) -> CrosstallyError:
        return self._refusal(
            f"has another type for {listing(names)}, which would change a value. Widen it, or write to a new table."
        )

    def _other_keys(self, names: Sequence[str]) -> CrosstallyError:
        return self._refusal(
            f"has another type for {listing(names)}: text on one side only, so it is not clear which rows match. "
            "Give that key the table's type, or write to a new table."
        )


def _is_addable(column: str) -> bool:
    return is_metric(column) and column.lower() != "support"


def _is_text_for_number(ours: pl.DataType | None, target: pl.DataType | None) -> bool:
    return ours is not None and target is not None and dtypes.is_text(ours) and dtypes.is_number(target)


def _is_one_text(ours: pl.DataType | None, target: pl.DataType | None) -> bool:
    return ours is not None and target is not None and dtypes.is_text(ours) != dtypes.is_text(target)


def no_rows() -> NoRowsError:
    return NoRowsError("The result has no rows, so nothing was written. Check the source, and any filter on it.")


def _no_transaction(if_exists: str, what: str) -> DatabaseError:
    return DatabaseError(
        f"if_exists={if_exists!r} deletes rows, and with {what} a failure could not undo that. Use 'append', "
        "or put report_sql into the warehouse's own MERGE or CREATE OR REPLACE."
    )
