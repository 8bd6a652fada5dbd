"""Every formula and every average, written once.

A formula is plain arithmetic on a class's counts. Polars expressions, SQLGlot nodes and NumPy arrays all
overload `+ - * **`, so one function gives the lazy expression, the SQL and the interval. What they spell
differently is in `Algebra`. Formulas use no comparisons, because `==` on a SQLGlot node is Python's own.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, Protocol, TypeAlias

from crosstally.errors import CrosstallyError, unknown

Term: TypeAlias = Any
Ratio: TypeAlias = tuple[Term, Term]

AVERAGES = ("macro", "weighted", "micro")
# The mean over rows, each scored on its own set of labels.
SAMPLES = "samples"
OUTCOMES = ("tp", "fp", "fn", "tn")
ORDINAL_TERMS = ("rank", "distance", "distance_sq", "support_upto", "predicted_upto")
# Of a class's whole group: the rows with no truth, those with one, and those of these with a prediction too.
COMPLETENESS_TERMS = ("unlabelled", "labelled", "answered")
TERMS = (*OUTCOMES, *ORDINAL_TERMS, *COMPLETENESS_TERMS)

# With weights, tn is a difference of float sums. Below this share of the total it is rounding error.
ROUNDING = 1e-13


class Algebra(Protocol):
    """Operations on terms. `total` and `mean` run over a group's classes, and `mean` skips undefined values."""

    def total(self, term: Term) -> Term: ...
    def mean(self, term: Term) -> Term: ...
    def first_defined(self, term: Term, otherwise: Term) -> Term: ...
    def divide(self, numerator: Term, denominator: Term, otherwise: float = math.nan) -> Term:
        """`otherwise` for 0 / 0, where NaN is undefined. No formula divides by a negative, or anything else by 0."""


@dataclass(frozen=True)
class Counts:
    """One class against the rest. The terms after `tn` exist only for the metrics that say they need them."""

    algebra: Algebra
    tp: Term
    fp: Term
    fn: Term
    tn: Term
    rank: Term = None  # the class's place in the order of classes
    distance: Term = None  # over its rows, the sum of |rank - predicted rank|
    distance_sq: Term = None
    support_upto: Term = None  # rows whose actual class has this rank or a lower one
    predicted_upto: Term = None
    unlabelled: Term = None
    labelled: Term = None
    answered: Term = None

    @property
    def support(self) -> Term:
        return self.tp + self.fn

    @property
    def predicted(self) -> Term:
        return self.tp + self.fp

    @property
    def n(self) -> Term:
        return self.total(self.support)

    def total(self, term: Term) -> Term:
        return self.algebra.total(term)


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["class", "matrix"]
    formula: Callable[[Counts], Ratio]
    higher_is_better: bool = True
    lowest: float = 0.0
    highest: float = 1.0
    # The value of x/0 where `zero_division` has no say.
    undefined: float | None = None
    # The numerator counts a subset of the rows that the denominator counts, so Wilson's interval applies.
    proportion: bool = False
    # This metric is an increasing function of a proportion, and inherits its interval.
    function_of: tuple[str, Callable[[Term], Term]] | None = None
    # This metric is one proportion over another that rests on other rows.
    ratio_of: tuple[str, str] | None = None
    # For sets of labels, a whole-matrix metric judges each row's set, or each label of each row, as one prediction.
    on_sets: Literal["rows", "labels"] | None = None
    ordinal: bool = False
    # It describes the table and not the model, so it counts the rows that `missing` leaves out too.
    completeness: bool = False
    # The value is the numerator alone: a number of rows, or their weight.
    counts_rows: bool = False

    @property
    def has_interval(self) -> bool:
        return not (self.counts_rows or self.completeness)

    def at(self, scope: str, counts: Counts, zero_division: float) -> Term:
        """The metric for "class" rows or an average's. A whole-matrix metric is the same on all of them."""
        if scope == "class" or self.kind == "matrix":
            return self.value(counts, zero_division)
        return self.average(scope, counts, zero_division)

    def value(self, counts: Counts, zero_division: float) -> Term:
        """The metric of each class, or of the whole matrix."""
        numerator, denominator = self.formula(counts)
        if self.counts_rows:
            return numerator
        fallback = zero_division if self.undefined is None else self.undefined
        return counts.algebra.divide(numerator, denominator, fallback)

    def average(self, how: str, counts: Counts, zero_division: float) -> Term:
        """The summary of a per-class metric over the classes of `counts`."""
        algebra = counts.algebra
        if how == "micro":
            pooled = replace(counts, **{name: counts.total(getattr(counts, name)) for name in OUTCOMES})
            return self.value(pooled, zero_division)
        value = self.value(counts, zero_division)
        if self.counts_rows:
            return algebra.total(value)
        if how == "macro":
            return algebra.mean(value)
        part, weight = value * counts.support, counts.support
        if math.isnan(
            zero_division if self.undefined is None else self.undefined
        ):  # a class with no value has no weight either
            part, weight = algebra.first_defined(part, 0), algebra.first_defined(value * 0 + weight, 0)
        return algebra.first_defined(algebra.divide(algebra.total(part), algebra.total(weight)), algebra.mean(value))


