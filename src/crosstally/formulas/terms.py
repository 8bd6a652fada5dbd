"""What each row adds to each metric, written once for NumPy and for SQL."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Protocol, TypeAlias

from crosstally.formulas.counts import Term


class RowAlgebra(Protocol):
    def log(self, term: Term) -> Term: ...
    def floor(self, term: Term) -> Term: ...
    def abs(self, term: Term) -> Term: ...
    def sign(self, term: Term) -> Term: ...
    def clip(self, term: Term, low: Term, high: Term) -> Term: ...
    def flag(self, condition: Term) -> Term: ...
    def divide(self, numerator: Term, denominator: Term) -> Term:
        """Zero, or undefined and so left out of sums, where the denominator is zero."""


@dataclass(frozen=True)
class Row:
    algebra: RowAlgebra
    scores: Sequence[Term]
    code: Term  # the place of its class among the score columns, or their number if it has none
    own: Term  # the score of its own class. With one column, the other class has 1 - score
    epsilon: float  # of the scores' type


def against_rest(algebra: RowAlgebra, score: Term, is_negative: Term, epsilon: float) -> Row:
    """A row with one score. `is_negative` is 0 or 1, which turns the score around without a branch."""
    return Row(algebra, [score], is_negative, score * (1 - 2 * is_negative) + is_negative, epsilon)


@dataclass(frozen=True)
class Standing:
    """The weight above a row's score, and up to and including it: of the positives, and of all rows."""

    algebra: RowAlgebra
    positives_above: Term
    positives_upto: Term
    all_above: Term
    all_upto: Term
    negatives: Term  # in the whole group


RowTerm: TypeAlias = Callable[[Row], Term]


@dataclass(frozen=True)
class RankTerm:
    formula: Callable[[Standing], Term]
    # Summed over the positive rows, or else over the negative ones.
    of_positives: bool


def log_loss(row: Row) -> Term:
    return -row.algebra.log(row.algebra.clip(row.own, row.epsilon, 1 - row.epsilon))


def squared_error(row: Row) -> Term:
    own = row.algebra.clip(row.own, 0.0, 1.0)
    if len(row.scores) == 1:
        return 2 * (error := 1 - own) * error
    shares = [row.algebra.clip(score, 0.0, 1.0) for score in row.scores]
    return balanced_sum([share * share for share in shares]) - 2 * own + 1


def in_top(k: int) -> RowTerm:
    """As in scikit-learn, a tie goes to the later class."""

    def term(row: Row) -> Term:
        ahead = [
            row.algebra.flag((score > row.own) | ((score >= row.own) & (row.code < place)))
            for place, score in enumerate(row.scores)
        ]
        return row.algebra.flag(balanced_sum(ahead) < k)

    return term


def right_at(cut: float) -> RowTerm:
    """With one score column: whether the row is on its class's side of `cut`."""
    return lambda row: row.algebra.flag(
        ((row.scores[0] > cut) & (row.code < 1)) | ((row.scores[0] <= cut) & (row.code > 0))
    )


def reciprocal_rank(row: Row) -> Term:
    return row.algebra.divide(1.0, balanced_sum([row.algebra.flag(score >= row.own) for score in row.scores]))


def score(row: Row) -> Term:
    """Only probabilities are ever averaged. The limits keep the sum of any other scores finite."""
    return row.algebra.clip(row.scores[0], -1.0, 2.0)


def gap_in_bin(place: int, bins: int) -> RowTerm:
    """The outcome less the score, for a row in one of equally wide bins. A bin holds its upper edge."""

    def term(row: Row) -> Term:
        gap, width = 1 - row.code - score(row), 1 / bins
        gap = gap * row.algebra.flag(row.scores[0] > place * width) if place else gap
        return gap * row.algebra.flag(row.scores[0] <= (place + 1) * width) if place < bins - 1 else gap

    return term


# What a score tally sums in each band, for each score column against the rest.
BAND_SUMS = {"log_loss": log_loss, "squared_error": squared_error, "score_sum": score}
_BANDS_A_DOUBLING = 1024


def from_nearer_end(algebra: RowAlgebra, score: Term) -> Term:
    """The score, or above 0.5 the score less 1."""
    return score - algebra.flag(score > 0.5)


def band(algebra: RowAlgebra, score: Term, offset: Term) -> Term:
    """A whole number that never falls as the score rises, and steps whenever its distance from 0 or 1 moves 0.07%.

    Probabilities crowd at both ends, so above 0.5 the distance is from 1. The ends and the infinities stand apart.
    `offset` is `from_nearer_end`, which SQL computes once in a stage of its own.
    """
    distance = algebra.abs(offset)
    steps = algebra.log(algebra.clip(distance, 1e-300, 1e300)) * (_BANDS_A_DOUBLING / math.log(2))
    # The millionth takes the powers of two off the edges, where engines would round their logarithms differently.
    size = algebra.floor(steps + (2**20 + 1e-6)) + algebra.flag(distance > 1e308)
    return algebra.flag(score > 0.5) * 2**22 + algebra.sign(offset) * size


# A negative row is outranked by the positives above it, and by half of those that it ties with.
PAIRS_IN_ORDER = RankTerm(lambda s: (s.positives_above + s.positives_upto) * 0.5, of_positives=False)
PRECISION = RankTerm(lambda s: s.algebra.divide(s.positives_upto, s.all_upto), of_positives=True)


def pairs_in_order_below(max_fpr: float) -> RankTerm:
    """The part of the area under a tie's straight stretch of the ROC curve that lies left of `max_fpr`."""

    def formula(s: Standing) -> Term:
        before = s.all_above - s.positives_above
        tied = s.all_upto - s.positives_upto - before
        share = s.algebra.clip(s.algebra.divide(max_fpr * s.negatives - before, tied), 0.0, 1.0)
        return share * (s.positives_above + (s.positives_upto - s.positives_above) * share * 0.5)

    return RankTerm(formula, of_positives=False)


def balanced_sum(terms: Sequence[Term]) -> Term:
    """A chain of a thousand additions would be too deep for a SQL parser."""
    if len(terms) <= 8:
        return reduce(add, terms)
    return balanced_sum(terms[: len(terms) // 2]) + balanced_sum(terms[len(terms) // 2 :])
