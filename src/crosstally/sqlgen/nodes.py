"""Small builders of SQLGlot nodes. Names and labels enter SQL only through `name` and `literal`."""

from __future__ import annotations

import datetime
import decimal
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import sqlglot
from sqlglot import exp

from crosstally.errors import CrosstallyError
from crosstally.sqlgen.dialects import Dialect
from crosstally.sqlgen.origin import QUERY_MARK, WHERE_MARK, Exact, Origin

Node: TypeAlias = Any

# SQLite allows 500 terms in one compound SELECT.
_UNION_TERMS = 100
# Operators, from the loosest to the tightest.
_OPERATORS: Sequence[Sequence[type]] = (
    [exp.Or],
    [exp.And],
    [exp.Not],
    [exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.Is, exp.In, exp.Between],
    [exp.Add, exp.Sub],
    [exp.Mul, exp.Div, exp.Mod],
    [exp.Neg],
)
_BINDING: dict[type, int] = {kind: place for place, kinds in enumerate(_OPERATORS) for kind in kinds}


def name(text: str, dialect: Dialect) -> exp.Identifier:
    """Always quoted. Where bare names are upper case, `y` means what it means to SQL's own users: "Y"."""
    if dialect.folds_to_upper and not isinstance(text, Exact):
        if re.fullmatch(r'".+"', text):
            text = text[1:-1]
        elif re.fullmatch(r"[a-z_][a-z0-9_$]*", text):
            text = text.upper()
    elif dialect.folds_to_lower:
        text = text.lower()
    quoted = exp.Identifier(this=_without_nul(str(text)), quoted=True)
    special = re.findall(dialect.escaped_in_names, text) if dialect.escaped_in_names else []
    if special and quoted.sql(dialect.name).count("\\") < text.count("\\") + len(special):
        raise CrosstallyError(f"This version of SQLGlot cannot quote {text!r} for {dialect.name}. Upgrade it to 30.41.")
    return quoted


def table(parts: Sequence[str], dialect: Dialect) -> exp.Table:
    names = [name(part, dialect) for part in reversed(parts)]
    return exp.Table(**dict(zip(("this", "db", "catalog"), names, strict=False)))


def rows_of(origin: Origin, dialect: Dialect, *columns: Node) -> exp.Select:
    """SELECT `columns` from the caller's rows, which are called `t`."""
    source = table(origin.table, dialect) if origin.table else exp.Table(this=exp.Var(this=QUERY_MARK))
    source.set("alias", exp.TableAlias(this=exp.to_identifier("t")))
    select = exp.Select(expressions=list(columns)).from_(source, copy=False)
    return select.where(exp.Var(this=WHERE_MARK), copy=False) if origin.where else select


def literal(value: Any) -> Node:
    if isinstance(value, str):
        # Spark expands ${...} even inside quotes.
        pieces = re.split(r"(?<=\$)(?=\{)", _without_nul(str(value)))
        return concat(*map(exp.Literal.string, pieces))
    if isinstance(value, float):
        return double(exp.Literal.number(repr(value)) if math.isfinite(value) else exp.Literal.string(value))
    if isinstance(value, decimal.Decimal):
        return exp.Literal.number(str(value))
    if value is None or isinstance(value, int | datetime.date):
        return exp.convert(value)
    raise CrosstallyError(f"{value!r} cannot be written in SQL. Use text, a number, a boolean or a date.")


def concat(first: Node, *rest: Node) -> Node:
    for piece in rest:
        first = exp.DPipe(this=first, expression=piece)
    return exp.paren(first, copy=False) if rest else first


def cast(node: Node, to: str) -> Node:
    return exp.Cast(this=node, to=_type(to).copy())


def double(node: Node) -> Node:
    return cast(node, "DOUBLE")


def col(column: str, of: str = "s") -> Node:
    """Always qualified: SQLite reads an unknown name as text, and ClickHouse prefers an alias to a column."""
    return exp.Column(this=exp.Identifier(this=column, quoted=False), table=exp.Identifier(this=of, quoted=False))


def star() -> Node:
    return exp.Star()


def everything() -> Node:
    return exp.Column(this=exp.Star(), table=exp.to_identifier("s"))


def case(*branches: tuple[Node, Any], otherwise: Any = None) -> Node:
    ifs = [exp.If(this=condition, true=exp.convert(value)) for condition, value in branches]
    return exp.Case(ifs=ifs, default=None if otherwise is None else exp.convert(otherwise))


def is_null(node: Node) -> Node:
    return exp.Is(this=node, expression=exp.Null())


def not_null(node: Node) -> Node:
    return exp.Not(this=is_null(node))


def total(node: Node) -> Node:
    return exp.Sum(this=node)


def ascending(node: Node) -> Node:
    return exp.Ordered(this=node, nulls_first=False)


def over(function: Node, partition: Sequence[Node] = (), order: Sequence[Node] = ()) -> Node:
    ordering = exp.Order(expressions=[node if isinstance(node, exp.Ordered) else ascending(node) for node in order])
    return exp.Window(this=function, partition_by=list(partition), order=ordering if order else None, over="OVER")


