import datetime
import itertools
import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from helpers import close, messy, same_table

import crosstally as ct
from crosstally.labels.positive import threshold_notes
from crosstally.util.atomic import locked

# Saved by version 0.2.0, which wrote no ids.
RELEASED = Path(__file__).parent / "data"
VERSION_1 = RELEASED / "version1.tally.parquet"


def report(*source, **options):
    return ct.classification_report(*source, missing="wrong", output="polars", **options)


def test_options_are_chosen_when_a_tally_is_scored():
    counted = ct.tally(messy(), "y", "yhat", by=["region", "fold"])
    same_table(report(counted), report(messy(), "y", "yhat", by=["region", "fold"]))
    same_table(report(counted.rollup("fold"), labels=["bee"]), report(messy(), "y", "yhat", by="fold", labels=["bee"]))
    same_table(report(counted, by="fold"), report(counted.rollup("fold")))
    same_table(report(counted.rollup()), report(messy(), "y", "yhat"))
    with pytest.raises(ct.CrosstallyError, match="'y' is missing"):
        ct.accuracy_score(counted)
    with pytest.raises(ct.CrosstallyError, match="fixed when it was counted"):
        ct.accuracy_score(counted, sample_weight="w")


def test_tallies_add_by_label_and_by_key_name():
    first, second = messy(seed=1), messy(seed=2).cast({"y": pl.Categorical, "fold": pl.Int8})
    total = ct.tally(first, "y", "yhat", by=["region", "fold"]) + ct.tally(second, "y", "yhat", by=["fold", "region"])
    assert total == ct.tally(pl.concat([first, messy(seed=2)]), "y", "yhat", by=["region", "fold"])
    assert total != ct.tally(first, "y", "yhat", by=["region", "fold"])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (ct.tally([1], [1], by=["a"]), "sliced by nothing and another by 'group'"),
        (ct.tally([1], [1], sample_weight=[2]), "One tally is weighted"),
        (ct.tally(["1"], ["1"]), "numbers .* text"),
    ],
)
def test_unlike_tallies_do_not_add(other, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        ct.tally([1], [1]) + other


def test_relabel():
    assert ct.tally(["A", "a"], ["a", None]).relabel(str.lower) == ct.tally(["a", "a"], ["a", None])
    assert ct.tally([0, 1], [1, 0]).relabel({0: 1, 1: 0}, only="predicted") == ct.tally([0, 1], [0, 1])
    clusters = ct.tally([0, 1], [1, 0]).relabel({0: "x", 1: "y"}, only="actual")
    assert ct.accuracy_score(clusters.relabel({1: "x", 0: "y"}, only="predicted")) == 1
    with pytest.raises(ct.CrosstallyError, match="Map every class"):
        ct.tally([0, 1], [0, 1]).relabel({0: "zero"})


def test_relabelling_one_side_at_a_time_keeps_the_declared_order():
    y = pl.Series(["hi", "lo", "mid"], dtype=pl.Enum(["lo", "mid", "hi"]))
    for sides in (("actual", "predicted"), ("predicted", "actual")):
        counted = ct.tally(y, y).relabel(str.upper, only=sides[0]).relabel(str.upper, only=sides[1])
        assert list(ct.classification_report(counted).index) == ["LO", "MID", "HI"]


def test_clusters_can_be_counted_against_names_and_relabelled():
    counted = ct.tally(["setosa", "virginica"], [1, 0])
    with pytest.raises(ct.CrosstallyError, match=r"text .* numbers"):
        ct.accuracy_score(counted)
    assert ct.accuracy_score(counted.relabel({1: "setosa", 0: "virginica"}, only="predicted")) == 1


@pytest.mark.parametrize(
    "labels",
    [
        [True, False],
        [2**63, 1],
        ["", "NA"],
        [datetime.date(2026, 1, 1), None],
        pl.Series(["z", "a"], dtype=pl.Enum(["z", "a"])),
        pd.Categorical([1, 2], [2, 1], ordered=True),
        [],
    ],
)
def test_saved_and_loaded(labels, tmp_path):
    counted = ct.tally(labels, labels, by={"k": labels}, sample_weight=[0.5] * len(labels))
    counted.save(path := tmp_path / "t.tally.parquet")
    for again in (ct.Tally.load(path), path, str(path), pickle.loads(pickle.dumps(counted))):
        same_table(report(again), report(counted))
    assert pq.read_table(path).column_names == ["k", "actual", "predicted", "rows", "weight", "weight_sq"]


def test_version_1_opens():
    assert json.loads(pq.read_metadata(VERSION_1).metadata[b"crosstally"])["version"] == 1
    assert ct.Tally.load(VERSION_1).to_polars().rows() == [
        ("eu", "low", "low", 2, 3.0, 5.0),
        ("eu", "high", None, 1, 0.5, 0.25),
        (None, "high", "low", 1, 4.0, 16.0),
    ]
    scored = report(ct.Tally.load(VERSION_1).rollup())
    assert scored["label"].to_list() == ["low", "high"]
    close(scored["precision"], [3 / 7, 0])


def test_files_that_are_not_this_versions_tallies(tmp_path):
    table = pq.read_table(VERSION_1)
    pq.write_table(table.replace_schema_metadata({"crosstally": '{"version": 3}'}), newer := tmp_path / "new.parquet")
    pq.write_table(table.replace_schema_metadata(), plain := tmp_path / "plain.parquet")
    (cut := tmp_path / "cut.parquet").write_bytes(VERSION_1.read_bytes()[:-20])
    for path, message in {newer: "new.parquet.*version 3.*Upgrade", plain: "not a saved tally", cut: "damaged"}.items():
        with pytest.raises(ct.CrosstallyError, match=message):
            ct.Tally.load(path)
    with pytest.raises(ct.CrosstallyError, match="is a saved tally, not rows"):
        ct.accuracy_score(VERSION_1, "actual", "predicted")


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    (target := tmp_path / "real.parquet").touch(0o600)
    (link := tmp_path / "link.parquet").symlink_to(target)
    ct.tally([1], [1]).save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777, ct.Tally.load(target).rows) == (True, 0o600, 1)
    assert sorted(os.listdir(tmp_path)) == ["link.parquet", "real.parquet"]  # noqa: PTH208


