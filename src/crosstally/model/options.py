"""The keyword options, checked once and then passed around as one frozen object."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

import polars as pl

from crosstally.errors import CrosstallyError, unknown
from crosstally.formulas.counts import AVERAGES, SAMPLES, Metric, find_metric

Average: TypeAlias = Literal["macro", "weighted", "micro", "samples", "binary"]
Missing: TypeAlias = Literal["error", "drop", "wrong"]
Engine: TypeAlias = Literal["polars", "duckdb"]
IfExists: TypeAlias = Literal["fail", "append", "replace", "replace_groups"]
Output: TypeAlias = Literal["pandas", "polars"]

REPORT_METRICS = ("precision", "recall", "f1", "accuracy")


class LabelText(str):
    """A label as typed on a command line, which takes the type of the labels that it meets."""


@dataclass(frozen=True)
class Options:
    labels: Sequence[Any] | Literal["actual"] | None = None
    target_names: Mapping[Any, str] | Sequence[str] | None = None
    pos_label: Any = None
    zero_division: float = 0.0
    missing: Missing = "error"
    threshold: float | None = None
    ci: float | None = None
    cluster: str | None = None  # its name. It is counted as the last key, and makes no groups
    support: bool = False
    output: Output | None = None
    engine: Engine | None = None
    encoding: str = "utf-8"
    ignore_case: bool = False
    where: str | pl.Expr | None = None
    ignore: Any = ()
    flatten: bool = False
    split: str | None = None
    header: bool = True
    sheet: str | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, get_args(Missing))
        check_choice("output", self.output, (None, *get_args(Output)))
        check_choice("engine", self.engine, (None, *get_args(Engine)))
        check_choice("support", self.support, (True, False))
        check_choice("header", self.header, (True, False))
        if not isinstance(self.where, str | pl.Expr | None):
            raise CrosstallyError(f"where takes SQL text or a Polars expression, not a {type(self.where).__name__}.")
        if self.split is not None and not (isinstance(self.split, str) and self.split):
            raise CrosstallyError(f"split is the text between two labels, such as '|', not {self.split!r}.")
        ignore = plain(self.ignore) if getattr(self.ignore, "ndim", 0) == 0 else self.ignore
        several = isinstance(ignore, Iterable) and not isinstance(ignore, str)
        self._set("ignore", tuple(map(plain, ignore)) if several else () if ignore is None else (ignore,))
        zero = self.zero_division
        if not (isinstance(zero, Real) and (zero in (0, 1) or math.isnan(zero))):
            raise CrosstallyError(f"zero_division must be 0.0, 1.0 or nan, not {zero!r}.")
        self._set("zero_division", float(zero))
        self._set("pos_label", plain(self.pos_label))
        if self.threshold is not None:
            if not isinstance(self.threshold, Real) or math.isnan(self.threshold):
                raise CrosstallyError(f"threshold must be a number, not {self.threshold!r}.")
            self._set("threshold", float(self.threshold))
        if self.ci is not None and not (isinstance(self.ci, Real) and 0 < self.ci < 1):
            nearest = self.ci / 100 if isinstance(self.ci, Real) and 50 <= self.ci < 100 else 0.95
            raise CrosstallyError(f"ci is a level between 0 and 1, not {self.ci!r}. Try ci={nearest:g}.")
        if self.labels is not None and not (isinstance(self.labels, str) and self.labels == "actual"):
            self._set("labels", _values("labels", self.labels, 'a list of classes, or "actual"'))
        if self.target_names is not None and not isinstance(self.target_names, Mapping):
            self._set("target_names", _values("target_names", self.target_names, "a list or a mapping"))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def grouping(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        """Those of the counted keys that make groups."""
        return keys if self.cluster is None else keys[:-1]

    @property
    def listed(self) -> Sequence[Any]:
        """The classes that `labels` names one by one."""
        return () if self.labels is None or isinstance(self.labels, str) else self.labels

    @property
    def named(self) -> list[Any]:
        """What the caller says is a class, though it may look like something else."""
        return [*self.listed, self.pos_label, *self.ignore]


def check_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise unknown(f"{option} value", value, choices)


def check_count(option: str, value: object) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise CrosstallyError(f"{option} must be a whole number of 1 or more, not {value!r}.")


@dataclass(frozen=True)
class Layout:
    """The rows and columns of a table of scores."""

    metrics: tuple[Metric, ...]
    averages: tuple[str, ...] = ()
    # A report has a row for each class. A single average, or a whole-matrix score, has one for each group.
    per_class: bool = True
    # Only the positive class is scored.
    binary: bool = False

    @classmethod
    def report(cls, metrics: str | Iterable[str] | None, averages: str | Iterable[str] | None) -> Layout:
        names = distinct_names(REPORT_METRICS if metrics is None else metrics)
        for average in (averages := distinct_names(averages or ())):
            check_choice("averages", average, (*AVERAGES, SAMPLES))
        return cls(tuple(map(find_metric, distinct_names([*names, "support"]))), averages)

    @classmethod
    def score(cls, metrics: Sequence[Metric], average: Average | None) -> Layout:
        check_choice("average", average, (None, *get_args(Average)))
        if metrics[0].kind == "matrix":
            return cls(tuple(metrics), per_class=False)
        if average == "binary":
            # Pooling the counts of the one class leaves its own.
            return cls(tuple(metrics), ("micro",), per_class=False, binary=True)
        return cls(tuple(metrics), () if average is None else (average,), per_class=average is None)

    @property
    def leading_columns(self) -> list[str]:
        if not self.per_class:
            return []
        return ["scope", "label"] if self.averages else ["label"]

    def columns(self, *, bounds: bool = False, deltas: bool = False) -> list[str]:
        """The columns after the keys."""
        columns = self.leading_columns
        for metric in self.metrics:
            columns.append(metric.name)
            if bounds and metric.has_interval:
                columns += [f"{metric.name}_low", f"{metric.name}_high"]
            if deltas and metric.name != "support":
                columns.append(f"{metric.name}_delta")
        return columns


def distinct_names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def plain(value: Any) -> Any:
    """A NumPy, Arrow or tensor scalar as its Python value."""
    unwrap = getattr(value, "item", None) or getattr(value, "as_py", None)
    return unwrap() if unwrap else value


def _values(option: str, values: Any, expected: str) -> tuple[Any, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable) or not (found := tuple(map(plain, values))):
        raise CrosstallyError(f"{option} must be {expected}, not {values!r}.")
    return found