def _agreement(c: Counts) -> Term:
    """n * right - sum(support * predicted), in a form that cancels no large squares."""
    return c.total(c.tp * c.tn - c.fp * c.fn)


def _mcc(c: Counts) -> Ratio:
    predicted, actual = c.total(c.predicted * (c.fn + c.tn)), c.total(c.support * (c.fp + c.tn))
    # The product of the two has four weights, which tiny or huge ones would take out of a double's range.
    return c.algebra.divide(_agreement(c), predicted, 0), c.algebra.divide(actual, predicted, 0) ** 0.5


def _chance_disagreement(c: Counts) -> Term:
    """Exactly zero when every row is of one class and is predicted so, even with fractional weights."""
    return c.total(c.support * (c.fn + c.tn))


def _weighted_kappa(c: Counts, distance: Term, by_chance: Term) -> Ratio:
    # Where chance should be zero it can be a rounding error. The common factor makes that 0 / 0.
    factor = c.algebra.divide(_chance_disagreement(c), _chance_disagreement(c), 0)
    return (by_chance - c.n * c.total(distance)) * factor, by_chance * factor


def _linear_kappa(c: Counts) -> Ratio:
    # |i - j| is the number of boundaries between ranks i and j, so chance is summed boundary by boundary.
    either = c.n * c.total(c.support_upto + c.predicted_upto)
    return _weighted_kappa(c, c.distance, either - 2 * c.total(c.support_upto * c.predicted_upto))


def _quadratic_kappa(c: Counts) -> Ratio:
    squares = c.n * c.total((c.support + c.predicted) * c.rank * c.rank)
    products = c.total(c.support * c.rank) * c.total(c.predicted * c.rank)
    return _weighted_kappa(c, c.distance_sq, squares - 2 * products)


def _balanced_accuracy(c: Counts, adjusted: bool = False) -> Ratio:
    recalls = c.total(c.algebra.divide(c.tp, c.support, 0))
    classes = c.total(c.algebra.divide(c.support, c.support, 0))
    if not adjusted:
        return recalls, classes
    # With one class there is no chance level. The extra factor makes that 0 / 0.
    return (recalls - 1) * (classes - 1), (classes - 1) * (classes - 1)


def _likelihood_ratio(name: str, own: str, other: str, rates: tuple[str, str], *, higher_is_better: bool) -> Metric:
    def formula(c: Counts) -> Ratio:
        of_class, of_rest = getattr(c, own), getattr(c, other)
        # The factor makes x / 0 undefined, as 0 / 0 is.
        return of_class * (c.fp + c.tn) * c.algebra.divide(of_rest, of_rest, 0), of_rest * c.support

    return Metric(name, "class", formula, higher_is_better, highest=math.inf, undefined=math.nan, ratio_of=rates)


