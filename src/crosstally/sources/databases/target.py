"""The table that a result goes into: whether it is a table of results, and what a write would lose from it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from crosstally.errors import CrosstallyError, listing
from crosstally.sources.databases.results import counts_rows, figures_among, is_metric, misnamed
from crosstally.sources.databases.session import NO_ORIGIN, Session
from crosstally.sqlgen import nodes, storing
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.origin import ColumnType, Origin

Columns = Mapping[str, ColumnType]


@dataclass(frozen=True)
class Target:
    """It only reads. Its methods take the `columns` that `writable_columns` found."""

    session: Session
    into: tuple[str, ...]
    names: Sequence[str]  # the result's columns
    keys: Sequence[str]  # what "replace_groups" matches rows on
    keys_confirmed: bool  # the caller named them
    reads: Collection[str] = ()  # the columns that were scored
    groups: Collection[str] = ()  # the constants and `by` keys, which are no figures whatever their names
    unsure_keys: Sequence[str] = ()  # columns that tell a group's rows apart, unless they are keys too
    fractions: Sequence[str] = ()  # keys that may have been read from text, where 1.10 is not 1.1

    def writable_columns(self, if_exists: str, source: Origin | None) -> Columns | None:
        """The target's columns, if it exists and may be written to."""
        if (columns := self.session.columns_if_present(self.into)) is None:
            return None
        # Table names cannot tell: the source may be a view of the target, or a query that reads it.
        has_scored = columns.keys() >= set(self.reads) and not set(self.reads) <= set(self.names)
        query = (source and source.query) or ""
        is_queried = re.search(rf"(?<!\w){re.escape(self.into[-1])}(?!\w)", query, re.IGNORECASE)
        if has_scored or (is_queried and self._lacking(columns)):
            raise self.refusal("looks like the predictions themselves. Write to another table.")
        if if_exists == "fail":
            raise self.refusal("exists. Choose if_exists='append', 'replace' or 'replace_groups' (--if-exists).")
        return columns

    def _lacking(self, columns: Columns) -> list[str]:
        """The columns that the target must have and does not. A metric can be added."""
        return [n for n in self.names if n not in columns and (n in (*self.keys, *self.groups) or not _is_addable(n))]

    def absent(self, columns: Columns, *, addable: bool) -> list[str]:
        """The figures to add to the target, once it is known to be a table of results."""
        if lacking := self._lacking(columns):
            raise self.refusal(f"has no column {listing(lacking)}. Write to a new table, or add that to this one.")
        absent = [name for name in self.names if name not in columns]
        if absent and not addable:
            raise self.refusal(f"has no column {listing(absent)}, and no transaction here can add one. Add it first.")
        # A table of predictions can have columns called label and support.
        figures = self.figures(columns)
        if not {name.lower() for name in figures} - {"support"}:
            is_bare = absent and not figures  # a list of the keys, say
            if held := self._filled(list(columns)) if is_bare else self._foreign(columns):
                raise self.refusal(
                    f"has values in {listing(held)} and no metric, so it is no report. Write to another."
                )
        return absent

    def require_a_report(self, columns: Columns) -> None:
        """Predictions can have a column called `error`, or flags called `tp` and `fp`, but hardly two of our scores."""
        scores = [name for name in self.own_figures if name in columns and not counts_rows(name)]
        if (held := self._foreign(columns)) and len(self._filled(scores)) < 2:
            raise self.refusal(
                f"has values in {listing(held)}, which this run does not write, so it may be no report. Write to "
                "another table, or confirm that it is one by naming its keys in keys= (--key)."
            )

    def require_rewritten(self, stage: Origin, columns: Columns, matches: Sequence[Node]) -> None:
        unwritten = [name for name in columns if name not in self.names]
        for match in matches:
            if held := self._filled(unwritten, match):
                raise self.refusal(
                    f"has values in {listing(held)}, which this run does not write, in rows that it would delete. "
                    "Write that too, in by, constants or metrics, or give it up by naming the match in keys= (--key)."
                )
        if self.fractions and self._matching(matches):
            raise self.refusal(
                f"has rows with the same {listing(self.fractions)}, but read as a number a file's 1.10 is 1.1 too. "
                "If these are versions, give them as text, such as v1.10. If they are numbers, name the match in "
                "keys= (--key)."
            )
        if self.unsure_keys:
            rewritten = storing.same_keys(self.into[-1], stage, [*self.keys, *self.unsure_keys], self.session.dialect)
            if self._matching(matches) > (self._matching(rewritten) if columns.keys() >= set(self.unsure_keys) else 0):
                raise self.refusal(
                    f"has rows in these groups with another {listing(self.unsure_keys)}, which this run does not "
                    "write again. Name the columns to match on in keys= (--key)"
                    + ("." if self.keys else ", or delete every row with if_exists='replace'.")
                )

    def figures(self, columns: Columns) -> set[str]:
        """The target's figures. A name is not enough: `error` may be a flag, and `f2` a key or a constant.

        One that this run does not write must have a figure's type, and stand after the columns that name a row.
        """
        order, dialect = list(columns), self.session.dialect
        last = max((order.index(name) for name in self._naming if name in columns), default=-1)
        others = figures_among(columns) & set(order[last + 1 :]) - set(self.names)
        others -= misnamed({name: columns[name].dtype for name in others})
        if dialect.mixes_types:  # each value has its own type
            names = [name for name in others if is_metric(name)]
            misfits = [storing.is_no_figure(name, dialect, is_count=counts_rows(name)) for name in names]
            counts = counted(self.session, misfits, self._stored(None))
            others -= {name for name, count in zip(names, counts, strict=True) if count}
        return others | (self.own_figures & columns.keys())

    def _foreign(self, columns: Columns) -> list[str]:
        """The columns that are not ours, and in which some row has a value."""
        ours = {*self.names, *self.figures(columns)}
        return self._filled([name for name in columns if name not in ours])

    def _filled(self, names: Sequence[str], where: Node = None) -> list[str]:
        filled = [nodes.not_null(exp.column(name, quoted=True)) for name in names]
        counts = counted(self.session, filled, self._stored(where))
        return [name for name, count in zip(names, counts, strict=True) if count]

    def _matching(self, matches: Sequence[Node]) -> int:
        return sum(counted(self.session, [exp.true()], self._stored(match))[0] for match in matches)

    def _stored(self, where: Node) -> Node:
        return exp.Select().from_(nodes.table(self.into, self.session.dialect)).where(where)

    @property
    def own_figures(self) -> set[str]:
        return figures_among(self.names) - set(self.groups)

    @property
    def _naming(self) -> list[str]:
        figures = self.own_figures
        return [name for name in self.names if name not in figures]

    def refusal(self, cause: str) -> CrosstallyError:
        return CrosstallyError(f"The table {'.'.join(self.into)!r} {cause}")


def counted(session: Session, conditions: Sequence[Node], rows: Node, origin: Origin = NO_ORIGIN) -> list[int]:
    """How many of the rows meet each condition."""
    if not conditions:
        return []
    select = rows.select(*(exp.Count(this=nodes.case((met, 1))).as_(f"n{n}") for n, met in enumerate(conditions)))
    return list(session.rows(nodes.text(select, session.dialect), select.named_selects, origin).row(0))


def _is_addable(column: str) -> bool:
    return is_metric(column) and column.lower() != "support"
