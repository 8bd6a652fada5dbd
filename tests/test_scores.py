"""Metrics from scores equal scikit-learn's, under heavy ties and weights, on every engine."""

import dataclasses
import functools
import itertools
import math

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import WEIGHTS, close, messy, same_table
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import crosstally as ct
from crosstally.engines.ranking import local, spill
from crosstally.formulas.counts import METRICS
from crosstally.sqlgen.dialects import DIALECTS

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")

TIED = [0.0, 0.1, 0.5, np.nextafter(0.5, 1), 0.7, 1.0]
ANY_REAL = [-1e300, -2.5, -0.0, 0.0, 1e-300, 3.0, np.nextafter(3.0, 4), 1e300]


@st.composite
def scored(draw, pools=(TIED,)):
    """(y, score, weights or None), where both classes have weight."""
    size = draw(st.integers(0, 25))
    y = [0, 1, *draw(st.lists(st.integers(0, 1), min_size=size, max_size=size))]
    score = draw(st.lists(st.sampled_from(draw(st.sampled_from(pools))), min_size=size + 2, max_size=size + 2))
    weights = draw(st.none() | st.lists(WEIGHTS, min_size=size, max_size=size))
    return np.array(y), np.array(score), None if weights is None else np.array([1.0, 0.5, *weights])


@st.composite
def scored_classes(draw):
    random, size = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(3, 25))
    votes = random.integers(1, 4, (size, 3))
    weights = draw(st.sampled_from([None, random.integers(1, 4, size) / 2]))
    return (np.append([2, 0, 1], random.integers(3, size=size - 3)), votes / votes.sum(1, keepdims=True), weights)


@given(scored([TIED, ANY_REAL]), st.sampled_from([None, 0.3, 1]))
def test_ranking(case, max_fpr):
    y, s, w = case
    close(*(m.roc_auc_score(y, s, sample_weight=w, max_fpr=max_fpr) for m in (ct, sk)))
    close(*(m.average_precision_score(y, s, sample_weight=w, pos_label=0) for m in (ct, sk)))
    close(*(m.top_k_accuracy_score(y, s, k=1, sample_weight=w) for m in (ct, sk)))


@pytest.mark.parametrize("name", ["roc_curve", "precision_recall_curve"])
@given(scored([TIED, ANY_REAL]), st.booleans())
def test_curves(name, case, drop):
    y, s, w = case
    # Which points lie on a straight line is a matter of rounding, unless the weights are whole.
    w = w if w is None or not drop else np.round(w * 10)
    for ours, theirs in zip(
        *(getattr(m, name)(y, s, sample_weight=w, drop_intermediate=drop) for m in (ct, sk)), strict=True
    ):
        close(ours, theirs)


@given(scored() | scored_classes(), st.booleans())
def test_losses(case, flag):
    y, s, w = case
    close(*(m.log_loss(y, s, sample_weight=w, normalize=flag) for m in (ct, sk)))
    close(*(m.brier_score_loss(y, s, sample_weight=w, scale_by_half=flag or "auto") for m in (ct, sk)))
    close(*(m.top_k_accuracy_score(y, s, k=1 + flag, sample_weight=w, normalize=flag) for m in (ct, sk)))


@given(scored_classes(), st.sampled_from([None, "macro", "weighted", "micro"]))
def test_several_classes(case, average):
    y, s, w = case
    close(*(m.roc_auc_score(y, s, multi_class="ovr", average=average, sample_weight=w) for m in (ct, sk)))
    close(*(m.average_precision_score(y, s, average=average or "samples", sample_weight=w) for m in (ct, sk)))
    if average in ("macro", "weighted"):
        close(*(m.roc_auc_score(y, s, multi_class="ovo", average=average) for m in (ct, sk)))


@given(scored(), st.sampled_from(["uniform", "quantile"]), st.sampled_from([1, 2, 4, 8]))
def test_calibration(case, strategy, bins):
    y, s, _ = case
    s = s.round(3)  # NumPy's interpolated quantile cannot fall between two neighbouring floats
    table = ct.calibration_table(y, s, n_bins=bins, strategy=strategy)
    close(table[["observed_rate", "mean_score"]].T, calibration_curve(y, s, n_bins=bins, strategy=strategy))
    assert table["rows"].sum() == len(y)


