"""Every counting strategy equals a plain Counter. The size limits are shrunk, so that small inputs reach them all."""

import collections
import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import close, spied

import crosstally as ct
from crosstally.engines import coded, counting, polars
from crosstally.engines.coded import axes, sparse
from crosstally.model import cells

SHRUNK = {
    counting: {"FEW_ROWS": 0},
    axes: {"_END_ROWS": 16, "_WIDE": 64, "_TEXT_ROWS": 0},
    coded: {"_CHUNK": 101, "_CACHED_TABLE": 300, "_MAX_TABLE": 3000, "_ROWS_A_PAIR": 1},
    sparse: {"_FEWEST_ROWS": 64, "_CHUNK": 97},
}
STRATEGIES = {
    coded: ["_count_bits", "_tables", "_without_dominant", "_add_pairs", "_hits_apart", "_runs"],
    axes: ["recoded"],
    polars: ["count"],
}
INTEGERS = [pl.Int8, pl.UInt8, pl.Int16, pl.UInt16, pl.Int32, pl.UInt32, pl.Int64, pl.UInt64]
WORDS = [f"w{n}" * (1 + n % 7) for n in range(5000)]  # both sides of the 12 bytes that a view holds
ROWS = 900


def drawn_codes(random, low, high):
    """Two columns of unlike ranges, anywhere in `low..high`, with any accuracy and perhaps an outlier anywhere."""

    def anywhere():
        return int(random.choice([low, high, max(low, 0), low + int(random.random() * (high - low))]))

    def column(start):
        size, step = int(random.choice([1, 2, 3, 15, 128, 700])), int(random.choice([1, 1, 1, 997]))
        start = max(low, min(start, high - size * step))
        places = random.integers(size, size=ROWS) * (random.random(ROWS) < random.choice([1, 1, 0.05]))
        return [min(start + step * int(place), high) for place in places]

    actual = column(start := min(max(anywhere(), low), high))
    other, right = column(start), random.random(ROWS) < random.choice([0, 0.5, 0.8, 1])
    columns = [actual, [a if hit else b for a, b, hit in zip(actual, other, right, strict=True)]]
    for _ in range(random.integers(3)):
        near = start + int(random.integers(-200, 2000))
        outlier = min(max(anywhere() if random.random() < 0.5 else near, low), high)
        columns[random.integers(2)][random.choice([0, ROWS // 2, ROWS - 1])] = outlier
    return columns


def drawn_labels(random, dtype):
    if dtype in INTEGERS:
        limits = np.iinfo(str(dtype).lower())
        return [pl.Series(codes, dtype=dtype) for codes in drawn_codes(random, int(limits.min), int(limits.max))]
    if dtype in (pl.Categorical, pl.Enum, pl.String):
        words = pl.Series(WORDS, dtype=pl.Enum(WORDS) if dtype == pl.Enum else dtype)
        return [words[codes] for codes in drawn_codes(random, 0, len(WORDS) - 1)]
    low, high = (0, 1) if dtype == pl.Boolean else (-(10**5), 10**5)
    return [pl.Series(codes).cast(dtype) for codes in drawn_codes(random, low, high)]


def test_every_strategy_equals_a_counter(monkeypatch):
    for module, limits in SHRUNK.items():
        for name, value in limits.items():
            monkeypatch.setattr(module, name, value)
    calls = {name: spied(monkeypatch, module, name) for module, names in STRATEGIES.items() for name in names}
    others = [pl.Boolean, pl.Float32, pl.Float64, pl.Date, pl.Categorical, pl.Enum, pl.String]
    reached = collections.Counter()
    for seed in range(1200):
        random, dtype = np.random.default_rng(seed), [*INTEGERS, *others][seed % 15]
        columns = drawn_labels(random, dtype)
        if random.random() < 0.25:
            side = random.integers(2)
            columns[side] = columns[side].set(pl.Series(random.random(ROWS) < 0.05), None)
        by = random.integers(3, size=ROWS).tolist() if random.random() < 0.3 else None
        counts = random.integers(3, size=ROWS) if random.random() < 0.15 else None
        rows = list(zip(*filter(None, [by]), *columns, strict=True))
        expected = collections.Counter(rows[row] for row in np.arange(ROWS).repeat(1 if counts is None else counts))
        counted = ct.tally(*columns, by=by, counts=counts).to_polars().rows()
        assert {cell[:-1]: cell[-1] for cell in counted} == expected, seed
        ran = {name for name, results in calls.items() if any(result is not False for result in results)}
        reached.update([*ran, *["hits in pairs"] * ({"_hits_apart", "_add_pairs"} <= ran)])
        for results in calls.values():
            results.clear()
    assert [name for name in [*calls, "hits in pairs"] if reached[name] < 5] == []


@pytest.mark.parametrize("seed", range(40))
def test_text_is_coded_by_its_views_whatever_its_layout(seed, monkeypatch):
    """Long text in two chunks has equal views and unequal bytes, and a null may have the view of any text."""
    monkeypatch.setattr(sparse, "_FEWEST_ROWS", 64)
    random, chunks = np.random.default_rng(seed), []
    for n in range(1 + seed % 3):
        words = pl.Series(["", "a", "a\0", "twelve bytes", "é", f"long text, number {n}", f"long text, again {n}"])
        shares = [0.2, 0.3, 0.2, 0.15, 0.09, 0.04, 0.02] if seed % 3 else None
        chunk = words[random.choice(len(words), 3000, p=shares)]
        if seed % 2:
            views = chunk.to_arrow(compat_level=pl.CompatLevel.newest())
            valid = pa.array(random.random(3000) < 0.7).buffers()[1]
            chunk = pl.Series(pa.Array.from_buffers(views.type, 3000, [valid, *views.buffers()[1:]]))
        chunks.append(chunk[int(random.integers(9)) :])
    column = pl.concat(chunks, rechunk=False)
    codes, examples = sparse.recoded(column)
    assert column[examples][codes].to_list() == column.to_list()


@pytest.mark.parametrize(("cores", "weighted", "general"), [(8, False, False), (16, False, True), (8, True, True)])
def test_polars_counts_where_there_are_many_cores(cores, weighted, general, monkeypatch):
    y, p = np.random.default_rng(0).integers(5, size=(2, 300_000))
    ran = spied(monkeypatch, polars, "count")
    monkeypatch.setattr(pl, "thread_pool_size", lambda: cores)
    close(
        ct.accuracy_score(y, p, sample_weight=y if weighted else None),
        np.average(y == p, weights=y if weighted else None),
    )
    assert bool(ran) == general


@pytest.mark.parametrize(("prefix", "by", "general"), [("", None, True), ("", "y", False), ("long" * 4, None, False)])
def test_text_is_coded_where_that_gains(prefix, by, general, monkeypatch):
    y, p = (pl.Series([f"{prefix}a", f"{prefix}b"])[c] for c in np.random.default_rng(0).integers(2, size=(2, 600_000)))
    ran = spied(monkeypatch, polars, "count")
    assert ct.accuracy_score(ct.tally({"y": y, "p": p}, "y", "p", by=by).rollup(), False) == (y == p).sum()
    assert bool(ran) == general


def test_arrow_text_is_copied_as_a_table_and_counts_the_same(monkeypatch):
    random, words = np.random.default_rng(0), pl.Series(["a", "", None, "a label of many bytes"])
    rows = pl.DataFrame({name: words[random.integers(4, size=3000)] for name in ("y", "p", "g")})
    copied, from_arrow = [], pl.from_arrow
    monkeypatch.setattr(pl, "from_arrow", lambda data, **how: copied.append(type(data)) or from_arrow(data, **how))
    for source in (rows.to_arrow(), rows.to_pandas().astype("string[pyarrow]")):
        assert ct.tally(source, "y", "p", by="g") == ct.tally(rows, "y", "p", by="g")
    assert copied.count(pa.Table) == 2


def test_a_stray_prediction_far_from_two_classes(monkeypatch, tmp_path):
    ran, y = spied(monkeypatch, coded, "_hits_apart"), np.arange(2000) % 2
    p = y.copy()
    p[::5], p[-1] = 1 - y[::5], 999_999
    assert (ct.accuracy_score(y, p), ct.tally(y, p).rows, len(ran)) == (0.7995, 2000, 2)
    texts = pl.DataFrame({"y": np.arange(900_000) % 2}).with_row_index()
    texts = texts.with_columns(p=pl.when(pl.col("index") % 3 == 0).then("index").otherwise("y")).cast(pl.String)
    right = (texts["y"] == texts["p"]).mean()
    for kind in ("parquet", "csv"):
        getattr(texts.select("y", "p"), f"write_{kind}")(path := tmp_path / f"rows.{kind}")
        close(ct.accuracy_score(path, "y", "p"), right)
    close(ct.accuracy_score(texts.cast(pl.Categorical), "y", "p"), right)


def test_an_outlier_just_past_the_end_of_its_type():
    y = (np.arange(300_000) % 128).astype(np.int8)
    y[150_000] = -128
    assert ct.confusion_counts(y, y, output="polars").row(0) == (-128, -128, 1)


def test_cells_that_do_not_add_up_are_never_scored(monkeypatch):
    count = coded.count
    monkeypatch.setattr(coded, "count", lambda *arguments: count(*arguments).head(1))
    with pytest.raises(AssertionError, match="read 2,000 rows but counted 1,000"):
        ct.accuracy_score(*[np.arange(2000) % 2] * 2)


@pytest.mark.parametrize("rows", [2, 2000])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Float64])
def test_counts_that_overflow_are_refused(rows, dtype, engine):
    with pytest.raises(ct.CrosstallyError, match=r"more than 2\*\*63"):
        ct.tally([1] * rows, [1] * rows, counts=pl.Series([2**62] * rows).cast(dtype), engine=engine)


def test_the_real_tables_take_the_tuned_path(real, monkeypatch):
    general = spied(monkeypatch, polars, "count")
    expected = {"imagenet_val": 0.72732, "cifar10_test": 0.9294, "imdb_test": 0.89576}
    for name, accuracy in expected.items():
        close(ct.accuracy_score(real / f"{name}.parquet", "y", "yhat"), accuracy)
    close(ct.accuracy_score(real / "hpc_cv.csv", "obs", "pred"), 0.708682, 5e-7)
    assert general == []


@pytest.mark.parametrize("kind", ["pandas", "arrow"])
def test_keys_in_a_zone_that_is_only_an_offset(kind):
    rows = pd.DataFrame({"y": [1, 0], "at": pd.to_datetime(["2026-01-01 05:30+05:30"] * 2)})
    table = ct.accuracy_score(rows if kind == "pandas" else pa.table(rows), "y", "y", by="at", output="polars")
    assert table.rows() == [(datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC), 1.0)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_worker_answers_or_names_spawn():
    script = """
import multiprocessing
from crosstally import f1_score
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply(f1_score, ([0, 1], [0, 1], "macro")))
        except ValueError as error:
            print(error)
    f1_score([0, 1], [0, 1])
"""
    before, after = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=30).splitlines()
    assert (before, "'spawn'" in after) == ("1.0", True)


def test_too_many_cells_are_refused_before_they_are_merged(monkeypatch):
    monkeypatch.setattr("crosstally.util.limits.MAX_CELLS", 500_000)
    estimates = spied(monkeypatch, cells, "_at_least_distinct")
    monkeypatch.setattr("crosstally.sources.frames._PART_ROWS", 100_000)
    zeros = np.zeros(1_000_000, np.int8)
    assert ct.tally(zeros, zeros, by=np.arange(len(zeros)) % 499_000).rows == len(zeros)
    with pytest.raises(ct.CrosstallyError, match="500,000 cells") as caught:
        ct.tally(zeros, zeros, by=np.arange(len(zeros)))
    assert estimates
    assert "_at_least_distinct" in str(caught.traceback[-2].statement)
