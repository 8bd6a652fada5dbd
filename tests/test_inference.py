"""Intervals and paired comparison. benchmarks/coverage.py simulates many more populations."""

import numpy as np
import polars as pl
import pytest
from helpers import close, messy, predictions, same_table
from hypothesis import given
from scipy import stats
from sklearn import metrics as sk

import crosstally as ct
from crosstally.formulas.counts import AVERAGES, METRICS

RATES = [name for name, metric in METRICS.items() if metric.has_interval]


def wilson(successes, trials, level=0.95):
    return tuple(stats.binomtest(int(successes), int(trials)).proportion_ci(level, "wilson")) if trials else (0, 1)


@given(predictions())
def test_proportions_have_wilsons_interval(case):
    _, y, p, _ = case
    report = ct.classification_report(y, p, ci=0.9, metrics=["precision", "f1", "accuracy", "tp", "fp", "fn"])
    for row in report.itertuples():
        close((row.precision_low, row.precision_high), wilson(row.tp, row.tp + row.fp, 0.9))
        close((row.accuracy_low, row.accuracy_high), wilson(report["tp"].sum(), len(y), 0.9))
        close((row.f1_low, row.f1_high), [2 * j / (1 + j) for j in wilson(row.tp, row.tp + row.fp + row.fn, 0.9)])


@given(predictions())
def test_intervals_hold_their_estimate_and_ignore_the_scale_of_weights(case):
    _, y, p, w = case
    options = {"metrics": [*RATES, "f2"], "averages": AVERAGES, "ci": 0.95, "output": "polars"}
    report = ct.classification_report(y, p, sample_weight=w, **options)
    for name in options["metrics"]:
        rows = report.filter(pl.col(name).is_not_nan())
        assert ((rows[f"{name}_low"] <= rows[name]) & (rows[name] <= rows[f"{name}_high"])).all()
        assert rows[f"{name}_high"].is_not_nan().all()
    scaled = ct.classification_report(y, p, sample_weight=np.multiply(w or [1] * len(y), 1024), **options)
    same_table(scaled.drop("support"), report.drop("support"))


def test_intervals_do_not_depend_on_engine_or_order(engine):
    options = {"ci": 0.95, "averages": "macro", "missing": "wrong", "by": "fold"}
    shuffled = ct.classification_report(messy().reverse(), "y", "yhat", engine=engine, **options)
    same_table(shuffled, ct.classification_report(messy(), "y", "yhat", **options))


