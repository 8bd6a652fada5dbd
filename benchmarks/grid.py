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
import pyarrow.dataset
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import crosstally as ct
from benchmarks import choosing, servers, shapes, slices
from benchmarks.data import by_hand, frame_by_hand, hits, named, predictions, report_agrees, scored, two_models
from benchmarks.harness import SIZES, close, header, race, ratios, row, settings, wanted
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


def saved(name, write, lazy, relation=None, source=str, **options):
    """A file or table with readers of its own. Each function is given its path."""

    def door(frame, folder):
        write(frame, path := str(folder / name))
        return Door(
            (source(path), *frame.columns), lambda: lazy(path), relation and (lambda: relation(path)), **options
        )

    return door


def write_zstd(frame, path):
    with pyarrow.output_stream(path) as stream:
        stream.write(frame.write_csv().encode())


def write_iceberg(frame, path):
    from pyiceberg.catalog.sql import SqlCatalog

    (catalog := SqlCatalog("c", uri="sqlite://", warehouse=path)).create_namespace("n")
    catalog.create_table("n.t", (table := frame.to_arrow()).schema, location=path).append(table)


def scan_iceberg(path):
    return pl.scan_iceberg(str(max(Path(path).glob("metadata/*.metadata.json"))))


def in_duckdb(frame, folder, source=lambda con: ct.table("rows", con)):
    (con := duckdb.connect()).from_arrow(frame.to_arrow()).create("rows")

    def counts(keys):
        return con.sql(f"SELECT {', '.join(keys)}, count(*) AS n FROM rows GROUP BY ALL").to_arrow_table()

    return Door((source(con), *frame.columns), lambda: con.table("rows").pl().lazy(), counts=counts, coded=False)


def in_ibis(con):
    import ibis

    return ibis.duckdb.from_connection(con).table("rows")


def in_postgres(frame, folder):
    con = servers.postgres(frame)

    def select(sql, names):
        return pl.DataFrame(con.execute(sql).fetchall(), names, orient="row")

    def counts(keys):
        return select(f"SELECT {', '.join(keys)}, count(*) FROM rows GROUP BY {', '.join(keys)}", [*keys, "n"])

    return Door(
        (ct.table("rows", con), *frame.columns),
        lambda: select("TABLE rows", frame.columns).lazy(),
        counts=counts,
        coded=False,
    )


def in_spark(frame, folder):
    frame.write_parquet(folder / "rows.parquet")
    rows = servers.spark().read.parquet(str(folder))
    counts = lambda keys: rows.groupBy(*keys).count().toDF(*keys, "n").toArrow()  # noqa: E731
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
    "JSON array text": saved(
        "rows.json", pl.DataFrame.write_json, lambda path: pl.read_json(path).lazy(), duckdb.read_json, coded=False
    ),
    "Zstandard CSV text": saved("rows.csv.zst", write_zstd, pl.scan_csv, duckdb.read_csv, coded=False),
    "Excel text": saved(
        "rows.xlsx",
        pl.DataFrame.write_excel,
        lambda path: pl.from_pandas(pd.read_excel(path, engine="calamine")).lazy(),
        coded=False,
    ),
    "Delta": saved("rows", pl.DataFrame.write_delta, pl.scan_delta, coded=False),
    "Iceberg": saved("rows", write_iceberg, scan_iceberg, coded=False),
    "Arrow dataset": saved(
        "rows", pl.DataFrame.write_parquet, pl.scan_parquet, duckdb.read_parquet, pyarrow.dataset.dataset, coded=False
    ),
    "DuckDB": in_duckdb,
    "Ibis on DuckDB": functools.partial(in_duckdb, source=in_ibis),
    **({"PostgreSQL": in_postgres, "Spark": in_spark} if servers.URL else {}),
}
SHAPES = {
    "sorted rows": lambda n: predictions(n).sort("y", "p"),
    "50% right": lambda n: predictions(n, right=0.5),
    "99% right": lambda n: predictions(n, right=0.99),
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
    **dict.fromkeys(["hamming_loss", "multilabel_confusion_matrix"]),
    "check": {"require": "macro.f1>=0.5"},
}
SCORE_FUNCTIONS = {
    **{
        name: getattr(sk, name)
        for name in (*EXPRESSIONS, "roc_curve", "precision_recall_curve", "top_k_accuracy_score")
    },
    "threshold_table": sk.confusion_matrix_at_thresholds,
    "best_threshold": sk.precision_recall_curve,
    "calibration_table": functools.partial(calibration_curve, n_bins=10),
    "calibration_error": functools.partial(calibration_curve, n_bins=10),
    "gains_table": sk.precision_recall_curve,
    "score_report": lambda y, s: [getattr(sk, name)(y, s) for name in EXPRESSIONS],
    "score_tally": sk.roc_auc_score,
}
SCORE_OPTIONS = {"top_k_accuracy_score": {"k": 1}, "gains_table": {"top": [1.0]}}


