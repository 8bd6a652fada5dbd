"""One test body on every database that can run here: each must give the Polars report."""

import datetime
import math
import operator
import re

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlglot
from helpers import close, messy, same_table
from sqlglot import exp
from warehouses import fresh_name

import crosstally as ct
from crosstally.formulas.counts import AVERAGES, METRICS
from crosstally.sqlgen import nodes
from crosstally.sqlgen.dialects import DIALECTS

UNORDERED = [name for name, metric in METRICS.items() if not metric.ordinal]
OPTIONS = {
    "plain": {"missing": "drop"},
    "everything": {"missing": "drop", "by": ["region", "fold"], "metrics": [*METRICS, "f0.5"], "averages": AVERAGES},
    "wrong": {"missing": "wrong", "by": "region", "metrics": UNORDERED, "averages": AVERAGES, "sample_weight": "w"},
    "nan": {"missing": "wrong", "zero_division": math.nan, "averages": AVERAGES, "labels": ["eel", "fox", "ant"]},
    "one": {"missing": "drop", "zero_division": 1, "by": "fold", "labels": ["fox"], "target_names": ["Fox"]},
    "actual": {"missing": "wrong", "labels": "actual", "averages": "macro", "target_names": {"bee": "Bee"}},
    "order": {
        "missing": "drop",
        "metrics": ["kappa_linear", "kappa_quadratic"],
        "labels": ["dog", "eel", "fox", "ant", "cat", "bee"],
        "by": "region",
        "sample_weight": "w",
    },
    "counts": {"missing": "drop", "counts": "flag", "sample_weight": "w"},
}


def check(warehouse, frame, y, yhat, name=None, **options):
    """Both ways: cells fetched and scored here, and the whole report in SQL."""
    name = warehouse.load(frame, name)
    expected = ct.classification_report(frame, y, yhat, **options)
    same_table(ct.classification_report(ct.table(name, warehouse.con), y, yhat, output="polars", **options), expected)
    same_table(warehouse.select(ct.report_sql(name, y, yhat, dialect=warehouse.dialect, **options)), expected)


@pytest.mark.parametrize("options", OPTIONS)
def test_the_report_equals_polars(warehouse, options):
    check(warehouse, messy(), "y", "yhat", **OPTIONS[options])


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "wrong", "by": "region"},
        {"missing": "drop", "labels": ["dog", "ant"], "target_names": ["D", "A"], "sample_weight": "w"},
        {"missing": "wrong", "labels": "actual", "by": "region"},
    ],
    ids=str,
)
def test_the_counts_equal_polars(warehouse, options):
    sql = ct.counts_sql(warehouse.load(messy()), "y", "yhat", dialect=warehouse.dialect, **options)
    same_table(warehouse.select(sql), ct.confusion_counts(messy(), "y", "yhat", **options))


@pytest.mark.parametrize(
    ("file", "y", "yhat"),
    [
        ("hpc_cv.csv", "obs", "pred"),
        ("pathology.csv", "pathology", "scan"),
        *((f"{name}.parquet", "y", "yhat") for name in ("imagenet_val", "cifar10_test", "imdb_test")),
    ],
)
def test_real_tables(warehouse, real, file, y, yhat):
    frame = (pl.read_csv if file.endswith("csv") else pl.read_parquet)(real / file, columns=[y, yhat])
    frame = frame.with_columns(pl.selectors.integer().cast(pl.Int64))
    check(warehouse, frame, y, yhat, averages=AVERAGES, metrics=["f1", "accuracy", "mcc", "kappa"])


def test_billions_of_rows_a_cell(warehouse):
    cells = pl.DataFrame(
        {"y": [0, 0, 1, 1, 2], "p": [0, 1, 0, 1, 1], "n": [9 * 10**9 + 1, 10**9, 3 * 10**9, 8 * 10**9, 7]}
    )
    check(warehouse, cells, "y", "p", counts="n", metrics=METRICS, averages=AVERAGES)


def test_many_listed_labels(warehouse):
    check(warehouse, messy(), "flag", "fold", labels=range(520))


