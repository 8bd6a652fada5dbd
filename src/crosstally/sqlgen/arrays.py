"""How DuckDB, PostgreSQL and Spark name and handle arrays, as data."""

from __future__ import annotations

import re
from dataclasses import dataclass

# The OIDs of PostgreSQL's own array types, and those of their elements.
_POSTGRES_ELEMENTS = {
    1000: 16, 1005: 21, 1007: 23, 1016: 20, 1021: 700, 1022: 701, 1231: 1700, 1003: 19, 1009: 25, 1014: 1042,
    1015: 1043, 1182: 1082, 2951: 2950, 1001: 17, 1115: 1114, 1183: 1083, 1185: 1184, 199: 114, 3807: 3802,
}  # fmt: skip


def element_code(code: str) -> tuple[str, int | None] | None:
    """For the code of an array type, that of its elements, and its width if that is fixed."""
    if found := re.fullmatch(r"(.*)\[(\d*)\]", code, re.DOTALL):
        return found[1], int(found[2]) if found[2] else None
    if found := re.fullmatch(r"(?:array[<(]|list<\w+: )(.*)[>)]", code, re.DOTALL | re.IGNORECASE):
        return found[1], None
    oid = _POSTGRES_ELEMENTS.get(int(code)) if code.isdecimal() else None
    return (str(oid), None) if oid else None


@dataclass(frozen=True)
class Arrays:
    """Templates in the database's own SQL, since SQLGlot's translations differ in how they treat nulls.

    `{x}` and `{y}` are arrays, and `v` is an element of `{x}`.
    """

    size: str
    at: str  # the element at the place `{y}`, from 0
    distinct: str
    contains: str  # the value `{y}`
    without: str  # the elements of `{x}`, which has no repeats, that `{y}` lacks
    any: str  # whether some element meets `{test}`
    each: str  # `{value}` for each element
    keep: str  # the elements that meet `{test}`
    split: str  # the text `{x}` at each `{y}`
    trim: str
    # The elements of `{x}`, those of `{y}` and a null. Either may itself be null.
    ended: str
    item: str = "{x}[{n}]"  # from 1, and null past the end
    one_null: str = "[NULL]"
    text: str = "TEXT"
    # Equal for two arrays whose elements pair up.
    shape: str | None = None
    # Where a type does not say how many dimensions its values have.
    is_deep: str | None = None
    # Ends a subquery whose expressions would otherwise be computed again for each use.
    fence: bool = False
    # Several UNNESTs in one SELECT run side by side. Spark has a generator instead.
    unnests: bool = True
    # A query for the element type of the type `{x}`, where types that users create have numbers for codes.
    find_element: str | None = None


DUCKDB = Arrays(
    size="LEN({x})",
    at="{x}[{y} + 1]",
    distinct="LIST_FILTER({x}, LAMBDA v, i: LIST_POSITION({x}, v) = i)",  # 4x LIST_DISTINCT, on lists of 3
    contains="LIST_CONTAINS({x}, {y})",
    without="LIST_FILTER({x}, LAMBDA v: NOT LIST_CONTAINS({y}, v))",
    any="LEN(LIST_FILTER({x}, LAMBDA v: {test})) > 0",
    each="LIST_TRANSFORM({x}, LAMBDA v: {value})",
    keep="LIST_FILTER({x}, LAMBDA v: {test})",
    split="STRING_SPLIT({x}, {y})",
    trim=r"REGEXP_REPLACE(v, '^[\s\pZ]+|[\s\pZ]+$', '', 'g')",
    ended="LIST_CONCAT({x}, {y}, [NULL])",
)
_UNLESS_NULL = "CASE WHEN {{x}} IS NOT NULL THEN ARRAY({}) END"
POSTGRES = Arrays(
    size="CARDINALITY({x})",
    at="{x}[ARRAY_LOWER({x}, 1) + {y}]",
    distinct=_UNLESS_NULL.format("SELECT DISTINCT v FROM UNNEST({x}) AS v"),
    contains="({y} = ANY({x}))",
    without=_UNLESS_NULL.format("SELECT v FROM UNNEST({x}) AS v WHERE v <> ALL({y})"),
    any="EXISTS (SELECT 1 FROM UNNEST({x}) AS v WHERE {test})",
    each=_UNLESS_NULL.format("SELECT {value} FROM UNNEST({x}) AS v"),
    keep=_UNLESS_NULL.format("SELECT v FROM UNNEST({x}) AS v WHERE {test}"),
    split="STRING_TO_ARRAY({x}, {y})",
    trim=r"REGEXP_REPLACE(v, '^[[:space:]]+|[[:space:]]+$', '', 'g')",
    # Arrays of unequal depth cannot be joined.
    ended="ARRAY_APPEND(CASE WHEN ARRAY_NDIMS({x}) > 1 THEN NULL ELSE {x} END || {y}, NULL)",
    one_null="'{NULL}'",
    shape="CASE WHEN ARRAY_NDIMS({x}) > 1 THEN ARRAY_DIMS({x}) ELSE CAST(CARDINALITY({x}) AS TEXT) END",
    is_deep="ARRAY_NDIMS({x}) > 1",
    fence=True,
    find_element="SELECT CAST(typelem AS TEXT) FROM pg_catalog.pg_type WHERE oid = {x} AND typcategory = 'A'",
)
SPARK = Arrays(
    size="CASE WHEN {x} IS NOT NULL THEN SIZE({x}) END",  # which is -1 for a null, outside ANSI mode
    at="GET({x}, {y})",
    distinct="ARRAY_DISTINCT({x})",
    contains="ARRAY_CONTAINS({x}, {y})",
    without="ARRAY_EXCEPT({x}, {y})",
    any="EXISTS({x}, v -> {test})",
    each="TRANSFORM({x}, v -> {value})",
    # SPLIT takes a pattern, in which \Q starts plain text and only \E ends it.
    split=r"SPLIT({x}, CONCAT(r'\Q', REPLACE({y}, r'\E', r'\E\\E\Q')))",
    keep="FILTER({x}, v -> {test})",
    item="TRY_ELEMENT_AT({x}, {n})",
    trim=r"REGEXP_REPLACE(v, r'(?U)^\s+|\s+$', '')",
    ended="CONCAT(COALESCE({x}, ARRAY()), COALESCE({y}, ARRAY()), ARRAY(NULL))",
    one_null="ARRAY(NULL)",
    text="STRING",
    unnests=False,
)
