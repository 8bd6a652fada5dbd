"""Figures that must not mislead: a tally's bounds, models that stay apart, and options that cannot be honoured."""

from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import close
from sklearn import metrics as sk
from test_score_tallies import SHAPES, shaped

import crosstally as ct

TWO = pl.DataFrame({"y": [0, 0, 1, 1], "good": [0.1, 0.2, 0.8, 0.9], "bad": [0.9, 0.8, 0.2, 0.1], "day": [1, 2, 1, 2]})


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("shape", [*SHAPES, "crowded"])
def test_a_delta_from_the_own_tally_is_within_its_bound(shape, weight):
    frame = (
        shaped("narrow", 3000).with_columns(p=pl.col("p") / 9 + 0.6 - 0.5 / 9)
        if shape == "crowded"
        else shaped(shape, 3000)
    )
    frame = frame.with_columns(w=pl.col("w").round(0))
    metrics = ["roc_auc", "average_precision", *["calibration_error"] * frame["p"].is_between(0, 1).all()]
    tally = ct.score_tally(frame, "y", "p", by="day", sample_weight=weight)
    report = ct.score_report(frame, "y", "p", by="day", sample_weight=weight, metrics=metrics, baseline=tally)
    for name in metrics:
        assert (report[f"{name}_delta"].abs() <= report[f"{name}_delta_bound"] + 1e-12).all()
        assert shape != "usual" or report[f"{name}_delta_bound"].max() < 0.02


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision"])
def test_a_gate_that_the_bands_leave_undecided_fails(metric):
    crowded = TWO.with_columns(pl.col("good", "bad") / 1e6 + 0.6, y=pl.Series([0, 1, 0, 1]))
    last = ct.score_tally(crowded, "y", "good")
    for verdict in (
        ct.check(crowded, "y", "bad", baseline=last, require=f"delta.{metric}>=-0.1"),
        ct.check(ct.score_tally(crowded, "y", "bad"), require=f"{metric}>=0.45"),
        ct.check(last, require=f"{metric}==0.5"),
    ):
        assert not verdict
        assert "undecided" in str(verdict)
    exact = ct.score_tally(TWO, "y", "good")
    assert ct.check(TWO, "y", "good", baseline=exact, require=[f"delta.{metric}>=0", f"delta.{metric}_low>=-0.1"])
    assert "undecided" not in str(ct.check(TWO, "y", "bad", baseline=exact, require=f"delta.{metric}>=0"))


@pytest.mark.parametrize(
    ("names", "truth", "positive"),
    [(["fraud", "fraud_v2"], ["ok", "ok", "fraud", "fraud"], "fraud"), (["1.0", "1.1"], [0, 0, 1, 1], 1)],
)
def test_pos_label_drops_no_model(names, truth, positive):
    frame, models = TWO.with_columns(y=pl.Series(truth)), dict(zip(names, ["good", "bad"], strict=True))
    for function in (ct.score_report, ct.score_tally):
        with pytest.raises(ct.CrosstallyError, match="leave the rest out"):
            function(frame, "y", models, pos_label=positive)
    assert ct.roc_auc_score(frame, "y", {truth[0]: "bad", positive: "good"}, pos_label=positive) == 1


@pytest.mark.parametrize(("count", "score"), [(ct.score_tally, ct.roc_auc_score), (ct.tally, ct.accuracy_score)])
def test_a_tally_keeps_its_models_apart(count, score, tmp_path):
    frame = TWO.with_columns(pl.col("good", "bad").round().cast(int))
    count(frame, "y", ["good", "bad"], by="day").save(tmp_path / "t")
    tally = ct.Tally.load(tmp_path / "t")
    assert (tally + tally).rollup().by == ("model",)
    assert tally.rollup("day", "model").rollup().by == ("model",)
    table = score(tally, by="day", output="polars")
    assert sorted(table.rows()) == [("bad", 1, 0), ("bad", 2, 0), ("good", 1, 1), ("good", 2, 1)]
    assert score(tally, by=[], where="model = 'good'") == 1
    assert count(frame.rename({"day": "model"}), "y", "good", by="model").rollup().by == ()


def test_a_spread_in_a_tally_is_each_models_own():
    tally = ct.tally(TWO.with_columns(pl.col("good", "bad").round().cast(int)), "y", ["good", "bad"], by="day")
    assert ct.check(tally, require="spread.accuracy<=0")
    assert ct.disparity(tally, metrics=["accuracy"], output="polars")["difference"].to_list() == [0, 0]


def test_sql_clips_the_loss_in_the_columns_precision():
    con = duckdb.connect()
    con.sql("CREATE TABLE t AS FROM (VALUES (0, 0.1::FLOAT), (1, 0::FLOAT), (1, 0.9::FLOAT)) v(y, p)")
    report = con.sql(ct.scores_sql(ct.table("t", con), "y", "p")).pl()
    assert report["log_loss"][0] == pytest.approx(sk.log_loss([0, 1, 1], np.float32([0.1, 0, 0.9])))


def test_only_the_model_or_group_of_logits_has_no_loss():
    frame, con = TWO.with_columns(mixed=pl.col("good") * pl.col("day") ** 3), duckdb.connect()
    con.from_arrow(frame.to_arrow()).create("t")
    first = sk.log_loss([0, 1], [0.1, 0.8])
    for source in (frame, ct.table("t", con)):
        report = ct.score_report(source, "y", ["mixed", "good"], by="day", ci=0.9, output="polars")
        assert report["brier"].is_null().to_list() == report["log_loss_low"].is_null().to_list() == [0, 1, 0, 0]
        close(report["log_loss"][0], first)
    for report in (
        ct.score_report(frame, "y", "mixed", by="day"),
        ct.score_report(ct.score_tally(frame, "y", "mixed", by="day"), output="polars"),
        con.sql(ct.scores_sql("t", "y", "mixed", by="day")).pl().sort("day"),
    ):
        assert report["log_loss"].to_list() == [pytest.approx(first), None]


def test_a_json_baseline_is_of_the_same_class(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TWO.write_csv("rows.csv")
    for then, now in ((0, 1), (1, 0), (0, 0)):
        run("scores", "rows.csv", "y", "good", "--pos-label", str(then), "-o", "last.json", "-o", "last.txt")
        assert Path("last.txt").exists()
        if then == now:
            assert ct.check(TWO, "y", "good", pos_label=now, baseline="last.json", require="delta.roc_auc==0")
        else:
            with pytest.raises(ct.CrosstallyError, match="same pos_label"):
                ct.score_report(TWO, "y", "good", pos_label=now, baseline="last.json")


def test_refusals_say_what_will_work():
    with pytest.raises(ct.CrosstallyError, match="picks none out"):
        ct.score_report(TWO, "y", {0: "bad", 1: "good"}, labels=[1])
    with pytest.raises(ct.CrosstallyError, match="no class and no number"):
        ct.score_report(TWO, "y", {"2024": "bad", "2025": "good"})
    gaps = ct.score_tally(TWO.with_columns(pl.col("good").replace(0.1, None)), "y", ["good", "bad"])
    with pytest.raises(ct.CrosstallyError, match=r"in 1 row, .* missing='drop'") as refusal:
        ct.score_report(gaps)
    assert "'wrong'" not in str(refusal.value)