def test_floats_and_nan(warehouse):
    frame = pl.DataFrame({"y": [1, 10**7, 10, 0, 2**40], "p": [1.0, 1e7, math.nan, None, 2.0**40]})
    if warehouse.dialect == "clickhouse":  # it has no type that holds both
        frame = frame.cast(pl.Float64)
    check(warehouse, frame, "y", "p", missing="wrong")


def test_booleans_and_dates(warehouse):
    frame = pl.DataFrame({"y": [True, False, True], "p": [True, True, None], "day": datetime.date(2026, 1, 2)})
    check(warehouse, frame, "y", "p", missing="wrong", averages="macro")
    mixed = warehouse.table(frame.with_columns(p=pl.Series([1, 0, 2])))
    close(ct.accuracy_score(mixed, "y", "p", by="day")["accuracy"], [2 / 3])


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize(("classes", "options"), [([0, 1], {}), (["ham", "spam"], {"pos_label": "ham"})])
def test_a_score_equal_to_its_threshold_is_positive(warehouse, dtype, classes, options):
    if (warehouse.dialect, dtype) == ("sqlite", pl.Float32):
        dtype = pl.Float64  # its only float
    scores = pl.Series([0.7, float(np.float32(0.7)), 0.69, 0.9, math.nan, None], dtype=dtype)
    frame = pl.DataFrame({"y": classes * 3, "s": scores})
    check(warehouse, frame, "y", "s", threshold=0.7, missing="wrong", metrics=["tp", "fp"], **options)
    positives = ct.confusion_counts(frame, "y", "s", threshold=0.7, missing="drop", **options)
    assert positives.filter(predicted=options.get("pos_label", 1))["count"].sum() == (3 if dtype == pl.Float32 else 2)


@pytest.mark.parametrize(
    "text", ['a"b; --', "select", "Mixed Case", "100%%", "it's", "a`b", "back\\slash", ":x ?", "cells"]
)
def test_names_and_labels_stay_text(warehouse, text):
    """ClickHouse reads a table name with a question mark as a pattern of files."""
    text = text.lower() if warehouse.dialect == "trino" else text  # as it does to every name
    labels = [text, "${x} %s\n"]
    frame = pl.DataFrame({text: labels, "p": labels[:1] * 2, f"by {text}": text})
    check(
        warehouse,
        frame,
        text,
        "p",
        name=text.replace("?", "!"),
        by=f"by {text}",
        labels=labels,
        target_names={text: text + "!"},
    )


def test_bad_names(warehouse):
    with pytest.raises(ct.DatabaseError, match="Cannot read the table 'absent'"):
        ct.f1_score(ct.table("absent", warehouse.con), "y", "yhat")
    wrong = "y_hat" if warehouse.dialect == "trino" else "Yhat"
    with pytest.raises(ct.CrosstallyError, match=f"Unknown column '{wrong}'.*Did you mean 'yhat'"):
        ct.f1_score(warehouse.table(messy()), "y", wrong)


def test_no_rows(warehouse):
    empty = warehouse.table(messy().clear())
    assert ct.classification_report(empty, "y", "yhat", by="fold").empty
    assert ct.roc_auc_score(empty, "flag", "score", by="fold").empty
    with pytest.raises(ct.NoRowsError):
        ct.accuracy_score(empty, "y", "yhat")


def test_two_models(warehouse):
    frame = messy().with_columns(other=pl.col("yhat").reverse())
    options = {"by": "fold", "missing": "wrong", "output": "polars"}
    same_table(*(ct.compare(source, "y", "yhat", "other", **options) for source in (warehouse.table(frame), frame)))
    reports = (
        ct.classification_report(s, "y", ["yhat", "other"], ci=0.9, **options) for s in (warehouse.table(frame), frame)
    )
    same_table(*reports)


