"""Gaps between groups, against fairlearn, and the gate on them."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from fairlearn import metrics as fair
from helpers import close
from sklearn import metrics as sk

import crosstally as ct

THEIRS = {
    "accuracy": sk.accuracy_score,
    "mcc": sk.matthews_corrcoef,
    "macro.f1": partial(sk.f1_score, average="macro"),
    "class[1].recall": fair.true_positive_rate,
    "class[1].fpr": fair.false_positive_rate,
    "class[1].selection_rate": fair.selection_rate,
}
# Group c has no positives and is never selected.
SMALL = pl.DataFrame({"y": [1, 1, 0, 1, 1, 0, 0], "p": [1, 1, 0, 1, 0, 0, 0], "g": list("aaabbcc")})


@pytest.mark.parametrize("by", [["g"], ["g", "h"]])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_fairlearn(by, weighted):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {name: random.integers(size, size=500) for name, size in zip("ypgh", (2, 2, 3, 2), strict=True)}
    )
    weight = random.random(500) if weighted else None
    ours = ct.disparity(frame, "y", "p", by=by, metrics=THEIRS, sample_weight=weight)
    theirs = fair.MetricFrame(
        metrics=THEIRS,
        y_true=frame["y"].to_numpy(),
        y_pred=frame["p"].to_numpy(),
        sensitive_features=frame[by].to_pandas(),
        sample_params={name: {"sample_weight": weight} for name in THEIRS},
    )
    assert ours["metric"].to_list() == list(THEIRS)
    close(ours[:, 1:5].to_numpy().T, [theirs.group_min(), theirs.group_max(), theirs.difference(), theirs.ratio()])
    named = (lambda key: key) if len(by) == 1 else (lambda key: f"g = {key[0]}, h = {key[1]}")
    assert ours["lowest_group"].to_list() == list(map(named, theirs.by_group.idxmin()))
    assert ours["highest_group"].to_list() == list(map(named, theirs.by_group.idxmax()))


def test_only_a_figure_of_zero_over_zero_takes_no_part():
    metrics = ["class[1].recall", "class[1].selection_rate"]
    for gaps in (
        ct.disparity(SMALL.lazy(), "y", "p", by="g", metrics=metrics).collect(),
        ct.disparity(ct.tally(SMALL, "y", "p", by="g"), metrics=metrics, output="polars"),
    ):
        assert gaps.select("lowest", "lowest_group").rows() == [(0.5, "b"), (0.0, "c")]


def test_each_model_has_its_own_gaps():
    gaps = ct.disparity(SMALL, "y", ["p", "y"], by="g", metrics="each.recall")
    assert gaps["model", "metric", "difference"].rows() == [
        ("p", "class[0].recall", 0),
        ("p", "class[1].recall", 0.5),
        ("y", "class[0].recall", 0),
        ("y", "class[1].recall", 0),
    ]
    verdict = ct.check(SMALL, "y", ["p", "y"], by="g", require="spread.accuracy<0.1")
    assert verdict.table["model", "passed"].rows() == [("p", False), ("y", True)]


def test_the_gate():
    check = partial(ct.check, SMALL, "y", "p", by="g")
    assert check(require="spread.class[1].recall<=0.5")
    failed = check(require=["spread.class[1].recall<=0.05", "accuracy>0"])
    assert "class 1 has a spread of 0.5 (from g = b to g = a), and the bound is <= 0.05" in str(failed)
    assert failed.table.row(0) == ("spread.class[1].recall<=0.05", None, "1", 0.5, 0.05, False)
    assert "fewer than two groups" in str(check(require="spread.class[7].recall<=0.5"))
    for rows in (0, 3):
        assert not ct.check(SMALL[:rows], "y", "p", by="g", require="spread.accuracy<=0.5")


def test_the_gate_in_the_command(run, tmp_path):
    SMALL.write_csv(tmp_path / "t.csv")
    gate = ["t.csv", "y", "p", "--by", "g", "--require"]
    assert "from g = b" in run("report", *gate, "spread.accuracy<=0.1", status=1).stderr
    run("scores", *gate, "spread.brier<=0.1", status=2)


@pytest.mark.parametrize(
    ("function", "options", "said"),
    [
        (ct.disparity, {}, "by="),
        (ct.disparity, {"by": "g", "metrics": "class[7].recall"}, "names no class"),
        (ct.disparity, {"by": "g", "metrics": "accuracy_low"}, "not intervals"),
        (ct.check, {"require": "spread.accuracy<0.1"}, "compares groups"),
        (ct.check, {"by": "g", "require": "spread.accuracy_low<0.1"}, "not intervals"),
        (ct.check, {"by": "g", "require": "spread.accuracy<5"}, "never fail"),
    ],
)
def test_refusals(function, options, said):
    with pytest.raises(ct.CrosstallyError, match=said):
        function(SMALL, "y", "p", **options)
