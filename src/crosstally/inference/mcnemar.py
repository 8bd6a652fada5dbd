"""McNemar's exact test."""

from __future__ import annotations

import polars as pl

from crosstally.util.codes import Array

# Twenty times the root of the trials is forty standard deviations, past which a double holds only zero.
_REACH = 20


def p_values(only_first: Array, only_second: Array) -> pl.Series:
    """The two-sided binomial test, for each group, of the rows that just one of two models gets right.

    Each term of the distribution is a simple ratio times its neighbour. Working outwards from the middle and
    dividing by the sum needs no factorials, so it stays accurate at billions of rows.
    """
    n, fewer, k, term = pl.col("n"), pl.col("fewer"), pl.col("k"), pl.col("term")
    middle = n // 2
    lowest = (middle - (_REACH * n.sqrt()).cast(pl.Int64)).clip(0)
    half = term.sum() - 0.5 * (n.first() % 2 == 0)
    return (
        pl.LazyFrame({"a": only_first, "b": only_second})
        .cast(pl.Int64)
        .select(group=pl.int_range(pl.len()), n=pl.col("a") + pl.col("b"), fewer=pl.min_horizontal("a", "b"))
        .with_columns(k=pl.int_ranges(middle, lowest - 1, -1))
        .explode("k")
        .with_columns(term=pl.when(k == middle).then(1.0).otherwise((k + 1) / (n - k)).cum_prod().over("group"))
        .group_by("group", maintain_order=True)
        .agg(p_value=(term.filter(k <= fewer).sum() / half).clip(0, 1))
        .collect(engine="in-memory")["p_value"]
    )
