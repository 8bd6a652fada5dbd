"""Other libraries' tables and clients are counted where their rows lie."""

import datetime
import enum
import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import duckdb
import ibis
import polars as pl
import pytest
import sqlalchemy as sa
import sqlglot
from helpers import close, messy, same_table
from sqlalchemy import orm
from test_connections import alchemy
from warehouses import fresh_name, needs_servers

import crosstally as ct
from crosstally.sources.databases.dbapi import DbApiSession
from crosstally.sqlgen.dialects import DIALECTS
from crosstally.sqlgen.origin import Origin

OPTIONS = {"by": "region", "missing": "wrong", "output": "polars"}
EXPECTED = ct.classification_report(messy().filter(fold=2), "y", "yhat", **OPTIONS)


@pytest.mark.parametrize("name", ["duckdb", "sqlite", "postgres", "trino", "polars"])
def test_an_ibis_table_is_never_fetched(opened, monkeypatch, name):
    if name == "polars":
        table = ibis.polars.connect({"t": messy().lazy()}).table("t")
    else:
        warehouse = opened(name)
        loaded, con = warehouse.load(messy()), warehouse.connect() if name != "trino" else warehouse.con
        table = (
            getattr(ibis, name)
            .from_connection(con)
            .sql(f"SELECT * FROM {loaded}", schema=ibis.Schema.from_polars(messy().schema))
        )
    for method in ("__arrow_c_stream__", "to_pyarrow", "to_pyarrow_batches", "execute"):
        monkeypatch.setattr(ibis.Table, method, None)
    table = table.filter(table.fold == 2).mutate(guess=table.yhat)
    same_table(ct.classification_report(table, "y", "guess", **OPTIONS), EXPECTED)
    close(ct.roc_auc_score(table, "flag", "score"), ct.roc_auc_score(messy().filter(fold=2), "flag", "score"))


def test_ibis_in_memory_and_refusals():
    table = ibis.memtable({"y": [1, 0, 1], "p": [1, 1, 1]})
    assert ct.accuracy_score(table, "y", "p", False) == 2
    with pytest.raises(ct.CrosstallyError, match="Pass the Ibis table first"):
        ct.accuracy_score(table.y, table.p)
    with pytest.raises(ct.CrosstallyError, match="unbound"):
        ct.accuracy_score(ibis.table({"y": int, "p": int}), "y", "p")


class Stage(enum.Enum):
    live = 1
    shadow = 2


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def mapped(request, opened):
    """A session, and a class with three rows."""

    class Base(orm.DeclarativeBase):
        pass

    class Row(Base):
        __tablename__ = fresh_name()
        id = orm.mapped_column(sa.Integer, primary_key=True)
        y = orm.mapped_column("truth 100%", sa.Integer)
        p = orm.mapped_column(sa.Integer, default=1, deferred=True)
        stage = orm.mapped_column(sa.Enum(Stage, native_enum=False), default=Stage.live)
        at = orm.mapped_column(sa.DateTime, default=datetime.datetime(2026, 1, 2))

    engine = alchemy(opened(request.param))
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add_all([Row(y=1), Row(y=0), Row(y=1, stage=Stage.shadow)])
        session.commit()
        yield session, Row


def test_selects_and_classes(mapped):
    session, row = mapped
    live = (row.stage.in_([Stage.live]), row.stage != Stage.shadow, row.at == datetime.datetime(2026, 1, 2))
    sources = [
        ct.query(sa.select(row.y.label("y"), row.p).where(*live), session),
        ct.query(session.query(row.y.label("y"), row.p).filter(*live), session.get_bind()),
        ct.table(row, session, where=row.stage == Stage.live),
        ct.table(row, session.get_bind().url, where="stage = :s AND stage LIKE '%'", params={"s": "live"}),
    ]
    assert [ct.accuracy_score(source, "y", "p") for source in sources] == [0.5] * 4
    assert ct.accuracy_score(ct.table(row, session), "y", "p", False) == 2
    assert ct.accuracy_score(ct.table(row.__table__, session), "truth 100%", "p", False) == 2
    assert not session.in_transaction()
    with pytest.raises(ct.CrosstallyError, match="need its engine"):
        ct.table(row, duckdb.connect())


