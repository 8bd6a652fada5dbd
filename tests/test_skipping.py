"""A filter skips partitions and row groups, and never a row that it would keep."""

import datetime

import numpy as np
import polars as pl
import pyarrow.dataset
import pytest
from helpers import spied

import crosstally as ct
from crosstally.sources.files import ndjson, parquet, paths, row_groups

DAY = datetime.date(2026, 3, 1)


def ordered(rows=120):
    """Each column rises, so that row groups of ten differ, and has gaps."""
    random, n = np.random.default_rng(0), pl.int_range(rows, eager=True)
    frame = pl.DataFrame({"y": random.choice(["a", "b"], rows), "yhat": random.choice(["a", "b"], rows), "n": n})
    known = (pl.col("n") % 7 != 3) & (pl.col("n") // 10 != 5)
    return frame.with_columns(
        n=pl.when(known).then("n"),
        x=pl.when(known).then(pl.col("n") / 10).otherwise(float("nan")),
        single=(pl.col("n") / 10).cast(pl.Float32),
        k=pl.when(known).then(pl.format("k{}", pl.col("n") // 30)),
        day=pl.lit(DAY) + pl.duration(days=pl.col("n") // 20),
        at=pl.lit(DAY).cast(pl.Datetime("ms")) + pl.duration(hours="n", time_unit="ms"),
    ).with_columns(utc=pl.col("at").dt.replace_time_zone("UTC"), tokyo=pl.col("at").dt.replace_time_zone("Asia/Tokyo"))


SKIPPING = [
    "n >= 100",
    "n = 19 OR n = 20",
    "n BETWEEN 29 AND 40 AND y <> 'a'",
    "n IN (1, 119)",
    "n > 1000",
    "n < 20 AND (k IS NULL OR y = 'b')",
    "x > 9",
    "k = 'k1'",
    "day >= '2026-03-05'",
    "day < DATE '2026-03-02'",
    "at <= '2026-03-01 10:00:00'",
    pl.col("n") < 11,
    (pl.col("day") == DAY) & pl.col("k").is_null(),
    pl.col("k").is_in(["k0"]),
]
OTHERS = [
    "n IS NULL",
    "NOT n > 10",
    "n NOT IN (1, 2)",
    "n NOT BETWEEN 10 AND 100",
    "n > 9.5",
    "100 < n",
    "n < 5 AND y = 'a' OR n > 110",
    "n < 5 OR x IS NULL",
    "CASE WHEN n > 5 AND n < 30 THEN false ELSE true END AND k <> ' AND '",
    "COALESCE(k, 'k1') = 'k1' -- and n = 1",
    "single <= 0.9",
    "x <> 1",
    "at > '2026-03-03' AND day = '2026-03-03'",
    "utc >= '2026-03-02 05:00:00'",
    "tokyo >= '2026-03-02 05:00:00'",
    pl.col("x") > 100,
    pl.col("n").is_in([1, None], nulls_equal=True),
    pl.col("n").eq_missing(None),
    ~(pl.col("k") == "k1"),
]


def counted(source, where, **options):
    return ct.tally(source, "y", "yhat", where=where, **options).to_polars().rows()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    ordered().write_parquet(folder / "rows.parquet", row_group_size=10)
    ordered().write_parquet(folder / "both", partition_by=["day", "k"])
    pyarrow.dataset.write_dataset(
        ordered().to_arrow(), folder / "hive", format="parquet", partitioning=["day", "k"], partitioning_flavor="hive"
    )
    return folder


@pytest.mark.parametrize("where", SKIPPING + OTHERS, ids=str)
def test_row_groups_are_skipped_by_their_statistics(where, stored, monkeypatch):
    read, original = [], row_groups._pieces
    monkeypatch.setattr(row_groups, "_pieces", lambda *args: read.extend(args[2]) or original(*args))
    expected = counted(ordered(), where)
    assert counted(stored / "rows.parquet", where) == expected
    monkeypatch.setattr(parquet, "counted_while_filtering", lambda file: None)
    read.clear()
    assert counted(stored / "rows.parquet", where) == expected
    if any(where is each for each in SKIPPING):
        assert len(read) <= 4 or pyarrow.__version__ < "27"  # older ones may read a group that has nulls
        assert read or not expected
    assert counted(pyarrow.dataset.dataset(stored / "rows.parquet"), where) == expected


@pytest.mark.parametrize("where", SKIPPING + OTHERS, ids=str)
def test_partitions_keep_every_row_that_the_filter_does(where, stored):
    assert counted(stored / "hive", where) == counted(stored / "both", where) == counted(ordered(), where)


@pytest.mark.parametrize("where", SKIPPING + OTHERS, ids=str)
def test_a_delta_table_keeps_every_row_that_the_filter_does(where, stored):
    deltalake = pytest.importorskip("deltalake")
    frame = ordered().with_columns(pl.col("at", "utc").dt.cast_time_unit("us"), tokyo="utc")
    frame = frame.with_columns(pl.col("tokyo").dt.cast_time_unit("us"))
    deltalake.write_deltalake(stored / "delta", frame.to_arrow(), partition_by="day", mode="ignore")
    assert counted(stored / "delta", where) == counted(frame, where)


@pytest.mark.parametrize("layout", ["hive", "both"])
@pytest.mark.parametrize("where", ["day = '2026-03-02' AND n > 25", "day BETWEEN '2026-03-02' AND '2026-03-02'"])
def test_a_filter_on_a_folder_opens_no_other_partition(layout, where, stored, monkeypatch):
    opened, original = set(), paths.File.open
    monkeypatch.setattr(paths.File, "open", lambda file: opened.add(file.folder_values()["day"]) or original(file))
    assert counted(stored / layout, where) == counted(ordered(), where) != []
    assert opened == {"2026-03-02"}


def test_polars_filters_one_parquet_file_as_it_scans(stored, monkeypatch):
    ran = spied(monkeypatch, parquet, "counted_while_filtering")
    for where in ("n > 30 AND k <> 'k2'", "x > 3"):
        assert counted(stored / "rows.parquet", where, by="day") == counted(ordered(), where, by="day")
    assert ran == [True, False]


def test_other_partitions_may_be_unreadable(tmp_path):
    for hour in range(40):
        (folder := tmp_path / f"hour={hour}").mkdir()
        (folder / "part").write_text("y,yhat\n1,1\n" if hour > 8 else "\0")
    assert counted(tmp_path, "hour >= 9") == [(1, 1, 31)]


def test_a_column_that_contradicts_its_folder_decides(tmp_path):
    for model in "ab":
        (folder := tmp_path / f"model={model}").mkdir()
        pl.DataFrame({"y": 1, "yhat": 1, "model": ["a", "b"]}).write_parquet(folder / "rows.parquet")
    assert counted(tmp_path, "model = 'a'") == [(1, 1, 2)]


def test_readers_that_count_ahead_see_filters_and_derived_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(row_groups, "_ROWS_A_CELL", 1)
    monkeypatch.setattr(parquet, "counted_while_filtering", lambda file: None)
    monkeypatch.setattr(ndjson, "LARGE_BYTES", 0)
    frame = pl.concat([ordered().select("y", "yhat", "k", pl.col("day").cast(pl.String)).drop_nulls()] * 9)
    frame.write_parquet(tmp_path / "rows.parquet")
    frame.write_ndjson(tmp_path / "rows.ndjson")
    options = {"where": "k <> 'k1'", "by": ct.period("day", "week")}
    for name in ("rows.parquet", "rows.ndjson"):
        assert counted(tmp_path / name, **options) == counted(frame, **options)
