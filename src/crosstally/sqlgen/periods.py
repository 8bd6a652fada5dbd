"""The start of the hour, day, week, month, quarter or year that a time falls in, in each dialect.

A value is first read as a naive timestamp in UTC, then moved to the zone's wall clock, and then cut. No step
consults the connection's own zone.
"""

from __future__ import annotations

import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, TypeAlias

import sqlglot
from sqlglot import exp

from crosstally.errors import CrosstallyError, listing, unknown
from crosstally.sqlgen import nodes
from crosstally.sqlgen.dialects import Dialect
from crosstally.sqlgen.nodes import Node

Kind: TypeAlias = Literal["instant", "naive", "date", "text"]

_FROM_DAY_UP = ("day", "week", "month", "quarter", "year")
UNITS = ("hour", *_FROM_DAY_UP)

# PostgreSQL reads these names as abbreviations, which have no summer time. The zone database makes them links.
ZONE_LINKS = {"CET": "Europe/Brussels", "MET": "Europe/Brussels", "EET": "Europe/Athens", "WET": "Europe/Lisbon"}

# A time of day with a zone after it.
_ZONED = "'[T :][0-9.]+ ?([Zz+-]|UTC)'"


@dataclass(frozen=True)
class Calendar:
    """Templates in the dialect's own SQL. The first four read the value `:x` as a naive timestamp in UTC."""

    instant: str
    naive: str  # a date too
    text: str
    untyped: str
    # `:utc` on the wall clock of `:zone`, or None where the database knows no zones.
    local: str | None
    # Each unit's start, from `:local`. An hour starts at `:utc` less the local minutes and seconds.
    starts: Mapping[str, str]
    is_date: str = "LENGTH(CAST(:x AS VARCHAR)) = 10"
    # The error to raise where the database would give NULL for a value that it cannot read.
    unreadable: str | None = None


def _either(condition: str, then: str, otherwise: str) -> str:
    return f"CASE WHEN {condition} THEN {then} ELSE {otherwise} END"


def _by_casts(
    instant: str, naive: str, is_instant: str | None, has_zone: str, local: str, starts: Mapping[str, str]
) -> Calendar:
    """For a dialect in which both readings compile for every type. Without `is_instant`, an instant prints its zone."""
    zoned = f"{is_instant} OR {has_zone}" if is_instant else has_zone
    return Calendar(instant, naive, _either(has_zone, instant, naive), _either(zoned, instant, naive), local, starts)


def _each(template: str) -> dict[str, str]:
    return {unit: template.format(unit=unit) for unit in _FROM_DAY_UP}


_TRUNCATED = _each("CAST(DATE_TRUNC('{unit}', :local) AS DATE)")
_MINUTES_BACK = "DATEADD(MINUTE, -EXTRACT(MINUTE FROM :local), DATE_TRUNC('minute', :utc))"
_NOT_ISO = "a time is not ISO 8601 text, such as 2026-03-01T09:30:00+01:00. Correct or filter those rows."

