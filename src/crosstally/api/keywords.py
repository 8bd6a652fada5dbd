"""The keywords that many functions share, and what each family of functions returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict, Unpack, overload

import polars as pl

from crosstally.codes import Array
from crosstally.options import Average, Engine, Missing, Output

if TYPE_CHECKING:
    import pandas as pd

# A vector, or with a table a column name or a Polars expression.
Values: TypeAlias = Any
Keys: TypeAlias = str | pl.Expr | Iterable[Any]
# A Polars frame, a DuckDB relation or a pandas frame, after the input.
Table: TypeAlias = Any


class Naming(TypedDict, total=False):
    data: Any
    sample_weight: Values
    labels: Iterable[Any] | Literal["actual"] | None
    pos_label: Any


class Reading(Naming, total=False):
    engine: Engine | None
    encoding: str
    ignore_case: bool


class Deciding(TypedDict, total=False):
    counts: Values
    threshold: float | None


class Showing(TypedDict, total=False):
    missing: Missing
    zero_division: float
    target_names: Mapping[Any, str] | Iterable[str] | None


class Counting(Reading, Deciding, total=False):
    pass


class Querying(Naming, Deciding, Showing, total=False):
    pass


class Scoring(Counting, Showing, total=False):
    output: Output | None


class Averaging(Scoring, total=False):
    y_true: Values
    y_pred: Values
    beta: float


class Ranking(Reading, total=False):
    missing: Missing
    output: Output | None


class ClassScore(Protocol):
    """An array with a value for each class, one number with an average, or a table with `by`."""

    @overload
    def __call__(
        self, *columns: Any, average: Average | None = ..., by: Keys, **options: Unpack[Averaging]
    ) -> Table: ...
    @overload
    def __call__(self, *columns: Any, average: Average, **options: Unpack[Averaging]) -> float: ...
    @overload
    def __call__(self, y_true: Any, y_pred: Any, average: Average, /, **options: Unpack[Averaging]) -> float: ...
    @overload
    def __call__(
        self, *columns: Any, average: Average | None = ..., by: Keys | None = ..., **options: Unpack[Averaging]
    ) -> Any: ...


class MatrixScore(Protocol):
    """One number, or a table with `by`."""

    @overload
    def __call__(self, *columns: Any, by: Keys, **options: Any) -> Table: ...
    @overload
    def __call__(self, *columns: Any, **options: Any) -> float: ...


class DenseMatrix(Protocol):
    @overload
    def __call__(
        self, *columns: Any, normalised: bool | str = ..., as_frame: Literal[True], **options: Unpack[Scoring]
    ) -> pd.DataFrame: ...
    @overload
    def __call__(self, *columns: Any, **options: Any) -> Array: ...


class Tidy(Protocol):
    """A table of the input's kind."""

    @overload
    def __call__(self, *columns: Any, output: Literal["pandas"], **options: Any) -> pd.DataFrame: ...
    @overload
    def __call__(self, *columns: Any, output: Literal["polars"], **options: Any) -> pl.DataFrame: ...
    @overload
    def __call__(self, table: pl.DataFrame, y_true: str, /, *columns: Any, **options: Any) -> pl.DataFrame: ...
    @overload
    def __call__(self, table: pl.LazyFrame, y_true: str, /, *columns: Any, **options: Any) -> pl.LazyFrame: ...
    @overload
    def __call__(self, *columns: Any, **options: Any) -> Table: ...


def class_score(function: Callable[..., Any]) -> ClassScore:
    return function


def matrix_score(function: Callable[..., Any]) -> MatrixScore:
    return function


def dense_matrix(function: Callable[..., Any]) -> DenseMatrix:
    return function


def tidy(function: Callable[..., Any]) -> Tidy:
    return function