def test_notebook_display():
    shown = ct.tally(["<b>", "a", None], ["<b>", "<b>", "a"], by=[1, 2, 2])._repr_html_()
    assert "Tally of 3 rows" in shown
    assert "0.500" in shown
    assert "&lt;b&gt;" in shown
    assert "<b>" not in shown
    assert "Tally of 0 rows" in ct.tally([], [])._repr_html_()


@pytest.mark.parametrize("negative", [-1, 0, 2])
def test_a_thresholded_day_with_no_negative_rows(negative, tmp_path):
    days = [([1, 1], [0.9, 0.1]), ([1], [0.2]), ([1, negative], [0.3, 0.4])]
    options = {"threshold": 0.5, "pos_label": 1}
    (ct.tally(*days[0], **options) + ct.tally(*days[1], **options)).save(path := tmp_path / "early.tally.parquet")
    whole = ct.tally(*(list(itertools.chain(*column)) for column in zip(*days, strict=True)), **options)
    assert ct.Tally.load(path).relabel(int) + ct.tally(*days[2], **options) == whole


def day(id=None, rows=1):
    return ct.tally([1] * rows, [1] * rows, id=id)


def reloaded(counted, path):
    counted.save(path)
    return ct.Tally.load(path)


def test_an_id_is_made_at_the_first_save(tmp_path):
    first, second = day(), day()
    assert (first.ids, ct.Tally.merge([first, first]).rows) == ((), 2)
    for name, counted in {"a": first, "again": first, "b": second}.items():
        assert reloaded(counted, tmp_path / f"{name}.parquet").ids == counted.ids != ()
    assert first.ids != second.ids
    assert ct.accuracy_score(f"{tmp_path}/*.parquet", normalised=False) == 2


def test_what_is_made_from_a_tally_holds_its_id(tmp_path):
    first, second = ct.tally([1], [1], by=["eu"]), ct.tally([1, 0], [1, 1], by=["eu", "us"])
    total = reloaded((first + second).rollup().relabel({0: 2}), tmp_path / "total.parquet")
    assert total.ids == first.ids + second.ids
    assert ct.Tally.merge([reloaded(first, tmp_path / "first.parquet").rollup(), total]) == total


def test_merge_takes_each_id_once_in_any_order(tmp_path):
    a, b, c = day("a"), day("b", 2), day("c", 4)
    for tallies in itertools.permutations([a, day("a"), reloaded(a + b, tmp_path / "ab"), c]):
        total = ct.Tally.merge(tallies)
        assert (total.rows, sorted(total.ids)) == (7, ["a", "b", "c"])
    assert ct.Tally.merge([a + b, b + c, a + b + c]).rows == 7
    assert sum([a, a]).rows == ct.Tally.merge([a, reloaded(a + a, tmp_path / "aa")]).rows == 2