_DUCKDB = _by_casts(
    instant="MAKE_TIMESTAMP(EPOCH_US(CAST(:x AS TIMESTAMPTZ)))",
    naive="CAST(:x AS TIMESTAMP)",
    is_instant="TYPEOF(:x) = 'TIMESTAMP WITH TIME ZONE'",
    has_zone=f"TYPEOF(:x) NOT IN ('TIMESTAMP', 'DATE') AND REGEXP_MATCHES(CAST(:x AS TEXT), {_ZONED})",
    local="TIMEZONE(:zone, MAKE_TIMESTAMPTZ(EPOCH_US(:utc)))",
    starts=_TRUNCATED | {"hour": "DATE_TRUNC('minute', :utc) - TO_MINUTES(MINUTE(:local))"},
)
_POSTGRES = _by_casts(
    instant="TIMEZONE('UTC', CAST(:x AS TIMESTAMPTZ))",
    naive="CAST(:x AS TIMESTAMP)",
    is_instant="CAST(PG_TYPEOF(:x) AS TEXT) = 'timestamp with time zone'",
    has_zone=f"CAST(:x AS TEXT) ~ {_ZONED}",
    local="TIMEZONE(:zone, TIMEZONE('UTC', :utc))",
    starts=_TRUNCATED | {"hour": "DATE_TRUNC('minute', :utc) - EXTRACT(MINUTE FROM :local) * INTERVAL '1 minute'"},
)
_REDSHIFT = _by_casts(
    instant=_POSTGRES.instant,
    naive=_POSTGRES.naive,
    is_instant=None,
    has_zone=f"CAST(:x AS VARCHAR) ~ {_ZONED}",
    local="CONVERT_TIMEZONE('UTC', :zone, :utc)",
    starts=_TRUNCATED | {"hour": _MINUTES_BACK},
)
_SNOWFLAKE = _by_casts(
    instant="CAST(CONVERT_TIMEZONE('UTC', CAST(:x AS TIMESTAMP_TZ)) AS TIMESTAMP_NTZ)",
    naive="CAST(:x AS TIMESTAMP_NTZ)",
    is_instant="TYPEOF(TO_VARIANT(:x)) IN ('TIMESTAMP_LTZ', 'TIMESTAMP_TZ')",
    has_zone=f"TYPEOF(TO_VARIANT(:x)) = 'VARCHAR' AND REGEXP_INSTR(CAST(:x AS VARCHAR), {_ZONED}) > 0",
    local="CONVERT_TIMEZONE('UTC', :zone, :utc)",
    # DATE_TRUNC's weeks follow the session's WEEK_START.
    starts=_TRUNCATED | {"hour": _MINUTES_BACK, "week": "DATEADD(DAY, 1 - DAYOFWEEKISO(:local), CAST(:local AS DATE))"},
)
_BIGQUERY = _by_casts(
    instant="DATETIME(CAST(:x AS TIMESTAMP), 'UTC')",
    naive="CAST(:x AS DATETIME)",
    is_instant=None,
    has_zone=f"REGEXP_CONTAINS(CAST(:x AS STRING), {_ZONED})",
    local="DATETIME(TIMESTAMP(:utc, 'UTC'), :zone)",
    starts=_each("DATE_TRUNC(CAST(:local AS DATE), {unit})")
    | {
        "hour": "DATETIME_SUB(DATETIME_TRUNC(:utc, MINUTE), INTERVAL EXTRACT(MINUTE FROM :local) MINUTE)",
        "week": "DATE_TRUNC(CAST(:local AS DATE), ISOWEEK)",
    },
)
# A cast of an instant to TIMESTAMP_NTZ, and DATE_TRUNC of anything, go through the session's zone.
_SPARK = _by_casts(
    instant="CAST('1970-01-01' AS TIMESTAMP_NTZ) + UNIX_SECONDS(CAST(:x AS TIMESTAMP)) * MAKE_DT_INTERVAL(0, 0, 0, 1)",
    naive="CAST(:x AS TIMESTAMP_NTZ)",
    is_instant="TYPEOF(:x) = 'timestamp'",
    has_zone=f"CAST(:x AS STRING) RLIKE {_ZONED}",
    local="CONVERT_TIMEZONE('UTC', :zone, :utc)",
    starts=_each("TRUNC(CAST(:local AS DATE), '{unit}')")
    | {
        "hour": ":utc - MAKE_DT_INTERVAL(0, 0, MINUTE(:local), EXTRACT(SECOND FROM :utc))",
        "day": "CAST(:local AS DATE)",
    },
)

_TRINO_INSTANT = "CAST(AT_TIMEZONE(CAST({} AS TIMESTAMP(12) WITH TIME ZONE), 'UTC') AS TIMESTAMP(12))"
_TRINO_SPACED = "REGEXP_REPLACE(CAST(:x AS VARCHAR), '(?<=[0-9])T', ' ')"  # its casts take no T
_TRINO_TEXT = _either(
    f"REGEXP_LIKE(CAST(:x AS VARCHAR), {_ZONED})",
    _TRINO_INSTANT.format(_TRINO_SPACED),
    f"CAST({_TRINO_SPACED} AS TIMESTAMP(12))",
)
_TRINO = Calendar(
    instant=_TRINO_INSTANT.format(":x"),
    naive="CAST(:x AS TIMESTAMP(12))",
    text=_TRINO_TEXT,
    untyped=_either("REGEXP_LIKE(TYPEOF(:x), 'with time zone')", _TRINO_INSTANT.format(":x"), _TRINO_TEXT),
    local="CAST(AT_TIMEZONE(WITH_TIMEZONE(:utc, 'UTC'), :zone) AS TIMESTAMP(12))",
    starts=_TRUNCATED
    | {"hour": "CAST(DATE_ADD('minute', -MINUTE(:local), DATE_TRUNC('minute', :utc)) AS TIMESTAMP(6))"},
)

