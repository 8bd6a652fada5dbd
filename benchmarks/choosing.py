"""Filters, periods and joins on 10M rows, against the same query by hand."""

import tempfile

import duckdb
import numpy as np
import polars as pl

import crosstally as ct
from benchmarks.data import MILLION, predictions, report_agrees
from benchmarks.harness import header, race, wanted

WEEK = pl.col("ts").dt.truncate("1w").dt.date()
# Our keywords, and the same in Polars and in SQL.
QUERIES = {
    "where": (
        {"where": "age > 30"},
        lambda rows: rows.filter(pl.col("age") > 30).group_by("y", "p"),
        "SELECT y, p, count(*) AS n FROM {} WHERE age > 30 GROUP BY ALL",
    ),
    "period": (
        {"by": ct.period("ts", "week")},
        lambda rows: rows.group_by(WEEK, "y", "p"),
        "SELECT date_trunc('week', ts) AS week, y, p, count(*) AS n FROM {} GROUP BY ALL",
    ),
    "bins": (
        {"by": ct.bins("age", [18, 40, 65])},
        lambda rows: rows.group_by(sum(pl.col("age") >= edge for edge in (18, 40, 65)).alias("k"), "y", "p"),
        "SELECT (age >= 18)::INT + (age >= 40)::INT + (age >= 65)::INT AS k, y, p, count(*) AS n FROM {} GROUP BY ALL",
    ),
}
JOIN = "SELECT y, p, count(*) AS n FROM truth FULL JOIN answers USING (id) GROUP BY ALL"


def main():
    header()
    cells(10 * MILLION, "10M")


def cells(rows, size):
    random, con = np.random.default_rng(0), duckdb.connect()
    seconds = 1_767_225_600 + random.integers(365 * 86400, size=rows)
    frame = predictions(rows).with_columns(
        age=random.integers(10, 90, rows), ts=seconds.astype("M8[s]").astype("M8[us]")
    )
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(path := f"{folder}/rows.parquet")
        con.register("frame", frame.to_arrow())
        con.execute("CREATE TABLE stored AS FROM frame")
        doors = {"a frame": (frame, frame.lazy, "frame"), "Parquet": (path, lambda: pl.scan_parquet(path), repr(path))}
        for name, query in QUERIES.items():
            for door, (source, lazy, table) in doors.items():
                chosen(f"`{name}` on {door}, {size}", source, lazy, table, con, *query)
            chosen(f"`{name}` in DuckDB, {size}", ct.table("stored", con), None, "stored", con, *query)
    ids = pl.Series(random.permutation(rows))
    for name, keys in {"row ids": ids, "hashed ids": ids.hash(), "text ids": "row-" + ids.cast(pl.String)}.items():
        if wanted(name := f"`join` on {name}, {size}"):
            joined(name, frame.with_columns(id=keys))


def chosen(name, source, lazy, table, con, options, grouped, sql):
    rivals = {"DuckDB": lambda: con.sql(sql.format(table)).to_arrow_table()}
    if lazy:
        rivals["Polars streaming"] = lambda: grouped(lazy()).len("n").collect(engine="streaming")
    ours = lambda: ct.classification_report(source, "y", "p", **options)  # noqa: E731
    race(name, ours, rivals, 1.2 if lazy else 1 / 1.15, report_agrees)


def joined(name, frame):
    truth, answers, con = frame.select("id", "y").sort("id"), frame.select("id", "p"), duckdb.connect()
    con.register("truth", truth.to_arrow()).register("answers", answers.to_arrow())
    plan = truth.lazy().join(answers.lazy(), "id", "full").group_by("y", "p").len("n")
    rivals = {
        "Polars streaming": lambda: plan.collect(engine="streaming"),
        "DuckDB": lambda: con.sql(JOIN).to_arrow_table(),
    }
    race(name, lambda: ct.classification_report(ct.join(truth, answers, on="id"), "y", "p"), rivals, 0.9, report_agrees)
    if "row ids" in name:
        con.execute("CREATE TABLE a AS FROM truth; CREATE TABLE b AS FROM answers")
        there, sql = (
            ct.join(ct.table("a", con), ct.table("b", con), on="id"),
            JOIN.replace("truth", "a").replace("answers", "b"),
        )
        bare = {"bare query": lambda: con.sql(sql).to_arrow_table()}
        race(f"{name}, in DuckDB", lambda: ct.classification_report(there, "y", "p"), bare, 1 / 1.15, report_agrees)
