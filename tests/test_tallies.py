import datetime
import itertools
import json
import os
import pickle
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from helpers import close, messy, same_table

import crosstally as ct

VERSION_1 = Path(__file__).parent / "data" / "version1.tally.parquet"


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
    pq.write_table(table.replace_schema_metadata({"crosstally": '{"version": 2}'}), newer := tmp_path / "new.parquet")
    pq.write_table(table.replace_schema_metadata(), plain := tmp_path / "plain.parquet")
    (cut := tmp_path / "cut.parquet").write_bytes(VERSION_1.read_bytes()[:-20])
    for path, message in {newer: "new.parquet.*version 2.*Upgrade", plain: "not a saved tally", cut: "damaged"}.items():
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