@pytest.mark.parametrize(("classes", "rows", "recall"), [(2, 300, 0.8), (5, 30, 0.8), (200, 600, 0.8), (100, 500, 0.9)])
def test_intervals_cover_the_populations_score(classes, rows, recall):
    """Averages over many small classes are biased, and an interval must reach over that too."""
    random, samples = np.random.default_rng(0), 500
    y = random.integers(classes, size=samples * rows)
    p = (y + (random.random(len(y)) > recall) * random.integers(1, classes, len(y))) % classes
    options = {"metrics": ["f1", "mcc"], "labels": range(classes), "averages": "macro", "output": "polars"}
    report = ct.classification_report(y, p, by=np.arange(len(y)) // rows, ci=0.95, zero_division=np.nan, **options)
    summary = report.filter(scope="macro")
    for name, truth in {"f1": recall, "mcc": (recall - 1 / classes) / (1 - 1 / classes)}.items():
        assert ((summary[f"{name}_low"] <= truth) & (truth <= summary[f"{name}_high"])).mean() >= 0.93


REFERENCES = {
    "macro.f1": lambda y, p, w: sk.f1_score(y, p, average="macro", sample_weight=w),
    "weighted.precision": lambda y, p, w: sk.precision_score(y, p, average="weighted", sample_weight=w),
    "class[1].f2": lambda y, p, w: sk.fbeta_score(y, p, beta=2, average=None, sample_weight=w)[1],
    "mcc": lambda y, p, w: sk.matthews_corrcoef(y, p, sample_weight=w),
    "kappa_linear": lambda y, p, w: sk.cohen_kappa_score(y, p, weights="linear", sample_weight=w),
    "kappa_quadratic": lambda y, p, w: sk.cohen_kappa_score(y, p, weights="quadratic", sample_weight=w),
}


@pytest.mark.parametrize("target", REFERENCES)
def test_on_many_rows_the_width_is_the_delta_methods(target):
    """The reference differentiates scikit-learn's metric numerically, one cell at a time."""
    y, a, b = np.indices((3, 3, 3)).reshape(3, -1)
    n = np.random.default_rng(0).integers(1, 9, 27) * 10**7 * (1 + 3 * (y == a) + 2 * (y == b))

    def delta(weights):
        return REFERENCES[target](y, b, weights) - REFERENCES[target](y, a, weights)

    gradient = np.array([(delta(n + step) - delta(n - step)) / 2e4 for step in np.eye(27) * 1e4])
    row = ct.compare(y, a, b, counts=n, metrics=[target]).set_index("metric").loc[target]
    close(row["delta"], delta(n * 1.0))
    close((row["delta_high"] - row["delta_low"]) / (2 * stats.norm.ppf(0.975) * np.sqrt(n @ gradient**2)), 1, 1e-3)


@pytest.mark.parametrize(
    ("only_a", "only_b"), [(0, 0), (0, 1), (3, 3), (2, 9), (40, 21), (600, 9), (10**9, 10**9 + 90_000)]
)
def test_mcnemar(only_a, only_b):
    table = ct.compare([1, 1, 1], [1, 0, 1], [0, 1, 1], counts=[only_a, only_b, 5])
    expected = stats.binomtest(only_a, only_a + only_b).pvalue if only_a + only_b else 1
    np.testing.assert_allclose(table["p_value"], [expected, np.nan], rtol=1e-10)


def test_both_models_are_scored_on_the_same_rows_and_classes():
    frame = pl.DataFrame({"y": [0, 1, 1, None], "a": [0, 1, 1, 0], "b": [0, 2, None, 0]})
    table = ct.compare(frame, "y", "a", "b", missing="drop", metrics=["each.recall"])
    assert table.columns == ["metric", "a", "b", "delta", "delta_low", "delta_high", "p_value"]
    assert table["metric"].to_list() == [
        "accuracy",
        "macro.f1",
        "class[0].recall",
        "class[1].recall",
        "class[2].recall",
    ]
    close(table.select("a", "b", "delta").head(2).rows(), [[1, 1 / 3, -2 / 3], [1, 1 / 2, -1 / 2]])
    assert ct.compare(frame, "y", "a", "b", missing="drop", sample_weight=[1] * 4)["p_value"].is_null().all()


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (["1"], {}, "numbers .* text"),
        ([1], {"metrics": ["f1"]}, "Write macro.f1"),
        ([1], {"metrics": ["marco.f1"]}, "Did you mean 'macro'"),
        ([1], {"metrics": ["class[9].f1"]}, "names no class"),
        ([None], {}, "'y_b' is missing"),
    ],
)
def test_bad_comparisons(b, options, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        ct.compare([1], [1], b, **options)


def test_one_models_stray_answers_leave_the_others_averages_alone():
    y = ["yes", "no"] * 50
    a = ["no", "yes"] * 10 + y[20:]
    b = [f"stray {n}" for n in range(5)] + y[5:]
    table = ct.compare(y, a, b, metrics=["weighted.f1"], output="polars")
    close(table.filter(metric="macro.f1").select("a", "b").row(0), [0.8, ct.f1_score(y, b, "macro", labels="actual")])
    assert ct.compare(y, a, b, labels=["yes", "no", "stray 0"])["a"][1] == pytest.approx(1.6 / 3)