def main():
    header()
    warnings.simplefilter("ignore")
    found = {}
    for size, rows in SIZES.items():
        ratios.clear()
        for source, door in DOORS.items():
            if "Excel" in source and rows > 2**20:  # a sheet holds no more
                continue
            everything = settings.full or source == "NumPy"
            make = (lambda n: named(predictions(n))) if "text" in source else predictions
            functions = ["classification_report", *(LABEL_FUNCTIONS if everything else ())]
            labelled, title = functools.partial(make, rows), f"{source}, {size}"
            through(door, title, [function for function in functions if function != "compare"], labelled, on_labels)
            through(door, title, {"compare"} & set(functions), lambda make=labelled: two_models(make()), on_labels)
            # The truth beside a score is an integer, so one kind of pandas column stands for all.
            if everything and (source == "pandas nullable" or "pandas" not in source):
                through(door, title, SCORE_FUNCTIONS, lambda n=rows: scored(n).drop("g"), on_scores)
        for kind, make in SHAPES.items():
            if wanted(name := f"{kind}, {size}"):
                shape(name, make(rows))
        of_groups(rows, size)
        for suite in (choosing, shapes, slices):
            suite.cells(rows, size)
        found[size] = np.array(ratios)
    print()
    header("Rows", "Cells", "Median ratio", "2x or better", "0.9x or better")
    for size, cells in found.items():
        if len(cells):
            row(size, len(cells), f"{np.median(cells):.2f}x", (cells >= 2).sum(), (cells >= 0.9).sum())


def through(door, title, functions, make, run):
    if cells := {function: name for function in functions if wanted(name := f"`{function}`, {title}")}:
        with tempfile.TemporaryDirectory() as folder:
            opened = door(frame := make(), Path(folder))
            for function, name in cells.items():
                run(name, function, opened, frame)


def of_groups(rows, size):
    """Functions that need a key or two classes, on a Polars frame."""
    frame = predictions(rows, 2, groups=5)
    rivals, halves = frame_by_hand(frame, keys=frame.columns), (frame.head(rows // 2), frame.tail(rows // 2))
    calls = {
        "disparity": lambda *rows, **how: ct.disparity(*rows, by="g", **how)["difference"],
        "class_likelihood_ratios": ct.class_likelihood_ratios,
    }
    for function, call in calls.items():
        agree = lambda ours, cells, call=call: close(ours, call(pl.DataFrame(cells), "y", "p", counts="n"))  # noqa: E731
        race(f"`{function}`, Polars, {size}", functools.partial(call, frame, "y", "p"), rivals, 2, agree)
    change = np.diff([(half["y"] == half["p"]).mean() for half in halves])
    race(
        f"`explain_change`, Polars, {size}",
        lambda: ct.explain_change(*(ct.tally(half, "y", "p", by="g") for half in halves), output="polars"),
        frame_by_hand(frame.with_columns(late=pl.int_range(rows) >= rows // 2), keys=[*frame.columns, "late"]),
        2,
        lambda ours, _: close(1 + ours["contribution"].sum(), 1 + change),
    )


def result(function, *arguments, **options):
    found = getattr(ct, function)(*arguments, **options)
    return found.collect() if isinstance(found, pl.LazyFrame) else found


def loaded(door, frame):
    return (
        door.loaded() if door.loaded else [column.to_numpy() for column in door.lazy().select(frame.columns).collect()]
    )


def on_labels(name, function, door, frame):
    options = LABEL_FUNCTIONS.get(function) or {}
    ours = functools.partial(result, function, *door.arguments, **options)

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
        rivals = by_hand(door.lazy, door.relation, frame.columns)
        rivals = {"its own GROUP BY": lambda: door.counts(frame.columns)} if door.counts else rivals
        return race(name, ours, rivals, 2 if door.coded else 0.9, agree)
    theirs = "classification_report" if function == "format_report" else function
    rival = functools.partial(getattr(sk, theirs), **options) if hasattr(sk, theirs) else sk.confusion_matrix
    if function == "compare":
        rival = lambda y, *models: [sk.confusion_matrix(y, p) for p in models]  # noqa: E731
    cells = frame.group_by("y", "p").len("n")
    return race(
        name, ours, {"scikit-learn": lambda: rival(*loaded(door, frame))}, 2, lambda found, _: agree(found, cells)
    )


def on_scores(name, function, door, frame):
    options = SCORE_OPTIONS.get(function, {})
    rivals = {
        "scikit-learn": lambda: SCORE_FUNCTIONS[function](*loaded(door, frame), **options if "k" in options else {})
    }
    if frame.height > 100 and function in EXPRESSIONS:
        rivals = peers(function, door.lazy)

    def agree(found, theirs):
        if function == "threshold_table":
            found, theirs = found["tp"], theirs[3][::-1]
        elif function == "best_threshold":
            found, theirs = found["f1"].item(), np.nanmax(2 / (1 / theirs[0] + 1 / theirs[1]))
        elif function == "calibration_table":
            found, theirs = found["observed_rate"], theirs[0]
        elif function == "calibration_error":
            rows = np.histogram(frame["s"], 10, (0, 1))[0]
            theirs = np.average(abs(theirs[0] - theirs[1]), weights=rows[rows > 0])
        elif function == "gains_table":
            found, theirs = found["precision"].item(), theirs[0][0]
        elif function == "score_report":
            found = [found[name].item() for name in ("roc_auc", "average_precision", "log_loss", "brier")]
        elif function == "score_tally":
            return close(ct.roc_auc_score(found), theirs, 1e-3)
        return close(
            found[0] if isinstance(found, tuple) else found, theirs[0] if isinstance(theirs, tuple) else theirs, 1e-5
        )

    ours = functools.partial(result, function, *door.arguments, **options)
    race(name, ours, rivals, 0.9 if frame.height > 100 else 2, agree)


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
    elif isinstance(ours, str | ct.Tally | ct.Verdict):
        assert ours == expected if isinstance(ours, ct.Tally) else str(ours) == str(expected)
    else:
        close(ours, expected)