@settings(max_examples=20)
@given(scored(), st.booleans())
def test_each_row_of_a_threshold_table_is_the_report_at_that_threshold(case, gap):
    y, s, w = case
    names = [name for name, metric in METRICS.items() if not (metric.completeness or (gap and metric.ordinal))]
    options = {"sample_weight": w, "missing": "wrong", "metrics": names, "output": "polars"}
    s = np.where((np.arange(len(s)) % 3 == 2) & gap, np.nan, s)
    for thresholds in (None, [0.5, -1, 2]):
        table = ct.threshold_table(y, s, thresholds=thresholds, **options)
        reports = [
            ct.classification_report(y, s, threshold=cut, **options).filter(label=1) for cut in table["threshold"]
        ]
        same_table(table.select(names), pl.concat(reports).select(names))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", ["distinct", "tied", "crowded"])
def test_many_rows_in_groups(dtype, shape):
    random, size = np.random.default_rng(0), 700_000
    s = {
        "distinct": random.normal(size=size),
        "tied": random.integers(50, size=size),
        "crowded": 1 + random.random(size) * 1e-11,
    }[shape]
    s[0], y, w = -1e30 if shape == "crowded" else s[0], random.random(size) < 0.3, random.random(size)
    frame = pl.DataFrame(
        {"y": y, "s": s.astype(dtype), "w": w * 10.0 ** (-8 * (k := random.integers(3, size=size))), "k": k}
    )
    for name, weight in (("roc_auc_score", None), ("average_precision_score", "w")):
        ours = getattr(ct, name)(frame, "y", "s", by="k", sample_weight=weight).to_series(1)
        groups = frame.sort("k").partition_by("k")
        close(
            ours, [getattr(sk, name)(g["y"], g["s"], sample_weight=weight and g["w"].to_numpy()) for g in groups], 1e-11
        )


def three_classes():
    frame = messy().with_columns(pl.col("y").replace("dog", "cat"), ant=pl.col("score"), bee=pl.col("score").reverse())
    return frame.with_columns(cat=pl.when(pl.col("fold") > 1).then(pl.col("score").shift()).otherwise(0.5))


CLASSES = ["cat", "ant", "bee"]
BY_FOLD = {"by": "fold", "output": "polars"}
CALLS = {
    "auc": lambda t, **o: ct.roc_auc_score(t, "flag", "score", **o),
    "partial auc": lambda t, **o: ct.roc_auc_score(t, "y", "cat", pos_label="bee", max_fpr=0.35, **o),
    "ovr": lambda t, **o: ct.roc_auc_score(t, "y", CLASSES, multi_class="ovr", average=None, **o),
    "ovo": lambda t, **o: ct.roc_auc_score(t, "y", CLASSES, multi_class="ovo", average="weighted", **o),
    "micro ap": lambda t, **o: ct.average_precision_score(t, "y", CLASSES, average="micro", **o),
    "samples ap": lambda t, **o: ct.average_precision_score(t, "y", CLASSES, average="samples", **o),
    "ap": lambda t, **o: ct.average_precision_score(t, "flag", "cat", **o),
    "log loss": lambda t, **o: ct.log_loss(t, "flag", {1: "ant", 0: "bee"}, **o),
    "brier": lambda t, **o: ct.brier_score_loss(t, "y", CLASSES, **o),
    "top k": lambda t, **o: ct.top_k_accuracy_score(t, "y", CLASSES, **o | {"missing": "wrong"}),
    "curve": lambda t, **o: ct.precision_recall_curve(t, "flag", "cat", **o),
    "thresholds": lambda t, **o: ct.threshold_table(
        t, "flag", "cat", thresholds=[0.3, 0.5, 0.7], **o | {"missing": "wrong"}
    ),
    "bins": lambda t, **o: ct.calibration_table(t, "flag", "cat", **o),
    "quantiles": lambda t, **o: ct.calibration_table(t, "flag", "cat", strategy="quantile", n_bins=4, **o),
}


@pytest.mark.parametrize("call", CALLS)
def test_every_database_agrees(warehouse, call):
    frame = three_classes().with_columns(pl.col("cat").fill_null(math.nan))
    options = {"by": "region", "sample_weight": "w", "missing": "drop", "output": "polars"}
    same_table(CALLS[call](warehouse.table(frame), **options), CALLS[call](frame, **options))


