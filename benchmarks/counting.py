"""The whole report against scikit-learn, and against a hand-written group-by that only counts."""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import polars as pl
from sklearn import metrics as sk

import crosstally as ct
from benchmarks import memory
from benchmarks.data import MILLION, by_hand, frame_by_hand, named, predictions, report_agrees
from benchmarks.harness import close, duration, header, race, row, wanted

ROWS = 10 * MILLION
FRAMES = {
    "10 integer classes": (lambda **kind: predictions(ROWS, **kind), 2),
    "1,000 classes": (lambda **kind: predictions(ROWS, 1000, **kind), 2),
    "booleans": (lambda **kind: predictions(ROWS, 2, **kind).cast(pl.Boolean), 2),
    "Enum": (lambda **kind: named(predictions(ROWS, **kind), pl.Enum), 2),
    "1,000 groups": (lambda **kind: predictions(ROWS, groups=1000, **kind), 2),
    "plain strings": (lambda **kind: named(predictions(ROWS, **kind)), 1.4),
}
KINDS = {"even": {}, "skewed": {"shares": "skewed"}, "50% right": {"right": 0.5}, "99% right": {"right": 0.99}}
# Each changes 7M rows of 37 skewed classes, to which nothing was tuned.
UNTUNED = {
    "Enum": (lambda rows: named(rows, pl.Enum), 2),
    "sorted rows": (lambda rows: rows.sort("y"), 2),
    "ids offset by 20 million": (lambda rows: rows + 20 * MILLION, 2),
    "sparse ids": (lambda rows: rows.select(pl.all().hash()), 1),
    "a text key": (lambda rows: named(rows, pl.Enum).with_columns(g=named(rows.reverse() % 12)["y"]), 1.4),
}
FIRST_CALL = """
import sys, time, polars as pl, crosstally as ct
rows, call, times = pl.read_ipc(open(sys.argv[1], "rb").read()).rechunk(), eval("lambda: " + sys.argv[2]), []
for _ in range(8):
    start = time.perf_counter()
    call()
    times.append(time.perf_counter() - start)
print(times[0], min(times))
"""
# Their row groups have about 100,000 rows and a million.
WRITERS = {
    "Polars": lambda path, tenth: pl.concat([tenth.lazy()] * 10).sink_parquet(path),
    "PyArrow": lambda path, tenth: memory.write(path, [tenth.to_arrow()] * 10),
}


def main():
    header()
    for rows, report_target, score_target in ((ROWS, 150, None), (100, 5, 2)):
        against_scikit_learn(rows, report_target, score_target)
    for work, (make, target) in FRAMES.items():
        for kind, options in KINDS.items():
            if wanted(name := f"10M rows, {work}, {kind}"):
                against_a_group_by(name, make(**options), target)
    for work, (change, target) in UNTUNED.items():
        if wanted(name := f"7M rows of 37 skewed classes, {work}"):
            against_a_group_by(name, change(predictions(7 * MILLION, 37, "skewed", seed=3)), target)
    for work, target in (("text", 2), ("integers", 1.5)):
        for writer, write in WRITERS.items():
            if wanted(name := f"100M rows of Parquet from {writer}, {work}"):
                frame = predictions(ROWS)
                parquet(name, write, named(frame) if work == "text" else frame.cast(pl.Int32), target)
    if wanted("First call"):
        first_calls()


def first_calls():
    """The best of three fresh processes. Our first call includes loading the modules that it needs."""
    calls = {
        "crosstally": "ct.classification_report(rows, 'y', 'p')",
        "Polars streaming": "rows.lazy().group_by('y', 'p').len().collect(engine='streaming')",
    }
    print()
    header("10M rows of 10 integer classes", "First call", "Warm")
    with tempfile.TemporaryDirectory() as folder:
        predictions(ROWS).write_ipc(path := Path(folder, "rows.arrow"))
        for name, call in calls.items():
            runs = [subprocess.check_output([sys.executable, "-c", FIRST_CALL, path, call]).split() for _ in range(3)]
            row(name, *(duration(min(map(float, times))) for times in zip(*runs, strict=True)))


def against_scikit_learn(rows, report_target, score_target):
    y, p = (column.to_numpy() for column in predictions(rows))
    size = "10M" if rows == ROWS else rows
    race(
        f"{size} rows, report from NumPy",
        lambda: ct.classification_report(y, p),
        {"scikit-learn": lambda: sk.classification_report(y, p, output_dict=True)},
        report_target,
        lambda ours, theirs: close(ours["f1"], [theirs[str(label)]["f1-score"] for label in ours.index]),
    )
    if score_target:
        ours, theirs = (lambda module=module: module.f1_score(y, p, average="macro") for module in (ct, sk))
        race(f"{size} rows, macro F1", ours, {"scikit-learn": theirs}, score_target, close)


def against_a_group_by(name, frame, target):
    by = "g" if "g" in frame.columns else None
    rivals = frame_by_hand(frame, keys=frame.columns)
    race(name, lambda: ct.classification_report(frame, "y", "p", by=by), rivals, target, report_agrees)


def parquet(name, write, tenth, target):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "rows.parquet"))
        write(path, tenth)
        rivals = by_hand(lambda: pl.scan_parquet(path), lambda: duckdb.read_parquet(path))
        del rivals["Polars in-memory"]
        race(name, lambda: ct.classification_report(path, "y", "p"), rivals, target, report_agrees)
