"""The full join of truth and predictions, as a query that any other can read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from crosstally.sqlgen import nodes
from crosstally.sqlgen.dialects import Dialect
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.origin import Exact, Origin

_TITLES = ("truth", "predictions")


@dataclass(frozen=True)
class Side:
    origin: Origin
    names: Sequence[str]
    keys: Sequence[str]
    dialect: Dialect
    # The message with which the join itself fails if a key repeats here.
    guard: str | None = None

    def column(self, name: str, table: str = "t") -> Node:
        return exp.Column(this=nodes.name(Exact(name), self.dialect), table=exp.to_identifier(table))

    def repeats(self) -> str:
        """The statement that counts the keys that stand on several rows."""
        keys = [self.column(key) for key in self.keys]
        rows = nodes.rows_of(self.origin, self.dialect, nodes.literal(1).as_("one")).where(*map(nodes.not_null, keys))
        repeated = rows.group_by(*keys).having(exp.Count(this=exp.Star()) > 1)
        return nodes.text(exp.select(exp.Count(this=exp.Star())).from_(repeated.subquery("r")), self.dialect)

    def span(self) -> str:
        """The statement that gives the one key's lowest and highest value, and how many rows have one."""
        key = self.column(self.keys[0])
        figures = (exp.Min(this=key), exp.Max(this=key.copy()), exp.Count(this=key.copy()))
        return nodes.text(nodes.rows_of(self.origin, self.dialect, *figures), self.dialect)

    def distinct(self, low: int, high: int) -> str:
        """DuckDB's statement that counts the values of an integer key, with a bit for each in its span."""
        key = self.column(self.keys[0])
        bits = exp.Anonymous(this="BITSTRING_AGG", expressions=[key, nodes.literal(low), nodes.literal(high)])
        count = exp.Anonymous(this="BIT_COUNT", expressions=[bits])
        return nodes.text(nodes.rows_of(self.origin, self.dialect, count), self.dialect)

    def table(self, alias: str) -> Node:
        select = self._guarded() if self.guard else nodes.rows_of(self.origin, self.dialect, nodes.star())
        rows = self.origin.splice(nodes.text(select, self.dialect))
        return exp.Table(this=exp.Var(this=f"({rows})"), alias=exp.TableAlias(this=exp.to_identifier(alias)))

    def _guarded(self) -> Node:
        """A window, where a second reading would need the caller's parameters twice."""
        keys = [self.column(key) for key in self.keys]
        repeats = exp.and_(*map(nodes.not_null, keys), nodes.over(exp.Count(this=exp.Star()), keys) > 1)
        problem = nodes.case((repeats, nodes.literal(self.guard))).as_("ct_problem")
        rows = nodes.rows_of(self.origin, self.dialect, *map(self.column, self.names), problem)
        passes = nodes.unless_failing(nodes.col("ct_problem", "t"), self.dialect)
        return exp.select(*map(self.column, self.names)).from_(rows.subquery("t")).where(passes)


def name_of(column: str, side: int, sides: Sequence[Side]) -> str:
    """What the join calls a side's column."""
    return f"{_TITLES[side]}.{column}" if all(column in each.names for each in sides) else column


def full_join(sides: Sequence[Side]) -> tuple[str, list[int]]:
    """The query, and the order in which the sides stand in it, which is that of their parameters."""
    (truth, predictions), dialect = sides, sides[0].dialect
    pairs = [(truth.column(key, "a"), predictions.column(key, "b")) for key in truth.keys]
    columns = {key: exp.func("COALESCE", *pair) for key, pair in zip(truth.keys, pairs, strict=True)}
    for place, side in enumerate(sides):
        columns |= {name_of(name, place, sides): side.column(name, "ab"[place]) for name in side.names}
    named = [column.as_(nodes.name(Exact(name), dialect)) for name, column in columns.items()]

    def joined(how: str) -> Node:
        on = exp.and_(*(ours.eq(theirs) for ours, theirs in pairs))
        return exp.select(*named).from_(truth.table("a")).join(predictions.table("b"), on=on, join_type=how)

    if dialect.full_joins:
        return nodes.text(joined("full outer"), dialect) + dialect.join_settings, [0, 1]
    both = nodes.union([joined("left"), joined("right").where(nodes.is_null(pairs[0][0]))])
    return nodes.text(both, dialect), [0, 1, 0, 1]