# Every ClickHouse time is an instant. Its toMonday and toStartOfMonth know no day before 1970.
_CLICKHOUSE_TIME = "toDateTime64(:x, 6, 'UTC')"
_CLICKHOUSE_TEXT = "parseDateTime64BestEffort(CAST(:x AS Nullable(String)), 6, 'UTC')"
_CLICKHOUSE = Calendar(
    instant=_CLICKHOUSE_TIME,
    naive=_CLICKHOUSE_TIME,
    text=_CLICKHOUSE_TEXT,
    untyped=_either("match(toTypeName(:x), 'String|Enum')", _CLICKHOUSE_TEXT, _CLICKHOUSE_TIME),
    local="toTimeZone(:utc, :zone)",
    starts={
        "hour": "subtractSeconds(toStartOfSecond(:utc), 60 * toMinute(:local) + toSecond(:utc))",
        "day": "toDate32(:local)",
        "week": "subtractDays(toDate32(:local), toDayOfWeek(:local) - 1)",
        "month": "makeDate32(toYear(:local), toMonth(:local), 1)",
        "quarter": "makeDate32(toYear(:local), 3 * toQuarter(:local) - 2, 1)",
        "year": "makeDate32(toYear(:local), 1, 1)",
    },
    is_date="LENGTH(CAST(:x AS Nullable(String))) = 10",
)

_MYSQL_INSTANT = "TIMESTAMPADD(SECOND, FLOOR(UNIX_TIMESTAMP(:x)), CAST('1970-01-01' AS DATETIME))"
# A cast would drop an offset (MariaDB) or move the time to the session's zone (MySQL). TIME_TO_SEC reads -53000.
_MYSQL_WALL = "CAST(REPLACE(REGEXP_SUBSTR(:x, '^[0-9]{4}-[0-9-]{5}([T ][0-9:]+)?'), 'T', ' ') AS DATETIME)"
_MYSQL_OFFSET = "RPAD(REPLACE(COALESCE(REGEXP_SUBSTR(SUBSTRING(:x, 11), '[+-][0-9:]+$'), ''), ':', ''), 7, '0')"
_MYSQL_TEXT = f"TIMESTAMPADD(SECOND, -TIME_TO_SEC(CAST({_MYSQL_OFFSET} AS SIGNED)), {_MYSQL_WALL})"
_MYSQL_IS_DATE = "CHAR_LENGTH(:x) = 10"
_MYSQL = Calendar(
    instant=_MYSQL_INSTANT,
    naive="CAST(:x AS DATETIME(6))",
    text=_MYSQL_TEXT,
    # SQL cannot tell a TIMESTAMP from a DATETIME, and only a session in UTC reads them alike.
    untyped=f"CASE WHEN CHARSET(:x) <> 'binary' OR {_MYSQL_IS_DATE} OR @@time_zone IN ('+00:00', 'UTC') "
    f"OR (@@time_zone = 'SYSTEM' AND @@system_time_zone = 'UTC') THEN {_MYSQL_TEXT} END",
    # Outside the range of a TIMESTAMP, CONVERT_TZ hands its argument back.
    local="CASE WHEN CONVERT_TZ(:utc, '+00:00', '+01:00') <> :utc THEN CONVERT_TZ(:utc, '+00:00', :zone) END",
    starts={
        "hour": "TIMESTAMPADD(MINUTE, 60 * HOUR(:utc) + MINUTE(:utc) - MINUTE(:local), CAST(DATE(:utc) AS DATETIME))",
        "day": "DATE(:local)",
        "week": "SUBDATE(DATE(:local), WEEKDAY(:local))",
        "month": "SUBDATE(DATE(:local), DAYOFMONTH(:local) - 1)",
        "quarter": "DATE(TIMESTAMPADD(QUARTER, QUARTER(:local) - 1, MAKEDATE(YEAR(:local), 1)))",
        "year": "MAKEDATE(YEAR(:local), 1)",
    },
    is_date=_MYSQL_IS_DATE,
    unreadable="a period needs ISO times, a UTC session and, for time_zone, the zone tables.",
)

