"""The slice search, against the counts that it needs written by hand, and against sliceline."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import crosstally as ct
from benchmarks import memory
from benchmarks.data import MILLION
from benchmarks.harness import header, race, wanted

TEXTS = {"device": 3, "plan": 5, "region": 12, "shop": 30}
CODES = {"rating": 5, "weekday": 7, "hour": 24}
NUMBERS = ("amount", "latency", "tenure")
OVER = [*TEXTS, *CODES, *NUMBERS]
PLANTED = "device = 'device 1' AND rating = 2"
# It takes gigabytes, so it has a process of its own.
SLICELINE = """
import json, sys, pandas, sliceline
rows = pandas.read_parquet(sys.argv[1])
wrong = (rows.pop("y") != rows.pop("p")).to_numpy(float)
print(flush=True)
for _ in sys.stdin:
    finder = sliceline.Slicefinder(alpha=0.95, k=10, max_l=2, min_sup=30, verbose=False).fit(rows, wrong)
    print(json.dumps(int(finder.top_slices_statistics_[0]["slice_size"])), flush=True)
"""


def table(rows, texts=TEXTS):
    random = np.random.default_rng(0)
    columns = {
        name: (f"{name} " + pl.int_range(size, eager=True).cast(pl.String))[random.integers(size, size=rows)]
        for name, size in texts.items()
    }
    columns |= {name: random.integers(size, size=rows) for name, size in CODES.items()}
    frame = pl.DataFrame(columns | {name: random.lognormal(3, 1, rows) for name in NUMBERS})
    chance = np.where(frame.select(pl.sql_expr(PLANTED)).to_series(), 0.4, 0.1)
    y = random.integers(2, size=rows)
    return frame.with_columns(y=y, p=y ^ (random.random(rows) < chance))


def deciles(frame):
    """From a sample, as ours are."""
    return {name: np.quantile(frame[name].head(10_000), np.arange(1, 10) / 10).tolist() for name in NUMBERS}


def binned(frame):
    return frame.lazy().with_columns(
        pl.sum_horizontal((pl.col(name) >= cut).cast(pl.UInt8) for cut in cuts) for name, cuts in deciles(frame).items()
    )


GROUPINGS = [*itertools.combinations(OVER, 1), *itertools.combinations(OVER, 2)]


def in_polars(frame, engine):
    coded = binned(frame).select(
        pl.col(*TEXTS).cast(pl.Categorical), pl.col(*CODES, *NUMBERS), wrong=pl.col("y") != pl.col("p")
    )
    rows = coded.collect(engine="streaming").lazy()
    plans = [rows.group_by(keys).agg(pl.len(), pl.col("wrong").sum()) for keys in GROUPINGS]
    counts = pl.collect_all(plans, engine=engine)[GROUPINGS.index(("device", "rating"))]
    return counts.filter(device="device 1", rating=2)["len"].item()


def in_duckdb(frame, con):
    cut = (" + ".join(f"({name} >= {c})::INT" for c in cuts) + f" AS {name}" for name, cuts in deciles(frame).items())
    sets = ", ".join(f"({', '.join(keys)})" for keys in GROUPINGS)
    counts = con.sql(
        f"SELECT {', '.join(OVER)}, count(*) AS n, count_if(y <> p) "
        f"FROM (SELECT * REPLACE ({', '.join(cut)}) FROM t) GROUP BY GROUPING SETS ({sets})"
    ).pl()
    return counts.filter(device="device 1", rating=2)["n"].item()


def planted_rows(source):
    text, rows = ct.find_slices(source, "y", "p", over=OVER, output="polars")["slice", "rows"].row(0)
    assert text.replace('"', "") == PLANTED, text
    return rows


def equal(ours, theirs):
    assert ours == theirs, (ours, theirs)


def main():
    header()
    for millions in (1, 10):
        if wanted(name := f"Slices, {millions}M rows by 10 columns"):
            by_hand(name, table(millions * MILLION))
    if wanted(name := "Slices, a column of a million values"):
        few, many = (table(2 * MILLION, TEXTS | {"shop": size}) for size in (50, MILLION))
        race(name, lambda: planted_rows(many), {"a column of fifty": lambda: planted_rows(few)}, 1, lambda *_: None)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        if wanted(name := "Slices, 200,000 rows against sliceline"):
            sliceline(name, table(200_000), path)
        print()
        header("Work", "Time", "Peak memory", "Target")
        for pieces in (10, 50, 100):
            if wanted(name := f"Slices in {pieces}M rows of Parquet"):
                memory.write(path, [(piece := table(MILLION)).to_arrow()] * pieces)
                call = "int(ct.find_slices(path, 'y', 'p')['rows'][0])"
                memory.measure(name, call, planted_rows(piece) * pieces, "flat", path=path)


def cells(rows, size):
    """A hundred rows hold no slice to find."""
    if rows > 100 and wanted(name := f"`find_slices`, {size}"):
        by_hand(name, table(rows))


def by_hand(name, frame):
    with duckdb.connect() as con:
        con.from_arrow(frame.to_arrow()).create("t")
        rivals = {f"Polars, {engine}": lambda e=engine: in_polars(frame, e) for engine in ("streaming", "in-memory")}
        race(name, lambda: planted_rows(frame), rivals | {"DuckDB": lambda: in_duckdb(frame, con)}, 2, equal)
        if frame.height == MILLION:
            ours = lambda: planted_rows(ct.table("t", con))  # noqa: E731
            race(f"{name}, in DuckDB", ours, {"DuckDB": lambda: in_duckdb(frame, con)}, None, equal)


def sliceline(name, frame, path):
    """It is given the numbers already cut, and its start-up is not timed."""
    binned(frame).with_columns(pl.col(*TEXTS).rank("dense")).collect().write_parquet(path)
    command = [sys.executable, "-c", SLICELINE, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rival:
        rival.stdout.readline()

        def fit():
            print(file=rival.stdin, flush=True)
            return json.loads(rival.stdout.readline())

        race(name, lambda: planted_rows(frame), {"sliceline": fit}, 100, equal)
