"""The DuckDB and PostgreSQL scripts in sql/, for people with no Python."""

import json
import subprocess
import sys

import duckdb
import polars as pl
import pytest
import sqlglot
from conftest import ROOT
from helpers import close, messy, same_table
from sklearn.metrics import precision_score

import crosstally as ct
from crosstally.formulas.counts import AVERAGES, METRICS


@pytest.mark.skipif(sqlglot.__version_tuple__ < (30, 41), reason="older versions write other spare brackets")
def test_generated_files_are_fresh():
    """In a process of its own, since importing Ibis changes how SQLGlot spells some functions."""
    script = "import json, runpy; print(json.dumps(runpy.run_path('sql/generate.py')['files']()))"
    for name, text in json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)).items():
        assert (ROOT / "sql" / name).read_text() == text, "run python sql/generate.py"


def test_duckdb_macros():
    con, frame = duckdb.connect(), messy().rename({"y": 'a"b; --'})
    con.execute((ROOT / "sql" / "duckdb.sql").read_text())
    con.register("p", frame.to_arrow())
    columns, y = "'p', 'a\"b; --', 'yhat'", frame.columns[0]
    same_table(
        con.sql(
            f"FROM classification_metrics({columns}, slices := ['region', 'fold'], weight := 'w', missing := 'drop')"
        ).pl(),
        ct.classification_report(
            frame,
            y,
            "yhat",
            by=["region", "fold"],
            sample_weight="w",
            missing="drop",
            metrics=METRICS,
            averages=AVERAGES,
        ),
    )
    same_table(
        con.sql(f"FROM classification_report({columns}, missing := 'wrong', zero_division := NULL)").pl(),
        ct.classification_report(frame, y, "yhat", missing="wrong", zero_division=float("nan"), averages=AVERAGES),
    )
    same_table(
        con.sql(f"FROM confusion_counts({columns}, missing := 'wrong')").pl(),
        ct.confusion_counts(frame, y, "yhat", missing="wrong"),
    )
    for arguments, message in {
        columns: "is missing",
        f"{columns}, missing := 'skip'": "must be",
        "'p', 'x', 'yhat'": "x",
    }.items():
        with pytest.raises(duckdb.Error, match=message):
            con.sql(f"FROM classification_report({arguments})").fetchall()


def test_postgres_function(opened):
    postgres, frame = opened("postgres"), messy().rename({"y": 'a"b; 100%'})
    postgres.execute((ROOT / "sql" / "postgres.sql").read_text())
    columns, y = f"'{postgres.load(frame)}', 'a\"b; 100%', 'yhat'", frame.columns[0]
    ours = postgres.select(
        f"SELECT slice->>'region' AS region, (slice->>'fold')::int AS fold, * "
        f"FROM classification_report({columns}, ARRAY['region', 'fold'], 'w', 'drop')"
    )
    options = {"metrics": METRICS, "averages": AVERAGES, "missing": "drop"}
    same_table(
        ours.drop("slice"),
        ct.classification_report(frame, y, "yhat", by=["region", "fold"], sample_weight="w", **options),
    )
    whole = postgres.select(
        f"SELECT scope, label, f1, support FROM classification_report({columns}, missing => 'wrong')"
    )
    same_table(whole, ct.classification_report(frame, y, "yhat", metrics="f1", averages=AVERAGES, missing="wrong"))
    with pytest.raises(Exception, match="is missing"):
        postgres.select(f"SELECT f1 FROM classification_report({columns})")


@pytest.mark.parametrize("zero_division", [0, 1, None])
@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
def test_averages_over_a_class_that_is_never_predicted(opened, dialect, zero_division):
    database, y, yhat = opened(dialect), [0, 0, 1, 1, 2, 2], [0, 0, 1, 0, 1, 1]
    database.execute((ROOT / "sql" / f"{dialect}.sql").read_text())
    name, given = database.load(pl.DataFrame({"y": y, "yhat": yhat})), json.dumps(zero_division)
    report = database.select(f"SELECT * FROM classification_report('{name}', 'y', 'yhat', zero_division := {given})")
    fallback = float("nan") if zero_division is None else zero_division
    expected = [precision_score(y, yhat, average=average, zero_division=fallback) for average in AVERAGES]
    close(report.filter(pl.col("scope") != "class")["precision"], expected)
