"""The whole report against scikit-learn, and against a hand-written group-by that only counts."""

import tempfile
from pathlib import Path

import duckdb
import polars as pl
from sklearn import metrics as sk

import crosstally as ct
from benchmarks import memory
from benchmarks.data import MILLION, by_hand, frame_by_hand, named, predictions, report_agrees
from benchmarks.harness import close, header, race, wanted

ROWS = 10 * MILLION
FRAMES = {
    "10 integer classes": (lambda shares: predictions(ROWS, 10, shares), 2),
    "1,000 classes": (lambda shares: predictions(ROWS, 1000, shares), 2),
    "booleans": (lambda shares: predictions(ROWS, 2, shares).cast(pl.Boolean), 2),
    "Enum": (lambda shares: named(predictions(ROWS, 10, shares), pl.Enum), 2),
    "1,000 groups": (lambda shares: predictions(ROWS, 10, shares, groups=1000), 2),
    "plain strings": (lambda shares: named(predictions(ROWS, 10, shares)), 0.9),
}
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
        for shares in ("even", "skewed"):
            if wanted(name := f"10M rows, {work}, {shares}"):
                against_a_group_by(name, make(shares), target)
    for work, target in (("text", 2), ("integers", 1.5)):
        for writer, write in WRITERS.items():
            if wanted(name := f"100M rows of Parquet from {writer}, {work}"):
                frame = predictions(ROWS)
                parquet(name, write, named(frame) if work == "text" else frame.cast(pl.Int32), target)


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
