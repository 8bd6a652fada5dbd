"""The count as a Polars group-by."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import polars as pl


def count(rows: pl.DataFrame | pl.LazyFrame, keys: Sequence[str], squares: bool) -> pl.DataFrame:
    cells = rows.lazy().group_by(keys).agg(_measures(tuple(rows.collect_schema()), squares))
    return cells.collect(engine="streaming")


@cache
def _measures(roles: tuple[str, ...], squares: bool) -> list[pl.Expr]:
    weight, counts = pl.col("weight"), pl.col("counts")
    repeats = counts if "counts" in roles else 1
    measures = [(counts.sum() if "counts" in roles else pl.len().cast(pl.Int64)).alias("rows")]
    if "weight" in roles:
        measures += [(weight * repeats).sum(), *[(weight * weight * repeats).sum().alias("weight_sq")] * squares]
    return measures
