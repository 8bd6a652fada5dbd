"""Seeded prediction tables, and the group-by that a person would write over them."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import close

MILLION = 1_000_000
BARE = "SELECT y, p, count(*) AS n FROM rows GROUP BY y, p"


def predictions(rows, classes=10, shares="even", groups=0, seed=0, right=0.8):
    """`y`, and a `p` that copies it in the share `right` of the rows and is otherwise drawn afresh."""
    random = np.random.default_rng(seed)
    weights = {
        "even": np.ones(classes),
        "skewed": 1 / np.arange(1, classes + 1),  # Zipf's law
        "dominant": np.append(99 * (classes - 1), np.ones(classes - 1)),
    }[shares]
    y, other = random.choice(classes, (2, rows), p=weights / weights.sum())
    columns = {"y": y, "p": np.where(random.random(rows) < right, y, other)}
    return pl.DataFrame(columns | ({"g": random.integers(groups, size=rows)} if groups else {}))


def named(frame, dtype=pl.String, prefix="class_"):
    names = pl.Series([f"{prefix}{code}" for code in range(frame.select(pl.max_horizontal("y", "p").max()).item() + 1)])
    names = names.cast(pl.Enum(names) if dtype is pl.Enum else dtype)
    return frame.with_columns(y=names[frame["y"]], p=names[frame["p"]])


def two_models(frame):
    """With a second model `q`, which is right in nine rows of ten and otherwise copies a neighbour's truth."""
    is_right = np.random.default_rng(1).random(frame.height) < 0.9
    return frame.with_columns(q=pl.when(pl.Series(is_right)).then("y").otherwise(pl.col("y").reverse()))


def scored(rows, groups=0):
    """Distinct, calibrated scores `s` for a binary `y`."""
    random = np.random.default_rng(0)
    s = random.random(rows)
    return pl.DataFrame({"y": (random.random(rows) < s) * 1, "s": s, "g": random.integers(groups or 1, size=rows)})


def by_hand(lazy, relation=None, keys=("y", "p"), weight=None):
    """The counts alone. Each argument is a function that opens the input for its engine."""
    measure = pl.col(weight).sum() if weight else pl.len()
    rivals = {
        f"Polars {engine}": lambda engine=engine: lazy().group_by(keys).agg(n=measure).collect(engine=engine)
        for engine in ("streaming", "in-memory")
    }
    if relation:
        select = f"{', '.join(keys)}, {f'sum({weight})' if weight else 'count(*)'} AS n"
        rivals["DuckDB"] = lambda: relation().aggregate(select).to_arrow_table()
    return rivals


def frame_by_hand(frame, **options):
    table = frame.select(*options.get("keys", "yp"), *filter(None, [options.get("weight")])).to_arrow()
    return by_hand(frame.lazy, lambda: duckdb.from_arrow(table), **options)


def hits(cells):
    return pl.DataFrame(cells).filter(pl.col("y").cast(pl.String) == pl.col("p").cast(pl.String))["n"].sum()


def report_agrees(report, cells):
    """Each class's support and hits, against a rival's cells."""
    report = pl.from_pandas(report.reset_index(drop=True)) if isinstance(report, pd.DataFrame) else report
    cells = pl.DataFrame(cells).drop_nulls(["y", "p"])
    right = pl.col("n") * (pl.col("y").cast(pl.String) == pl.col("p").cast(pl.String))
    theirs = cells.group_by(pl.exclude("p", "n")).agg(support=pl.col("n").sum(), hits=right.sum())
    ours = report.filter(pl.col("support") > 0).select("support", hits=pl.col("recall") * pl.col("support"))
    for column in ("support", "hits"):
        close(ours[column].sort(), theirs[column].sort())
