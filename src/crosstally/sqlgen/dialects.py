"""What differs between databases beyond the syntax that SQLGlot translates, as data."""

from __future__ import annotations

from dataclasses import dataclass, replace

import sqlglot.dialects

from crosstally.errors import unknown

_EQUALS_NAN = "CAST(:x AS DOUBLE PRECISION) = CAST('NaN' AS DOUBLE PRECISION)"
# With no function that names a type: a float32 prints at most nine digits, and its double prints more.
_PRINTS_SHORT = "LENGTH(CAST(:x AS {})) < 15"


@dataclass(frozen=True)
class Dialect:
    """Each template is a condition on `:x` in the dialect's own SQL, or None where it cannot be written."""

    name: str  # SQLGlot's
    # Raises an error that shows the text `:x`.
    fail: str = "CAST(:x AS INT) = 0"
    is_nan: str | None = ":x <> :x"
    is_float: str | None = None
    is_float32: str | None = None
    # Needed only where the database would compare text with a number and not complain.
    is_text: str | None = None
    text_type: str = "TEXT"
    folds_to_upper: bool = False
    # A column can have its own equality and order.
    collates: bool = False
    case_loses_collation: bool = False
    range_frames: bool = True
    # Whole doubles collide in Spark's hash table. Grouping by their integers too splits no cell, and saves a third.
    hashes_floats_badly: bool = False


_SPARK = Dialect(
    "spark",
    fail="RAISE_ERROR(:x) IS NULL",
    is_nan="ISNAN(:x)",
    is_float="TYPEOF(:x) RLIKE '^(float|double|decimal)'",
    is_float32="TYPEOF(:x) = 'float'",
    is_text="TYPEOF(:x) RLIKE '^(string|varchar|char)'",
    hashes_floats_badly=True,
)
_DIALECTS = (
    Dialect(
        "duckdb",
        fail="ERROR(:x)",
        is_nan=_EQUALS_NAN,
        is_float="REGEXP_MATCHES(TYPEOF(:x), '^(FLOAT|DOUBLE|DECIMAL)')",
        is_float32="TYPEOF(:x) = 'FLOAT'",
        is_text="REGEXP_MATCHES(TYPEOF(:x), '^(VARCHAR|ENUM|UUID)')",
        collates=True,
    ),
    Dialect(
        "postgres",
        is_nan=_EQUALS_NAN,
        is_float="CAST(PG_TYPEOF(:x) AS TEXT) IN ('real', 'double precision', 'numeric')",
        is_float32="CAST(PG_TYPEOF(:x) AS TEXT) = 'real'",
        collates=True,
    ),
    Dialect(
        "sqlite",
        fail="JSON_TYPE('0', :x) IS NULL",
        is_nan=None,
        is_float="TYPEOF(:x) = 'real'",
        is_text="TYPEOF(:x) = 'text'",
        collates=True,
        case_loses_collation=True,
    ),
    _SPARK,
    replace(_SPARK, name="databricks"),
    Dialect(
        "mysql",
        # A SELECT cannot raise here, but an overflow quotes its own expression.
        fail="~0 + (:x <> 'crosstally: a label is missing, a score or of the wrong type, or a weight is bad')",
        is_nan=None,
        is_float="CHARSET(:x) = 'binary'",
        is_float32=_PRINTS_SHORT.format("CHAR"),
        is_text="CHARSET(:x) <> 'binary'",
        text_type="VARCHAR(255)",
        collates=True,
    ),
    Dialect(
        "clickhouse",
        fail="toInt8(coalesce(:x, '0')) = 0",
        is_nan="isNaN(CAST(:x AS Nullable(Float64)))",
        is_float="match(toTypeName(:x), 'Float|Decimal')",
        is_float32="match(toTypeName(:x), 'Float32')",
        is_text="match(toTypeName(:x), 'String|Enum')",
    ),
    Dialect(
        "bigquery",
        fail="ERROR(:x)",
        is_nan="IS_NAN(:x)",
        is_float="REGEXP_CONTAINS(FORMAT('%T', :x), '^(-?[0-9]+[.e]|CAST|NUMERIC)')",
    ),
    Dialect(
        "snowflake",
        is_nan=_EQUALS_NAN,
        is_float="TYPEOF(TO_VARIANT(:x)) IN ('DOUBLE', 'DECIMAL')",
        is_text="TYPEOF(TO_VARIANT(:x)) = 'VARCHAR'",
        folds_to_upper=True,
        range_frames=False,
    ),
    Dialect(
        "redshift", is_nan="CAST(:x AS VARCHAR) = 'NaN'", is_float32=_PRINTS_SHORT.format("VARCHAR"), range_frames=False
    ),
    Dialect(
        "trino",
        fail="FAIL(:x)",
        is_nan="IS_NAN(:x)",
        is_float="REGEXP_LIKE(TYPEOF(:x), '^(real|double|decimal)')",
        is_float32="TYPEOF(:x) = 'real'",
    ),
)
DIALECTS = {dialect.name: dialect for dialect in _DIALECTS}
_ALIASES = {"postgresql": "postgres", "mariadb": "mysql", "sqlite3": "sqlite", "mssql": "tsql"}


def find_dialect(name: str) -> Dialect:
    """Any dialect that SQLGlot writes. One that is not listed here gets the standard templates."""
    key = _ALIASES.get(str(name).lower(), str(name).lower())
    if key in DIALECTS:
        return DIALECTS[key]
    if key not in sqlglot.dialects.DIALECT_MODULE_NAMES:
        raise unknown("dialect", name, DIALECTS)
    return Dialect(key, folds_to_upper=key == "oracle")
