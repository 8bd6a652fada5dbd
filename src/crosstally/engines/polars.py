"""The count as a Polars group-by."""

from __future__ import annotations

from functools import cache

import polars as pl

from crosstally.cells import INVALID
from crosstally.request import Request


def count(rows: pl.DataFrame | pl.LazyFrame, request: Request) -> pl.DataFrame:
    cells = rows.lazy().group_by(request.keys).agg(_measures(tuple(rows.collect_schema()), request.squares))
    return cells.collect(engine="streaming")


@cache
def _measures(roles: tuple[str, ...], squares: bool) -> list[pl.Expr]:
    weight, counts = pl.col("weight"), pl.col("counts")
    repeats = counts if "counts" in roles else 1
    rows = counts.cast(pl.Int64, strict=False).sum() if "counts" in roles else pl.len().cast(pl.Int64)
    measures, rules = [rows.alias("rows")], []
    if "weight" in roles:
        measures += [(weight * repeats).sum(), *[(weight * weight * repeats).sum().alias("weight_sq")] * squares]
        rules += [weight >= 0, weight.is_finite()]
    if "counts" in roles:
        rules += [counts >= 0, counts == counts.cast(pl.Int64, strict=False)]
    if rules:
        measures.append(pl.all_horizontal(rules).fill_null(False).not_().sum().alias(INVALID))
    return measures