@pytest.mark.parametrize("call", ["partial auc", "ovo", "micro ap"])
def test_the_query_for_databases_without_range_frames(opened, monkeypatch, call):
    monkeypatch.setitem(DIALECTS, "duckdb", dataclasses.replace(DIALECTS["duckdb"], range_frames=False))
    options = {"by": "region", "missing": "drop", "output": "polars"}
    same_table(CALLS[call](opened("duckdb").table(three_classes()), **options), CALLS[call](three_classes(), **options))


@settings(max_examples=5)
@given(scored([TIED, ANY_REAL]))
def test_every_database_equals_scikit_learn(warehouse, case):
    y, s, w = case
    table = warehouse.table(pl.DataFrame({"y": y, "s": s, "w": 1.0 if w is None else w}))
    for name in ("roc_auc_score", "average_precision_score"):
        close(
            getattr(ct, name)(table, "y", "s", sample_weight=None if w is None else "w"),
            getattr(sk, name)(y, s, sample_weight=w),
        )


@pytest.mark.parametrize("options", [{}, BY_FOLD, BY_FOLD | {"sample_weight": "w"}], ids=str)
@pytest.mark.parametrize("call", ["auc", "partial auc", "ovr", "ovo", "ap", "micro ap", "log loss"])
def test_files_too_large_for_memory(call, options, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "MEMORY_SCORES", 150)
    monkeypatch.setattr(spill, "_ROWS_A_SAMPLE", 10)
    monkeypatch.setattr(spill, "_SAMPLES_A_BAND", 12)
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    for number, part in enumerate(three_classes().iter_slices(100)):
        part.write_csv(tmp_path / f"{number}.csv", null_value="NA" if call == "auc" else "")
    ours, expected = (CALLS[call](t, missing="drop", **options) for t in (tmp_path, three_classes()))
    (same_table if options else close)(ours, expected)
    assert not list(scratch.iterdir())


@given(scored([TIED, ANY_REAL]), st.integers(1, 4), st.sampled_from([None, 0.3]))
def test_ranking_on_disk_equals_scikit_learn(monkeypatch, case, samples, max_fpr):
    y, s, w = case
    for module, name, value in ((local, "MEMORY_SCORES", 0), (local, "_PIECE_ROWS", 7), (spill, "_ROWS_A_SAMPLE", 2)):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(spill, "_SAMPLES_A_BAND", samples)
    rows = pl.LazyFrame({"y": y, "s": s, "w": w})
    for name, options in (("roc_auc_score", {"max_fpr": max_fpr}), ("average_precision_score", {})):
        ours = getattr(ct, name)(rows, "y", "s", sample_weight=None if w is None else "w", **options)
        close(ours, getattr(sk, name)(y, s, sample_weight=w, **options))


@pytest.mark.parametrize(
    "call",
    [
        ct.roc_curve,
        functools.partial(ct.precision_recall_curve, drop_intermediate=True),
        functools.partial(ct.threshold_table, metrics=["f1", "mcc", "kappa_linear"]),
        functools.partial(ct.best_threshold, require="precision>=0.45"),
        functools.partial(ct.best_threshold, costs={"fp": 3, "fn": 1}),
        functools.partial(ct.calibration_table, strategy="quantile"),
    ],
)
def test_each_groups_curve_is_that_of_its_rows(call):
    frame, options = messy(), {"sample_weight": "w", "output": "polars"}
    grouped = call(frame, "flag", "score", by="fold", **options)
    for (fold,), rows in frame.group_by("fold"):
        same_table(grouped.filter(fold=fold).drop("fold"), call(rows, "flag", "score", **options))


@pytest.mark.parametrize("call", ["auc", "ovr", "log loss", "curve"])
def test_a_folder_of_several_formats(call, tmp_path):
    for kind, part in zip(("csv", "parquet", "ndjson"), three_classes().iter_slices(150), strict=True):
        getattr(part, f"write_{kind}")(tmp_path / f"rows.{kind}")
    same_table(*(CALLS[call](source, missing="drop", **BY_FOLD) for source in (tmp_path, three_classes())))


def test_a_third_class_late_in_an_array_is_refused():
    with pytest.raises(ct.CrosstallyError, match="there are 3 classes"):
        ct.roc_auc_score([1, 2] * 2000 + [3], np.linspace(0, 1, 4001))