_NAN = math.nan
_ERROR = Metric(
    "error", "matrix", lambda c: (c.total(c.fn), c.n), False, undefined=_NAN, proportion=True, on_sets="rows"
)
_DEFINITIONS = (
    Metric("precision", "class", lambda c: (c.tp, c.predicted), proportion=True),
    Metric("recall", "class", lambda c: (c.tp, c.support), proportion=True),
    Metric(
        "f1", "class", lambda c: (2 * c.tp, 2 * c.tp + c.fp + c.fn), function_of=("jaccard", lambda j: 2 * j / (1 + j))
    ),
    Metric("jaccard", "class", lambda c: (c.tp, c.tp + c.fp + c.fn), proportion=True),
    Metric("specificity", "class", lambda c: (c.tn, c.tn + c.fp), proportion=True),
    Metric("npv", "class", lambda c: (c.tn, c.tn + c.fn), proportion=True),
    Metric("fpr", "class", lambda c: (c.fp, c.fp + c.tn), higher_is_better=False, proportion=True),
    Metric("fnr", "class", lambda c: (c.fn, c.support), higher_is_better=False, proportion=True),
    _likelihood_ratio("lr_positive", "tp", "fp", ("recall", "fpr"), higher_is_better=True),
    _likelihood_ratio("lr_negative", "fn", "tn", ("fnr", "specificity"), higher_is_better=False),
    Metric("selection_rate", "class", lambda c: (c.predicted, c.support + c.fp + c.tn), proportion=True),
    Metric("prevalence", "class", lambda c: (c.support, c.support + c.fp + c.tn), proportion=True),
    Metric("accuracy", "matrix", lambda c: (c.total(c.tp), c.n), undefined=_NAN, proportion=True, on_sets="rows"),
    _ERROR,
    replace(_ERROR, name="hamming_loss", on_sets="labels"),
    Metric("balanced_accuracy", "matrix", _balanced_accuracy, undefined=_NAN),
    Metric(
        "balanced_accuracy_adjusted",
        "matrix",
        lambda c: _balanced_accuracy(c, adjusted=True),
        lowest=-1,
        undefined=_NAN,
    ),
    Metric("mcc", "matrix", _mcc, lowest=-1, undefined=0.0),
    Metric("kappa", "matrix", lambda c: (_agreement(c), _chance_disagreement(c)), lowest=-1, undefined=_NAN),
    Metric("kappa_linear", "matrix", _linear_kappa, lowest=-1, undefined=_NAN, ordinal=True),
    Metric("kappa_quadratic", "matrix", _quadratic_kappa, lowest=-1, undefined=_NAN, ordinal=True),
    Metric(
        "labelled",
        "matrix",
        lambda c: (c.total(c.labelled), c.total(c.labelled + c.unlabelled)),
        undefined=_NAN,
        completeness=True,
        on_sets="rows",
    ),
    Metric(
        "answered",
        "matrix",
        lambda c: (c.total(c.answered), c.total(c.labelled)),
        undefined=_NAN,
        completeness=True,
        on_sets="rows",
    ),
    Metric("tp", "class", lambda c: (c.tp, 1), counts_rows=True),
    Metric("fp", "class", lambda c: (c.fp, 1), higher_is_better=False, counts_rows=True),
    Metric("fn", "class", lambda c: (c.fn, 1), higher_is_better=False, counts_rows=True),
    Metric("tn", "class", lambda c: (c.tn, 1), counts_rows=True),
    Metric("support", "class", lambda c: (c.support, 1), counts_rows=True),
)
METRICS = {metric.name: metric for metric in _DEFINITIONS}


def fbeta(beta: float, name: str = "fbeta") -> Metric:
    """The F-score that values recall `beta` times as much as precision."""
    if not isinstance(beta, int | float) or not beta >= 0:
        raise CrosstallyError(
            f"beta must be 0 or more, not {beta!r}. 0 is precision, 1 is F1, and 2 leans towards recall."
        )
    on_precision = 1 / (1 + beta * beta)
    return Metric(name, "class", lambda c: (c.tp, c.tp + on_precision * c.fp + (1 - on_precision) * c.fn))


@cache
def counted(name: str) -> Metric:
    """A proportion's numerator: how many rows, not what share of them."""
    return replace(METRICS[name], counts_rows=True)


def find_metric(name: str) -> Metric:
    """A metric by its report name. `f2`, `f0.5` and the like are F-beta scores."""
    if name in METRICS:
        return METRICS[name]
    if isinstance(name, str) and re.fullmatch(r"f[0-9]+(\.[0-9]+)?", name):
        return fbeta(float(name[1:]), name)
    raise unknown("metric", name, METRICS)
