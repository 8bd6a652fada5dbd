"""Laws that every metric in the registry obeys, and that every engine must agree on."""

import datetime
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from helpers import close, messy, predictions, same_table
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import crosstally as ct
from crosstally.formulas.counts import AVERAGES, METRICS


def everything(*source, **options):
    return ct.classification_report(*source, metrics=METRICS, averages=AVERAGES, output="polars", **options)


@given(predictions(), st.randoms())
def test_row_order_does_not_matter(case, random):
    _, y, p, w = case
    order = random.sample(range(len(y)), len(y))
    y2, p2, w2 = (values and [values[row] for row in order] for values in (y, p, w))
    same_table(everything(y2, p2, sample_weight=w2), everything(y, p, sample_weight=w))


@given(predictions())
def test_renaming_classes_in_order_changes_no_score(case):
    pool, y, p, w = case
    names = {label: f"class {place}" for place, label in enumerate(sorted(pool))}
    renamed = everything([names[v] for v in y], [names[v] for v in p], sample_weight=w)
    same_table(renamed.drop("label"), everything(y, p, sample_weight=w).drop("label"))


@given(predictions(), st.data())
def test_whole_weights_and_counts_equal_repeated_rows(case, data):
    _, y, p, _ = case
    times = data.draw(st.lists(st.integers(1, 4), min_size=len(y), max_size=len(y)))
    repeated = everything(np.repeat(y, times), np.repeat(p, times))
    same_table(everything(y, p, sample_weight=times), repeated)
    same_table(everything(y, p, counts=times), repeated)


@given(predictions(), st.data())
def test_merged_equals_whole(case, data):
    _, y, p, w = case
    cut = data.draw(st.integers(0, len(y)))
    parts = [ct.tally(y[rows], p[rows], sample_weight=w and w[rows]) for rows in (slice(cut), slice(cut, None))]
    same_table(everything(sum(parts)), everything(y, p, sample_weight=w))


@given(predictions(), st.sampled_from([0.0, 1.0, math.nan]), st.data())
def test_grouped_equals_filtered(case, zero_division, data):
    pool, y, p, w = case
    keys = data.draw(st.lists(st.sampled_from(["a", "b", None]), min_size=len(y), max_size=len(y)))
    frame = pl.DataFrame(
        {"y": y, "p": p, "w": [v + 0.1 for v in w] if w else 1.0, "k": pl.Series(keys, dtype=pl.String)}
    )
    options = {"sample_weight": w and "w", "zero_division": zero_division, "ci": 0.9}
    options["labels"] = data.draw(st.sampled_from([None, "actual", pool[::-1]]))
    grouped = everything(frame, "y", "p", by="k", **options)
    assert grouped["k"].unique(maintain_order=True).to_list() == [k for k in ("a", "b", None) if k in keys]
    for (key,), rows in frame.partition_by("k", as_dict=True).items():
        ours, alone = (grouped.filter(pl.col("k").eq_missing(key)).drop("k"), everything(rows, "y", "p", **options))
        assert_frame_equal(ours, alone, rel_tol=1e-6, abs_tol=1e-6)
        same_table(*(table.select("scope", "label", *METRICS) for table in (ours, alone)))


@settings(max_examples=25)
@given(predictions())
def test_engines_agree(monkeypatch, case):
    monkeypatch.setattr("crosstally.engines.counting.FEW_ROWS", 0)  # or the tuned path would not run
    _, y, p, w = case
    for engine in ("polars", "duckdb"):
        assert_frame_equal(
            everything(y, p, sample_weight=w, engine=engine), everything(y, p, sample_weight=w), abs_tol=1e-12
        )


@given(predictions())
def test_scores_stay_in_their_declared_range(case):
    _, y, p, w = case
    report = everything(y, p, sample_weight=w).fill_nan(None)
    for name, metric in METRICS.items():
        assert (report[name] >= metric.lowest - 1e-12).all()
        assert metric.counts_rows or (report[name] <= metric.highest + 1e-12).all()


