"""Real databases behind one small interface. `.ci/servers` starts those that need a server."""

import atexit
import contextlib
import datetime
import itertools
import json
import math
import os
import socket
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb
import polars as pl
import pytest
import sqlalchemy

import crosstally as ct
from crosstally.sources.databases.spark import to_arrow

_names = (f"t{os.getpid()}_{number}" for number in itertools.count())


def needs_servers():
    """With the servers switched on nothing skips, so anything that is missing fails."""
    if not os.environ.get("CROSSTALLY_TEST_SERVERS"):
        pytest.skip("run under .ci/servers")


def fresh_name():
    return next(_names)


class Warehouse:
    mark, quote_mark, holds_nan, transactions = "?", '"', True, True
    types = {  # noqa: RUF012
        pl.Int64: "BIGINT",
        pl.Float64: "DOUBLE PRECISION",
        pl.Float32: "REAL",
        pl.String: "TEXT",
        pl.Boolean: "BOOLEAN",
        pl.Date: "DATE",
    }

    def quote(self, name):
        return self.quote_mark + name.replace(self.quote_mark, 2 * self.quote_mark) + self.quote_mark

    def load(self, frame, name=None):
        """The name of a new table that holds the frame."""
        name = name or fresh_name()
        frame = frame.cast({pl.UInt16: pl.Int64})
        self.execute(f"DROP TABLE IF EXISTS {self.quote(name)}")
        columns = ", ".join(f"{self.quote(c)} {self.types[t.base_type()]}" for c, t in frame.schema.items())
        self.execute(f"CREATE TABLE {self.quote(name)} ({columns})")
        if frame.height:
            self.insert(name, frame if self.holds_nan else frame.fill_nan(None))
        return name

    def insert(self, name, frame):
        target = self.quote(name).replace("%", "%%") if self.mark == "%s" else self.quote(name)
        rows = frame.cast({pl.Date: pl.String}).rows()
        self.con.cursor().executemany(f"INSERT INTO {target} VALUES ({', '.join([self.mark] * frame.width)})", rows)
        self.con.commit()

    def table(self, frame):
        return ct.table(self.load(frame), self.con)

    def execute(self, sql):
        self.con.cursor().execute(sql)
        self.con.commit()

    def select(self, sql):
        cursor = self.con.cursor()
        try:
            cursor.execute(sql)
            names, rows = [column[0] for column in cursor.description], list(cursor.fetchall())
        finally:
            self.con.rollback()
        return pl.DataFrame(rows, names, orient="row", infer_schema_length=None, strict=False)

    def close(self):
        self.con.close()


class DuckDb(Warehouse):
    dialect = "duckdb"

    def __init__(self):
        self.folder = tempfile.TemporaryDirectory()
        self.url = f"duckdb:///{self.folder.name}/test.duckdb"
        self.con = self.connect()

    def connect(self):
        return duckdb.connect(self.url.removeprefix("duckdb:///"))

    def insert(self, name, frame):
        self.con.register("loading", frame.to_arrow().rename_columns([f"c{n}" for n in range(frame.width)]))
        self.con.execute(f"INSERT INTO {self.quote(name)} FROM loading")

    def execute(self, sql):
        self.con.execute(sql)

    def select(self, sql):
        return self.con.sql(sql).pl()


class Sqlite(Warehouse):
    dialect, holds_nan = "sqlite", False

    def __init__(self):
        self.folder = tempfile.TemporaryDirectory()
        self.url = f"sqlite:///{self.folder.name}/test.db"
        self.con = self.connect()
        self.con.execute("PRAGMA synchronous = OFF")

    def connect(self):
        return sqlite3.connect(self.url.removeprefix("sqlite:///"), timeout=60)


class Postgres(Warehouse):
    dialect, mark = "postgres", "%s"

    def __init__(self):
        needs_servers()
        self.url = os.environ["CROSSTALLY_TEST_POSTGRES"]
        self.con = self.connect()

    def connect(self, **options):
        import psycopg

        return psycopg.connect(self.url, **options)


class MariaDb(Warehouse):
    dialect, mark, quote_mark, holds_nan = "mysql", "%s", "`", False
    types = Warehouse.types | {pl.Float32: "FLOAT", pl.String: "VARCHAR(200)"}

    def __init__(self):
        needs_servers()
        self.url = os.environ[f"CROSSTALLY_TEST_{type(self).__name__.upper()}"]
        self.con = self.connect()

    def connect(self):
        import pymysql

        url = sqlalchemy.make_url(self.url)
        return pymysql.connect(**url.translate_connect_args(username="user"), collation="utf8mb4_bin")


class MySql(MariaDb):
    """The server requires primary keys. So the tests' own tables get one that `SELECT *` does not show."""

    def execute(self, sql):
        key = "(id SERIAL INVISIBLE PRIMARY KEY, "
        super().execute(sql.replace(" (", f" {key}", 1) if sql.startswith("CREATE TABLE") else sql)


