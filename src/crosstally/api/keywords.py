"""The keywords that many functions share, in families. A function takes only those that mean something to it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict

import polars as pl

from crosstally.api.tallies import Tally
from crosstally.model.choosing import Derived
from crosstally.model.options import Engine, Missing, Output

# A vector, or with a table a column name or a Polars expression.
Values: TypeAlias = Any
Keys: TypeAlias = str | pl.Expr | Derived | Iterable[Any]
Baseline: TypeAlias = Tally | str | os.PathLike[str]

# These results depend on the arguments. `scripts/stubs.py` writes each one's overloads.
Table: TypeAlias = Any  # of the input's kind
Number: TypeAlias = Any  # or a table with `by`
PerClass: TypeAlias = Any  # an array, a number with an average, or a table with `by`
Averaged: TypeAlias = Any  # the same, where an average is the default
Curve: TypeAlias = Any  # three arrays, or a table with `by` or `output`
Square: TypeAlias = Any  # an array, or a frame with `as_frame`


class Naming(TypedDict, total=False):
    data: Any
    where: str | pl.Expr | None
    sample_weight: Values
    labels: Iterable[Any] | Literal["actual"] | None
    pos_label: Any
    ignore: Any
    flatten: bool


class Reading(Naming, total=False):
    encoding: str
    ignore_case: bool
    header: bool
    sheet: str | None
    storage_options: Mapping[str, Any] | None


class Deciding(TypedDict, total=False):
    counts: Values
    threshold: float | None
    split: str | None


class Gaps(TypedDict, total=False):
    missing: Missing


class Names(TypedDict, total=False):
    target_names: Mapping[Any, str] | Iterable[str] | None


class Dividing(TypedDict, total=False):
    zero_division: float


class Tidy(TypedDict, total=False):
    output: Output | None


class Counting(Reading, Deciding, total=False):
    engine: Engine | None


class Overall(Counting, Gaps, Tidy): ...


class Listing(Overall, Names): ...


class Showing(Counting, Gaps, Names, Dividing): ...


class Scoring(Showing, Tidy): ...


class Querying(Naming, Deciding, Gaps, Names, Dividing): ...


class ScoreQuerying(Naming, Gaps): ...


class Drawing(Reading, Gaps): ...


class Ranking(Drawing, Tidy): ...


class Evidence(TypedDict, total=False):
    support: bool
    ci: float | None
    cluster: Values


class OverallScore(Overall, Evidence): ...


class ClassScore(Scoring, Evidence): ...


class RankScore(Ranking, Evidence): ...