@pytest.mark.parametrize("call", ["log loss", "top k", "thresholds", "bins", "ovo"])
def test_many_pieces_add_up(call, monkeypatch):
    options = {"by": "fold", "sample_weight": "w", "missing": "drop"}
    expected = CALLS[call](three_classes(), **options)
    monkeypatch.setattr(local, "_PIECE_ROWS", 3)
    same_table(CALLS[call](three_classes(), **options), expected)


def test_real_tables(real, warehouse):
    hpc, imdb = real / "hpc_cv.csv", real / "imdb_test.parquet"
    loaded = [warehouse.table(pl.read_csv(hpc)), warehouse.table(pl.read_parquet(imdb))]
    for hpc_source, imdb_source in ((hpc, imdb), loaded):
        close(ct.roc_auc_score(hpc_source, "obs", ["L", "M", "F", "VF"], multi_class="ovr"), 0.86926363, 5e-9)
        close(ct.log_loss(hpc_source, "obs", ["VF", "F", "M", "L"]), 0.80213675, 5e-9)
        close(ct.roc_auc_score(imdb_source, "y", "score"), 0.958049, 5e-7)
        assert ct.log_loss(imdb_source, "y", "score") < 0.31


def test_arrays_follow_scikit_learn_and_named_columns_go_by_name():
    y, s = ["b", "a", "b", "a"], [0.9, 0.2, 0.3, 0.4]
    assert ct.roc_auc_score(iter(y), s) == sk.roc_auc_score(y, s) == 1 - ct.roc_auc_score(y, s, pos_label="a")
    by_name = pd.DataFrame({"b": s, "a": np.subtract(1, s)})
    close(
        [ct.log_loss(y, by_name), ct.log_loss(y, {"b": s}), ct.log_loss(y, by_name[["a", "b"]].to_numpy())],
        [sk.log_loss(y, s)] * 3,
    )


def test_decimal_labels_past_a_floats_precision(opened):
    rows = ct.query(f"FROM (VALUES ({2**53}::DECIMAL(20), 0.1), ({2**53 + 1}, 0.9)) v(y, s)", opened("duckdb").con)
    assert ct.roc_auc_score(rows, "y", "s", pos_label=2**53 + 1) == 1


def test_a_group_with_one_class_has_no_auc():
    close(ct.roc_auc_score([0, 1, 1, 1], [0.1, 0.9, 0.3, 0.4], by=[1, 1, 2, 2])["roc_auc"], [1, np.nan])


def test_a_float32_score_equal_to_its_threshold_is_positive(engine):
    s = np.float32([0.7, 0.1])
    assert ct.recall_score([1, 0], s, "binary", threshold=0.7, engine=engine) == 1
    assert ct.threshold_table([1, 0], s, thresholds=[0.7])["tp"].item() == 1
    assert ct.recall_score([1, 0], s.astype(float), "binary", threshold=0.7, engine=engine) == 0


@pytest.mark.parametrize("columns", [1, 2])
def test_a_bfloat16_score_equal_to_its_threshold_is_positive(columns):
    for cut in np.linspace(0.01, 0.99, 50):
        s = np.array([cut, cut * 0.98]).astype(ml_dtypes.bfloat16)
        scores = s if columns == 1 else np.stack([s, s], axis=1)
        assert ct.threshold_table([1, 0], scores, thresholds=[cut], pos_label=1)[["tp", "fp"]].values.tolist() == [
            [1, 0]
        ]
        assert ct.accuracy_score([1, 0], s, threshold=cut) == 1


@pytest.mark.parametrize("name", ["roc_auc_score", "average_precision_score", "log_loss", "brier_score_loss"])
@pytest.mark.parametrize("classes", [[1, 2], ["a", "b"], [2, 10, 30]])
def test_pos_label_picks_its_column(name, classes):
    random = np.random.default_rng(0)
    y, s = np.array(classes)[random.integers(len(classes), size=40)], random.dirichlet([1] * len(classes), 40)
    frame = pl.DataFrame(s, list(map(str, classes))).with_columns(y=y)
    for place, label in enumerate(classes):
        expected = getattr(sk, name)(y == label, s[:, place])
        close(getattr(ct, name)(y, s, pos_label=label), expected)
        close(getattr(ct, name)(frame, "y", frame.columns[-2::-1], pos_label=label), expected)
    with pytest.raises(ct.CrosstallyError, match="the scores are those of"):
        getattr(ct, name)(y, {classes[0]: s[:, 0]}, pos_label=classes[1])


