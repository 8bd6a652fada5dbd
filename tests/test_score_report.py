"""The report of scores: its figures, models, gates, baselines, intervals and comparisons."""

import io
import math

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import close, same_table, spied
from scipy import stats
from sklearn import metrics as sk
from test_score_tallies import SHAPES, shaped
from test_scores import CLASSES, three_classes

import crosstally as ct
from crosstally.engines.ranking import local
from crosstally.engines.ranking.pieces import Piece
from crosstally.sources.files import Files

ALL = ["roc_auc", "average_precision", "log_loss", "brier", "calibration_error"]


def two_models(rows=400, seed=0):
    random = np.random.default_rng(seed)
    y, shared = random.integers(2, size=rows), random.normal(size=rows)
    old, new = (stats.norm.cdf((shared + random.normal(size=rows) + gap * (y - 0.5)) / 2) for gap in (1, 1.4))
    columns = {"y": y, "old": old.round(2), "new": new, "w": random.integers(1, 4, rows) / 2}
    return pl.DataFrame(columns).with_columns(k=random.integers(2, size=rows))


def test_each_figure_is_that_of_its_own_function():
    frame, options = two_models(), {"by": "k", "sample_weight": "w"}
    report = ct.score_report(frame, "y", ["old", "new"], metrics=ALL, **options)
    assert report.columns == ["model", "k", *ALL, "support"]
    functions = (ct.roc_auc_score, ct.average_precision_score, ct.log_loss, ct.brier_score_loss, ct.calibration_error)
    for name, function in zip(ALL, functions, strict=True):
        close(report[name], pl.concat([function(frame, "y", model, **options) for model in ("old", "new")])[name])
    bins = ct.calibration_table(frame, "y", "old")
    close(ct.calibration_error(frame, "y", "old"), np.average(abs(bins[:, -1] - bins[:, -2]), weights=bins["rows"]))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_column_for_each_class_equals_scikit_learn(classes):
    random = np.random.default_rng(0)
    y, s = random.integers(classes, size=90), random.dirichlet([1] * classes, 90)
    report = ct.score_report(y, s, averages=["macro", "weighted"], output="polars")
    areas = [sk.roc_auc_score(y == n, s[:, n]) for n in range(classes)]
    close(report["roc_auc"], [*areas, np.mean(areas), np.average(areas, weights=np.bincount(y))])
    close(report["log_loss", "brier"].unique(), [[sk.log_loss(y, s), sk.brier_score_loss(y, s)]])
    assert report["support"].to_list() == [*np.bincount(y), 90, 90]


@pytest.mark.parametrize("ci", [None, 0.9])
@pytest.mark.parametrize(("y", "scores"), [("flag", "cat"), ("y", CLASSES), ("flag", ["ant", "cat"])], ids=str)
def test_every_source_agrees(warehouse, y, scores, ci):
    frame = three_classes()
    options = {"metrics": ALL, "ci": ci, "missing": "drop", "output": "polars"}
    expected = ct.score_report(frame, y, scores, by="region", sample_weight="w", **options)
    same_table(ct.score_report(warehouse.table(frame), y, scores, by="region", sample_weight="w", **options), expected)
    if warehouse.dialect == "duckdb" and not (ci and y == "y"):
        banded = ct.score_report(ct.score_tally(frame, y, scores, by="region", sample_weight="w"), **options)
        same_table(banded.drop("roc_auc_bound").sort(banded.columns[:2]), expected.sort(expected.columns[:2]))


