"""Every function through every source, at three sizes, and shapes of data that nothing was tuned to.

At 100 rows the alternative is scikit-learn, with the rows loaded for it. Above that it is a hand-written
group-by that only counts, or for scores the fastest Polars library. By default the report runs through every
source and shape, and every function from NumPy; `--full` runs every function through every source.
"""

import functools
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import crosstally as ct
from benchmarks import servers
from benchmarks.data import by_hand, frame_by_hand, hits, named, predictions, report_agrees, scored
from benchmarks.harness import SIZES, close, header, race, settings, wanted
from benchmarks.scores import EXPRESSIONS, peers


@dataclass
class Door:
    """One way that rows arrive: as our arguments, and as a rival would open them."""

    arguments: tuple
    lazy: Callable
    relation: Callable | None = None
    counts: Callable | None = None  # where the database would do the group-by
    loaded: Callable | None = None  # for scikit-learn, if it need not go through Polars
    coded: bool = True


def vectors(convert, **options):
    def door(frame, folder):
        columns = tuple(map(convert, frame))
        return Door(
            columns,
            lambda: pl.LazyFrame(dict(zip(frame.columns, columns, strict=True))),
            loaded=lambda: columns,
            **options,
        )

    return door


def pandas(*dtypes, **options):
    def door(frame, folder):
        rows = frame.to_pandas()
        for dtype in dtypes:
            rows = rows.astype(dict.fromkeys({"y", "p"} & set(frame.columns), dtype))
        loaded = lambda: [rows[name] for name in rows]  # noqa: E731
        return Door(
            (rows, *rows), lambda: pl.from_pandas(rows).lazy(), lambda: duckdb.from_df(rows), loaded=loaded, **options
        )

    return door


def in_memory(convert):
    def door(frame, folder):
        table = frame.to_arrow()
        return Door((convert(frame), *frame.columns), frame.lazy, lambda: duckdb.from_arrow(table))

    return door