def test_where_and_query(warehouse):
    name, expected = warehouse.load(messy()), ct.tally(messy().filter(fold=2), "y", "yhat")
    assert ct.tally(ct.table(name, warehouse.con, where="fold = 2 OR 1 = 0 -- one"), "y", "yhat") == expected
    sql = f"WITH cells AS (SELECT * FROM {name}) SELECT * FROM cells WHERE fold = 2; -- one\n"
    assert ct.tally(ct.query(sql, warehouse.con), "y", "yhat") == expected
    report = warehouse.select(ct.report_sql(ct.query(sql, warehouse.con), "y", "yhat", missing="wrong"))
    same_table(report, ct.classification_report(expected, missing="wrong", output="polars"))


@pytest.mark.parametrize(
    ("name", "ddl", "order"),
    [
        ("duckdb", "TEXT COLLATE NOCASE", None),
        ("sqlite", "TEXT COLLATE NOCASE", None),
        ("mariadb", "VARCHAR(9) COLLATE utf8mb4_general_ci", None),
        ("mysql", "VARCHAR(9) COLLATE utf8mb4_0900_ai_ci", None),
        ("spark", "STRING COLLATE UTF8_LCASE", None),
        ("duckdb", "ENUM('b', 'B', 'a')", ["b", "B", "a"]),
        ("postgres", "mood", ["b", "B", "a"]),
    ],
)
def test_equality_and_order_are_the_columns_own(opened, name, ddl, order):
    warehouse, table = opened(name), fresh_name()
    if name == "postgres":
        warehouse.execute(f"CREATE TYPE {(ddl := table + ddl)} AS ENUM ('b', 'B', 'a')")
    warehouse.execute(f"CREATE TABLE {table} (y {ddl}, p {ddl})")
    warehouse.execute(f"INSERT INTO {table} VALUES ('B', 'b'), ('a', 'a')")
    fetched = ct.classification_report(ct.table(table, warehouse.con), "y", "p", output="polars")
    for report in (fetched, warehouse.select(ct.report_sql(table, "y", "p", dialect=warehouse.dialect))):
        found = report["label"].cast(pl.String)
        assert (found if order else found.str.to_lowercase()).to_list() == (order or ["a", "b"])
        assert report["accuracy"][0] == (0.5 if order else 1)
    if not order:
        options = {"labels": ["b", "A"], "metrics": "recall"}
        fetched = ct.classification_report(ct.table(table, warehouse.con), "y", "p", output="polars", **options)
        in_sql = warehouse.select(ct.report_sql(table, "y", "p", dialect=warehouse.dialect, **options))
        assert fetched["support"].to_list() == in_sql["support"].to_list() == [1, 1]


@pytest.mark.parametrize("name", ["postgres", "trino"])
@pytest.mark.parametrize("other", ["CHAR(3)", "CHAR(5)", "VARCHAR(5)"])
def test_padding_makes_no_class(opened, name, other):
    warehouse, table = opened(name), fresh_name()
    warehouse.execute(f"CREATE TABLE {table} (y CHAR(3), p {other})")
    warehouse.execute(f"INSERT INTO {table} VALUES ('a', 'a'), ('bb', 'c')")
    source = ct.table(table, warehouse.con)
    assert ct.recall_score(source, "y", "p", labels=["a"]).tolist() == [1]
    fetched = ct.classification_report(source, "y", "p", output="polars")
    assert fetched["recall"].to_list() == [1, 0, 0]
    same_table(warehouse.select(ct.report_sql(source, "y", "p")), fetched)


@pytest.mark.parametrize(
    ("name", "scan"), [("duckdb", r"(?i)seq.scan"), ("postgres", "Seq Scan"), ("spark", "FileScan")]
)
def test_the_plan_has_one_scan(opened, name, scan):
    warehouse = opened(name)
    options = OPTIONS["order"] | {"metrics": METRICS, "averages": AVERAGES, "missing": "error"}
    sql = ct.report_sql(warehouse.load(messy()), "y", "yhat", dialect=name, **options)
    plan = (
        warehouse.con.execute(f"EXPLAIN (FORMAT JSON) {sql}").fetchall()
        if name == "duckdb"
        else warehouse.select(f"EXPLAIN {sql}").rows()
    )
    assert len(re.findall(scan, str(plan))) == 1


