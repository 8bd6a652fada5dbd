"""Each driver, on a real server: the caller's transaction is the caller's, and a percent sign is text."""

import importlib
from contextlib import closing

import polars as pl
import pytest
import sqlalchemy
from warehouses import fresh_name

import crosstally as ct

LABELS = ["5%", "%s", "%%"]
FRAME = pl.DataFrame({"y %s%": LABELS * 2, "p": ["5%", "5%", "%%"] * 2, "n": [1, 1, 1, 2, 2, 2]})
Y = FRAME.columns[0]
# Each driver's server, and its name in SQLAlchemy.
DRIVERS = {
    "psycopg": ("postgres", "postgresql+psycopg"),
    "psycopg2": ("postgres", "postgresql+psycopg2"),
    "pg8000": ("postgres", "postgresql+pg8000"),
    "adbc_driver_postgresql.dbapi": ("postgres", None),
    "redshift_connector": ("postgres", None),
    "pymysql": ("mysql", "mysql+pymysql"),
    "mysql.connector": ("mysql", "mysql+mysqlconnector"),
}
PAIRS = [(driver, server) for driver, (server, _) in DRIVERS.items()] + [("mysql.connector", "mariadb")]


class Client:
    def __init__(self, driver, server):
        self.server, self.mark = server, "$1" if "adbc" in driver else "%s"
        self.dialect = "postgres" if driver == "redshift_connector" else None
        module = importlib.import_module(driver)
        settings = sqlalchemy.make_url(server.url).translate_connect_args(username="user")
        if driver == "redshift_connector":
            self.con = as_postgres(module, settings)
        else:
            self.con = (
                module.connect(server.url) if "psycopg" in driver or "adbc" in driver else module.connect(**settings)
            )

    def table(self, name, **options):
        return ct.table(name, self.con, **{"dialect": self.dialect} | options)

    def execute(self, sql):
        with closing(self.con.cursor()) as cursor:
            cursor.execute(sql)


def as_postgres(redshift_connector, settings):
    """PostgreSQL refuses the start-up settings that only Redshift has. This hook is the one that sees them."""

    class Connection(redshift_connector.Connection):
        def set_idc_plugins_params(self, startup, *_):
            for name in startup.keys() - {"user", "database"}:
                del startup[name]

        def handle_PARAMETER_STATUS(self, data, statement):
            if not data.startswith(b"server_version"):  # it cannot parse a Debian build's
                super().handle_PARAMETER_STATUS(data, statement)

    return Connection(ssl=False, client_protocol_version=0, credentials_provider="BrowserIdcAuthPlugin", **settings)


@pytest.fixture(params=PAIRS, ids="-".join)
def client(request, opened):
    client = Client(request.param[0], opened(request.param[1]))
    yield client
    client.con.close()


def count(server, table):
    return server.select(f"SELECT COUNT(*) AS n FROM {table}")["n"][0]


def check_percent_signs(server, source):
    into = fresh_name()
    assert ct.precision_score(source, Y, "p", labels=LABELS).tolist() == [0.5, 0, 1]
    for _ in range(2):
        options = {"labels": LABELS, "constants": {"c %": "100%"}, "metrics": "precision"}
        ct.write_report(source, Y, "p", into=into, if_exists="replace_groups", **options)
    stored = server.select(f"SELECT * FROM {into}").drop("support").rows()
    assert set(stored) == {("100%", "5%", 0.5), ("100%", "%s", 0), ("100%", "%%", 1)}
    assert len(stored) == 3


@pytest.mark.parametrize("params", [False, True])
def test_percent_signs(client, params):
    where = {"where": f"n = {client.mark}", "params": [1]} if params else {}
    check_percent_signs(client.server, client.table(client.server.load(FRAME), **where))


@pytest.mark.parametrize("params", [False, True])
@pytest.mark.parametrize("driver", [driver for driver, (_, name) in DRIVERS.items() if name])
def test_percent_signs_through_sqlalchemy(opened, driver, params):
    server = opened(DRIVERS[driver][0])
    url = sqlalchemy.make_url(server.url).set(drivername=DRIVERS[driver][1])
    where = {"where": "n = :n AND p LIKE '%'", "params": {"n": 1}} if params else {}
    check_percent_signs(server, ct.table(server.load(FRAME), url, **where))


def test_mysql_connector_is_refused_what_it_cannot_carry(opened):
    client = Client("mysql.connector", opened("mysql"))
    source = client.table(client.server.load(FRAME), where="n = %(n)s", params={"n": 1})
    with closing(client.con), pytest.raises(ct.CrosstallyError, match="for a parameter"):
        ct.recall_score(source, Y, "p", labels=["%(n)s"])


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_the_callers_transaction(client, ending):
    server, into = client.server, fresh_name()
    name = server.load(FRAME)
    ct.write_report(client.table(name), Y, "p", into=into)
    client.execute(f"DELETE FROM {name} WHERE n = 2")
    with pytest.raises(ct.DatabaseError):
        ct.tally(client.table("absent"), Y, "p")
    nulls = ct.query(f"SELECT p, NULLIF(p, p) AS y FROM {name}", client.con, dialect=client.dialect)
    with pytest.raises(ct.CrosstallyError, match="missing"):
        ct.write_report(nulls, "y", "p", into=into, if_exists="replace")
    if server.dialect == "postgres":
        ct.write_report(client.table(name), Y, "p", into=f"{into}_new")
    ct.write_report(client.table(name), Y, "p", into=into, if_exists="append")
    assert (count(server, name), count(server, into)) == (6, 3)
    getattr(client.con, ending)()
    assert (count(server, name), count(server, into)) == ((3, 6) if ending == "commit" else (6, 3))


@pytest.mark.parametrize("driver", ["pg8000", "psycopg2", "adbc_driver_postgresql.dbapi", "redshift_connector"])
def test_a_write_under_autocommit(opened, driver):
    client, into = Client(driver, opened("postgres")), fresh_name()
    if "adbc" in driver:
        client.con.close()
        client.con = importlib.import_module(driver).connect(client.server.url, autocommit=True)
    else:
        client.con.autocommit = True
    with closing(client.con):
        ct.write_report(client.table(client.server.load(FRAME)), Y, "p", into=into)
    assert count(client.server, into) == 3


def test_redshift_has_no_savepoints_to_probe_in(opened):
    client, into = Client("redshift_connector", opened("postgres")), fresh_name()
    name = client.server.load(pl.DataFrame({"y": [0, 1, 1], "p": [0, 1, 0]}))
    with closing(client.con):
        client.execute(f"DELETE FROM {name} WHERE y <> p")
        for if_exists in ("fail", "append"):
            source = client.table(name, dialect=None)
            ct.write_report(source, "y", "p", into=into, if_exists=if_exists, missing="drop")
        assert count(client.server, name) == 3
        client.con.commit()
    assert (count(client.server, name), count(client.server, into)) == (2, 4)


def test_adbc_reads_numerics_and_enums(opened):
    client, name = Client("adbc_driver_postgresql.dbapi", opened("postgres")), fresh_name()
    client.server.execute(f"CREATE TYPE {name} AS ENUM ('b', 'a')")
    rows = f"SELECT 'b'::{name} AS k, 1::numeric AS y, 1 AS p"
    with closing(client.con):
        assert ct.accuracy_score(ct.query(rows, client.con), "y", "p", by="k", output="polars").rows() == [("b", 1)]
