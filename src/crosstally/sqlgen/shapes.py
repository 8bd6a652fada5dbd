"""Rows that hold several values each, in SQL: `split` and `flatten`. They mirror `crosstally.engines.shapes`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from crosstally.errors import CrosstallyError
from crosstally.model import refusals
from crosstally.sqlgen import nodes
from crosstally.sqlgen.arrays import Arrays
from crosstally.sqlgen.cells import Scan, no_arrays
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.origin import ColumnType
from crosstally.util import dtypes


@dataclass
class Layers:
    """The caller's rows with a column for each role, and subqueries on top. Each calls the one below it `t`."""

    scan: Scan
    arrays: Arrays
    rows: Node

    @classmethod
    def of(cls, scan: Scan) -> Layers:
        assert scan.dialect.arrays
        columns = {role: scan.column(role) for role in scan.request.columns}
        return cls(scan, scan.dialect.arrays, replace(scan, has_sets=False).select(*nodes.aliased(columns)))

    def sql(self, node: Node) -> str:
        return self.scan.text(node)

    def add(self, columns: Mapping[str, str], where: Node = None, *, fenced: bool = False) -> None:
        """Keep every column, and add or replace these."""
        kept = {name: nodes.col(name, "t") for name in self.rows.named_selects}
        select = exp.Select(expressions=nodes.aliased(kept | {name: raw(sql) for name, sql in columns.items()}))
        self.rows = select.from_(self.rows.subquery("t", copy=False), copy=False).where(where, copy=False)
        if fenced and self.arrays.fence:
            self.rows = self.rows.offset(0, copy=False)

    def add_unless(self, problems: Sequence[tuple[Node, Node]], columns: Mapping[str, str]) -> None:
        """`add`, but fail on a row that passes a problem's test, with its message."""
        self.add({"problem": self.sql(nodes.case(*problems))})
        self.scan = replace(self.scan, checked=(*self.scan.checked, self.rows.copy()))
        self.add(columns, nodes.unless_failing(nodes.col("problem", "t"), self.scan.dialect))

    def unnest(self, lists: Mapping[str, str]) -> None:
        """A row for each place in the lists. One that is null or shorter gives nulls."""
        if self.arrays.unnests:
            self.add({name: f"UNNEST({sql})" for name, sql in lists.items()})
            return
        self.add({name: f"COALESCE({sql}, ARRAY())" for name, sql in lists.items()})
        self.add({"zipped": f"EXPLODE(ARRAYS_ZIP({', '.join(f't.{name}' for name in lists)}))"})
        self.add({name: f"t.zipped.{name}" for name in lists})

    def finished(self, types: Mapping[str, ColumnType]) -> Scan:
        return replace(self.scan, rows=self.rows, types={**self.scan.types, **types}, has_sets=False)


def raw(sql: str) -> Node:
    return exp.Var(this=sql)


def described(kind: ColumnType) -> str:
    return "single values" if kind.element is None else "lists" if kind.width is None else f"arrays of {kind.width}"


def shaped(scan: Scan) -> Scan:
    """The scan with `split` and `flatten` done. Labels that are still arrays are sets."""
    request = scan.request
    options = request.options
    if not scan.dialect.arrays and (options.split or options.flatten or any(k.element for k in scan.types.values())):
        raise no_arrays(f"This is {scan.dialect.name}, where crosstally reads no arrays")
    if options.split:
        scan = _split(scan)
    while options.flatten and any(kind.element for kind in scan.types.values()):
        scan = _flattened(scan)
    nested = [role for role, kind in scan.types.items() if kind.element]
    for role in (role for role in nested if role not in ("actual", *request.predictions, *request.scores)):
        raise refusals.nested(request.names[role], described(scan.types[role]))
    return replace(scan, has_sets=any(role in nested for role in ("actual", *request.predictions)))


def _split(scan: Scan) -> Scan:
    layers, request = Layers.of(scan), scan.request
    arrays, mark = layers.arrays, layers.sql(nodes.literal(request.options.split))
    for role in request.labels:
        if (dtype := scan.dtype(role)) is not None and dtype != pl.Null and not dtypes.is_text(dtype):
            raise refusals.not_text(request.names[role], "values of another type")
    cut = {role: arrays.split.format(x=f"CAST(t.{role} AS {arrays.text})", y=mark) for role in request.labels}
    layers.add({r: arrays.each.format(x=cut[r], value=f"NULLIF({arrays.trim}, '')") for r in cut}, fenced=True)
    for role in cut:
        kept = arrays.keep.format(x=f"t.{role}", test="v IS NOT NULL")
        if request.options.flatten:  # items pair by their place, so an empty one is missing and not left out
            kept = f"CASE WHEN {arrays.size.format(x=kept)} > 0 THEN t.{role} ELSE {kept} END"
        layers.add({role: kept}, fenced=True)
    return layers.finished(dict.fromkeys(cut, ColumnType(pl.Binary(), "split", ColumnType(pl.String(), "text"))))


def _flattened(scan: Scan) -> Scan:
    """One level. A null row is as many missing values as the truth has there, and a null truth is one."""
    layers, request = Layers.of(scan), scan.request
    elements = {role: kind.element for role, kind in scan.types.items() if kind.element}

    def unequal(role: str) -> str:
        truth, other = (f"{request.names[each]!r} holds {described(scan.types[each])}" for each in ("actual", role))
        return refusals.unequal(truth, other)

    for role in ("actual", *request.predictions, *request.scores):
        if role not in elements and (role == "actual" or scan.dtype(role) != pl.Null):
            raise CrosstallyError(
                f"{unequal(next(iter(elements)) if role == 'actual' else role)} {refusals.PAD_CLASSES}"
            )
    arrays, others = layers.arrays, [role for role in elements if role != "actual"]
    shapes = {role: raw((arrays.shape or arrays.size).format(x=f"t.{role}")) for role in elements}
    problems = [
        (
            shapes["actual"].neq(shapes[role]),
            nodes.concat(
                nodes.literal(f"{unequal(role)} In one row they have "),
                nodes.cast(shapes["actual"].copy(), "TEXT"),
                nodes.literal(" and "),
                nodes.cast(shapes[role].copy(), "TEXT"),
                nodes.literal(f" elements. {refusals.PAD_CLASSES}"),
            ),
        )
        for role in others
    ]
    if problems:
        layers.add_unless(problems, {})
    # A fixed-size array cannot be one null.
    lists = {r: f"t.{r}[:]" if scan.types[r].width else f"t.{r}" for r in elements}
    layers.unnest(
        {"actual": f"COALESCE({lists['actual']}, {arrays.one_null})"}
        | {role: f"CASE WHEN t.actual IS NOT NULL THEN {lists[role]} END" for role in others}
    )
    return layers.finished(elements)