def test_masked_scores_are_missing():
    y, s = [0, 1, 1], np.ma.array([[0.9, 0.1], [0.2, 0.8], [1.0, 0.0]], mask=[[0, 0], [0, 0], [1, 1]])
    for scores in (s, list(s)):
        close(ct.log_loss(y, scores, missing="drop"), sk.log_loss(y[:2], s.data[:2]))
        with pytest.raises(ct.CrosstallyError, match=r"missing .* 1 row"):
            ct.log_loss(y, scores)


@pytest.mark.parametrize("classes", [["a", "b", "c"], [2, 10, 30]])
def test_top_k_under_ties_ignores_the_order_of_named_columns(classes):
    y, s = [*classes, classes[0]], np.full((4, 3), 1 / 3)
    frame = pl.DataFrame(s, list(map(str, classes))).with_columns(y=pl.Series(y))
    for order in itertools.permutations(classes):
        for scores in (list(map(str, order)), {label: str(label) for label in order}):
            assert ct.top_k_accuracy_score(frame, "y", scores, k=1) == sk.top_k_accuracy_score(y, s, k=1)


def test_best_threshold():
    y, s = [0, 0, 1, 0, 1, 1], [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]

    def best(*metric, **options):
        return ct.best_threshold(y, s, *metric, **options, output="polars")["threshold"].item()

    assert (best(), best("fpr"), best("recall", require="precision>=0.9")) == (0.3, 0.6, 0.5)
    assert (best(costs={"fp": 1, "fn": 5}), best(costs={"fp": 5, "fn": 1}), best(costs={"tp": 1})) == (
        0.3,
        0.5,
        math.inf,
    )
    assert best(require=["precision>=0.9", "recall>0.9"]) is None


FRAME = pl.DataFrame(
    {"y": ["a", "b", "c"], "n": [1, 2, 1], "flag": [0, 1, 1], "a": 0.2, "b": [0.1, 1.5, math.nan], "c": 0.3, "id": 0.5}
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ct.roc_auc_score(FRAME, "flag", "b"), "'b' is missing .* 1 row"),
        (lambda: ct.roc_auc_score(FRAME, "flag", "b", missing="wrong"), "missing='drop'"),
        (lambda: ct.log_loss(FRAME, "flag", "b", missing="drop"), "from 0.1 to 1.5"),
        (lambda: ct.roc_auc_score(FRAME, "y", "a"), "one score, but there are 3 classes"),
        (lambda: ct.roc_auc_score(FRAME, "n", "a"), "Pass pos_label.*1, 2"),
        (lambda: ct.roc_auc_score(FRAME, "y", "a", pos_label="z"), "'z' is not among"),
        (
            lambda: ct.log_loss(FRAME, "y", ["a", "c", "id"]),
            "no column for the classes 'b' and no class for the columns 'id'",
        ),
        (lambda: ct.log_loss(FRAME, "flag", ["a", "c"]), "no column for the classes 0, 1"),
        (lambda: ct.log_loss([0, 1, 2], np.eye(3)[:, :2]), "2 columns, but there are 3 classes"),
        (lambda: ct.log_loss([0, 1], [[0.1, 0.9], [0.2]]), "one number for each class"),
        (lambda: ct.roc_auc_score([0, 1, 2], np.eye(3)), "multi_class="),
        (lambda: ct.roc_auc_score(FRAME, "flag", "y"), "'y' must hold numbers"),
        (lambda: ct.roc_auc_score([0, 1], [0.1, 0.2], sample_weight=[1, -1]), "not negative"),
        (lambda: ct.roc_auc_score([], []), "no rows"),
        (lambda: ct.top_k_accuracy_score([0, 1], [0.1, 0.9], k=500), "k counts classes, not rows"),
        (lambda: ct.top_k_accuracy_score([0, 1, 2], np.eye(3), pos_label=1), "takes no pos_label"),
        (lambda: ct.roc_auc_score(FRAME, "flag", ["a", "c"]), "In score_report, several models' scores"),
        (lambda: ct.roc_curve([0, 1], np.eye(2)), "one score column"),
        (lambda: ct.best_threshold([0, 1], [0.1, 0.2], require="precison>0.9"), "Did you mean 'precision'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        call()