class ClickHouse(Warehouse):
    dialect, transactions = "clickhouse", False
    types = {  # noqa: RUF012
        kind: f"Nullable({'Bool' if kind == pl.Boolean else kind.__name__})" for kind in Warehouse.types
    }

    def __init__(self):
        needs_servers()
        from chdb import dbapi

        self.con = dbapi.connect()

    def quote(self, name):
        return super().quote(name.replace("\\", "\\\\"))

    def insert(self, name, frame):
        def literal(value):
            if isinstance(value, str | datetime.date):
                return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"
            return "NULL" if value is None else "nan" if isinstance(value, float) and math.isnan(value) else repr(value)

        rows = ", ".join(f"({', '.join(map(literal, row))})" for row in frame.rows())
        self.execute(f"INSERT INTO {self.quote(name)} VALUES {rows}")

    def execute(self, sql):
        self.con.cursor().execute(sql + " ENGINE = Memory" * sql.startswith("CREATE TABLE"))


class ClickHouseClient(ClickHouse):
    """clickhouse-connect's client, on its in-process backend."""

    def __init__(self):
        needs_servers()
        import clickhouse_connect

        self.con = clickhouse_connect.get_client(interface="chdb")

    def execute(self, sql):
        self.con.command(sql + " ENGINE = Memory" * sql.startswith("CREATE TABLE"))

    def select(self, sql):
        result = self.con.query(sql)
        return pl.DataFrame(result.result_rows, result.column_names, orient="row", infer_schema_length=None)


class Spark(Warehouse):
    dialect, quote_mark, transactions = "spark", "`", False
    types = Warehouse.types | {pl.Float64: "DOUBLE", pl.String: "STRING"}

    def __init__(self):
        needs_servers()
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        from pyspark.sql import SparkSession

        self.folder = tempfile.TemporaryDirectory()
        settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
        settings |= {"spark.sql.shuffle.partitions": "2", "spark.sql.warehouse.dir": self.folder.name}
        self.con = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        self.con.sparkContext.setLogLevel("OFF")

    def frame(self, frame):
        path = f"{self.folder.name}/{fresh_name()}.parquet"
        frame.rename({name: f"c{n}" for n, name in enumerate(frame.columns)}).write_parquet(path)
        return self.con.read.parquet(path).toDF(*frame.columns)

    def load(self, frame, name=None):
        name = name or fresh_name()
        self.frame(frame).createOrReplaceTempView(self.quote(name))
        return name

    def table(self, frame):
        return self.frame(frame)

    def execute(self, sql):
        self.con.sql(sql)

    def select(self, sql):
        return pl.DataFrame(to_arrow(self.con.sql(sql)))

    def close(self):
        self.con.stop()


class Trino(Warehouse):
    """Its server is slow to start, so it starts only when a test asks for it."""

    dialect, transactions = "trino", False
    types = Warehouse.types | {pl.Float64: "DOUBLE", pl.String: "VARCHAR"}

    def __init__(self):
        needs_servers()
        import trino

        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.folder = tempfile.TemporaryDirectory()
        self.server = subprocess.Popen([Path(__file__).parent.parent / ".ci" / "trino", self.folder.name, str(port)])
        atexit.register(self.server.kill)
        log = Path(self.folder.name, "log")
        self.con = trino.dbapi.connect(host="127.0.0.1", port=port, user="tester", catalog="memory", schema="default")
        deadline = time.monotonic() + 180
        while not (log.exists() and "SERVER STARTED" in log.read_text() and self.has_a_worker()):
            assert self.server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)

    def has_a_worker(self):
        with contextlib.suppress(Exception):
            return self.select(f"SELECT * FROM {self.load(pl.DataFrame({'n': [1]}))}").height == 1

    def insert(self, name, frame):
        columns = ", ".join(f"CAST(r[{n}] AS {self.types[t.base_type()]})" for n, t in enumerate(frame.dtypes, 1))
        for part in frame.cast(pl.String).iter_slices(10_000):  # a statement holds a million characters
            rows = json.dumps(part.rows()).replace("'", "''").replace('inf"', 'Infinity"')
            rows = f"UNNEST(CAST(JSON_PARSE('{rows}') AS ARRAY(ARRAY(VARCHAR)))) AS t (r)"
            self.execute(f"INSERT INTO {self.quote(name)} SELECT {columns} FROM {rows}")

    def execute(self, sql):
        self.con.cursor().execute(sql).fetchall()

    def select(self, sql):
        cursor = self.con.cursor().execute(sql)
        rows, names = cursor.fetchall(), [column[0] for column in cursor.description]
        return pl.DataFrame(rows, names, orient="row", infer_schema_length=None, strict=False)

    def close(self):
        self.server.kill()
        self.server.wait()


KINDS = {
    kind.__name__.lower(): kind
    for kind in (DuckDb, Sqlite, Postgres, MariaDb, MySql, ClickHouse, ClickHouseClient, Spark, Trino)
}
TRANSACTIONAL = [name for name, kind in KINDS.items() if kind.transactions]
