"""Why a figure moved between two tallies, and whether by more than noise."""

import json

import numpy as np
import polars as pl
import pytest
from helpers import close, messy
from scipy import stats

import crosstally as ct


def counted(**slices):
    """Each slice is (rows right, rows)."""
    rows = [(name, 1, p, n) for name, (right, total) in slices.items() for p, n in ((1, right), (0, total - right))]
    return ct.tally(pl.DataFrame(rows, ["g", "y", "p", "n"], orient="row"), "y", "p", by="g", counts="n")


SIMPSON = counted(easy=(810, 900), hard=(50, 100)), counted(easy=(276, 300), hard=(385, 700))


def test_simpsons_paradox():
    table = ct.explain_change(*SIMPSON, output="polars").sort("g")
    assert table["g", "rows_before", "rows_after"].rows() == [("easy", 900, 300), ("hard", 100, 700)]
    assert (table["after"] > table["before"]).all()
    close(table["rate"], [0.6 * 0.02, 0.4 * 0.05])
    assert (table["mix"] < 0).all()
    close(table["contribution"].sum(), 0.661 - 0.86)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    "metric", ["accuracy", "error", "class[bee].precision", "class[dog].f2", "macro.f1", "weighted.precision"]
)
@pytest.mark.parametrize("zero_division", [0.0, np.nan])
def test_contributions_sum_to_the_change(metric, weight, zero_division):
    """A slice and a class vanish, and others appear."""
    frames = (
        messy(seed=1).filter(pl.col("fold") != 1),
        messy(seed=2).filter(pl.col("fold") != 2, pl.col("yhat") != "eel"),
    )
    tallies = [ct.tally(frame, "y", "yhat", by=["region", "fold"], sample_weight=weight) for frame in frames]
    options = {"missing": "wrong", "zero_division": zero_division}
    before, after = (ct.check(t.rollup(), require=f"{metric}>0", **options).table["value"][0] for t in tallies)
    table = ct.explain_change(*tallies, metric=metric, **options)
    assert table.columns[0] == ("label" if metric.startswith(("macro", "weighted")) else "region")
    close(table["contribution"].sum(), after - before)
    close(table["mix"] + table["rate"], table["contribution"])
    assert table["contribution"].abs().is_monotonic_decreasing


def test_where_sees_the_keys():
    table = ct.explain_change(*SIMPSON, where="g = 'hard'")
    close(table[["mix", "rate"]], [[0, 0.05]])


def test_a_new_weak_slice_takes_blame():
    table = ct.explain_change(counted(a=(90, 100)), counted(a=(90, 100), b=(10, 100)), output="polars")
    assert table.row(0)[:3] == ("b", 0, 100)
    assert table["rate"].to_list() == [0, 0]


def test_compare_gives_newcombes_interval():
    """Example (a) of Newcombe (1998), "Interval estimation for the difference between independent proportions"."""
    row = ct.compare(counted(a=(48, 80)), counted(a=(56, 70), b=(1, 2)), output="polars").filter(metric="accuracy")
    close(row["delta", "delta_low", "delta_high"].row(0), [0.2, 0.0524, 0.3339], 1e-4)
    close(row["p_value"][0], stats.chi2_contingency([[48, 32], [56, 14]], correction=False).pvalue)
    assert row.row(1) == ("b", "accuracy", None, 0.5, None, None, None, None)


def test_compare_covers_the_true_difference():
    random, runs = np.random.default_rng(0), 400

    def sample():
        y, other = random.integers(3, size=(2, runs * 150))
        return ct.tally(y, np.where(random.random(len(y)) < 0.7, y, other), by=np.arange(len(y)) % runs)

    table = ct.compare(sample(), sample(), metrics=["mcc", "each.recall", "weighted.f1"], output="polars")
    covered = table.group_by("metric").agg(((pl.col("delta_low") < 0) & (pl.col("delta_high") > 0)).mean())
    assert covered.height == 7
    assert covered["delta_low"].is_between(0.92, 0.99).all()


def test_the_command(run, tmp_path):
    for tally, name in zip(SIMPSON, "ab", strict=True):
        tally.save(tmp_path / name)
    assert "accuracy changed by -0.1990: -0.2310 from changed shares" in run("explain", "a", "b").stdout
    rows = json.loads(run("explain", "a", "b", "--metric", "macro.recall", "--format", "json").stdout)
    assert [row["label"] for row in rows] == [1, 0]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"metric": "mcc"}, "does not split"),
        ({"metric": "macro.f1", "by": "g"}, "splits by class"),
        ({"metric": "class[0].recall"}, "0/0 before"),
        ({"metric": "class[7].recall"}, "names no class"),
        ({"by": "h"}, "Unknown key"),
    ],
)
def test_refusals(options, said):
    with pytest.raises(ct.CrosstallyError, match=said):
        ct.explain_change(*SIMPSON, **options)


def test_several_models_are_never_explained_as_one():
    rows = {"y": [0, 1, 1, 0], "good": [0, 1, 1, 0], "bad": [1, 0, 1, 1], "k": list("aabb")}
    counted = ct.tally(rows, "y", ["good", "bad"], by="k")
    with pytest.raises(ct.CrosstallyError, match="one model"):
        ct.explain_change(counted, counted)
    assert ct.explain_change(counted, counted, where="model = 'bad'")["before"].sort_values().tolist() == [0, 0.5]