def test_a_recount_is_the_same_count_on_any_engine_and_in_any_order():
    options = {"sample_weight": "w", "id": "a"}
    first = ct.tally(messy(), "y", "yhat", by=["fold", "region"], **options)
    again = messy().reverse().cast({"y": pl.Categorical, "fold": pl.Int8})
    second = ct.tally(again, "y", "yhat", by=["region", "fold"], engine="duckdb", **options)
    assert ct.Tally.merge([first, second]).rows == 400


@pytest.mark.parametrize(
    ("tallies", "message"),
    [
        ([day("a") + day("b"), day("b") + day("c")], "overlap in part: both hold 'b'"),
        ([day("a") + day("b"), day("a") + day()], "overlap in part"),
        ([day("a") + day("b"), day("a") + day("a")], "overlap in part"),
        ([day("a"), day("a", 2)], "different counts under the id 'a'"),
        ([day("a") + day("b"), day("a", 2)], "different counts under the id 'a'"),
        ([day("a"), day("a").relabel({1: 2})], "different counts under the id 'a'"),
    ],
)
def test_merges_that_would_lose_or_double_rows(tallies, message, tmp_path):
    for order in (tallies, tallies[::-1], [reloaded(counted, tmp_path / "t") for counted in tallies]):
        with pytest.raises(ct.CrosstallyError, match=message):
            ct.Tally.merge(order)


def test_ids_that_cannot_be():
    for bad in ("", 7):
        with pytest.raises(ct.CrosstallyError, match="id must be text"):
            day(bad)
    with pytest.raises(ct.CrosstallyError, match="takes no id"):
        ct.tally(day("a"), id="b")


def test_the_merge_command_can_run_again(run, tmp_path):
    run("tally", "-", "y_true", "y_pred", "--id", "a", "-o", "a.parquet", input="y_true,y_pred\n1,1\n")
    assert not run("merge", "*.parquet", "-o", "total.parquet").stderr
    day("b", 2).save(tmp_path / "b.parquet")
    run("merge", "*.parquet", "-o", "total.parquet")
    said = run("merge", "total.parquet", "b.parquet", "-o", "total.parquet").stderr
    assert said == "Skipped 'b.parquet': 'total.parquet' already holds its rows.\n"
    total = ct.Tally.load(tmp_path / "total.parquet")
    assert (total.rows, total.ids) == (3, ("a", "b"))