def test_models_are_told_from_classes(tmp_path, monkeypatch):
    frame = two_models()
    expected = ct.score_report(frame, "y", {"old": "old", "new": "new"})
    words = frame.with_columns(pl.col("y").replace_strict({0: "no", 1: "yes"}))
    same_table(ct.score_report(words, "y", ["old", "new"], pos_label="yes"), expected)
    same_table(ct.score_report(frame.lazy(), "y", ["old", "new"]).collect(), expected)
    assert ct.score_report(words, "y", {"no": "old", "yes": "new"})["label"].to_list() == ["no", "yes"]
    assert ct.score_report(frame, "y", {0: "old", 1: "new"})["label"].to_list() == [0, 1]
    frame.write_csv(tmp_path / "rows.csv")
    monkeypatch.setattr(local, "MEMORY_SCORES", 10)
    same_table(ct.score_report(tmp_path / "rows.csv", "y", ["old", "new"], output="polars"), expected)
    reads = spied(monkeypatch, Files, "part_sets")
    ct.score_report(tmp_path / "rows.csv", "y", ["old", "new"], pos_label=1, metrics=ALL, ci=0.9)
    assert len(reads) == 1
    with pytest.raises(ct.CrosstallyError, match="pass pos_label"):
        ct.score_report(pa.table(frame).to_reader(), "y", ["old", "new"])
    with pytest.raises(ct.CrosstallyError, match="Which class"):
        ct.score_report(words, "y", ["old", "new"])


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_bound_of_a_tally_holds(shape, weight):
    frame = shaped(shape)
    days = sum(ct.score_tally(day, "y", "p", sample_weight=weight) for day in frame.partition_by("day"))
    area, bound = ct.score_report(days, output="polars")["roc_auc", "roc_auc_bound"].row(0)
    exact = sk.roc_auc_score(frame["y"], frame["p"].rank(), sample_weight=weight and frame[weight].to_numpy())
    assert abs(area - exact) <= bound + 1e-12
    assert bound < (0.5 if shape in ("narrow", "tiny") else 2e-3)


def test_gates_and_baselines(run, tmp_path):
    frame = two_models()
    last = ct.score_tally(frame, "y", "old", by="k")
    report, old = ct.score_report(frame, "y", "new", by="k", baseline=last), ct.score_report(frame, "y", "old", by="k")
    close(report["roc_auc_delta"], report["roc_auc"] - old["roc_auc"])
    assert ct.check(frame, "y", "new", require=["delta.roc_auc>0", "roc_auc_low>0.6", "log_loss<1"], baseline=last)
    verdict = ct.check(frame, "y", ["old", "new"], by="k", require="delta.roc_auc>0", baseline=last)
    assert verdict.table["passed"].to_list() == [False, False, True, True]
    assert not ct.check(last, require="roc_auc>0.99")
    assert not ct.check(frame.clear(), "y", "new", require="roc_auc_low>0.5")
    last.save(tmp_path / "last.parquet")
    frame.write_csv(tmp_path / "rows.csv")
    done = run("scores", "rows.csv", "y", "new", "--by", "k", "--baseline", "last.parquet", "--format", "csv")
    same_table(pl.read_csv(io.StringIO(done.stdout)), report)
    assert run("scores", "last.parquet", "--ci", "0.9", "--format", "html").stdout.count("<polyline") == 6


def delong(y, columns):
    """The covariance of the areas, from every pair of a positive and a negative row, as DeLong defines it."""
    pairs = [(np.sign(s[y == 1][:, None] - s[y == 0]) + 1) / 2 for s in columns]
    return sum(np.cov([p.mean(axis) for p in pairs]) / pairs[0].shape[1 - axis] for axis in (0, 1))


def test_delong():
    frame = two_models(3000)
    y, old, new = (frame[name].to_numpy() for name in ("y", "old", "new"))
    covariance, row = delong(y, [old, new]), ct.compare(frame, "y", "old", "new", metrics="roc_auc").row(0, named=True)
    deviation = math.sqrt(covariance @ [-1, 1] @ [-1, 1])
    close(row["delta"], sk.roc_auc_score(y, new) - sk.roc_auc_score(y, old))
    close(row["p_value"] / (2 * stats.norm.sf(row["delta"] / deviation)), 1, 1e-9)
    close((row["delta_high"] - row["delta_low"]) / (3.92 * deviation), 1, 2e-3)
    low, high = ct.score_report(frame, "y", "old", ci=0.95)["roc_auc_low", "roc_auc_high"].row(0)
    close((high - low) / (3.92 * math.sqrt(covariance[0, 0])), 1, 1e-3)


