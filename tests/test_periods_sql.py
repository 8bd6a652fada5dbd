"""The SQL of periods against zoneinfo, on connections whose own zone is an odd one."""

import itertools
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import sqlglot
from sqlglot import exp
from warehouses import fresh_name

from crosstally.errors import CrosstallyError
from crosstally.sqlgen import nodes
from crosstally.sqlgen.dialects import DIALECTS, Dialect
from crosstally.sqlgen.periods import CALENDARS, UNITS, period_start

# Clocks change in New York, in the connection's Chatham Islands and in Brussels; a year and a quarter end.
AROUND = ["2026-03-08 07", "2026-11-01 06", "2026-04-04 14", "2026-09-27 03", "2026-06-30 22", "2026-12-31 18"]
AROUND += ["2027-01-01 00", "2027-01-01 05", "2027-01-04 00"]
STEPS = [timedelta(minutes=-50), timedelta(microseconds=-1), timedelta(0), timedelta(minutes=20), timedelta(minutes=40)]
MOMENTS = [datetime.fromisoformat(hour).replace(tzinfo=UTC) + step for hour in AROUND for step in STEPS]
ZONES = [None, "America/New_York", "Asia/Kathmandu", "CET"]

# The types of an instant and a naive time, the type of text, and how to set the connection's zone.
ODD = "Pacific/Chatham"
DATABASES = {
    "duckdb": ("TIMESTAMPTZ", "TIMESTAMP", "TEXT", "SET TimeZone = '{}'"),
    "postgres": ("TIMESTAMPTZ", "TIMESTAMP", "TEXT", "SET TIME ZONE '{}'"),
    "sqlite": ("TEXT", "TEXT", "TEXT", None),
    "mysql": ("TIMESTAMP(6) NULL", "DATETIME(6)", "VARCHAR(40)", "SET time_zone = '{}'"),
    "mariadb": ("TIMESTAMP(6) NULL", "DATETIME(6)", "VARCHAR(40)", "SET time_zone = '{}'"),
    "trino": ("TIMESTAMP(6) WITH TIME ZONE", "TIMESTAMP(6)", "VARCHAR", "SET TIME ZONE '{}'"),
    "clickhouse": ("DateTime64(6, 'Asia/Tokyo')", "DateTime64(6, 'UTC')", "String", "SET session_timezone = '{}'"),
    "spark": ("TIMESTAMP", "TIMESTAMP_NTZ", "STRING", "SET TIME ZONE '{}'"),
}


def written(moment, number):
    """ISO text in several forms."""
    naive = moment.replace(tzinfo=None)
    offsets = [moment.astimezone(ZoneInfo(zone)).isoformat() for zone in ("Asia/Kolkata", "America/St_Johns")]
    return [naive.isoformat(), f"{naive.isoformat()}Z", *offsets, str(naive), str(moment), str(moment.date())][
        number % 7
    ]


ROWS = [{"instant": m, "naive": m, "date": m.date(), "text": written(m, n)} for n, m in enumerate(MOMENTS)]