ROWS = 600_001  # more than one chunk of the tuned path, and an odd number


def _drawn(values, dtype=None, seed=0):
    return pl.Series(values, dtype=dtype).sample(ROWS, with_replacement=True, seed=seed)


COLUMNS = {
    "small": lambda seed: _drawn(range(10), seed=seed),
    "one class": lambda seed: _drawn([3], seed=seed),
    "full uint8": lambda seed: _drawn([*range(256)], pl.UInt8, seed),
    "full int8 and nulls": lambda seed: _drawn([*range(-128, 128), None], pl.Int8, seed),
    "sixteen": lambda seed: _drawn(range(16), pl.UInt8, seed),
    "negative": lambda seed: _drawn([-5, -1, 3], pl.Int32, seed),
    "offset": lambda seed: _drawn([10**12, 10**12 + 3], seed=seed),
    "top of uint64": lambda seed: _drawn([2**64 - 1, 2**64 - 3], pl.UInt64, seed),
    "both ends of int64": lambda seed: _drawn([-(2**63), 2**63 - 1], seed=seed),
    "many": lambda seed: _drawn(range(1000), seed=seed),
    "very many": lambda seed: _drawn(range(50_000), seed=seed),
    "sparse ids": lambda seed: _drawn([7 + n * 10**15 for n in range(20)], seed=seed),
    "one outlier": lambda seed: _drawn(range(4), seed=seed).scatter(300_001 + seed, 999),
    "one below": lambda seed: _drawn(range(4), seed=seed).scatter(300_001 + seed, -1),
    "wraps in int8": lambda seed: _drawn([126, 127], pl.Int8, seed).scatter(300_001 + seed, -128),
    "one sparse outlier": lambda seed: _drawn([7, 10**15, 10**17], seed=seed).scatter(300_001 + seed, 8),
    "an outlier where nulls go": lambda seed: _drawn([0, 1, None], seed=seed).scatter(300_001 + seed, 2),
    "wraps within the guess": lambda seed: _drawn([-120, 127], pl.Int8, seed).scatter(300_001 + seed, -128),
    "sparse ids with a long tail": lambda seed: _drawn([n**3 for n in range(3000)] + [-(10**9)] * 90_000, seed=seed),
    "sparse int32": lambda seed: _drawn([-(10**9), 5, 10**9], pl.Int32, seed),
    "sparse dates": lambda seed: _drawn([datetime.date(year, 1, 1) for year in (1900, 2026)], seed=seed),
    "float32 and nulls": lambda seed: _drawn([2.0**24, 2.0**24 - 1, None], pl.Float32, seed),
    "sorted": lambda seed: _drawn(range(300), seed=seed).sort(),
    "booleans": lambda seed: _drawn([True, False], seed=seed),
    "booleans and nulls": lambda seed: _drawn([True, False, None], seed=seed),
    "whole floats": lambda seed: _drawn([0.0, -0.0, 1.0, 2.0, None], seed=seed),
    "floats and NaN": lambda seed: _drawn([0.0, 1.0, math.nan], seed=seed),
    "enum": lambda seed: _drawn(["z", "a", None], pl.Enum(["z", "unused", "a"]), seed),
    "categorical": lambda seed: _drawn(["z", "a", None], pl.Categorical, seed),
    "text": lambda seed: _drawn(["z", "a", "", "a long label, not inlined", None], seed=seed),
    "short text": lambda seed: _drawn(["z", "a", "ab", "", "é"], seed=seed),
    "dates": lambda seed: _drawn([datetime.date(2026, 1, day) for day in (1, 9)], seed=seed),
    "many chunks": lambda seed: pl.concat(_drawn(range(10), seed=seed).to_frame("x").iter_slices(997))["x"],
}


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize(
    "options", [{}, {"by": "k"}, {"sample_weight": "w"}, {"counts": "k", "sample_weight": "w"}], ids=str
)
def test_tuned_path_equals_a_plain_group_by(column, options):
    extra = {"k": _drawn([1, 2, 5], seed=3), "w": _drawn([0.5, 2.0], seed=4)}
    frame = pl.DataFrame({"actual": COLUMNS[column](1), "predicted": COLUMNS[column](2), **extra})
    keys = ["k"] * ("by" in options) + ["actual", "predicted"]
    times = pl.col("k") if "counts" in options else pl.lit(1) + 0 * pl.col("k")
    sums = {"rows": times.sum(), "weight": (times * pl.col("w")).sum(), "weight_sq": (times * pl.col("w") ** 2).sum()}
    ours = ct.tally(frame, "actual", "predicted", **options).to_polars()
    expected = frame.fill_nan(None).group_by(keys).agg(**sums).sort(keys, nulls_last=True)
    assert_frame_equal(ours, expected.select(ours.columns))


