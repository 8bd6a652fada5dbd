"""Arrays, split and flatten in databases, against the same rows in a frame and against scikit-learn."""

import datetime

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import close, same_table
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from warehouses import fresh_name

import crosstally as ct
from crosstally.api.call import Call
from crosstally.sources.databases.session import Session

NAMES = ["ant", "bee", "it's", "100%", "élan"]


def drawn(rows=200):
    random = np.random.default_rng(0)

    def lists(repeats):
        sizes = random.integers(4, size=rows)
        return [None if random.random() < 0.1 else random.choice(5, n, replace=repeats).tolist() for n in sizes]

    frame = pl.DataFrame({"a": lists(False), "b": lists(True), "w": random.integers(4, size=rows) / 2})
    named = pl.col("a", "b").list.eval(pl.element().replace_strict(dict(enumerate(NAMES))))
    frame = frame.with_columns(
        named.name.map({"a": "y", "b": "p"}.get),
        n=random.integers(3, size=rows),
        k=pl.Series([["eu", "us", None][n] for n in random.integers(3, size=rows)]),
        day=pl.Series([datetime.date(2026, 1 + n, 9) for n in random.integers(3, size=rows)]),
    )
    return frame.with_columns(
        pl.col("y", "p").list.join(" .| ").name.suffix("_text") + ".|",
        upper=pl.col("p").list.eval(" " + pl.element().str.replace("ant", "ANT")),
        floats=pl.col("b").cast(pl.List(pl.Float64)),
        turned=pl.when(pl.col("b").is_not_null()).then(pl.col("a").list.reverse()),
        scores=pl.col("a").list.eval((pl.element() * 3 % 5) / 5),
        flags=pl.col("a").list.eval(pl.element() % 2),
    )


FRAME = drawn()


@pytest.fixture(params=["duckdb", "postgres", "spark"], scope="module")
def server(request, opened):
    return opened(request.param)


def loaded(server, frame):
    if server.dialect == "spark":
        return server.table(frame)
    kinds = {c: f"{server.types[t.inner]}[]" if t == pl.List else server.types[t] for c, t in frame.schema.items()}
    server.execute(f"CREATE TABLE {(name := fresh_name())} ({', '.join(f'{c} {t}' for c, t in kinds.items())})")
    server.insert(name, frame)
    return ct.table(name, server.con)


@pytest.fixture(scope="module")
def source(server):
    return loaded(server, FRAME)


def cells(data, *columns, by=None, **options):
    frame = Call.of(*columns, by, {"data": data, **options}).cells().merged().frame
    return frame.select(sorted(frame.columns)).sort(pl.exclude("rows", "weight", "weight_sq"))


CALLS = [
    ("y", "p", {}),
    ("a", "b", {"by": ["k", ct.period("day", "month")], "where": "n > 0"}),
    ("y", "p", {"sample_weight": "w", "counts": "n", "by": ct.bins("w", [1])}),
    ("y", "upper", {"ignore_case": True}),
    ("a", "floats", {}),
    ("y_text", "p_text", {"split": ".|", "by": "k"}),
    ("y_text", "y_text", {"split": ".|", "flatten": True}),
    ("a", "turned", {"flatten": True, "by": "k", "sample_weight": "w"}),
    ("a", "turned", {"flatten": True, "by": "flags", "where": "n > 0"}),
    ("flags", "scores", {"flatten": True, "threshold": 0.5}),
]


@pytest.mark.parametrize(("truth", "guess", "options"), CALLS, ids=str)
def test_the_cells_are_those_of_a_frame(source, truth, guess, options):
    same_table(cells(source, truth, guess, **options), cells(FRAME, truth, guess, **options))


def test_against_scikit_learn(source):
    rows = FRAME.drop_nulls(["y", "p"])
    truth, guess = (MultiLabelBinarizer(classes=sorted(NAMES)).fit_transform(rows[c].to_list()) for c in "yp")
    tally = ct.tally(source, "y", "p", sample_weight="w")
    for average in (None, "micro", "macro", "samples"):
        expected = metrics.f1_score(truth, guess, average=average, sample_weight=rows["w"], zero_division=0)
        close(ct.f1_score(tally, average, missing="drop"), expected)
    items = FRAME.select("flags", "scores").explode("flags", "scores", empty_as_null=False).drop_nulls()
    close(ct.roc_auc_score(source, "flags", "scores", flatten=True, missing="drop"), metrics.roc_auc_score(*items))


@pytest.mark.parametrize(
    ("truth", "guess", "options"),
    [
        ([[1, 1]], [[1]], {}),
        ([[1, None]], [[1]], {}),
        ([[1], None], [[1], [None]], {}),
        ([[1.0]], [[np.nan]], {}),
        ([[1]], [1], {}),
        ([[0, 1], [1, 0], None], [[0, 1], [0, 1], [0]], {}),
        ([[1]], [["a"]], {}),
        ([[1]], [[0.25]], {}),
        ([[1]], [[1]], {"by": "p"}),
        ([[1], [2]], [[1], None], {}),
        ([[1, 2]], [[1, 2]], {"sample_weight": "w"}),
        ([[1], [1, 2]], [[1], [1]], {"flatten": True}),
        ([[1]], [1], {"flatten": True}),
        ([1], [1], {"split": "|"}),
    ],
    ids=str,
)
def test_refusals_are_those_of_a_frame(server, truth, guess, options):
    frame, messages = pl.DataFrame({"y": truth, "p": guess, "w": -1.0}), []
    for data in (frame, loaded(server, frame)):
        with pytest.raises(ct.CrosstallyError) as caught:
            ct.f1_score(data, "y", "p", "micro", **options)
        messages.append(str(caught.value).replace("ragged ", "").replace("at least ", ""))
    assert messages[0][:38] == messages[1][:38]
    assert "flatten" not in options or messages[0] == messages[1]
    assert "sample_weight" not in options or messages[0] == messages[1]


