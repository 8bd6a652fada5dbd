"""A grouped score's support and interval."""

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import close
from polars.testing import assert_frame_equal
from scipy import stats

import crosstally as ct

random = np.random.default_rng(0)
P = random.dirichlet([1, 1, 1], 600)
Y = (random.random((600, 1)) > P.cumsum(1)).sum(1)
ROWS = pl.DataFrame(
    {"y": Y, "p": P.argmax(1), "g": random.choice(["a", "b", "c"], 600, p=[0.7, 0.27, 0.03]), "w": random.random(600)}
    | {"is_one": Y == 1, "says_one": P[:, 1] > 0.4, "0": P[:, 0], "1": P[:, 1], "2": P[:, 2]}
)
SIZES = ROWS.group_by("g").len().sort("g")["len"].to_list()
ONE, EACH = ("is_one", "1"), ("y", ["0", "1", "2"])


def test_accuracy_and_recall_have_wilsons_interval():
    right = pl.col("is_one") == pl.col("says_one")
    for function, extra, rows in ((ct.accuracy_score, [], ROWS), (ct.recall_score, ["binary"], ROWS.filter("is_one"))):
        table = function(ROWS, "is_one", "says_one", *extra, by="g", ci=0.9, support=True)
        counts = rows.group_by("g").agg(right.sum(), pl.len()).sort("g").rows()
        for (_, *figures), (_, k, n) in zip(table.rows(), counts, strict=True):
            close(figures, [k / n, *stats.binomtest(k, n).proportion_ci(0.9, "wilson"), n])


@pytest.mark.parametrize("shared", [{}, {"sample_weight": "w"}, {"labels": [2, 0]}])
@pytest.mark.parametrize(
    ("function", "arguments", "metric", "scope"),
    [
        (ct.f1_score, {}, "f1", "class"),
        (ct.f1_score, {"average": "macro"}, "f1", "macro"),
        (ct.precision_score, {"average": "micro"}, "precision", "micro"),
        (ct.fbeta_score, {"average": "weighted", "beta": 2}, "f2", "weighted"),
        (ct.matthews_corrcoef, {}, "mcc", "macro"),
        (ct.classification_error, {}, "error", "macro"),
    ],
)
def test_a_score_of_labels_has_the_reports_interval(function, arguments, metric, scope, shared):
    plain = function(ROWS, "y", "p", by="g", **arguments, **shared)
    table = function(ROWS, "y", "p", by="g", ci=0.95, **arguments, **shared)
    averages = ["macro", "micro", "weighted"]
    report = ct.classification_report(ROWS, "y", "p", by="g", metrics=[metric], averages=averages, ci=0.95, **shared)
    name = plain.columns[-1]
    assert table.columns == [*plain.columns, f"{name}_low", f"{name}_high"]
    close(table[name], plain[name])
    close(table[:, -2:].to_numpy(), report.filter(scope=scope)[f"{metric}_low", f"{metric}_high"].to_numpy())


@pytest.mark.parametrize(
    ("function", "columns", "arguments"),
    [
        (ct.roc_auc_score, ONE, {}),
        (ct.roc_auc_score, EACH, {"multi_class": "ovr", "average": "weighted"}),
        (ct.roc_auc_score, EACH, {"multi_class": "ovr", "average": None}),
        (ct.average_precision_score, ONE, {}),
        (ct.average_precision_score, EACH, {}),
        (ct.log_loss, ONE, {}),
        (ct.log_loss, EACH, {}),
        (ct.brier_score_loss, ONE, {}),
        (ct.brier_score_loss, EACH, {}),
        (ct.calibration_error, ONE, {}),
    ],
)
def test_a_metric_of_scores_has_the_reports_interval(function, columns, arguments):
    plain = function(ROWS, *columns, by="g", support=True, **arguments)
    table, name = function(ROWS, *columns, by="g", ci=0.95, support=True, **arguments), plain.columns[-2]
    average = arguments.get("average", "macro") if columns is EACH else None
    report = ct.score_report(ROWS, *columns, by="g", metrics=[name], averages=average, ci=0.95)
    assert table.columns == [*plain.columns[:-1], f"{name}_low", f"{name}_high", "support"]
    assert table.equals((report.filter(scope=average) if average else report)[table.columns])
    assert table["support"].equals(plain["support"], check_dtypes=True)
    close(table[name], plain[name])