def test_a_session_shows_its_pending_rows_and_owns_its_transaction(mapped):
    (session, row), into = mapped, fresh_name()
    ct.write_report(ct.table(row, session), "y", "p", into=into)
    session.add(row(y=1))
    assert ct.accuracy_score(ct.table(row, session), "y", "p", False) == 3
    ct.write_report(ct.table(row, session), "y", "p", into=into, if_exists="replace")
    support = sa.text(f"SELECT SUM(support) FROM {into}")
    assert session.scalar(support) == 4
    session.rollback()
    assert session.scalar(support) == 3


def test_clickhouse_parameters(opened):
    client = opened("clickhouseclient")
    name = client.load(messy().rename({"yhat": "100%"}))
    for where in ("fold = %(fold)s", "fold = {fold:Int64}"):
        source = ct.table(name, client.con, where=where, params={"fold": 2})
        same_table(ct.classification_report(source, "y", "100%", **OPTIONS), EXPECTED)


@pytest.fixture
def bigquery():
    """Google's own client, and a stand-in for `jobs.query` that translates each query for DuckDB.

    That tests what the client sends and how its answers are read, but not that BigQuery takes the SQL.
    """
    needs_servers()
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigquery

    con, types = duckdb.connect(), {"VARCHAR": "STRING", "DOUBLE": "FLOAT", "BOOLEAN": "BOOLEAN", "DATE": "DATE"}

    class Jobs(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            params = {p["name"]: p["parameterValue"]["value"] for p in asked.get("queryParameters", ())}
            try:
                con.execute(sqlglot.transpile(asked["query"], "bigquery", "duckdb")[0], params)
            except Exception as error:  # the client would retry a dropped connection for ten minutes
                self.send_error(400, explain=str(error))
                return
            fields = [{"name": name, "type": types.get(str(kind), "INTEGER")} for name, kind, *_ in con.description]
            rows = [{"f": [{"v": None if v is None else str(v)} for v in row]} for row in con.fetchall()]
            self.send_response(200)
            self.end_headers()
            answer = {"jobComplete": True, "schema": {"fields": fields}, "rows": rows, "totalRows": len(rows)}
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Jobs) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = {"api_endpoint": f"http://127.0.0.1:{server.server_port}"}
        with closing(bigquery.Client("tests", AnonymousCredentials(), client_options=endpoint)) as client:
            yield client, con
        server.shutdown()


def test_bigquerys_client(bigquery):
    client, con = bigquery
    con.from_arrow(messy().rename({"yhat": "100%%"}).to_arrow()).create("t")
    for where, params in (("fold = 2", None), ("fold = %(fold:INT64)s", {"fold": 2})):
        source = ct.table("t", client, where=where, params=params)
        same_table(ct.classification_report(source, "y", "100%%", **OPTIONS), EXPECTED)
    ct.store(EXPECTED, client, into="m")
    same_table(con.table("m").pl(), EXPECTED)


def test_snowflakes_type_codes():
    """The codes are those of snowflake.connector.constants, and the sixth item is the scale."""
    kinds = {(0, 0): pl.Int64, (0, 2): pl.Float64, (1, None): pl.Float64, (2, None): pl.String}
    kinds |= {(3, None): pl.Date, (13, None): pl.Boolean, (5, None): pl.Binary}

    class Connection:
        description = tuple(("c", code, None, None, 38, scale, True) for code, scale in kinds)
        cursor = execute = fetchall = close = lambda self, *_: self

    columns = DbApiSession(Connection(), DIALECTS["snowflake"]).columns(Origin(("t",)))
    assert [kind.dtype for _, kind in columns] == list(kinds.values())
