"""The report of scores as SQL gives Python's figures and refusals, and DuckDB's rows are ranked here."""

import math

import duckdb
import polars as pl
import pytest
from conftest import ROOT
from helpers import close, same_table, spied
from test_score_report import ALL
from test_scores import three_classes

import crosstally as ct
from crosstally.engines.ranking import local
from crosstally.sources.streams import ArrowStream

FRAME = three_classes().with_columns(pl.col("cat").fill_null(math.nan), logit=pl.col("score") * 9 - 4)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (("flag", "logit"), {}),
        (("y", "cat"), {"pos_label": "bee", "by": "region", "sample_weight": "w", "missing": "drop", "metrics": ALL}),
    ],
)
def test_the_select_gives_the_report(warehouse, columns, options):
    sql = ct.scores_sql(warehouse.load(FRAME), *columns, dialect=warehouse.dialect, **options)
    same_table(warehouse.select(sql), ct.score_report(FRAME, *columns, **options))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (("flag", "cat"), {}, "'cat' is missing"),
        (("flag", "cat"), {"missing": "wrong"}, "missing='drop'"),
        (("fold", "score"), {}, "pos_label"),
        (("fold", "score"), {"pos_label": 7}, "not among the labels"),
        (("flag", "logit"), {"metrics": "brier"}, "needs probabilities"),
    ],
)
def test_the_select_refuses_what_python_does(opened, columns, options, message):
    duck = opened("duckdb")
    with pytest.raises(duckdb.Error, match=message):
        duck.select(ct.scores_sql(duck.load(FRAME), *columns, **options))
    with pytest.raises(ct.CrosstallyError, match=message):
        ct.score_report(FRAME, *columns, **options)


def test_the_duckdb_macro():
    con = duckdb.connect()
    con.execute((ROOT / "sql" / "duckdb.sql").read_text())
    con.register("t", FRAME.with_columns(truth=pl.col("flag") == 1))
    for truth in ("flag", "truth"):
        same_table(con.sql(f"FROM score_report('t', '{truth}', 'score')").pl(), ct.score_report(FRAME, "flag", "score"))
    more = "slices := ['region'], weight := 'w', missing := 'drop', pos_label := 'bee'"
    options = {"by": "region", "sample_weight": "w", "missing": "drop", "pos_label": "bee", "metrics": ALL}
    ours = con.sql(f"FROM score_metrics('t', 'y', 'cat', {more}) ORDER BY region").pl()
    same_table(ours, ct.score_report(FRAME, "y", "cat", **options))
    with pytest.raises(duckdb.Error, match="Pass pos_label"):
        con.sql("FROM score_report('t', 'y', 'score', missing := 'drop')").pl()


@pytest.mark.parametrize("collation", ["", "COLLATE NOCASE", "COLLATE NOACCENT", "COLLATE NFC"])
def test_duckdb_text_is_streamed_unless_it_has_a_collation(monkeypatch, collation):
    con, reads = duckdb.connect(), spied(monkeypatch, ArrowStream, "part_sets")
    con.execute(f"CREATE TABLE t (y TEXT {collation}, k TEXT, p DOUBLE)")
    con.execute("INSERT INTO t VALUES ('no', 'a', .1), ('yes', 'a', .2), ('YES', 'a', .3), ('no', 'a', .25)")
    for source in (ct.table("t", con), con.table("t")):
        found = ct.roc_auc_score(source, "y", "p", by="k", pos_label="yes", output="polars")
        close(found["roc_auc"][0], 0.75 if "NOCASE" in collation else 1 / 3)
    assert len(reads) == (0 if collation else 2)


@pytest.mark.parametrize("kind", ["table", "relation"])
def test_duckdb_rows_are_ranked_here_as_its_own_window_ranks_them(opened, monkeypatch, kind):
    duck = opened("duckdb")
    name, reads = duck.load(FRAME), spied(monkeypatch, ArrowStream, "part_sets")
    source = ct.table(name, duck.con) if kind == "table" else duck.con.table(name)
    options = {"by": "fold", "sample_weight": "w", "missing": "drop", "where": "score > 0"}
    monkeypatch.setattr(local, "MEMORY_SCORES", 100)
    ours = ct.score_report(source, "flag", "cat", output="polars", **options)
    assert len(reads) == 1
    close(ours, duck.select(ct.scores_sql(name, "flag", "cat", **options)))
