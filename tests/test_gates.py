"""Gates and baselines, from Python. The command prints the same verdict."""

import pandas as pd
import polars as pl
import pytest
from helpers import close

import crosstally as ct


def rows(text):
    return pl.read_csv(("k,y,p\n" + text.replace(" ", "\n")).encode(), schema=dict.fromkeys("kyp", pl.String))


def failures(text, gate, baseline=None, baseline_by="k", **options):
    earlier = baseline and ct.tally(rows(baseline), "y", "p", by=baseline_by)
    verdict = ct.check(rows(text), "y", "p", require=gate, baseline=earlier, **options)
    found = [line.split(": ", 2)[2] for line in str(verdict).splitlines() if line.startswith("Gate failed")]
    assert (bool(verdict), verdict.table["passed"].not_().sum()) == (not found, len(found))
    return found


ROWS = "eu,a,a eu,b,b us,a,a us,a,b"


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ("accuracy>=0.5", []),
        (" macro.f1 >= .9", ["k = us has 0.333333, and the bound is >= 0.9"]),
        ("each.recall>0.5", ["k = us, class a has 0.5,", "k = us, class b has 0,"]),
        ("each.fnr<=0.5", []),
        ("class[b].fp<1", ["k = us, class b has 1,"]),
        ("class[b].fnr<0.1", ["k = us has no class 'b'"]),
        ("class[z].recall>=0", ["k = eu has no class 'z'", "k = us has no class 'z'"]),
        ("accuracy_low>0.2", ["k = us has 0.0945312"]),
        ("balanced_accuracy_adjusted>=0", ["k = us has nan"]),
    ],
)
def test_gates(gate, expected):
    assert all(part in line for part, line in zip(expected, failures(ROWS, gate, by="k"), strict=True))


@pytest.mark.parametrize("gate", ["class[c].fnr<0.1", "each.fnr<0.1", "macro.fnr<0.1", "class[c].fpr<0.1"])
def test_a_listed_class_that_is_absent_fails(gate):
    (failure,) = failures(ROWS, gate, labels=["c"])
    assert failure.startswith("the input has no")
    assert failures(ROWS, "class[c].recall>0.9", labels=["c"], zero_division=1) == ["the input has no class 'c'."]


def test_a_gate_fails_on_no_rows():
    assert failures(ROWS + " asia,,a", "accuracy>=0", by="k", missing="drop") == ["k = asia has no rows."]
    for by in (None, "k"):
        assert failures("", "accuracy>=0", by=by) == ["the input has no rows."]
    assert failures(ROWS, "macro.fnr<0.1", sample_weight=[0, 0, 0, 0]) == ["the input has no rows."]


def test_slices_that_change_appear_or_vanish():
    assert failures("eu,a,b us,a,a new,a,a", "delta.accuracy>=0", "eu,a,a us,a,a us,b,a uk,a,a", by="k") == [
        "k = eu has -1, and the bound is >= 0.",
        "k = new is not in the baseline.",
        "k = uk has no rows.",
    ]


@pytest.mark.parametrize("now", ["eu,a,a", "eu,a,a eu,a,b"])
@pytest.mark.parametrize("gate", ["delta.each.recall>=-1", "delta.class[b].recall>=-1", "delta.each.fnr<=1"])
@pytest.mark.parametrize(("by", "baseline_by"), [(None, None), ("k", "k"), (None, "k"), ("k", None)])
def test_a_class_that_has_vanished_fails(now, gate, by, baseline_by):
    found = failures(now, gate, "eu,a,a eu,b,a", baseline_by, by=by)
    assert {line.partition(" has ")[2] for line in found} == {"no class 'b'."}


def test_a_baseline_that_lacks_a_key_is_compared_whole():
    assert failures(ROWS, "delta.accuracy>=0", ROWS, None, by="k") == ["k = us has -0.25, and the bound is >= 0."]


def test_the_table_of_verdicts():
    verdict = ct.check([1, 0, 0], [1, 1, 0], by=["x", "x", "y"], require=["accuracy>0.5", "class[1].recall>0"])
    assert isinstance(verdict.table, pd.DataFrame)
    assert pl.from_pandas(verdict.table).rows() == [
        ("accuracy>0.5", "x", None, 0.5, 0.5, False),
        ("accuracy>0.5", "y", None, 1.0, 0.5, True),
        ("class[1].recall>0", "x", "1", 1.0, 0.0, True),
        ("class[1].recall>0", "y", "1", None, 0.0, False),
    ]
    assert list(verdict.table) == ["gate", "group", "label", "value", "bound", "passed"]


