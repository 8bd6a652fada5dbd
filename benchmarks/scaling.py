"""How time and peak memory grow at ten times the rows, classes, groups or files. Each run is a process."""

import tempfile
from pathlib import Path

import polars as pl

from benchmarks.data import MILLION, named, predictions
from benchmarks.harness import close, duration, header, row, wanted
from benchmarks.memory import SUPPORT, in_a_process, scores, write


def rows(folder, size):
    write(folder / "rows.parquet", [named(predictions(MILLION)).to_arrow()] * (size // MILLION))
    return SUPPORT.format(""), size, 0


def csv_rows(folder, size):
    pl.concat([named(predictions(MILLION)).lazy()] * (size // MILLION)).sink_csv(folder / "rows.csv")
    return SUPPORT.format(""), size, 0


def ranked_rows(folder, size):
    write(folder / "rows.parquet", map(scores, range(size // (10 * MILLION))))
    return "ct.roc_auc_score(path, 'y', 's')", 5 / 6, 1e-3


def classes(folder, size):
    predictions(10 * MILLION, size).write_parquet(folder / "rows.parquet")
    return SUPPORT.format(""), 10 * MILLION, 0


def groups(folder, size):
    predictions(10 * MILLION, groups=size).write_parquet(folder / "rows.parquet")
    return SUPPORT.format(", by='g'"), 10 * MILLION, 0


def files(folder, size):
    part = named(predictions(1000))
    for number in range(size):
        part.write_parquet(folder / f"{number}.parquet")
    return SUPPORT.format(""), 1000 * size, 0


CASES = {
    "Rows of Parquet": (rows, 10 * MILLION),
    "Rows of CSV": (csv_rows, 10 * MILLION),
    "Rows of an exact AUC": (ranked_rows, 10 * MILLION),
    "Classes in 10M rows": (classes, 5000),
    "Groups in 10M rows": (groups, 10_000),
    "Files of 1,000 rows": (files, 1000),
}


def main():
    header("What grows", "From, to", "Time", "Growth", "Peak memory", "Growth")
    for name, (make, size) in CASES.items():
        if wanted(name):
            (time, memory), (later_time, later_memory) = (measured(make, size * times) for times in (1, 10))
            times = f"{duration(time)}, {duration(later_time)}", f"{later_time / time:.1f}x"
            peaks = f"{memory:,} MB, {later_memory:,} MB", f"{later_memory / memory:.1f}x"
            row(name, f"{size:,}, {size * 10:,}", *times, *peaks)


def measured(make, size):
    with tempfile.TemporaryDirectory() as folder:
        call, expected, tolerance = make(Path(folder), size)
        runs = [in_a_process(call, path=folder) for _ in range(2)]
    close(runs[0][0], expected, tolerance)
    return min(seconds for _, seconds, _ in runs), runs[0][2]