@pytest.mark.parametrize(
    ("function", "columns", "arguments", "has_interval"),
    [
        (ct.accuracy_score, ("y", "p"), {"labels": [1]}, True),
        (ct.cohen_kappa_score, ("y", "p"), {"weights": "linear"}, True),
        (ct.balanced_accuracy_score, ("y", "p"), {"adjusted": True}, True),
        (ct.hamming_loss, ("y", "p"), {}, True),
        (ct.precision_recall_fscore_support, ("y", "p"), {"average": "macro"}, True),
        (ct.accuracy_score, ("y", "p"), {"normalised": False}, False),
        (ct.roc_auc_score, ONE, {"max_fpr": 0.5}, False),
        (ct.roc_auc_score, EACH, {"multi_class": "ovo"}, False),
        (ct.average_precision_score, EACH, {"average": "micro"}, False),
        (ct.log_loss, ONE, {"normalize": False}, False),
        (ct.brier_score_loss, ONE, {"scale_by_half": False}, False),
        (ct.top_k_accuracy_score, EACH, {}, False),
        (ct.calibration_error, ONE, {"n_bins": 4}, False),
    ],
)
def test_every_score_has_its_support_and_none_a_wrong_interval(function, columns, arguments, has_interval):
    plain = function(ROWS, *columns, by="g", **arguments)
    assert function(ROWS, *columns, by="g", support=True, **arguments).equals(
        plain.with_columns(support=np.array(SIZES))
    )
    if has_interval:
        _, value, low, high, *_ = function(ROWS, *columns, by="g", ci=0.95, **arguments)
        assert value.equals(plain[:, 1])
        assert ((low < value) & (value < high)).all()
    else:
        with pytest.raises(ct.CrosstallyError, match="interval"):
            function(ROWS, *columns, by="g", ci=0.95, **arguments)


def test_sources_models_sets_and_a_key_called_label():
    options = {"by": {"label": "g"}, "ci": 0.95, "support": True}
    expected = ct.f1_score(ROWS, "y", "p", "macro", **options)
    for found in (
        ct.f1_score(ROWS.lazy(), "y", "p", "macro", **options).collect(),
        ct.f1_score(duckdb.from_arrow(ROWS.to_arrow()), "y", "p", "macro", **options).pl(),
        ct.f1_score(ct.tally(ROWS, "y", "p", by="g"), "macro", output="polars", **options),
        ct.f1_score(ROWS, "y", ["p", "y"], "macro", **options)[:3, 1:],
    ):
        assert_frame_equal(found, expected, rel_tol=1e-12)
    ratios = ct.class_likelihood_ratios(ROWS, "is_one", "says_one", by="g", ci=0.95)
    assert (ratios["lr_negative_low"] < ratios["lr_negative"]).all()
    sets = ROWS.select("g", y=pl.concat_list("y", 7), p=pl.concat_list("p", 7))
    assert ct.accuracy_score(sets, "y", "p", **options).equals(ct.accuracy_score(ROWS, "y", "p", **options))


@pytest.mark.parametrize(("function", "columns"), [(ct.accuracy_score, ("y", "p")), (ct.roc_auc_score, ONE)])
def test_copies_of_a_row_in_one_cluster_are_no_evidence(function, columns):
    copies = pl.concat([ROWS.filter(g="a").with_row_index()] * 9)
    tables = (function(copies, *columns, by="g", ci=0.95, cluster=key) for key in (None, "index"))
    narrow, wide = (table[0, -1] - table[0, -2] for table in tables)
    assert wide / narrow == pytest.approx(3, rel=0.05)
    with pytest.raises(ct.CrosstallyError, match="cluster would do nothing"):
        function(copies, *columns, by="g", cluster="index")


@pytest.mark.parametrize("function", [ct.f1_score, ct.roc_auc_score])
@pytest.mark.parametrize("option", [{"ci": 0.95}, {"support": True}])
@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_without_by_the_table_is_that_of_one_group(function, option, kind):
    frame = kind({"y": [0, 1, 1, 0, 1], "p": [0, 1, 0, 0, 1], "g": 0})
    whole, grouped = (function(frame, "y", "p", by=by, **option).lazy().collect() for by in (None, "g"))
    assert whole.height > 0
    assert whole.equals(grouped.drop("g"))
