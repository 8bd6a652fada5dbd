"""The metrics of scores: what each sums over the rows, and the formula that turns those sums into it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from crosstally.errors import unknown
from crosstally.formulas import terms
from crosstally.formulas.counts import Algebra, Ratio, Term
from crosstally.formulas.terms import RankTerm, RowTerm

SCORE_AVERAGES = ("macro", "weighted")
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Totals:
    """A group's sums for one score column, whose class stands against the rest."""

    algebra: Algebra
    classes: int  # how many have a score column
    positives: Term
    negatives: Term
    # Under its own name, a row term is summed over all rows. See also `of_positives`.
    sums: Mapping[str, Term]

    @property
    def n(self) -> Term:
        return self.positives + self.negatives


def of_positives(name: str) -> str:
    """The name of a row term's sum over the positive rows alone."""
    return f"{name}_of_positives"


@dataclass(frozen=True)
class ScoreMetric:
    name: str
    formula: Callable[[Totals], Ratio]
    rank_terms: Mapping[str, RankTerm] = field(default_factory=dict)  # these take a sort
    row_terms: Mapping[str, RowTerm] = field(default_factory=dict)  # and these, scores from 0 to 1
    per_class: bool = True  # or else one value for all the classes together
    higher_is_better: bool = True
    highest: float = 1.0  # the lowest is 0
    undefined: float = math.nan  # the value of 0/0
    counts_rows: bool = False

    @property
    def needs_probabilities(self) -> bool:
        return bool(self.row_terms)

    def value(self, totals: Totals) -> Term:
        numerator, denominator = self.formula(totals)
        return numerator if self.counts_rows else totals.algebra.divide(numerator, denominator, self.undefined)


def _log_loss(t: Totals) -> Ratio:
    """With a column for each class, a row is charged once: by the column of its own class."""
    return t.sums["log_loss"] if t.classes == 1 else t.algebra.total(t.sums[of_positives("log_loss")]), t.n


def brier_share(classes: int) -> float:
    """How much of each column's term counts. That is twice its squared error, and two classes' score is halved."""
    return 0.25 if classes == 2 else 0.5


def _brier(t: Totals) -> Ratio:
    errors = t.sums["squared_error"]
    return (errors if t.classes == 1 else t.algebra.total(errors)) * brier_share(t.classes), t.n


_GAPS = {f"gap{place}": terms.gap_in_bin(place, CALIBRATION_BINS) for place in range(CALIBRATION_BINS)}

_DEFINITIONS = (
    ScoreMetric("roc_auc", lambda t: (t.sums["pairs"], t.positives * t.negatives), {"pairs": terms.PAIRS_IN_ORDER}),
    ScoreMetric(
        "average_precision", lambda t: (t.sums["precisions"], t.positives), {"precisions": terms.PRECISION}, undefined=0
    ),
    ScoreMetric(
        "log_loss",
        _log_loss,
        {},
        {"log_loss": terms.log_loss},
        per_class=False,
        higher_is_better=False,
        highest=math.inf,
    ),
    ScoreMetric(
        "brier", _brier, {}, {"squared_error": terms.squared_error}, per_class=False, higher_is_better=False, highest=2
    ),
    ScoreMetric(
        "calibration_error",
        lambda t: (terms.balanced_sum([(t.sums[gap] * t.sums[gap]) ** 0.5 for gap in _GAPS]), t.n),
        row_terms=_GAPS,
        higher_is_better=False,
    ),
    ScoreMetric("support", lambda t: (t.n if t.classes == 1 else t.positives, 1), highest=math.inf, counts_rows=True),
)
SCORE_METRICS = {metric.name: metric for metric in _DEFINITIONS}
REPORT_METRICS = ("roc_auc", "average_precision", "log_loss", "brier")

# Only a score tally has this sum: the pairs of a positive and a negative row whose order it does not know.
UNORDERED = "unordered"
ROC_AUC_BOUND = ScoreMetric(
    "roc_auc_bound", lambda t: (t.sums[UNORDERED] * 0.5, t.positives * t.negatives), higher_is_better=False
)


def find_score_metric(name: str) -> ScoreMetric:
    if name not in SCORE_METRICS:
        raise unknown("metric of scores", name, SCORE_METRICS)
    return SCORE_METRICS[name]