def expected(value, unit, zone):
    if isinstance(value, str):
        value = (date if len(value) == 10 else datetime).fromisoformat(value)
    if not isinstance(value, datetime):
        value, zone = datetime(value.year, value.month, value.day), None
    utc = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    local = utc.astimezone(ZoneInfo(zone or "UTC"))
    day = local.date()
    return {
        "hour": local.replace(minute=0, second=0, microsecond=0).astimezone(UTC).replace(tzinfo=None),
        "day": day,
        "week": day - timedelta(day.weekday()),
        "month": day.replace(day=1),
        "quarter": date(day.year, (day.month - 1) // 3 * 3 + 1, 1),
        "year": date(day.year, 1, 1),
    }[unit]


class Times:
    """A table of `ROWS` and a row of nulls, with a column of each kind."""

    def __init__(self, warehouse):
        self.warehouse, self.dialect, self.name = warehouse, warehouse.dialect, fresh_name()
        instant, naive, text, self.setting = DATABASES[self.dialect]
        types = {"instant": instant, "naive": naive, "date": "DATE", "text": text}
        rows = [[f"'{self.stored(value, kind)}'" for kind, value in row.items()] for row in ROWS] + [["NULL"] * 4]
        self.set_zone("UTC")
        if self.dialect in ("spark", "trino"):
            rows = [[f"CAST({v} AS {kind})" for v, kind in zip(row, types.values(), strict=True)] for row in rows]
        if self.dialect == "clickhouse":
            types = {kind: f"Nullable({sql})" for kind, sql in types.items()}
        values = ", ".join(f"({n}, {', '.join(row)})" for n, row in enumerate(rows))
        if self.dialect == "spark":
            names = ", ".join(f"as_{kind}" for kind in types)
            warehouse.execute(f"CREATE TEMPORARY VIEW {self.name} (n, {names}) AS VALUES {values}")
        else:
            columns = ", ".join(f"as_{kind} {sql}" for kind, sql in types.items())
            warehouse.execute(f"CREATE TABLE {self.name} (n INT, {columns})")
            warehouse.execute(f"INSERT INTO {self.name} VALUES {values}")

    def stored(self, value, kind):
        if kind == "instant" and self.dialect == "clickhouse":
            value = value.astimezone(ZoneInfo("Asia/Tokyo"))
        return value.replace(tzinfo=None) if isinstance(value, datetime) else value

    def set_zone(self, zone):
        if self.dialect == "mysql" and not self.knows_zones():
            zone = {"UTC": "+00:00", ODD: "+12:45"}[zone]
        if self.setting:
            self.warehouse.execute(self.setting.format(zone))

    def starts(self, column, kind, zone, units=UNITS):
        dialect = DIALECTS[self.dialect]
        keys = [nodes.text(period_start(column, unit, zone, kind, dialect).as_(f"p_{unit}"), dialect) for unit in units]
        return self.warehouse.select(f"SELECT {', '.join(keys)} FROM {self.name} AS t ORDER BY n")

    def check(self, column, kind, zone):
        for unit, ours in zip(UNITS, self.starts(nodes.col(f"as_{column}", "t"), kind, zone), strict=True):
            theirs = [expected(row[column], unit, zone) for row in ROWS]
            if self.dialect in ("sqlite", "clickhouse"):  # one has no dates, and the other's driver gives text
                assert [v and str(v)[:19] for v in ours] == [*map(str, theirs), None], (column, kind, zone, unit)
            else:
                assert ours.to_list() == [*theirs, None], (column, kind, zone, unit)

    def knows_zones(self):
        if self.dialect == "mysql":
            return self.warehouse.select("SELECT CONVERT_TZ(NOW(), 'UTC', 'Asia/Kathmandu')").item() is not None
        return self.dialect != "sqlite"


@pytest.fixture
def times(opened, request):
    times = Times(opened(request.param))
    times.set_zone(ODD)
    yield times
    times.set_zone("UTC")


@pytest.mark.parametrize("times", DATABASES, indirect=True)
def test_periods_equal_zoneinfo(times):
    for column, zone, typed in itertools.product(ROWS[0], ZONES, (True, False)):
        kind = column if typed else None
        unsure = times.dialect == "mysql" and not typed and column in ("instant", "naive")
        dated = column == "date" and (typed or times.dialect != "sqlite")
        if unsure or (zone and not dated and not times.knows_zones()):
            with pytest.raises(Exception, match=r"knows no time zones|a period needs"):
                times.check(column, kind, zone)
        else:
            times.check(column, kind, zone)


@pytest.mark.parametrize("times", ["mysql", "mariadb"], indirect=True)
def test_mysql_in_utc_needs_no_types(times):
    times.set_zone("UTC")
    for column in ("instant", "naive"):
        times.check(column, None, None)


@pytest.mark.parametrize("times", DATABASES, indirect=True)
@pytest.mark.parametrize("kind", ["text", None])
def test_text_that_is_no_time_is_an_error(times, kind):
    text = nodes.case((nodes.col("n", "t").eq(7), "unknown"), otherwise=nodes.col("as_text", "t"))
    with pytest.raises(Exception, match=r"unknown|ISO|Cannot (read|parse)"):
        times.starts(text, kind, None, ["day"])


@pytest.mark.parametrize("name", CALENDARS)
def test_every_form_parses(name):
    zones = [None] if name == "sqlite" else ZONES[:2]
    for unit, zone, kind in itertools.product(UNITS, zones, [*ROWS[0], None]):
        sql = nodes.text(period_start(nodes.col("ts", "t"), unit, zone, kind, DIALECTS[name]), DIALECTS[name])
        assert not sqlglot.parse_one(sql, read=name).find(exp.Placeholder)
        assert ("New_York" in sql) == (zone is not None and kind != "date")


@pytest.mark.parametrize(
    ("unit", "zone", "dialect", "message"),
    [
        ("weak", None, "duckdb", "Did you mean 'week'"),
        ("day", "Europe/Pariss", "duckdb", "Did you mean 'Europe/Paris'"),
        ("day", "+05:30", "postgres", "Unknown time zone"),
        ("day", None, "oracle", "write the period in your own SQL"),
    ],
)
def test_refusals(unit, zone, dialect, message):
    with pytest.raises(CrosstallyError, match=message):
        period_start(nodes.col("ts", "t"), unit, zone, None, DIALECTS.get(dialect, Dialect(dialect)))
