"""A 10M-row table in a database: the whole report against the bare GROUP BY, and against downloading it."""

import tempfile
import warnings

import duckdb
import pandas as pd
import polars as pl
from sklearn import metrics as sk

import crosstally as ct
from benchmarks import servers
from benchmarks.data import BARE, MILLION, named, predictions, report_agrees
from benchmarks.harness import close, header, race, wanted

AT_MOST_15_PERCENT_SLOWER = 1 / 1.15


def main():
    header()
    integers = predictions(10 * MILLION)
    for labels, frame in (("integers", integers), ("text", named(integers))):
        if wanted(name := f"DuckDB, {labels}"):
            con = duckdb.connect()
            con.from_arrow(frame.to_arrow()).create("rows")
            database(name, con, download=frame is integers)
        if servers.URL and wanted(name := f"PostgreSQL, {labels}"):
            with servers.postgres(frame) as con:
                database(name, con, download=frame is integers)
    if servers.URL and wanted("Spark"):
        spark(integers)


def database(name, con, download):
    source = ct.table("rows", con)
    bare = {"bare GROUP BY": lambda: pl.DataFrame(con.execute(BARE).fetchall(), ["y", "p", "n"], orient="row")}
    race(
        f"{name}: report",
        lambda: ct.classification_report(source, "y", "p"),
        bare,
        AT_MOST_15_PERCENT_SLOWER,
        report_agrees,
    )
    sql = ct.report_sql(source, "y", "p")
    columns = ["label", "precision", "recall", "f1", "accuracy", "support"]
    race(
        f"{name}: report_sql",
        lambda: pl.DataFrame(con.execute(sql).fetchall(), columns, orient="row"),
        bare,
        AT_MOST_15_PERCENT_SLOWER,
        report_agrees,
    )

    def written():
        ct.write_report(source, "y", "p", into="report", if_exists="replace")
        return con.execute("SELECT sum(support) FROM report").fetchall()

    def created():
        con.execute("DROP TABLE IF EXISTS cells")
        con.execute(f"CREATE TABLE cells AS {BARE}")
        return con.execute("SELECT sum(n) FROM cells").fetchall()

    con.execute("DROP TABLE IF EXISTS report")
    race(f"{name}: write_report", written, {"CREATE TABLE AS the bare GROUP BY": created}, 0.9, close)

    def downloaded():
        with warnings.catch_warnings(action="ignore"):
            rows = pd.read_sql("SELECT y, p FROM rows", con)
        return sk.classification_report(rows["y"], rows["p"], output_dict=True)

    if download:
        race(
            f"{name}: report",
            lambda: ct.classification_report(source, "y", "p"),
            {"pandas.read_sql and scikit-learn": downloaded},
            10,
            lambda ours, theirs: close(ours["f1"].mean(), theirs["macro avg"]["f1-score"]),
        )


def spark(frame):
    from pyspark.ml.evaluation import MulticlassClassificationEvaluator

    with tempfile.TemporaryDirectory() as folder:
        frame.cast(pl.Float64).write_parquet(f"{folder}/rows.parquet")
        rows = servers.spark().read.parquet(folder)

        def evaluators():
            names = ("weightedPrecision", "weightedRecall", "f1", "accuracy")
            return [
                MulticlassClassificationEvaluator(labelCol="y", predictionCol="p", metricName=n).evaluate(rows)
                for n in names
            ]

        def one_pass():
            """The JVM's class, which takes a DataFrame. Its Python wrapper would send every row through Python."""
            metrics = servers.spark()._jvm.org.apache.spark.mllib.evaluation.MulticlassMetrics(
                rows.select("p", "y")._jdf
            )
            return [
                metrics.weightedPrecision(),
                metrics.weightedRecall(),
                metrics.weightedFMeasure(),
                metrics.accuracy(),
            ]

        def ours():
            return ct.classification_report(rows, "y", "p", averages="weighted").iloc[-1, :4]

        for warm_up in (ours, evaluators):  # the JVM compiles as it goes
            warm_up()
        race("Spark: report", ours, {"MLlib's evaluator, four times": evaluators}, 2, close)
        race("Spark: report", ours, {"MLlib's MulticlassMetrics in the JVM": one_pass}, 2, close)
