"""The whole report of sets of labels, and of pixels."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
from scipy import sparse
from sklearn import metrics as sk

import crosstally as ct
from benchmarks.data import MILLION, predictions
from benchmarks.harness import close, header, race, wanted

LISTS = """
SELECT label, count_if(list_contains(p, label)), count(*) FROM (SELECT unnest(y) AS label, p FROM t)
GROUP BY ALL ORDER BY label
"""
PREDICTED = "SELECT label, count(*) FROM (SELECT unnest(p) AS label FROM t) GROUP BY ALL"


def main():
    header()
    cells(MILLION, "1M", pixels=1 << 25)
    for labels in (1000, 100_000):
        if wanted(name := f"Sparse matrices of {labels:,} labels, 1M"):
            matrices(name, *tagged(MILLION, labels), None)


def cells(rows, size, pixels=None):
    if wanted(name := f"Matrices of 50 labels, {size}"):
        matrices(name, *(side.toarray() for side in tagged(rows, 50)), 20 if rows >= MILLION else 2)
    for kind, dtype in {"integers": pl.Int32, "words": pl.String}.items():
        if wanted(name := f"Lists of about 3 {kind}, {size}"):
            lists(name, rows, dtype)
    if wanted(name := f"Pixels with one value ignored, {'33M' if pixels else size}"):
        masks(name, pixels or rows)


def tagged(rows, labels):
    """About three labels a row, each predicted as `predictions` does it."""
    y, p = (column.to_numpy() for column in predictions(3 * rows, labels))
    row = np.random.default_rng(1).integers(rows, size=3 * rows)
    return [
        sparse.csr_array((np.ones(len(row), np.bool_), (row, side)), (rows, labels)).astype(np.int8) for side in (y, p)
    ]


def matrices(name, y, p, target):
    rival = {"scikit-learn": lambda: sk.classification_report(y, p, output_dict=True, zero_division=0)}
    agree = lambda ours, theirs: close(ours["f1"], [theirs[str(label)]["f1-score"] for label in ours.index])  # noqa: E731
    race(name, lambda: ct.classification_report(y, p), rival, target, agree)


def lists(name, rows, dtype):
    y, p = (pl.Series(pa.ListArray.from_arrays(side.indptr.astype("i4"), side.indices)) for side in tagged(rows, 50))
    frame, con = pl.DataFrame({"y": y, "p": p}).cast(pl.List(dtype)), duckdb.connect()
    con.from_arrow(frame.to_arrow()).create("t")

    def in_polars():
        sides = pl.col("y").list.set_intersection("p"), pl.col("y"), pl.col("p")
        plans = [
            frame.lazy().select(side.explode()).drop_nulls().group_by(pl.first()).len().sort(pl.first())
            for side in sides
        ]
        return pl.collect_all(plans, engine="streaming")[1]["len"]

    def in_duckdb():
        con.sql(PREDICTED).fetchall()
        return [support for *_, support in con.sql(LISTS).fetchall()]

    agree = lambda ours, support: close(ours.filter(pl.col("support") > 0)["support"], support)  # noqa: E731
    race(name, lambda: ct.classification_report(frame, "y", "p"), {"Polars": in_polars, "DuckDB": in_duckdb}, 2, agree)


def masks(name, pixels):
    y, p = (column.to_numpy().astype(np.uint8).reshape(4, -1) for column in predictions(pixels, 21, "skewed"))
    y[:, : y.shape[1] // 20] = 255

    def by_hand():
        kept = y != 255
        return np.bincount(y[kept].astype(np.uint16) * 21 + p[kept], minlength=21 * 21).reshape(21, 21).sum(1)

    agree = lambda ours, support: close(ours["support"], support[ours.index])  # noqa: E731
    race(
        name, lambda: ct.classification_report(y, p, flatten=True, ignore=255), {"mask and bincount": by_hand}, 2, agree
    )
