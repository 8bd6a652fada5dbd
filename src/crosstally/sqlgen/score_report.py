"""The report of one score column as one SELECT, for results that never leave the database."""

from __future__ import annotations

from dataclasses import replace

from sqlglot import exp

from crosstally.derive.scores.report import ranking_of
from crosstally.formulas.scores import Totals
from crosstally.labels.scores import ROUNDING, SCORED, ScoreTask
from crosstally.model.cells import INVALID
from crosstally.model.figures import ScoreLayout
from crosstally.sqlgen import nodes
from crosstally.sqlgen.cells import ROWS, Scan
from crosstally.sqlgen.nodes import Node, case, col, literal, not_null, over, total
from crosstally.sqlgen.report import SqlAlgebra
from crosstally.sqlgen.rules import CheckedCells, Problem, message
from crosstally.sqlgen.scores import ScoreQueries

# The labels' type may be unknown, so they are compared as text.
_PLAIN_NEGATIVES = ("0", "-1", "0.0", "-1.0", "false")


class ScoreRules(CheckedCells):
    """The label rules, on cells whose `predicted` is null where the score is missing."""

    def __init__(self, scan: Scan) -> None:
        names = {**scan.request.names, "predicted": scan.request.names["score"]}
        super().__init__(replace(scan, request=replace(scan.request, names=names, squares=False)))

    def is_positive(self, actual: Node) -> Node:
        return actual.eq(literal(self.positive("A score")))

    def is_assumed(self) -> Node:
        """Whether the positive class was not named."""
        return literal(int(self.options.pos_label is None)).eq(1)

    def kept(self) -> Node:
        return not_null(col("actual")).and_(not_null(col("predicted")))

    def cleaned_actual(self) -> Node:
        return self._nan_as_null("actual")

    def problems(self, has_invalid: bool) -> list[Problem]:
        negative = case((self.kept().and_(col("code").eq(1)), nodes.cast(col("actual"), "TEXT")))
        several = over(exp.Min(this=negative.copy())).neq(over(exp.Max(this=negative.copy())))
        unclear = several.or_(exp.Lower(this=negative).isin(*_PLAIN_NEGATIVES).not_())
        unscored = not_null(col("actual")).and_(nodes.is_null(col("predicted")))
        return [
            *self._problems(has_invalid),
            (self.is_assumed().and_(unclear), message("Which class is the score of? Pass pos_label.")),
            (
                several.copy().and_(over(exp.Min(this=col("code"))).eq(1)),
                message("The positive class is not among the labels. Check pos_label."),
            ),
            (
                unscored.and_(self.counts_misses()),
                message("A missing score cannot count as wrong. Use missing='drop'."),
            ),
        ]

    def counts_misses(self) -> Node:
        return literal(int(self.options.missing == "wrong")).eq(1)


class _Queries(ScoreQueries):
    def __init__(self, rules: ScoreRules) -> None:
        super().__init__(rules.scan, ScoreTask(rules.request, [1]))
        self.rules, self.stages = rules, rules.stages

    def _code(self, actual: Node) -> Node:
        return case((self.rules.is_positive(actual), 0), otherwise=1)

    def _add_amount(self, amount: Node) -> None:
        """A NaN label must be missing before the rows are ranked, whatever type the column turns out to have."""
        (cells,) = self.stages.chain.values()
        columns = {name: col(name) for name in cells.named_selects} | {"actual": self.rules.cleaned_actual()}
        labelled, ignored = self.stages.select(*nodes.aliased(columns)), self.rules.ignored
        if ignored:
            labelled = labelled.where(nodes.is_null(col("actual")).or_(col("actual").isin(*ignored).not_()))
        self.stages.add("labelled", labelled)
        super()._add_amount(amount)


def score_report(rules: ScoreRules, layout: ScoreLayout) -> Node:
    """`*by, *metrics, support`. Unless they were named, losses are null where the scores are no probabilities."""
    ranking, stages = ranking_of(layout.metrics), rules.stages
    stages.add("summed", summed := _Queries(rules).ranked_cells(ranking))
    stages.extend("answered", {"predicted": col(SCORED)})
    amount = col("weight") if "weight" in summed.named_selects else nodes.double(col(ROWS))
    within = (col("low") >= literal(-ROUNDING)).and_(col("high") <= literal(1 + ROUNDING))
    problems = rules.problems(INVALID in summed.named_selects)
    if layout.named and ranking.row_terms:
        text = "This needs probabilities from 0 to 1. Apply a sigmoid first, or use a ranking metric."
        problems.append((rules.kept().and_(within.not_()), message(text)))
    carried = {name: col(name) for name in ("code", *ranking.terms, *ranking.row_terms)}
    outside = over(exp.Max(this=case((within, 0), otherwise=1)), list(rules.keys.values()))
    rules.guarded("kept", rules.keys | carried | {"n": amount, "outside": outside}, problems, rules.kept())

    def of_side(value: Node, positive: bool) -> Node:
        return total(case((col("code").eq(int(not positive)), value), otherwise=0))

    sums = {name: of_side(col(name), term.of_positives) for name, term in ranking.terms.items()}
    sums |= {name: total(case((col("outside").eq(0), col(name)))) for name in ranking.row_terms}
    sides = {"positives": of_side(col("n"), True), "negatives": of_side(col("n"), False)}
    select = stages.select(*nodes.aliased(rules.keys | sums | sides))
    stages.add("totals", select.group_by(*rules.keys.values()) if rules.keys else select.having("COUNT(*) > 0"))
    totals = Totals(SqlAlgebra(), 1, col("positives"), col("negatives"), {name: col(name) for name in sums})
    figures = {m.name: rules.as_count(m.value(totals)) if m.counts_rows else m.value(totals) for m in layout.metrics}
    return rules.result(figures, [])
