"""The count as a Polars group-by."""

from __future__ import annotations

from functools import cache

import polars as pl

from crosstally.model.request import Request


def count(rows: pl.DataFrame | pl.LazyFrame, request: Request) -> pl.DataFrame:
    cells = rows.lazy().group_by(request.keys).agg(_measures(tuple(rows.collect_schema()), request.squares))
    return cells.collect(engine="streaming")


@cache
def _measures(roles: tuple[str, ...], squares: bool) -> list[pl.Expr]:
    weight, counts = pl.col("weight"), pl.col("counts")
    repeats = counts if "counts" in roles else 1
    measures = [(counts.sum() if "counts" in roles else pl.len().cast(pl.Int64)).alias("rows")]
    if "weight" in roles:
        measures += [(weight * repeats).sum(), *[(weight * weight * repeats).sum().alias("weight_sq")] * squares]
    return measures