@pytest.mark.parametrize("dialect", [*DIALECTS, "athena"])
@pytest.mark.parametrize("options", ["everything", "order"])
def test_every_dialect_parses_and_quotes(dialect, options):
    hostile = "a\"b`c]'; --\\"
    if dialect in ("clickhouse", "bigquery") and "\\\\" not in exp.to_identifier("\\").sql(dialect):
        with pytest.raises(ct.CrosstallyError, match="version of SQLGlot"):
            ct.report_sql("t", hostile, "yhat", dialect=dialect)
        hostile = "a\"b]'; --"
    sql = ct.report_sql((hostile,), hostile, "yhat", dialect=dialect, **OPTIONS[options])
    (statement,) = sqlglot.parse(sql, read=dialect)
    assert [table.name for table in statement.find_all(sqlglot.exp.Table) if table.name[:3] != "ct_"] == [hostile]


def test_a_tree_keeps_its_meaning_without_brackets():
    """Against Python's own arithmetic, on trees whose nodes have no brackets at all."""
    random, con = np.random.default_rng(0), duckdb.connect()
    operators = [(exp.Add, operator.add), (exp.Sub, operator.sub), (exp.Mul, operator.mul), (exp.Div, operator.truediv)]

    def grown(depth):
        if not depth:
            return nodes.literal(value := random.uniform(1, 2)), value
        (kind, apply), (left, a), (right, b) = operators[random.integers(4)], grown(depth - 1), grown(depth - 1)
        tree, value = kind(this=left, expression=right), apply(a, b)
        return (exp.Neg(this=tree), -value) if random.random() < 0.2 else (tree, value)

    for pretty in (False, True) * 20:
        tree, value = grown(3)
        close(con.sql(f"SELECT {nodes.text(tree, DIALECTS['duckdb'], pretty=pretty)}").fetchall()[0][0], value, 1e-9)


@pytest.mark.parametrize("function", [ct.report_sql, ct.counts_sql])
def test_no_sql_is_written_that_cannot_run(function):
    for dialect, message in (("mssql", "no boolean values"), ("tableau", "Unknown dialect")):
        with pytest.raises(ct.CrosstallyError, match=message):
            function("t", "y", "yhat", dialect=dialect)


def test_snowflake_folds_bare_names():
    sql = ct.report_sql('analytics."raw"', "y", "Mixed Case", dialect="snowflake")
    assert all(name in sql for name in ('"ANALYTICS"."raw"', 't."Y"', 't."Mixed Case"', 'AS "F1"'))


def test_a_relation_stays_lazy_and_joins():
    con = duckdb.connect()
    con.execute("CREATE TABLE p AS SELECT 1 AS y, 1 AS yhat, 'a' AS k")
    report, counts = (
        ct.classification_report(con.table("p"), "y", "yhat"),
        ct.confusion_counts(con.table("p"), "y", "yhat"),
    )
    con.execute("INSERT INTO p VALUES (2, 1, 'a')")
    assert report.filter("label = 1").join(counts, "label = predicted").aggregate(
        "max(precision), sum(count)"
    ).fetchall() == [(0.5, 2)]
    con.execute("INSERT INTO p VALUES (2, NULL, 'a')")
    with pytest.raises(duckdb.Error, match="'yhat' is missing"):
        report.select("f1").fetchall()
    con.execute("DELETE FROM p")
    with pytest.raises(duckdb.Error, match="no rows"):
        report.fetchall()
    if duckdb.__version__ >= "2":  # before that, a lazy result needs a temporary view
        assert con.execute("SHOW TABLES").fetchall() == [("p",)]


def test_relations_on_one_connection_stay_apart():
    con = duckdb.connect()
    sources = [con.sql(f"SELECT 1 AS y, {p} AS p") for p in (0, 1)]
    assert [ct.accuracy_score(source, "y", "p") for source in sources] == [0, 1]
    assert con.execute("SHOW TABLES").fetchall() == []
    lazy = [ct.confusion_counts(source, "y", "p") for source in sources]
    assert [counts.fetchall() for counts in lazy] == [[(1, 0, 1)], [(1, 1, 1)]]