@pytest.mark.parametrize("lazy", [False, True])
def test_a_report_beside_its_baseline(lazy, tmp_path):
    ct.tally(rows("eu,a,b eu,b,b"), "y", "p", by="k").save(path := tmp_path / "last.parquet")
    frame = rows(ROWS).lazy() if lazy else rows(ROWS)
    report = ct.classification_report(frame, "y", "p", by="k", metrics="recall", ci=0.9, baseline=path).lazy().collect()
    assert report.columns == ["k", "label", "recall", "recall_low", "recall_high", "recall_delta", "support"]
    assert report["recall_delta"].to_list() == [1, 0, None, None]
    close(ct.classification_report([0, 1], [0, 0], baseline=ct.tally([0, 1], [0, 1]))["accuracy_delta"], [-0.5] * 2)
    assert "0.75 (+0.25)" in ct.format_report(frame, "y", "p", baseline=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": []}, "names no gate"),
        ({"require": "error<5"}, "never fail"),
        ({"require": "delta.accuracy>=0"}, "Pass baseline"),
        ({"require": "delta.accuracy>=0", "baseline": rows(ROWS)}, "not a tally"),
        ({"require": "accuracy>=0", "baseline": ct.tally([1], [1], sample_weight=[2])}, "weighted"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        ct.check([1], [1], **options)


def test_a_baselines_keys_are_read_together_with_this_runs(tmp_path):
    def counted(name, rows):
        (path := tmp_path / f"{name}.csv").write_text("k,y,p\n" + rows)
        return ct.tally(path, "y", "p", by="k")

    gate = {"require": "delta.accuracy>=0"}
    assert "not in the baseline" in str(
        ct.check(counted("a", "1.10,1,1\n"), baseline=counted("b", "1.1,1,1\n"), **gate)
    )
    verdict = ct.check(counted("c", "2.0,1,1\n2.1rc,0,0\n"), baseline=counted("d", "2.0,1,1\n"), **gate)
    assert verdict.table["passed"].to_list() == [True, False]


def test_a_baseline_that_answers_another_question_is_refused():
    rows = {"y": [0, 1, 0, 1], "p": [0, 1, 1, 0], "s": [0.9, 0.2, 0.8, 0.1], "k": list("aabb")}
    for baseline, options, message in [
        (ct.tally(rows, "y", ["p", "y"]), {}, "several models"),
        (ct.tally(rows, "p", "y"), {}, "swapped"),
        (ct.tally(rows, "y", "s", threshold=0.5, pos_label=0), {"threshold": 0.5}, "positive classes"),
        (ct.tally(rows, "y", "p"), {"by": "k"}, "has no key 'k'"),
    ]:
        with pytest.raises(ct.CrosstallyError, match=message):
            ct.check(rows, "y", "p", require="delta.micro.fn<=0", baseline=baseline, **options)
    report = ct.classification_report(rows, "y", "p", by="k", metrics=["fn"], baseline=ct.tally(rows, "y", "p"))
    assert report["fn_delta"].isna().all()


@pytest.mark.parametrize(("count", "gate"), [(ct.tally, "accuracy"), (ct.score_tally, "roc_auc")])
@pytest.mark.parametrize("where", ["k = 'eu'", "k = 'eu' AND day >= '2026-03-08' AND y < 2", pl.col("k") == "eu"])
def test_a_filter_chooses_the_baselines_slices_but_not_its_times(count, gate, where):
    """Against all of the baseline, the fall in eu would pass for a gain."""
    last = pl.DataFrame({"k": ["eu"] * 4 + ["us"] * 8, "day": "2026-03-01", "y": [0, 1] * 6})
    last = last.with_columns(p=pl.when(k="eu").then("y").otherwise(1 - pl.col("y")))
    now = last.with_columns(day=pl.lit("2026-03-08"), p=pl.Series([1, 1, 0, 1] * 3))
    keywords = {"require": f"delta.{gate}>=0", "baseline": count(last, "y", "p", by=["k", "day"])}
    assert ct.check(now, "y", "p", where=where, **keywords).table["value"].to_list() == [-0.25]
    counted = count(now, "y", "p", by="k").rollup("k")
    assert ct.check(counted, by=[], where="k = 'eu'", **keywords).table["value"].to_list() == [-0.25]
    with pytest.raises(ct.CrosstallyError, match="leaves none of the baseline's rows"):
        ct.check(now.with_columns(k=pl.lit("uk")), "y", "p", where="k = 'uk'", **keywords)


def test_a_report_says_which_keys_the_baseline_lacks(run, tmp_path):
    rows(ROWS).write_csv(tmp_path / "rows.csv")
    run("tally", "rows.csv", "y", "p", "-o", "last.parquet")
    assert "not split by 'k'" in run("report", "rows.csv", "y", "p", "--by", "k", "--baseline", "last.parquet").stdout
