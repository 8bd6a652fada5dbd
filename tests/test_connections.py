"""Connections are left as they were found, parameters bind, and no error shows a password."""

import datetime
import os
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import duckdb
import polars as pl
import pytest
import sqlalchemy
from warehouses import TRANSACTIONAL, needs_servers

import crosstally as ct

FRAME = pl.DataFrame({"100%s :k": [1, 0, 1], "p": [1, 1, 0], "k": ["a", "a", "b"]})
Y = FRAME.columns[0]


@pytest.fixture(params=TRANSACTIONAL)
def server(request, opened):
    return opened(request.param)


def alchemy(warehouse):
    url = warehouse.url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


def test_the_drivers_own_parameters(server):
    name = server.load(FRAME)
    sources = [
        ct.query(f"SELECT * FROM {name} WHERE k = {server.mark}", server.con, params=["a"]),
        ct.table(name, server.url, where=f"k = {server.mark}", params=("a",)),
    ]
    assert [ct.accuracy_score(source, Y, "p") for source in sources] == [0.5, 0.5]


@pytest.mark.parametrize("name", ["sqlite", "postgres", "mysql"])
def test_sqlalchemy(opened, name):
    engine, table = alchemy(opened(name)), opened(name).load(FRAME)
    sql = f"SELECT * FROM {table} WHERE k = :k AND k LIKE '%'"
    assert ct.accuracy_score(ct.query(sql, engine, params={"k": "b"}), Y, "p") == 0
    assert ct.accuracy_score(ct.table(table, engine.url), Y, "p", False) == 1
    with engine.connect() as connection:
        assert ct.accuracy_score(ct.table(table, connection), Y, "p", False) == 1
        assert not connection.in_transaction()
        with connection.begin() as transaction:
            with pytest.raises(ct.CrosstallyError, match="would commit") if name == "mysql" else nullcontext():
                ct.write_report(ct.table(table, connection), Y, "p", into=f"{table}_out")
            transaction.rollback()
        assert not sqlalchemy.inspect(connection).has_table(f"{table}_out")


@pytest.mark.parametrize("name", ["sqlite", "postgres", "mysql"])
def test_a_write_under_autocommit_lasts(opened, name):
    engine, table = alchemy(opened(name)), opened(name).load(FRAME)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("SELECT 1")
        ct.write_report(ct.table(table, connection), Y, "p", into=f"{table}_out")
    assert opened(name).select(f"SELECT * FROM {table}_out").height == 2


def test_an_open_transaction_is_seen_and_kept(server):
    name, con = server.load(FRAME), server.connect()
    execute = con.execute if server.dialect == "duckdb" else con.cursor().execute
    if server.dialect == "duckdb":
        con.begin()
    execute(f"DELETE FROM {name} WHERE k = 'b'")
    with pytest.raises(ct.DatabaseError):
        ct.tally(ct.table("absent", con), Y, "p")
    assert ct.tally(ct.table(name, con), Y, "p").rows == 2
    con.rollback()
    assert ct.tally(ct.table(name, con), Y, "p").rows == 3
    con.close()


def test_threads_share_a_duckdb_connection():
    con = duckdb.connect()
    con.execute("CREATE TABLE t AS SELECT range % 2 AS y, range % 4 // 3 AS p FROM range(40000)")
    sources = [con.table("t"), ct.table("t", con)]

    def score(turn):
        if turn % 5 == 0:
            ct.write_report(sources[1], "y", "p", into="stored", if_exists="replace")
        return ct.accuracy_score(sources[turn % 2], "y", "p"), ct.roc_auc_score(sources[turn % 2], "y", "p")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(score, range(20))) == {(0.75, 0.75)}


@pytest.mark.parametrize(
    ("name", "zone"), [("postgres", "INTERVAL '+05:30' HOUR TO MINUTE"), ("duckdb", "'Asia/Kolkata'")]
)
def test_keys_in_a_zone_with_an_offset(opened, name, zone):
    with closing(opened(name).connect()) as con:
        con.execute(f"SET TIME ZONE {zone}")
        rows = ct.query("SELECT 1 AS y, TIMESTAMPTZ '2026-03-01 05:30:00+05:30' AS ts", con)
        keys = ct.accuracy_score(rows, "y", "y", by="ts", output="polars")["ts"]
    assert keys.to_list() == [datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)]


