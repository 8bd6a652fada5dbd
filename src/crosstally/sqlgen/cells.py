"""The one GROUP BY that touches the caller's rows."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import polars as pl
from sqlglot import Generator, exp

from crosstally import labels
from crosstally.errors import CrosstallyError
from crosstally.model.cells import INVALID
from crosstally.model.choosing import Period
from crosstally.model.request import Request
from crosstally.sqlgen import nodes, periods
from crosstally.sqlgen.dialects import Dialect
from crosstally.sqlgen.nodes import Node, Stages, case, col, double, literal, total
from crosstally.sqlgen.origin import ColumnType, Exact, Field, Origin, column_or_field
from crosstally.util import dtypes

# `rows` is a reserved word.
ROWS = "n_rows"
ARRAYS_WAY_OUT = (
    "classification_report counts arrays, split and flatten on a connection to DuckDB, PostgreSQL or Spark, and store "
    "saves its result. For anything else, read the columns into a frame."
)
_LARGEST = 1e308


@dataclass(frozen=True)
class Scan:
    """A request against a table. `types` is empty for SQL that is written with no connection."""

    request: Request
    origin: Origin
    dialect: Dialect
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    # The chosen rows after `split` or `flatten`, with a column for each role.
    rows: Node = None
    # The steps of `rows` that make it fail if they have a `problem`.
    checked: tuple[Node, ...] = ()
    has_sets: bool = False

    def column(self, role: str) -> Node:
        if self.rows is not None:
            return col(role, "t")
        name = column_or_field(self.request.column_names("a database")[role])
        node: Node = exp.Column(this=nodes.name(name, self.dialect), table=exp.to_identifier("t"))
        if not isinstance(name, Field):
            return node
        if not name.in_json:
            return reduce(
                lambda whole, part: exp.Dot(this=exp.paren(whole), expression=nodes.name(Exact(part), self.dialect)),
                name.path,
                node,
            )
        if self.dialect.json_value is None:
            path = exp.JSONPath(expressions=[exp.JSONPathRoot(), *(exp.JSONPathKey(this=part) for part in name.path)])
            return exp.paren(exp.JSONExtractScalar(this=node, expression=path))
        path = literal("$" + "".join(f".{json.dumps(part, ensure_ascii=False)}" for part in name.path))
        return nodes.filled(self.dialect.json_value, self.dialect, x=node, path=path)

    @property
    def in_json(self) -> list[str]:
        """The roles whose values arrive as text, whatever they are."""
        return [role for role, name in self.request.columns.items() if isinstance(name, Field) and name.in_json]

    def dtype(self, role: str) -> pl.DataType | None:
        return self.types[role].dtype if role in self.types else None

    def number(self, role: str) -> Node:
        """A weight, count or score as a double. PostgreSQL casts a boolean only to an integer."""
        column = self.column(role)
        return double(nodes.cast(column, "INT") if self.dtype(role) == pl.Boolean else column)

    def test(self, template: str | None, operand: Node) -> Node:
        return exp.false() if template is None else nodes.condition(template, self.dialect, operand)

    def text(self, tree: Node) -> str:
        """For a session, which puts in the caller's SQL and parameters."""
        return nodes.text(tree, self.dialect)

    def standalone(self, tree: Node) -> str:
        """For people to read and run."""
        for own in (tree := tree.copy()).find_all(exp.Var):  # the caller's condition must not be indented
            own.set("this", own.name.replace("\n", Generator.SENTINEL_LINE_BREAK))
        return self.origin.splice(nodes.text(tree, self.dialect, pretty=True))

    def select(self, *columns: Node) -> exp.Select:
        if self.has_sets:
            raise no_arrays("These are sets of labels, for which this has no SQL")
        if self.rows is not None:
            return exp.Select(expressions=list(columns)).from_(self.rows.subquery("t"), copy=False)
        select, where = nodes.rows_of(self.origin, self.dialect, *columns), self.request.options.where
        if where is None:
            return select
        if not isinstance(where, str) or "\0" in where:
            raise CrosstallyError("A database takes where as SQL text, such as \"day >= '2026-03-08'\".")
        # The line breaks end a trailing comment.
        return select.where(exp.Var(this=f"(\n{where}\n)"), copy=False)

    def cells(self, keys: Mapping[str, Node] | None = None) -> exp.Select:
        """The cells, in the columns that the other engines give, by the request's keys or by `keys`."""
        keys = {role: self.key(role) for role in self.request.keys} if keys is None else keys
        row = self.row_measures()
        sums = {ROWS: exp.Count(this=exp.Star())} | {name: total(value) for name, value in row.items()}
        sums |= {name: nodes.cast(sums[name], "BIGINT") for name in (ROWS, INVALID) if name in row}
        if self.request.squares and "weight" in row:
            sums["weight_sq"] = total(row["weight"] * self.number("weight"))
        select = self.select(*nodes.aliased({**keys, **sums}))
        grouping = [key.copy() for key in keys.values()]
        if self.dialect.hashes_floats_badly:
            floats = [role for role in self.request.labels if self.dtype(role) in (pl.Float32, pl.Float64)]
            grouping += [
                exp.TryCast(this=keys[role].copy(), to=exp.DataType.build("INT"), safe=True) for role in floats
            ]
        return select.group_by(*grouping, copy=False)

    def key(self, role: str) -> Node:
        column, dtype, options = self.column(role), self.dtype(role), self.request.options
        if isinstance(derived := self.request.derived.get(role), Period):
            return periods.period_start(column, derived.unit, derived.time_zone, self._time_kind(role), self.dialect)
        if derived:
            reached = [(self.reaches(role, edge), place) for place, edge in enumerate(derived.edges, 1)]
            return case((self.is_missing_score(role), exp.Null()), *reversed(reached), otherwise=0)
        if role in self.request.predictions and options.threshold is not None:
            reached = self.reaches(role, options.threshold)
            return case((self.is_missing_score(role), exp.Null()), (reached, 1), otherwise=0)
        if role in self.request.labels and dtype is not None and dtype.is_float():
            if labels.allows_fractions(options):
                return column
            has_fraction = (column > exp.Floor(this=column.copy())).and_(self.test(self.dialect.is_nan, column).not_())
            return case((has_fraction, labels.ANY_FRACTION), otherwise=column)
        return column

    def _time_kind(self, role: str) -> periods.Kind | None:
        if role not in self.types or self.dtype(role) in (pl.Date, pl.String):
            return "date" if self.dtype(role) == pl.Date else "text" if role in self.types else None
        code = self.types[role].code.lower()
        return (
            "instant"
            if re.fullmatch(self.dialect.instants, code)
            else "naive"
            if re.fullmatch(self.dialect.wall_times, code)
            else None
        )

    def is_missing_score(self, role: str) -> Node:
        missing = nodes.is_null(self.column(role))
        return missing.or_(self.test(self.dialect.is_nan, self.number(role))) if self.dialect.is_nan else missing

    def reaches(self, role: str, threshold: float, *, in_own_precision: bool = True) -> Node:
        """score >= threshold, in the score's own precision: as a float32, 0.7 is a little under 0.7."""
        score, reached = self.number(role), self.number(role) >= literal(_finite(threshold))
        with np.errstate(over="ignore"):
            rounded = float(np.float32(threshold))
        if not in_own_precision or rounded >= threshold or self.dtype(role) not in (None, pl.Float32):
            return reached
        equal = score.eq(literal(rounded))
        if self.dtype(role) is None:
            equal = equal.and_(self.test(self.dialect.is_float32, self.column(role)))
        return reached.or_(equal)

    def row_measures(self) -> dict[str, Node]:
        """What one row adds to its cell, beyond a count of one."""
        roles, measures = self.request.columns, {}
        given = [role for role in ("weight", "counts") if role in roles]
        rules = [self.number(role).between(0, literal(_LARGEST)) for role in given]
        if "counts" in roles:
            rules.append(self.number("counts").eq(exp.Floor(this=self.number("counts"))))
            measures[ROWS] = case((exp.and_(*rules), self.column("counts")), otherwise=0)
        if "weight" in roles:
            weight = self.number("weight")
            measures["weight"] = weight * self.number("counts") if "counts" in roles else weight
        faults = [(self.test(self.dialect.is_text, self.column(role)), 1) for role in self._unchecked_numbers()]
        if rules or faults:
            measures[INVALID] = case(*faults, (exp.and_(*rules) if rules else exp.true(), 0), otherwise=1)
        return measures

    def _unchecked_numbers(self) -> list[str]:
        """Where a column's type is not known: SQLite and MySQL read any text as some number."""
        return [role for role in self.request.numbers if self.dialect.is_text and self.dtype(role) is None]

    def has_collation(self) -> bool:
        """Whether only the database can say which labels are equal, and how they sort."""
        types = [self.types[role] for role in self.request.labels]
        if any(kind.dtype is not None and not dtypes.is_text(kind.dtype) for kind in types):
            return False
        comparable = len({kind.code for kind in types}) == 1 or all(kind.dtype == pl.String for kind in types)
        collated = self.dialect.collated
        return comparable and collated is not None and any(re.fullmatch(collated, kind.code) for kind in types)

    def placed_cells(self) -> Node:
        """Each cell once for each of its labels, with that label's place in the database's own order.

        `named` is the spelling that an option gives the label, if the database holds the two equal.
        """
        stages, roles = Stages(self.dialect), self.request.labels
        stages.add("cells", cells := self.cells())
        carried = {name: col(name) for name in cells.named_selects}
        label = case(*((col("side", "k").eq(side), col(role)) for side, role in enumerate(roles)))
        sides = nodes.constant_rows(["side"], [[side] for side in range(len(roles))])
        fan_out(stages, {**carried, "side": col("side", "k"), "label": label}, sides)
        place = nodes.over(exp.DenseRank(), order=[col("label")])
        spellings = [(col("label").eq(literal(text)), literal(text)) for text in self._named_labels()]
        spellings += [(exp.true(), nodes.cast(col("label"), "TEXT"))] * self.dialect.widens_chars
        named = case(*spellings) if spellings else nodes.cast(exp.Null(), "INT")
        return stages.finish(stages.select(*carried.values(), col("side"), place.as_("place"), named.as_("named")))

    def _named_labels(self) -> list[str]:
        options = self.request.options
        if self.dtype("actual") == pl.Categorical:  # an enum refuses text that is not among its values
            return []
        renamed = options.target_names if isinstance(options.target_names, Mapping) else ()
        return [label for label in (*options.listed, options.pos_label, *renamed) if isinstance(label, str)]


def no_arrays(cause: str) -> CrosstallyError:
    return CrosstallyError(f"{cause}. {ARRAYS_WAY_OUT}")


def fan_out(stages: Stages, columns: Mapping[str, Node], sides: Node, on: Node = None) -> None:
    """Repeat each row for the constant rows `sides`, called `k`. Spark would rescan a stage that is read twice."""
    select: Node = stages.select(*nodes.aliased(columns))
    select = select.join(sides.subquery("k"), on=on, join_type="inner" if on else "cross", copy=False)
    if stages.dialect.case_loses_collation:
        # A UNION takes each column's collation from its first branch, which here has no rows.
        lender = {name: col("actual") if name == "label" else exp.Null() for name in columns}
        lender |= {name: node for name, node in columns.items() if getattr(node, "table", None) == "s"}
        select = nodes.union([stages.select(*nodes.aliased(lender)).where("0 = 1"), select])
    stages.add("sides", select)


def _finite(threshold: float) -> float:
    """Not every database can write an infinity."""
    return max(-_LARGEST, min(float(threshold), _LARGEST))