@pytest.mark.parametrize("wrong", [0, 0.2])
@pytest.mark.parametrize("by", [[], ["k"]])
@pytest.mark.parametrize(
    "classes", [range(1000), [*range(-400, 400), None], range(5000, 75_000)], ids=lambda classes: str(len(classes))
)
def test_many_classes_that_are_mostly_right(classes, by, wrong):
    actual, is_wrong = _drawn(classes, seed=1), pl.Series(np.random.default_rng(0).random(ROWS) < wrong)
    predicted = _drawn(classes, seed=2).zip_with(is_wrong, actual)
    frame = pl.DataFrame({"k": _drawn([1, 2, 5], seed=3), "actual": actual, "predicted": predicted})
    keys = [*by, "actual", "predicted"]
    expected = frame.group_by(keys).agg(rows=pl.len().cast(pl.Int64)).sort(keys, nulls_last=True)
    assert_frame_equal(ct.tally(frame, "actual", "predicted", by=by).to_polars(), expected)


@pytest.mark.parametrize("labels", [["cat", "dog", None, math.nan], [1, True, 1.0, 300, None]], ids=str)
def test_objects_counted_by_address_equal_their_values(labels):
    y, p = (np.array(labels, object)[np.random.default_rng(n).integers(len(labels), size=50_000)] for n in (1, 2))
    p[2] = "".join(["c", "at"]) if "cat" in labels else int("300")  # an equal value at another address
    assert ct.tally(y, p) == ct.tally(list(y), list(p))
    y[40_002] = 5 if "cat" in labels else "cat"
    with pytest.raises(ct.CrosstallyError, match="mixes"):
        ct.tally(y, p)


def test_calls_from_several_threads_at_once():
    frames = [pl.concat([messy(seed=seed)] * 2000, rechunk=True) for seed in range(3)]

    def scores(frame):
        return [
            ct.f1_score(frame, "flag", "fold", "macro"),
            ct.f1_score(frame.lazy(), "y", "yhat", "macro", missing="wrong"),
            ct.accuracy_score(frame, "y", "yhat", missing="drop", engine="duckdb"),
            ct.roc_auc_score(frame, "flag", "score"),
        ]

    with ThreadPoolExecutor(6) as pool:
        close(list(pool.map(scores, frames * 2)), [scores(frame) for frame in frames] * 2)


def test_counts_past_32_bits_are_exact(engine):
    cells = pl.DataFrame({"y": [0, 0, 1, 1], "p": [0, 1, 0, 1], "n": [9 * 10**9 + 1, 10**9, 2 * 10**9, 8 * 10**9]})
    counted = ct.tally(cells, "y", "p", counts="n", engine=engine)
    tn, fp, fn, tp = cells["n"]
    assert ct.accuracy_score(counted, normalised=False) == tn + tp
    close(ct.matthews_corrcoef(counted), (tp * tn - fp * fn) / math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))