def test_engine_is_never_ignored(server):
    source = server.table(FRAME)
    for engine in ["polars"] + ["duckdb"] * (server.dialect != "duckdb"):
        with pytest.raises(ct.CrosstallyError, match="engine= does not apply"):
            ct.accuracy_score(source, Y, "p", engine=engine)


def test_an_idle_connection_stays_idle(opened):
    from psycopg.rows import dict_row

    postgres = opened("postgres")
    with postgres.connect(row_factory=dict_row) as con:
        assert ct.tally(ct.table(postgres.load(FRAME), con), Y, "p").rows == 3
        with pytest.raises(ct.DatabaseError):
            ct.tally(ct.table("absent", con), Y, "p")
        assert con.info.transaction_status.name == "IDLE"


def test_one_group_by_runs(opened):
    sqlite, statements = opened("sqlite"), []
    name, con = sqlite.load(FRAME), sqlite.connect()
    con.set_trace_callback(statements.append)
    ct.classification_report(ct.table(name, con), Y, "p", by="k", averages="macro")
    assert [statement.count("GROUP BY") for statement in statements if "LIMIT 0" not in statement] == [1]


def test_a_lost_connection(opened):
    postgres = opened("postgres")
    name, con = postgres.load(FRAME), postgres.connect()
    postgres.execute(f"SELECT pg_terminate_backend({con.info.backend_pid}, 5000)")
    with pytest.raises(ct.DatabaseError, match=r"Cannot read the table.*connection"):
        ct.tally(ct.table(name, con), Y, "p")


def test_a_closed_connection(server):
    (con := server.connect()).close()
    with pytest.raises(ct.DatabaseError):
        ct.tally(ct.table("t", con), Y, "p")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://me:x@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2/db",
        "nonsense://me:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_error_shows_a_password(url):
    with socket.socket() as closed:  # bound by us, and never listening
        closed.bind(("127.0.0.1", 0))
        source = ct.table("t", url.format(port=closed.getsockname()[1]))
        with pytest.raises(ct.CrosstallyError) as caught:
            ct.tally(source, "y", "p")
    assert "hunter" + "2" not in "".join(traceback.format_exception(caught.value)) + repr(source)


def test_a_mistyped_database_file_is_not_created(tmp_path):
    with pytest.raises(ct.MissingFileError):
        ct.tally(ct.table("t", f"sqlite:///{tmp_path}/absent.db"), "y", "p")
    assert not list(tmp_path.iterdir())


def test_an_unknown_driver_needs_its_dialect(opened):
    class Wrapper:
        cursor = opened("sqlite").con.cursor

    name = opened("sqlite").load(FRAME)
    with pytest.raises(ct.CrosstallyError, match="dialect='postgres'"):
        ct.tally(ct.table(name, Wrapper()), Y, "p")
    assert ct.tally(ct.table(name, Wrapper(), dialect="sqlite"), Y, "p").rows == 3


def test_a_cached_spark_frame_stays_cached(opened):
    spark = opened("spark")
    frame, before = spark.frame(FRAME).cache(), spark.con.catalog.listTables()
    assert ct.tally(frame, Y, "p").rows == 3
    assert frame.storageLevel.useMemory
    assert len(spark.con.catalog.listTables()) == len(before)


def test_spark_connect(tmp_path):
    needs_servers()
    script = """
import crosstally as ct
from pyspark.sql import SparkSession
settings = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.ui.enabled": "false"}
spark = SparkSession.builder.remote("local[2]").config(map=settings).getOrCreate()
frame = spark.createDataFrame([(1, 1, 0.9), (0, 1, 0.4)], "y int, p int, s double")
print("connect" in type(frame).__module__, ct.accuracy_score(frame, "y", "p"), ct.roc_auc_score(frame, "y", "s"))
spark.stop()
"""
    # A clean environment: a classic session in this process leaves its own variables behind.
    environment = {name: value for name, value in os.environ.items() if "SPARK" not in name}
    environment["SPARK_LOCAL_IP"] = "127.0.0.1"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert output.split()[-3:] == ["True", "0.5", "1.0"]