def files(kind, parts=1, unused=0, **options):
    def door(frame, folder):
        padded = frame.with_columns(pl.lit(0, pl.Int8).alias(f"x{n}") for n in range(unused))
        for number, part in enumerate(padded.iter_slices(-(-frame.height // parts))):
            getattr(part, f"write_{kind}")(folder / f"{number}.{kind}")
        path = str(folder / f"{'*' if parts > 1 else 0}.{kind}")
        read = getattr(duckdb, f"read_{kind.removeprefix('nd')}")
        return Door((path, *frame.columns), lambda: getattr(pl, f"scan_{kind}")(path), lambda: read(path), **options)

    return door


def in_duckdb(frame, folder):
    (con := duckdb.connect()).from_arrow(frame.to_arrow()).create("rows")
    counts = lambda: con.sql("SELECT y, p, count(*) AS n FROM rows GROUP BY ALL").to_arrow_table()  # noqa: E731
    return Door(
        (ct.table("rows", con), *frame.columns), lambda: con.table("rows").pl().lazy(), counts=counts, coded=False
    )


def in_postgres(frame, folder):
    con = servers.postgres(frame)

    def select(sql, names):
        return pl.DataFrame(con.execute(sql).fetchall(), names, orient="row")

    counts = lambda: select("SELECT y, p, count(*) FROM rows GROUP BY y, p", ["y", "p", "n"])  # noqa: E731
    return Door(
        (ct.table("rows", con), *frame.columns),
        lambda: select("TABLE rows", frame.columns).lazy(),
        counts=counts,
        coded=False,
    )


def in_spark(frame, folder):
    frame.write_parquet(folder / "rows.parquet")
    rows = servers.spark().read.parquet(str(folder))
    counts = lambda: rows.groupBy("y", "p").count().toDF("y", "p", "n").toArrow()  # noqa: E731
    return Door((rows, *frame.columns), lambda: pl.LazyFrame(rows.toArrow()), counts=counts, coded=False)


# Those marked as text get text labels.
DOORS = {
    "list": vectors(pl.Series.to_list, coded=False),
    "NumPy": vectors(pl.Series.to_numpy),
    # As from read_csv or a model's predict, where rows share a few strings; and with a string for each row.
    "pandas object text": pandas("category", object, coded=False),
    "pandas unshared object text": pandas(object, coded=False),
    "pandas str text": pandas("str", coded=False),
    "pandas categorical text": pandas("category"),
    "pandas nullable": pandas("Int64"),
    "Polars": in_memory(lambda frame: frame),
    "Polars lazy": in_memory(pl.DataFrame.lazy),
    "Arrow": in_memory(pl.DataFrame.to_arrow),
    "Parquet text": files("parquet"),
    "Parquet text in 1,000 files": files("parquet", parts=1000),
    "Parquet with 300 unused columns": files("parquet", unused=300),
    "CSV text": files("csv", coded=False),
    "NDJSON text": files("ndjson", coded=False),
    "DuckDB": in_duckdb,
    **({"PostgreSQL": in_postgres, "Spark": in_spark} if servers.URL else {}),
}
SHAPES = {
    "sorted rows": lambda n: predictions(n).sort("y", "p"),
    "one dominant class": lambda n: predictions(n, shares="dominant"),
    "sparse 64-bit ids": lambda n: predictions(n, 100).select(pl.all().hash() // 2).cast(pl.Int64),
    "long strings": lambda n: named(predictions(n), prefix="a label far too long to be stored inline, number "),
    "many chunks": lambda n: pl.concat(predictions(n).iter_slices(max(n // 10_000, 10))),
    "nulls": lambda n: predictions(n).with_columns(pl.when(pl.int_range(n) % 17 > 0).then("p")),
    "floats": lambda n: predictions(n).cast(pl.Float64),
    "weights": lambda n: predictions(n).with_columns(w=np.random.default_rng(0).random(n)),
    "50,000 classes": lambda n: predictions(n, 50_000),
    "100,000 groups": lambda n: predictions(n, groups=100_000),
}
MACRO = {"average": "macro"}
# Each function's keywords. Where scikit-learn has no such function, its confusion matrix stands in.
LABEL_FUNCTIONS = {
    **dict.fromkeys(["accuracy_score", "balanced_accuracy_score", "matthews_corrcoef", "cohen_kappa_score"]),
    **dict.fromkeys(["precision_score", "recall_score", "f1_score", "jaccard_score"], MACRO),
    "fbeta_score": MACRO | {"beta": 2},
    **dict.fromkeys(["classification_error", "confusion_matrix", "confusion_counts", "top_confusions"]),
    **dict.fromkeys(["specificity_score", "npv_score", "false_positive_rate", "false_negative_rate"], MACRO),
    **dict.fromkeys(["precision_recall_fscore_support", "format_report", "tally", "compare"]),
}
SCORE_FUNCTIONS = {
    **{
        name: getattr(sk, name)
        for name in (*EXPRESSIONS, "roc_curve", "precision_recall_curve", "top_k_accuracy_score")
    },
    "threshold_table": sk.confusion_matrix_at_thresholds,
    "best_threshold": sk.precision_recall_curve,
    "calibration_table": functools.partial(calibration_curve, n_bins=10),
}


def main():
    header()
    warnings.simplefilter("ignore")
    ratios = []
    for size, rows in SIZES.items():
        for source, door in DOORS.items():
            everything = settings.full or source == "NumPy"
            make = (lambda n: named(predictions(n))) if "text" in source else predictions
            functions = ["classification_report", *(LABEL_FUNCTIONS if everything else ())]
            ratios += through(door, f"{source}, {size}", functions, functools.partial(make, rows), on_labels)
            # The truth beside a score is an integer, so one kind of pandas column stands for all.
            if everything and (source == "pandas nullable" or "pandas" not in source):
                make = functools.partial(lambda n: scored(n).drop("g"), rows)
                ratios += through(door, f"{source}, {size}", SCORE_FUNCTIONS, make, on_scores)
        ratios += [shape(name, make(rows)) for kind, make in SHAPES.items() if wanted(name := f"{kind}, {size}")]
    print(f"\n{sum(ratio >= 0.9 for ratio in ratios)} of {len(ratios)} cells are at 0.9x or better.")


def through(door, title, functions, make, run):
    cells = {function: name for function in functions if wanted(name := f"`{function}`, {title}")}
    if not cells:
        return []
    with tempfile.TemporaryDirectory() as folder:
        opened = door(frame := make(), Path(folder))
        return [run(name, function, opened, frame) for function, name in cells.items()]


def result(function, *arguments, **options):
    found = getattr(ct, function)(*arguments, **options)
    return found.collect() if isinstance(found, pl.LazyFrame) else found


def loaded(door, frame):
    return (
        door.loaded() if door.loaded else [column.to_numpy() for column in door.lazy().select(frame.columns).collect()]
    )


def on_labels(name, function, door, frame):
    options = LABEL_FUNCTIONS.get(function) or {}
    # The second model of a comparison is the truth itself.
    arguments = door.arguments + door.arguments[-2:-1] * (function == "compare")
    ours = functools.partial(result, function, *arguments, **options)

    def agree(found, cells):
        """Our function, given the rival's counts, must give what it gave from the rows."""
        if function == "classification_report":
            return report_agrees(found, cells)
        if function == "compare":
            return close(found["a"][0], hits(cells) / frame.height)
        counted = ct.tally(
            pl.DataFrame(cells).cast({"y": frame["y"].dtype, "p": frame["y"].dtype}), "y", "p", counts="n"
        )
        return same(found, counted if function == "tally" else getattr(ct, function)(counted, **options))

    if frame.height > 100:
        rivals = {"its own GROUP BY": door.counts} if door.counts else by_hand(door.lazy, door.relation)
        return race(name, ours, rivals, 2 if door.coded else 0.9, agree)
    theirs = "classification_report" if function == "format_report" else function
    rival = functools.partial(getattr(sk, theirs), **options) if hasattr(sk, theirs) else sk.confusion_matrix
    cells = frame.group_by("y", "p").len("n")
    return race(
        name, ours, {"scikit-learn": lambda: rival(*loaded(door, frame))}, 2, lambda found, _: agree(found, cells)
    )


def on_scores(name, function, door, frame):
    options = {"k": 1} if function == "top_k_accuracy_score" else {}
    rivals = {"scikit-learn": lambda: SCORE_FUNCTIONS[function](*loaded(door, frame), **options)}
    if frame.height > 100 and function in EXPRESSIONS:
        rivals = peers(function, door.lazy)

    def agree(found, theirs):
        if function == "threshold_table":
            found, theirs = found["tp"], theirs[3][::-1]
        elif function == "best_threshold":
            found, theirs = found["f1"].item(), np.nanmax(2 / (1 / theirs[0] + 1 / theirs[1]))
        elif function == "calibration_table":
            found, theirs = found["observed_rate"], theirs[0]
        close(found[0] if isinstance(found, tuple) else found, theirs[0] if isinstance(theirs, tuple) else theirs, 1e-5)

    ours = functools.partial(result, function, *door.arguments, **options)
    return race(name, ours, rivals, 0.9 if frame.height > 100 else 2, agree)


def shape(name, frame):
    by, weight = ("g" if "g" in frame.columns else None), ("w" if "w" in frame.columns else None)
    ours = functools.partial(ct.classification_report, frame, "y", "p", by=by, sample_weight=weight, missing="drop")
    rivals = frame_by_hand(frame, keys=frame.drop("w", strict=False).columns, weight=weight)
    if frame.height > 100:
        return race(name, ours, rivals, 0.9 if "strings" in name or "sparse" in name else 2, report_agrees)
    known, cells = frame.drop_nulls(), rivals["DuckDB"]()

    def rival():
        groups = known.partition_by(by) if by else [known]
        return [sk.classification_report(g["y"], g["p"], sample_weight=weight and g["w"]) for g in groups]

    return race(name, ours, {"scikit-learn": rival}, 2, lambda found, _: report_agrees(found, cells))


def same(ours, expected):
    if isinstance(ours, pl.DataFrame | pd.DataFrame):
        assert ours.to_numpy().tolist() == expected.to_numpy().tolist()
    elif isinstance(ours, str | ct.Tally):
        assert ours == expected
    else:
        close(ours, expected)
