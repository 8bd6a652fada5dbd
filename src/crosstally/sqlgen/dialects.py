"""What differs between databases beyond the syntax that SQLGlot translates, as data."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import polars as pl
import sqlglot.dialects

from crosstally.errors import CrosstallyError, unknown
from crosstally.sqlgen.arrays import DUCKDB, POSTGRES, SPARK, Arrays, element_code
from crosstally.sqlgen.origin import ColumnType

_EQUALS_NAN = "CAST(:x AS DOUBLE PRECISION) = CAST('NaN' AS DOUBLE PRECISION)"
# With no function that names a type: a float32 prints at most nine digits, and its double prints more.
_PRINTS_SHORT = "LENGTH(CAST(:x AS {})) < 15"
# Redshift has no to_regclass, and may fold even a quoted name.
_IN_PG_CLASS = (
    "SELECT 1 FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace "
    "WHERE c.relname IN (:name, LOWER(:name)) "
    "AND (n.nspname IN (:schema, LOWER(:schema)) OR :schema = '' AND PG_TABLE_IS_VISIBLE(c.oid))"
)

# Patterns of drivers' type codes. Categorical stands for text with an order or equality of its own.
_Types = Mapping[str, type[pl.DataType]]
_TYPE_NAMES: _Types = {
    r"bool(ean)?": pl.Boolean,
    r"u?(tiny|small|big|huge)?int(eger|\d+)?": pl.Int64,
    r"real|float|float32": pl.Float32,
    r"double|float64|decimal.*": pl.Float64,
    r"varchar.*|string.*|char.*|fixedstring.*": pl.String,
    r"enum.*|uuid": pl.Categorical,
    r"date|date32(\[day\])?": pl.Date,
    r'"null"|void|nothing': pl.Null,
}
_POSTGRES_TYPES: _Types = {
    "16": pl.Boolean,
    "20|21|23": pl.Int64,
    "700": pl.Float32,
    "701|1700|.*type_name=numeric.*": pl.Float64,
    "19|25|1042|1043": pl.String,
    "1082": pl.Date,
    # Enums, citext and domains get their OIDs when they are created.
    r"2950|\d{5,}|.*(arrow.uuid|oid:\d{5}).*": pl.Categorical,
    **_TYPE_NAMES,  # ADBC gives Arrow's types, not OIDs
}
_MYSQL_TYPES: _Types = {
    "1|2|3|8|9|13": pl.Int64,
    "4": pl.Float32,
    "0|5|246": pl.Float64,
    "15|247|249|25[0-4]": pl.String,
    "10": pl.Date,
    "6": pl.Null,
}
# The connector's code and the scale: every exact number is code 0.
_SNOWFLAKE_TYPES: _Types = {
    "0,0": pl.Int64,
    "[01],.*": pl.Float64,
    "2,.*": pl.String,
    "3,.*": pl.Date,
    "13,.*": pl.Boolean,
}
_UNIONS = ("SELECT * FROM (SELECT ", " UNION ALL SELECT ", ") AS v")


@dataclass(frozen=True)
class Transactions:
    """How a write starts, and keeps a second writer of the table `{key}` waiting."""

    begin: str = "BEGIN"
    # Stands in for `begin` where drivers send BEGIN themselves.
    after_implicit_begin: str | None = None
    lock: str | None = None
    unlock: str | None = None
    savepoints: bool = True
    undoes_ddl: bool = True
    table_engine: str | None = None  # the only one that can roll back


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
    is_array: str | None = None
    arrays: Arrays | None = None
    text_type: str = "TEXT"
    folds_to_upper: bool = False
    folds_to_lower: bool = False  # even in quotes
    # A pattern of the characters that need a backslash in a quoted name.
    escaped_in_names: str | None = None
    # A pattern of the codes of the text types that can have their own equality and order.
    collated: str | None = None
    case_loses_collation: bool = False
    # Labels of two widths of CHAR are shown padded to the wider.
    widens_chars: bool = False
    range_frames: bool = True
    # Whole doubles collide in Spark's hash table. Grouping by their integers too splits no cell, and saves a third.
    hashes_floats_badly: bool = False
    # Its own place for nulls in a descending sort, which an index can serve.
    descends_from_nulls: bool = False
    types: _Types = field(default_factory=dict, hash=False)
    # Patterns of the codes of times with a zone, of those with none, and of JSON.
    instants: str = r"timestamp(\(\d+\))? with time zone|1184"
    wall_times: str = r"timestamp(_n?m?s|\(\d+\))?|1114"
    json_types: str = "json|114|3802"
    # The text at `:path` in the JSON `:x`, where SQLGlot's own spelling fails on some type, or makes a word of null.
    json_value: str | None = None
    full_joins: bool = True
    join_settings: str = ""
    # A column's code, from the items of its DB-API description.
    type_code: str = "{1}"
    # A type's code is what CAST takes.
    codes_name_types: bool = False
    # One column can hold both numbers and text.
    mixes_types: bool = False
    # It runs in this process, and a connection serves one call at a time.
    is_duckdb: bool = False
    error_aborts_transaction: bool = False
    transactions: Transactions | None = None
    # A query that has a row if the table `:schema.:name` may exist.
    find_table: str | None = None
    # What CREATE TABLE needs before its AS.
    table_options: str = ""
    # What gives a stored constant a column that tells any later one apart from it.
    exact_collation: str | None = None
    integer_casts: tuple[str, ...] = ("BIGINT",)
    # What comes before, between and after rows of literals, to make a SELECT of them.
    row_list: tuple[str, str, str] = ("SELECT * FROM (VALUES (", "), (", ")) AS v")
    # The text that casts to an infinite double.
    infinity: str | None = "Infinity"
    holds_zones: bool = True

    def is_plain(self, kind: ColumnType) -> bool:
        """Whether a column holds text, numbers or times, as far as the driver says."""
        return kind.dtype != pl.Binary or bool(re.fullmatch(f"{self.instants}|{self.wall_times}", kind.code.lower()))

    def column_type(self, code: object) -> ColumnType:
        """Binary stands for any type that the label rules do not know."""
        if code is None or not self.types:
            return ColumnType(None, str(code))
        if array := element_code(str(code)):
            return ColumnType(pl.Binary(), str(code), self.column_type(array[0]), array[1])
        name = re.sub(r"^((nullable|lowcardinality)\()+(.*?)\)+$", r"\3", str(code).lower())
        kinds = (kind for pattern, kind in self.types.items() if re.fullmatch(pattern, name, re.DOTALL))
        return ColumnType(next(kinds, pl.Binary)(), str(code))


_SPARK = Dialect(
    "spark",
    fail="RAISE_ERROR(:x) IS NULL",
    is_nan="ISNAN(:x)",
    is_float="TYPEOF(:x) RLIKE '^(float|double|decimal)'",
    is_float32="TYPEOF(:x) = 'float'",
    is_text="TYPEOF(:x) RLIKE '^(string|varchar|char)'",
    is_array="TYPEOF(:x) RLIKE '^array'",
    arrays=SPARK,
    collated=".* collate .*",
    hashes_floats_badly=True,
    instants="timestamp",
    wall_times="timestamp_ntz",
    types=_TYPE_NAMES,
    codes_name_types=True,
)
_DIALECTS = (
    Dialect(
        "duckdb",
        fail="ERROR(:x)",
        is_nan=_EQUALS_NAN,
        is_float="REGEXP_MATCHES(TYPEOF(:x), '^(FLOAT|DOUBLE|DECIMAL)')",
        is_float32="TYPEOF(:x) = 'FLOAT'",
        is_text="REGEXP_MATCHES(TYPEOF(:x), '^(VARCHAR|ENUM|UUID)')",
        is_array="RIGHT(TYPEOF(:x), 1) = ']'",
        arrays=DUCKDB,
        collated=".*",
        types=_TYPE_NAMES,
        codes_name_types=True,
        is_duckdb=True,
        error_aborts_transaction=True,
        transactions=Transactions(savepoints=False),
    ),
    Dialect(
        "postgres",
        json_value="(JSONB_PATH_QUERY_FIRST(CAST(:x AS JSONB), CAST(:path AS JSONPATH)) #>> '{}')",
        is_nan=_EQUALS_NAN,
        is_float="CAST(PG_TYPEOF(:x) AS TEXT) IN ('real', 'double precision', 'numeric')",
        is_float32="CAST(PG_TYPEOF(:x) AS TEXT) = 'real'",
        is_array="RIGHT(CAST(PG_TYPEOF(:x) AS TEXT), 1) = ']'",
        arrays=POSTGRES,
        collated=".*",
        descends_from_nulls=True,
        types=_POSTGRES_TYPES,
        error_aborts_transaction=True,
        # Each statement must see what the writer before it committed.
        transactions=Transactions(
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            after_implicit_begin="SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
            lock="SELECT 1 FROM pg_advisory_xact_lock({key})",
        ),
        find_table=_IN_PG_CLASS,
    ),
    Dialect(
        "sqlite",
        fail="JSON_TYPE('0', :x) IS NULL",
        is_nan=None,
        is_float="TYPEOF(:x) = 'real'",
        is_text="TYPEOF(:x) = 'text'",
        collated=".*",
        case_loses_collation=True,
        mixes_types=True,
        infinity="9e999",
        transactions=Transactions("BEGIN IMMEDIATE"),
    ),
    _SPARK,
    replace(_SPARK, name="databricks"),
    Dialect(
        "mysql",
        instants="7",
        wall_times="12",
        json_types="245",
        json_value="JSON_VALUE(:x, :path)",
        full_joins=False,
        # A SELECT cannot raise here, but an overflow quotes its own expression.
        fail="~0 + (:x <> 'crosstally: a label is missing, a score or mistyped, a weight is bad or a key repeats')",
        is_nan=None,
        is_float="CHARSET(:x) = 'binary'",
        is_float32=_PRINTS_SHORT.format("CHAR"),
        is_text="CHARSET(:x) <> 'binary'",
        text_type="VARCHAR(255)",
        collated=".*",
        types=_MYSQL_TYPES,
        transactions=Transactions(
            lock="DO GET_LOCK('crosstally_{key}', 31536000)",
            unlock="DO RELEASE_LOCK('crosstally_{key}')",
            undoes_ddl=False,
            table_engine="InnoDB",
        ),
        # sql_require_primary_key holds for temporary tables too.
        table_options="(crosstally_row BIGINT UNSIGNED AUTO_INCREMENT INVISIBLE PRIMARY KEY)",
        exact_collation="utf8mb4_bin",
        # A column is sized by its value's digits, whatever integer type that is cast to.
        integer_casts=("DECIMAL(19, 0)", "BIGINT"),
        row_list=_UNIONS,
        infinity=None,
        holds_zones=False,
    ),
    Dialect(
        "clickhouse",
        escaped_in_names=r"\\",
        instants="(nullable\\()?datetime.*",
        join_settings=" SETTINGS join_use_nulls = 1",  # or a row with no partner gets zeros
        fail="toInt8(coalesce(:x, '0')) = 0",
        is_nan="isNaN(CAST(:x AS Nullable(Float64)))",
        is_float="match(toTypeName(:x), 'Float|Decimal')",
        is_float32="match(toTypeName(:x), 'Float32')",
        is_text="match(toTypeName(:x), 'String|Enum')",
        is_array="match(toTypeName(:x), '^Array')",
        types=_TYPE_NAMES,
        codes_name_types=True,
        table_options="ENGINE = MergeTree ORDER BY tuple()",
    ),
    Dialect(
        "bigquery",
        escaped_in_names=r"[\\`\n]",
        fail="ERROR(:x)",
        is_nan="IS_NAN(:x)",
        is_float="REGEXP_CONTAINS(FORMAT('%T', :x), '^(-?[0-9]+[.e]|CAST|NUMERIC)')",
        types={"float": pl.Float64, **_TYPE_NAMES, "(big)?numeric": pl.Float64},
        row_list=("SELECT * FROM UNNEST([STRUCT(", "), STRUCT(", ")])"),
    ),
    Dialect(
        "snowflake",
        is_nan=_EQUALS_NAN,
        is_float="TYPEOF(TO_VARIANT(:x)) IN ('DOUBLE', 'DECIMAL')",
        is_text="TYPEOF(TO_VARIANT(:x)) = 'VARCHAR'",
        folds_to_upper=True,
        range_frames=False,
        types=_SNOWFLAKE_TYPES,
        type_code="{1},{5}",
        instants="[67],.*",
        wall_times="8,.*",
        json_types="[59],.*",
        infinity="inf",
    ),
    Dialect(
        "redshift",
        is_nan="CAST(:x AS VARCHAR) = 'NaN'",
        is_float32=_PRINTS_SHORT.format("VARCHAR"),
        range_frames=False,
        types=_POSTGRES_TYPES,
        error_aborts_transaction=True,
        find_table=_IN_PG_CLASS,
        row_list=_UNIONS,
    ),
    Dialect(
        "trino",
        fail="FAIL(:x)",
        is_nan="IS_NAN(:x)",
        is_float="REGEXP_LIKE(TYPEOF(:x), '^(real|double|decimal)')",
        is_float32="TYPEOF(:x) = 'real'",
        is_array="REGEXP_LIKE(TYPEOF(:x), '^array')",
        folds_to_lower=True,
        widens_chars=True,
        collated="char.*",  # padded with spaces, which equality ignores
        types=_TYPE_NAMES,
        codes_name_types=True,
    ),
)
DIALECTS = {dialect.name: dialect for dialect in _DIALECTS}
_ALIASES = {"postgresql": "postgres", "mariadb": "mysql", "sqlite3": "sqlite", "mssql": "tsql"}
_NOT_SQL = ("dax", "prql", "solr", "tableau")
_WITHOUT_BOOLEANS = ("tsql", "fabric", "teradata")


def find_dialect(name: str) -> Dialect:
    """Any dialect that SQLGlot writes. One that is not listed here gets the standard templates."""
    key = _ALIASES.get(str(name).lower(), str(name).lower())
    if key in DIALECTS:
        return DIALECTS[key]
    if key not in sqlglot.dialects.DIALECT_MODULE_NAMES or key in _NOT_SQL:
        raise unknown("dialect", name, DIALECTS)
    return Dialect(key, folds_to_upper=key == "oracle", row_list=_UNIONS)


def require_results(dialect: Dialect) -> Dialect:
    """The dialect, if results can be computed and stored in it. A condition must be a value there."""
    if dialect.name in _WITHOUT_BOOLEANS:
        raise CrosstallyError(
            f"crosstally's SQL for a result is not valid in {dialect.name}, which has no boolean values. Pass "
            "table(name, con) to classification_report, which only counts there, and save its result with pandas."
        )
    return dialect