# Without the fraction, which SQLite rounds. It would read a number as a Julian day.
_SQLITE_TIME = (
    "CASE WHEN :x GLOB '????-??-??*' THEN DATETIME(SUBSTR(:x, 1, 19) || LTRIM(SUBSTR(:x, 20), '.0123456789')) END"
)
_SQLITE = Calendar(
    instant=_SQLITE_TIME,
    naive=_SQLITE_TIME,
    text=_SQLITE_TIME,
    untyped=_SQLITE_TIME,
    local=None,
    starts={
        "hour": "SUBSTR(:utc, 1, 14) || '00:00'",
        "day": "DATE(:local)",
        "week": "DATE(:local, '-6 days', 'weekday 1')",
        "month": "DATE(:local, 'start of month')",
        "quarter": "DATE(:local, 'start of year', ((SUBSTR(:local, 6, 2) - 1) / 3 * 3) || ' months')",
        "year": "DATE(:local, 'start of year')",
    },
    unreadable=_NOT_ISO,
)

CALENDARS = {
    "duckdb": _DUCKDB,
    "postgres": _POSTGRES,
    "redshift": _REDSHIFT,
    "snowflake": replace(_SNOWFLAKE, is_date=f"TYPEOF(TO_VARIANT(:x)) = 'DATE' OR {_SNOWFLAKE.is_date}"),
    "bigquery": replace(_BIGQUERY, is_date="LENGTH(CAST(:x AS STRING)) = 10"),
    **dict.fromkeys(("spark", "databricks"), replace(_SPARK, unreadable=_NOT_ISO)),  # outside ANSI mode
    "trino": _TRINO,
    "clickhouse": _CLICKHOUSE,
    "mysql": _MYSQL,
    "sqlite": _SQLITE,
}


def period_start(operand: Node, unit: str, time_zone: str | None, kind: Kind | None, dialect: Dialect) -> Node:
    """A date from `day` up, and for `hour` a naive timestamp in UTC, so that a repeated hour stays two keys.

    `kind` is the column's type, or None where no connection has said. A time with no zone is in UTC, and a date is its
    own day in every zone.
    """
    if unit not in UNITS:
        raise unknown("period", unit, UNITS)
    if time_zone in (None, "UTC"):
        return start_in_zone(operand, unit, None, kind, dialect)
    # Databases differ on anything but a name: to PostgreSQL, +05:30 is west of Greenwich.
    if time_zone not in _zones():
        raise unknown("time zone", time_zone, sorted(_zones()))
    return start_in_zone(operand, unit, nodes.literal(ZONE_LINKS.get(time_zone, time_zone)), kind, dialect)


def start_in_zone(operand: Node, unit: str, zone: Node | None, kind: Kind | None, dialect: Dialect) -> Node:
    """`period_start`, with the zone as SQL."""
    if dialect.name not in CALENDARS:
        raise CrosstallyError(
            f"Periods need one of {listing(CALENDARS, 12)}. Elsewhere, write the period in your own SQL."
        )
    calendar = CALENDARS[dialect.name]

    def filled(template: str, **parts: Node) -> Node:
        def part(node: Node) -> Node:
            return _operand(parts[node.name]) if isinstance(node, exp.Placeholder) else node

        return _parsed(template, dialect.name).transform(part)

    readings = {"instant": calendar.instant, "text": calendar.text, None: calendar.untyped}
    utc = filled(readings.get(kind, calendar.naive), x=operand)
    start = in_utc = filled(calendar.starts[unit], utc=utc, local=utc)
    if zone is not None and kind != "date":
        if calendar.local is None:
            raise CrosstallyError(
                f"{dialect.name} knows no time zones. Leave out time_zone to cut in UTC, or store the local day."
            )
        start = filled(calendar.starts[unit], utc=utc, local=filled(calendar.local, utc=utc, zone=zone))
        if kind in ("text", None):
            start = nodes.case((filled(calendar.is_date, x=operand), in_utc.copy()), otherwise=start)
    if calendar.unreadable is None:
        return start
    failure = nodes.condition(dialect.fail, dialect, nodes.literal(f"crosstally: {calendar.unreadable}"))
    # The branch needs a value, or an optimiser drops the failure with it.
    checked = nodes.case((nodes.is_null(_operand(operand)), exp.Null()), (failure, in_utc.copy()))
    return exp.Coalesce(this=start, expressions=[checked])


def _operand(node: Node) -> Node:
    return exp.paren(node) if isinstance(node, exp.Binary | exp.Var) else node.copy()


@cache
def _parsed(template: str, dialect: str) -> Node:
    return sqlglot.parse_one(template, read=dialect)


_zones = cache(zoneinfo.available_timezones)