def test_the_merge_command_overwrites_only_a_total(run, tmp_path):
    day("a").save(tmp_path / "a.parquet")
    day("b").save(tmp_path / "b.parquet")
    messy().write_parquet(tmp_path / "rows")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "day's own counts" in run("merge", "*.parquet", "-o", "b.parquet", status=2).stderr
    assert "not a saved tally" in run("merge", "a.parquet", "rows", "-o", "rows", status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_merges_into_one_total_take_turns(tmp_path):
    for name in "ab":
        day(name).save(tmp_path / name)
    day("old").save(total := tmp_path / "total")
    with locked(total):
        merges = [subprocess.Popen(["crosstally", "merge", total, tmp_path / name, "-o", total]) for name in "ab"]
        with pytest.raises(subprocess.TimeoutExpired):
            merges[0].wait(1.5)
        (day("old") + day("c")).save(total)
    assert [merge.wait() for merge in merges] == [0, 0]
    assert sorted(ct.Tally.load(total).ids) == ["a", "b", "c", "old"]


def test_released_files_open_whole():
    spelled, merged, decided = (
        ct.Tally.load(RELEASED / f"{name}.tally.parquet") for name in ("spelled", "merged", "thresholded")
    )
    assert spelled.to_polars().rows() == [(7, "cat", "NA", 1), (7, "cat", "cat", 1), (8, "dog", "cat", 1)]
    assert ct.accuracy_score(spelled.rollup(), missing="drop") == 0.5
    assert (spelled + merged).to_polars().rows() == [
        ("7", "cat", "NA", 2),
        ("7", "cat", "cat", 2),
        ("7", "dog", "dog", 1),
        ("8", "dog", "cat", 2),
        ("b", "cat", "cat", 1),
    ]
    total = decided + ct.tally([-1], [0.1], threshold=0.5)
    assert total.to_polars().rows() == [(-1, -1, 1), (1, -1, 1), (1, 1, 1)]
    assert threshold_notes(total.cells)[1] == "This total mixes thresholds: 0.5, and rows with none on record."


def test_a_file_with_no_id_is_neither_doubled_nor_dropped(tmp_path):
    first, second = (shutil.copy2(VERSION_1, tmp_path / name) for name in "ab")
    total = reloaded(ct.Tally.merge([ct.Tally.load(first)]), tmp_path / "total")
    assert ct.Tally.merge([total, ct.Tally.load(first)]).rows == 4
    for holder in (total, ct.Tally.load(first)):
        with pytest.raises(ct.CrosstallyError, match="has no id, and the same counts"):
            ct.Tally.merge([holder, ct.Tally.load(second)])
    stamped = [reloaded(ct.Tally.load(path), path) for path in (first, second)]
    assert ct.Tally.merge([total, *stamped]).rows == 8


def test_the_next_day_under_the_same_file_name_is_not_dropped(tmp_path):
    total = reloaded(ct.Tally.load(path := shutil.copy(VERSION_1, tmp_path / "today")), tmp_path / "total")
    os.utime(path, (0, 0))
    with pytest.raises(ct.CrosstallyError, match="has no id"):
        ct.Tally.merge([total, ct.Tally.load(path)])


def test_a_total_with_no_ids(run, tmp_path):
    shutil.copy(RELEASED / "merged.tally.parquet", tmp_path / "total")
    shutil.copy(RELEASED / "spelled.tally.parquet", tmp_path / "old")
    ct.tally(["cat"], ["cat"], by={"k": ["b"]}).save(tmp_path / "new")
    assert "may already hold" in run("merge", "new", "old", "total", "-o", "total", status=2).stderr
    for _ in range(2):
        run("merge", "total", "new", "-o", "total")
    assert ct.Tally.load(tmp_path / "total").rows == 6


def test_the_threshold_and_positive_class_are_kept(tmp_path):
    low, high = (ct.tally(["ham", "spam"], [0.1, 0.6], threshold=t, pos_label="spam") for t in (0.3, 0.7))
    assert threshold_notes(reloaded(low + low, tmp_path / "t").rollup().relabel(str.upper).cells) == [
        "Positive class: 'SPAM'.",
        "Threshold: a score of 0.3 or more is positive.",
    ]
    assert threshold_notes(reloaded(high + low, tmp_path / "t").cells)[1] == "This total mixes thresholds: 0.3, 0.7."
    assert threshold_notes(day().cells) == []
    assert (ct.tally([True], [0.9], threshold=0.5) + ct.tally([1], [1], pos_label=1)).rows == 2


@pytest.mark.parametrize("threshold", [None, 0.5])
def test_opposite_positive_classes_do_not_add(threshold, tmp_path):
    sides = [reloaded(ct.tally([0, 1], [0, 1], threshold=threshold, pos_label=n), tmp_path / "t") for n in (0, 1)]
    for add in (sum, ct.Tally.merge):
        with pytest.raises(ct.CrosstallyError, match="different positive classes, 0, 1"):
            add(sides)


def test_swapped_columns_do_not_add():
    with pytest.raises(ct.CrosstallyError, match="swapped"):
        ct.tally(messy(), "y", "yhat") + ct.tally(messy(), "yhat", "y")


def test_counts_do_not_overflow():
    half = ct.tally([1], [1], counts=[2**62])
    assert (half + ct.tally([0], [0], counts=[2**62 - 1])).rows == 2**63 - 1
    for other in (half, half.relabel({1: 0})):
        with pytest.raises(ct.CrosstallyError, match=r"more than 2\*\*63 - 1 rows"):
            half + other


def test_counts_do_not_overflow_across_files(tmp_path):
    for label in (0, 1):
        (tmp_path / f"{label}.csv").write_text(f"y,p,n\n{label},{label},{2**62}\n")
    with pytest.raises(ct.CrosstallyError, match=r"more than 2\*\*63 - 1 rows"):
        ct.tally(tmp_path, "y", "p", counts="n")


def test_a_thresholded_day_with_no_rows(tmp_path):
    (path := tmp_path / "empty.csv").write_text("y,p\n")
    other = ct.tally([1, -1], [0.2, 0.1], threshold=0.5)
    assert ct.tally(path, "y", "p", threshold=0.5) + other == other


def test_merging_one_file_into_a_total_does_not_replace_it(run, tmp_path):
    for day in ("monday", "tuesday"):
        ct.tally([0, 1], [0, 1], id=day).save(tmp_path / f"{day}.parquet")
    for _ in range(2):
        run("merge", "monday.parquet", "-o", "total.parquet")
    assert "would be lost" in run("merge", "tuesday.parquet", "-o", "total.parquet", status=2).stderr
    assert ct.Tally.load(tmp_path / "total.parquet").ids == ("monday",)