def running(function: Node, partition: Sequence[Node], order: Sequence[Node]) -> Node:
    """`function` over the rows up to and including this one."""
    window = over(function, partition, order)
    window.set("spec", exp.WindowSpec(kind="ROWS", start="UNBOUNDED", start_side="PRECEDING", end="CURRENT ROW"))
    return window


def condition(template: str, dialect: Dialect, operand: Node) -> Node:
    """One of the dialect's templates, applied to `operand`."""
    return exp.paren(filled(template, dialect, x=operand), copy=False)


def unless_failing(problem: Node, dialect: Dialect) -> Node:
    """A filter that keeps every row, and raises the text `problem` where that is not null."""
    return case((is_null(problem.copy()), exp.true()), otherwise=condition(dialect.fail, dialect, problem))


def filled(template: str, dialect: Dialect, **values: Node) -> Node:
    return exp.replace_placeholders(_parsed(template, dialect.name), **values)


def constant_rows(columns: Sequence[str], rows: Sequence[Sequence[int]]) -> Node:
    """A small table of integers. UNION ALL is the one spelling that every database takes."""
    selects: list[Node] = [
        exp.Select(expressions=[exp.convert(value).as_(column) for column, value in zip(columns, row, strict=True)])
        for row in rows
    ]
    while len(selects) > _UNION_TERMS:
        chunks = (selects[start : start + _UNION_TERMS] for start in range(0, len(selects), _UNION_TERMS))
        selects = [exp.select("*").from_(union(chunk).subquery("u", copy=False), copy=False) for chunk in chunks]
    return union(selects)


def union(selects: Sequence[Node]) -> Node:
    return exp.union(*selects, distinct=False, copy=False) if len(selects) > 1 else selects[0]


def aliased(columns: Mapping[str, Node]) -> list[Node]:
    return [
        node if isinstance(node, exp.Column) and node.name == alias else exp.alias_(node, alias, copy=False)
        for alias, node in columns.items()
    ]


@dataclass
class Stages:
    """A chain of common table expressions. Each reads the one before it, once, under the name `s`."""

    dialect: Dialect
    chain: dict[str, Node] = field(default_factory=dict)

    def add(self, stage: str, select: Node) -> None:
        # The prefix keeps a stage from hiding a table of the caller's.
        self.chain[f"ct_{stage}"] = select

    def last(self) -> exp.Table:
        return exp.table_(next(reversed(self.chain)), alias="s")

    def select(self, *columns: Node) -> exp.Select:
        return exp.Select(expressions=list(columns)).from_(self.last(), copy=False)

    def extend(self, stage: str, columns: Mapping[str, Node], where: Node = None) -> None:
        """Add a stage with all the columns so far, and more."""
        self.add(stage, self.select(everything(), *aliased(columns)).where(where, copy=False))

    def finish(self, select: exp.Select) -> exp.Select:
        for stage, body in self.chain.items():
            select = select.with_(stage, body, copy=False)
        return select


def text(tree: Node, dialect: Dialect, *, pretty: bool = False) -> str:
    tree = tree.copy()
    for operand in [node for node in tree.walk() if _needs_brackets(node)]:
        operand.replace(paren := exp.Paren())
        paren.set("this", operand)
    if pretty:
        for paren in list(tree.find_all(exp.Paren)):
            if _is_redundant(paren):
                paren.replace(paren.this)
    ignore = sqlglot.ErrorLevel.IGNORE
    return str(tree.sql(dialect.name, copy=False, pretty=pretty, max_text_width=110, unsupported_level=ignore))


def _needs_brackets(node: Node) -> bool:
    """SQLGlot prints a tree as it stands, and which operands its operators wrap depends on its version."""
    inner, outer = _BINDING.get(type(node)), _BINDING.get(type(node.parent))
    if inner is None or outer is None:
        return False
    chains = isinstance(node, exp.Connector) or (node.arg_key == "this" and not isinstance(node, exp.Predicate))
    return inner < outer or (inner == outer and not chains)


def _is_redundant(paren: Node) -> bool:
    """SQLGlot's operators wrap every operand, and its printer gives each pair of brackets three lines."""
    inner, outer = paren.this, paren.parent
    if isinstance(outer, exp.Connector):
        return not isinstance(inner, exp.Connector) or type(inner) is type(outer)
    if isinstance(inner, exp.Mul):
        return isinstance(outer, exp.Add | exp.Sub) or (isinstance(outer, exp.Div) and paren is outer.this)
    return isinstance(outer, exp.If | exp.Case | exp.Nullif | exp.Coalesce | exp.Sum)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise CrosstallyError(f"{text!r} holds a NUL character, which SQL cannot carry. Remove it.")
    return text


@cache
def _parsed(template: str, dialect: str) -> Node:
    return sqlglot.parse_one(template, read=dialect)


@cache
def _type(sql: str) -> Node:
    return exp.DataType.build(sql)