def test_intervals_match_the_bootstrap_on_many_rows():
    random, rows, draws = np.random.default_rng(0), 1500, 400
    y = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    s = np.exp(random.normal(size=(rows, 3)) + np.eye(3)[y])
    s, w, again = s / s.sum(1, keepdims=True), random.integers(1, 4, rows), random.integers(rows, size=rows * draws)
    options = {"averages": ["macro", "weighted"], "output": "polars"}
    report = ct.score_report(y, s, ci=0.95, sample_weight=w, **options)
    drawn = ct.score_report(y[again], s[again], sample_weight=w[again], by=np.arange(draws).repeat(rows), **options)
    for name in ALL[:4]:
        deviations = drawn[name].to_numpy().reshape(draws, -1).std(0)
        close((report[f"{name}_high"] - report[f"{name}_low"]) / (3.92 * deviations), [1] * 5, 0.07)


def drawn(random, positives, negatives, gap, runs):
    """Two equally good and calibrated models. The classes are drawn too, and each run has `positives` on average."""
    rows = positives + negatives
    y = random.random(rows * runs) < positives / rows
    shared, prior = random.normal(size=len(y)), math.log(positives / negatives)
    a, b = (gap * (0.8 * shared + 0.6 * random.normal(size=len(y)) + gap * (y - 0.5)) + prior for _ in range(2))
    return pl.DataFrame(
        {"y": y, "a": 1 / (1 + np.exp(-a)), "b": 1 / (1 + np.exp(-b)), "run": np.arange(len(y)) // rows}
    )


@pytest.mark.parametrize("gap", [0.5, 1.5, 3])
@pytest.mark.parametrize(("positives", "negatives"), [(10, 10), (10, 200), (60, 140)])
def test_coverage(positives, negatives, gap):
    frame = drawn(np.random.default_rng(0), positives, negatives, gap, 1000)
    truth = ct.score_report(frame, "y", "b").row(0, named=True)
    truth |= {"roc_auc": float(stats.norm.cdf(gap / 2**0.5)), "calibration_error": 0}
    report = ct.score_report(frame, "y", "a", by="run", metrics=ALL, ci=0.95).drop_nans()
    covered = {
        name: ((report[f"{name}_low"] <= truth[name]) & (truth[name] <= report[f"{name}_high"])).mean() for name in ALL
    }
    paired = ct.compare(frame, "y", "a", "b", by="run", metrics=ALL).drop_nans("delta")
    covered |= dict(
        paired.group_by("delta " + pl.col("metric"))
        .agg(((pl.col("delta_low") <= 0) & (pl.col("delta_high") >= 0)).mean())
        .rows()
    )
    assert min(covered.values()) >= 0.93
    assert 0 <= report["roc_auc_low"].min() <= report["roc_auc_high"].max() <= 1


def test_two_thresholds(warehouse):
    frame = two_models().with_columns(pl.when(pl.col("new") < 0.9).then("new"))
    options = {"by": "k", "missing": "wrong", "output": "polars"}
    for second in ("old", "new"):
        cut = frame.with_columns(a=pl.col("old") >= 0.3, b=pl.col(second) >= 0.5)
        columns = ["old"] if second == "old" else ["old", "new"]
        for source in (frame, warehouse.table(frame)):
            ours = ct.compare(source, "y", *columns, threshold=(0.3, 0.5), **options)
            same_table(ours, ct.compare(cut, "y", "a", "b", **options))
        same_table(
            ct.compare(frame.lazy(), "y", *columns, threshold=(0.3, 0.5), by="k", missing="wrong").collect(), ours
        )


def test_gates_on_a_comparison(run, tmp_path):
    two_models(3000).write_csv(tmp_path / "rows.csv")
    run("compare", "rows.csv", "y", "old", "new", "--by", "k", "--require", "roc_auc.delta_low>=0")
    done = run("compare", "rows.csv", "y", "new", "old", "--require", "roc_auc.delta_low>=0", status=1)
    assert "the input has -0." in done.stderr
    cuts = ("--threshold", "0.3", "--threshold-b", "0.5")
    done = run("compare", "rows.csv", "y", "old", "old", *cuts, "--require", "each.recall.delta>0", status=1)
    assert (done.stderr.count("\n"), "class 1 has -" in done.stderr) == (1, True)


def test_gains_are_the_mean_over_every_order_of_ties():
    y, s, k = [1, 0, 1, 0, 0, 1, 1, 0], [9, 5, 5, 5, 1, 1, 3, 2], [0] * 6 + [1] * 2
    table = ct.gains_table(y, s, top=[2, 0.5, 100], by=k, output="polars")
    close(table["rows", "threshold"], [[2, 5], [3, 5], [6, 1], [2, 2], [1, 3], [2, 2]])
    close(table["precision", "recall", "lift"][:3], [[2 / 3, 4 / 9, 4 / 3], [5 / 9, 5 / 9, 10 / 9], [0.5, 1, 1]])
    same_table(ct.gains_table(ct.score_tally(y, s, by=k), top=[2, 0.5, 100], output="polars"), table)


Y, S = [0, 1], [0.2, 3.0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ct.threshold_table(Y, S, thresholds=10), "a cut or a number of cuts"),
        (lambda: ct.gains_table(Y, S, top=[1.5]), "whole numbers of rows"),
        (lambda: ct.score_report(Y, S, metrics=["log_loss"]), "needs probabilities"),
        (lambda: ct.score_report(Y, S, metrics=["roc_aux"]), "Did you mean 'roc_auc'"),
        (lambda: ct.score_report(Y, S, averages=["macro"]), "of one class"),
        (lambda: ct.score_report(Y, S, baseline=ct.tally(Y, Y)), "holds no scores"),
        (lambda: ct.score_report(Y, S, baseline=ct.score_tally(Y, S, pos_label=0)), "those of 0"),
        (lambda: ct.check(Y, S, require="roc_auc<=90"), "could never fail"),
        (lambda: ct.check(Y, S, require=["roc_auc>0", "accuracy>0"]), "accuracy"),
        (lambda: ct.check(Y, S, require="roc_auc>0", threshold=0.5), "threshold would do nothing"),
        (lambda: ct.compare(Y, S, threshold=(1, 2, 3)), "pair"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        call()


def test_two_cells_are_summed_apart_to_the_same_figures(monkeypatch):
    frame, calls = two_models(), spied(monkeypatch, Piece, "_of_two_cells")
    options = {"sample_weight": "w", "metrics": ALL}
    apart = ct.score_report(frame, "y", "new", **options)
    assert calls == [True]
    # A row that is left out makes a third cell.
    gap = pl.concat([frame, frame[0].with_columns(y=pl.lit(None, pl.Int64))])
    same_table(apart, ct.score_report(gap, "y", "new", missing="drop", **options))
    assert calls == [True]


@pytest.mark.parametrize("tallied", [False, True])
@pytest.mark.parametrize(("y", "scores"), [("flag", "cat"), ("y", CLASSES), ("flag", ["ant", "cat"])], ids=str)
def test_no_rows_and_lazy_results_have_the_same_columns(y, scores, tallied):
    frame, options = three_classes(), {"by": "fold", "missing": "drop", "ci": 0.9, "metrics": ALL}

    def report(rows):
        if tallied:
            return ct.score_report(
                ct.score_tally(rows, y, scores, by="fold"), output="polars", **options | {"by": None}
            )
        return ct.score_report(rows, y, scores, **options).lazy().collect()

    same_table(report(frame.lazy()), full := report(frame))
    same_table(report(frame.clear()), full.clear())
