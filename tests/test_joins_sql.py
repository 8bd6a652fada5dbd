"""A join of two tables as SQL text, and DuckDB's quick check for repeated keys."""

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import same_table
from warehouses import fresh_name

import crosstally as ct
from crosstally.sqlgen.joins import Side

TRUTH = pl.DataFrame({"item": [1, 2, 3, 4, None, None], "label": [0, 1, 1, 0, 1, 1], "day": list("aabbab")})
ANSWERS = pl.DataFrame({"item": [4, 2, 1, 9], "label": [1, 1, 0, 0], "score": [0.6, 0.9, 0.2, 0.1]})
TWICE = pl.concat([ANSWERS, ANSWERS[:1]])


def joined(warehouse, *frames, con=None, **options):
    return ct.join(*(ct.table(warehouse.load(frame), con) for frame in frames), on="item", **options)


@pytest.mark.parametrize("connected", [False, True])
def test_sql_equals_a_join_of_frames(warehouse, connected):
    there = joined(warehouse, TRUTH, ANSWERS, con=warehouse.con if connected else None)
    options = {"by": "day", "where": "day <> 'c'"} if connected else {"by": {"day": "truth.day"}}
    for sql, function, column, missing in (
        (ct.report_sql, ct.classification_report, "label", "wrong"),
        (ct.counts_sql, ct.confusion_counts, "label", "drop"),
        (ct.scores_sql, ct.score_report, "score", "drop"),
    ):
        text = sql(there, "label", column, dialect=warehouse.dialect, missing=missing, **options)
        expected = function(ct.join(TRUTH, ANSWERS, on="item"), "label", column, missing=missing, **options)
        same_table(warehouse.select(text), expected)


def test_the_sql_fails_on_a_repeated_key(warehouse):
    def counts(*frames, **options):
        source = joined(warehouse, *frames, **options)
        return warehouse.select(ct.counts_sql(source, "label", "label", dialect=warehouse.dialect, missing="drop"))

    assert counts(TRUTH, TWICE, many=True)["count"].sum() == 4
    with pytest.raises(Exception, match=r"repeats"):
        counts(TRUTH, TWICE)
    with pytest.raises(Exception, match=r"repeats"):
        counts(TWICE, ANSWERS, many=True)


def test_write_report_takes_a_join(opened):
    server, into = opened("duckdb"), fresh_name()
    with pytest.raises(ct.CrosstallyError, match="repeats in the predictions, for 1 key"):
        ct.write_report(joined(server, TRUTH, TWICE, con=server.con), "label", "label", into=into, missing="drop")
    ct.write_report(joined(server, TRUTH, ANSWERS, con=server.con), "label", "label", into=into, missing="drop")
    expected = ct.classification_report(ct.join(TRUTH, ANSWERS, on="item"), "label", "label", missing="drop")
    same_table(server.select(f"FROM {into}"), expected)


def test_what_cannot_be_written_is_refused():
    tables = ct.join(ct.table("a"), ct.table("b"), on="item")
    for source, options, message in (
        (tables, {"by": "day"}, "'truth.day' or"),
        (tables, {"where": "day > 1"}, "where to table"),
        (ct.join(TRUTH, ct.table("b"), on="item"), {}, "SQL joins two"),
    ):
        with pytest.raises(ct.CrosstallyError, match=message):
            ct.report_sql(source, "y", "p", **options)


@pytest.mark.parametrize("kind", ["INTEGER", "BIGINT"])
def test_integer_keys_are_checked_by_their_bits(monkeypatch, kind):
    con, grouped, repeats = duckdb.connect(), [], Side.repeats
    monkeypatch.setattr(Side, "repeats", lambda side: grouped.append(side) or repeats(side))
    con.register("ids", pl.DataFrame({"item": [None, None, *np.random.default_rng(0).permutation(999) * 3 - 50]}))
    con.execute(f"CREATE TABLE t AS SELECT CAST(item AS {kind}) AS item, 1 AS y FROM ids")
    source = ct.join(ct.table("t", con), ct.table("t", con), on="item")
    assert ct.accuracy_score(source, "y", "y", False, missing="drop") == 999
    assert not grouped
    con.execute("INSERT INTO t VALUES (-50, 1)")
    with pytest.raises(ct.CrosstallyError, match="repeats in the truth, for 1 key"):
        ct.tally(source, "y", "y")