@pytest.mark.parametrize("name", ["duckdb", "postgres"])
@pytest.mark.parametrize(("truth", "guess", "options"), [CALLS[1], CALLS[5], CALLS[7]], ids=str)
def test_one_scan(opened, monkeypatch, name, truth, guess, options):
    server, statements, fetch = opened(name), [], Session.fetch
    source = loaded(server, FRAME)
    monkeypatch.setattr(Session, "fetch", lambda s, scan, q: statements.append(scan.text(q)) or fetch(s, scan, q))
    ct.tally(source, truth, guess, **options)
    (statement,) = statements
    plan = server.con.execute(f"EXPLAIN (FORMAT JSON) {statement}").fetchall()
    assert str(plan).upper().replace("_", " ").count("SEQ SCAN") == 1


def test_a_relation_gives_a_relation_of_the_right_figures():
    relation = duckdb.from_arrow(FRAME.to_arrow())
    for truth, guess, options in (CALLS[0], CALLS[5], CALLS[7]):
        options = {**options, "missing": "wrong", "averages": "micro"}
        expected = ct.classification_report(FRAME, truth, guess, **options)
        same_table(ct.classification_report(relation, truth, guess, **options).pl(), expected)
    with pytest.raises(ct.CrosstallyError, match="sets of labels"):
        ct.confusion_counts(relation, "y", "p", missing="drop")


def test_duckdbs_matrices():
    con, random = duckdb.connect(), np.random.default_rng(0)
    scores = random.choice([0.1, 0.7, 0.9, np.nan], (60, 4), p=[0.4, 0.3, 0.27, 0.03]).astype(np.float32)
    truth = random.random((60, 4)) < [0.5, 0.5, 0, 0.5]
    frame = pl.DataFrame({"y": truth, "p": (scores > 0.5).astype(int), "s": scores})
    con.register("rows", frame.to_arrow())
    source = ct.query("FROM rows WHERE ?", con, params=[True])
    for guess, options in (("p", {}), ("s", {"threshold": 0.7}), ("p", {"flatten": True})):
        expected = ct.classification_report(frame, "y", guess, missing="wrong", **options)
        same_table(ct.classification_report(source, "y", guess, missing="wrong", output="polars", **options), expected)
    with pytest.raises(ct.CrosstallyError, match="'s' is a matrix of more than 0 and 1"):
        ct.tally(source, "y", "s")
    with pytest.raises(ct.CrosstallyError, match="cast both"):
        ct.tally(con.sql("SELECT [1, 0] AS y, array_value(1, 0) AS p"), "y", "p")
    with pytest.raises(ct.CrosstallyError, match=r"DOUBLE\[3\]"):
        ct.tally(con.sql("SELECT [1] AS y, [0.5] AS s"), "y", "s", threshold=0.5)


@pytest.mark.parametrize("name", ["duckdb", "postgres"])
def test_arrays_of_two_dimensions_and_of_enums(opened, name):
    server, kind = opened(name), fresh_name()
    pixels = ct.query("SELECT ARRAY[[1, 2], [2, 2]] AS y, ARRAY[[1, 2], [2, 1]] AS p", server.con)
    assert ct.accuracy_score(pixels, "y", "p", flatten=True) == 0.75
    with pytest.raises(ct.CrosstallyError, match="flatten=True"):
        ct.tally(pixels, "y", "p")
    server.execute(f"CREATE TYPE {kind} AS ENUM ('a', 'b')")
    enums = ct.query(f"SELECT CAST(ARRAY['a', 'b'] AS {kind}[]) AS y, ARRAY['b'] AS p", server.con)
    close(ct.recall_score(enums, "y", "p"), [0, 1])


def test_unequal_lengths_leave_the_callers_transaction_open():
    con = duckdb.connect()
    con.execute("BEGIN; CREATE TABLE t AS SELECT [1, 2] AS y, [1] AS p")
    with pytest.raises(ct.CrosstallyError, match="they have 2 and 1 elements"):
        ct.tally(ct.table("t", con), "y", "p", flatten=True)
    assert con.sql("SELECT count(*) FROM t").fetchall() == [(1,)]


@pytest.mark.parametrize("name", ["duckdb", "postgres"])
def test_what_has_no_sql_is_refused(opened, name):
    server, into = opened(name), fresh_name()
    source = loaded(server, FRAME)
    with pytest.raises(ct.CrosstallyError, match="store"):
        ct.write_report(source, "y", "p", into=into)
    for write in (ct.report_sql, ct.counts_sql):
        with pytest.raises(ct.CrosstallyError, match="store"):
            write(source, "y_text", "p_text", split="|")
        with pytest.raises(Exception, match="The labels are arrays"):
            server.select(write(source, "y", "p", missing="drop"))
    ct.write_report(source, "a", "turned", into=into, flatten=True, missing="drop")
    expected = ct.classification_report(FRAME, "a", "turned", flatten=True, missing="drop")
    same_table(server.select(f"SELECT * FROM {into} ORDER BY label"), expected)


@pytest.mark.parametrize(
    ("name", "value", "options"),
    [("sqlite", "'a|b'", {"split": "|"}), ("sqlite", "'[1]'", {"flatten": True}), ("clickhouse", "[1]", {})],
)
def test_other_databases_refuse(opened, name, value, options):
    with pytest.raises(ct.CrosstallyError, match="DuckDB, PostgreSQL or Spark"):
        ct.tally(ct.query(f"SELECT {value} AS y, {value} AS p", opened(name).con), "y", "p", **options)
