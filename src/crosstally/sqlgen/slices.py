"""A slice search's two queries. Each reads the table once, and fans rows out by a join with constant ones."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import polars as pl
import sqlglot
from sqlglot import exp

from crosstally.model.cells import INVALID
from crosstally.model.slicing import ATOMS, CODES, FIRST_BIN, MAX_VALUES, NULL, OTHER, SLICE, Binning, column_pairs
from crosstally.sqlgen import nodes
from crosstally.sqlgen.cells import ROWS, Scan
from crosstally.sqlgen.nodes import Node, Stages, case, col, over, total


def profiles(scan: Scan, roles: Sequence[str]) -> Node:
    """For each role, which is a `side`: its commonest values, and those at which a percent of the rows is reached."""
    stages, side = Stages(scan.dialect), col("side", "k")
    values = {role: case((side.eq(place), scan.column(role))) for place, role in enumerate(roles)}
    rows = total(scan.row_measures()[ROWS]) if "counts" in scan.request.columns else exp.Count(this=exp.Star())
    sides = nodes.constant_rows(["side"], [[place] for place in range(len(roles))]).subquery("k")
    counted = scan.select(*nodes.aliased({"side": side, **values, "n": nodes.double(rows)}))
    stages.add("values", counted.join(sides, join_type="cross").group_by(side, *values.values()))
    n, own, order = col("n"), [col("side")], list(map(col, roles))
    windows = {
        "upto": nodes.running(total(n), own, order),
        "whole": over(total(n), own),
        "kinds": over(exp.Count(this=exp.Star()), own),
        "place": over(exp.RowNumber(), own, [n.desc(), *order]),
    }
    stages.extend("placed", windows, exp.or_(*map(nodes.not_null, order)).and_(n > 0))
    before, after = (exp.Floor(this=upto * 100 / col("whole")) for upto in (col("upto") - n, col("upto")))
    select = stages.select(*map(col, ("side", *roles, "n", "upto", "whole", "kinds")))
    return stages.finish(select.where((col("place") <= MAX_VALUES).or_(before < after)))


def sample(scan: Scan, roles: Sequence[str], rows: int) -> Node:
    """In DuckDB, an even sample that is the same on every run. Its own is so only on one thread."""
    columns = {role: scan.column(role) for role in roles} | {"n": scan.row_measures().get(ROWS, exp.convert(1))}
    return scan.select(*nodes.aliased(columns)).order_by(exp.func("HASH", over(exp.RowNumber()))).limit(rows)


@dataclass(frozen=True)
class SliceScan(Scan):
    """A scan whose cells are those of every bin and pair of bins, by SLICE."""

    binnings: Sequence[Binning] = field(kw_only=True)
    depth: int = field(kw_only=True)

    def cells(self, keys: Any = None) -> exp.Select:
        """The rows are first grouped by all of their bins at once, so that each is binned once."""
        codes = {binning.role: self._code(binning) for binning in self.binnings}
        grouped = super().cells(codes | {role: self.key(role) for role in ("actual", "predicted")})
        pairs = nodes.constant_rows(["a", "b"], column_pairs(len(codes), self.depth))

        def atom(side: Node) -> Node:
            code = case(*((side.eq(place), col(role)) for place, role in enumerate(codes, 1)), otherwise=0)
            return exp.paren(nodes.cast(side, "BIGINT") * CODES + (code if codes else 0))

        keys = {SLICE: atom(col("a", "k")) * ATOMS + atom(col("b", "k"))}
        keys |= {role: col(role) for role in ("actual", "predicted")}
        sums = {ROWS: col(ROWS)}
        if INVALID in grouped.named_selects:
            sums[INVALID] = case((col("b", "k").eq(0), col(INVALID)), otherwise=0)
        columns = keys | {name: nodes.cast(total(amount), "BIGINT") for name, amount in sums.items()}
        select = exp.select(*nodes.aliased(columns)).from_(grouped.subquery("s", copy=False), copy=False)
        return select.join(pairs.subquery("k", copy=False), join_type="cross", copy=False).group_by(*keys.values())

    def _code(self, binning: Binning) -> Node:
        """By the very comparisons that a slice's text makes, so the database's own rules decide both."""
        column = self.column(binning.role)
        tests = [column.eq(_literal(value)) for value in binning.values]
        tests += [column <= _literal(at) if strict else column < _literal(at) for at, strict in binning.cuts]
        tests += [column > _literal(at) if strict else column >= _literal(at) for at, strict in binning.cuts[-1:]]
        bins = ((test, code) for code, test in enumerate(tests, FIRST_BIN))
        return case((nodes.is_null(column), NULL), *bins, otherwise=OTHER)


def _literal(value: Any) -> Node:
    if isinstance(value, float):
        return exp.Literal.number(int(value) if value.is_integer() and abs(value) < 2**53 else repr(value))
    return nodes.literal(value)


@dataclass(frozen=True)
class Wording:
    """Writes names and values as `where` takes them: in a scan's dialect, or with no scan as Polars reads SQL."""

    scan: Scan | None = None

    def column(self, role: str, name: str) -> str:
        if self.scan is None:
            is_bare = re.fullmatch(r"[a-z_][a-z0-9_]*", name) and _reads_bare(name)
            return name if is_bare else '"' + name.replace('"', '""') + '"'
        for column in (node := self.scan.column(role)).find_all(exp.Column):
            column.set("table", None)
        return self.scan.text(node)

    def value(self, value: Any) -> str:
        if self.scan is not None:
            return self.scan.text(_literal(value))
        if isinstance(value, int | float):
            return str(_literal(value).sql())
        return "'" + str(value).replace("'", "''") + "'"


@cache
def _reads_bare(name: str) -> bool:
    if name.upper() in sqlglot.Tokenizer.KEYWORDS:
        return False
    try:
        return pl.sql_expr(f"{name} IS NULL").meta.root_names() == [name]
    except pl.exceptions.PolarsError:
        return False
