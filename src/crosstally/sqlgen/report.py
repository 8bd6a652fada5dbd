"""The report as one SELECT. Its stages mirror `crosstally.derive`: cells, classes, outcomes, scores, averages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from crosstally.derive.classes import UNORDERED_MESSAGE
from crosstally.formulas.counts import COMPLETENESS_TERMS, ROUNDING, TERMS, Counts, Metric
from crosstally.labels.grouping import no_rows
from crosstally.model.options import Layout
from crosstally.sqlgen import nodes
from crosstally.sqlgen.cells import fan_out
from crosstally.sqlgen.nodes import Node, case, col, is_null, literal, not_null, over, total
from crosstally.sqlgen.rules import CheckedCells, Problem, message

_ACTUAL, _PREDICTED, _FIRST_LISTED = 0, 1, 2


@dataclass(frozen=True)
class SqlAlgebra:
    """Undefined is NULL. With a `partition`, totals are window functions, and otherwise aggregates."""

    partition: Sequence[Node] | None = None

    def total(self, term: Node) -> Node:
        return self._within(total(term.copy()))

    def mean(self, term: Node) -> Node:
        return self._within(exp.Avg(this=term.copy()))

    def first_defined(self, term: Node, otherwise: Node) -> Node:
        return exp.Coalesce(this=term, expressions=[exp.convert(otherwise)])

    def divide(self, numerator: Node, denominator: Node, otherwise: float = math.nan) -> Node:
        top = exp.paren(numerator) if isinstance(numerator, exp.Binary) else numerator.copy()
        ratio = exp.Div(this=top, expression=exp.Nullif(this=denominator.copy(), expression=literal(0)), typed=True)
        return ratio if math.isnan(otherwise) else self.first_defined(ratio, otherwise)

    def _within(self, aggregate: Node) -> Node:
        return aggregate if self.partition is None else over(aggregate, self.partition)


class ReportQuery:
    def __init__(self, rules: CheckedCells, layout: Layout) -> None:
        self.rules, self.layout, self.stages = rules, layout, rules.stages
        self.listed = [rules.positive("average='binary'")] if layout.binary else rules.listed
        self.ordinal = any(metric.ordinal for metric in layout.metrics)
        self.of_group = COMPLETENESS_TERMS if any(metric.completeness for metric in layout.metrics) else ()
        self.zero_division = rules.options.zero_division

    @property
    def partition(self) -> list[Node]:
        return list(self.rules.keys.values())

    def build(self, *, require_rows: bool = False) -> Node:
        """With `require_rows`, an ungrouped report of nothing fails, as it does in Python."""
        self.rules.add_stages(self.order_problems(), completeness=bool(self.of_group))
        self._sides()
        self._classes()
        self._outcomes()
        self._scores()
        if require_rows and not self.rules.keys:
            self._require_rows()
        layout, leading = self.layout, {}
        if layout.per_class and layout.averages:
            names = enumerate(("class", *layout.averages))
            scope = case(*((col("scope_no").eq(place), literal(name)) for place, name in names))
            leading["scope"] = nodes.cast(scope, self.rules.scan.dialect.text_type)
        if layout.per_class:
            leading["label"] = self.rules.shown(col("label"))
        scores = {
            metric.name: self.rules.as_count(col(_alias(metric))) if metric.counts_rows else col(_alias(metric))
            for metric in layout.metrics
        }
        order = [col("scope_no")] * bool(layout.averages) + [col("place")]
        return self.rules.result(leading | scores, order if layout.per_class else [])

    def order_problems(self) -> list[Problem]:
        if not self.ordinal:
            return []
        unordered = [is_null(col("predicted"))] * (self.rules.options.missing == "wrong")
        if self.rules.ignored and self.rules.options.threshold is None:
            unordered.append(col("predicted").isin(*self.rules.ignored))
        roles = self.rules.request.labels if self.listed else []
        unordered += [exp.Not(this=col(role).isin(*map(literal, self.listed))) for role in roles]
        if not unordered:
            return []
        return [(self.rules.kept().and_(exp.or_(*unordered)), message(UNORDERED_MESSAGE))]

    def _sides(self) -> None:
        """Each cell once under its actual class and once under its predicted one.

        A group's first cell also stands in for each listed class, so that those have rows too.
        """
        side, sides = col("side", "k"), [_ACTUAL, _PREDICTED]
        listed = list(enumerate(self.listed, _FIRST_LISTED))
        labels = [(_ACTUAL, col("actual")), (_PREDICTED, col("predicted")), *((n, literal(v)) for n, v in listed)]
        columns = {name: col(name) for name in ("actual", "predicted", "n", *self.of_group)}
        columns |= {"side": side, "label": case(*((side.eq(number), label) for number, label in labels))}
        if not listed:
            fan_out(self.stages, self.rules.keys | columns, nodes.constant_rows(["side"], [[n] for n in sides]))
            return
        is_first = over(exp.RowNumber(), self.partition, [col("n")]).eq(1)
        self.stages.extend("numbered", {"is_first": case((is_first, 1), otherwise=0)})
        rows = [(first, number) for first in (0, 1) for number in sides] + [(1, number) for number, _ in listed]
        on = col("is_first").eq(col("is_first", "k"))
        fan_out(self.stages, self.rules.keys | columns, nodes.constant_rows(["is_first", "side"], rows), on)

    def _classes(self) -> None:
        side, hit = col("side"), col("actual").eq(col("predicted"))
        place = case((side >= _FIRST_LISTED, side))
        sums = {
            "tp": total(case((side.eq(_ACTUAL).and_(hit), col("n")), otherwise=0)),
            "fp": total(case((hit, 0), (side.eq(_PREDICTED), col("n")), otherwise=0)),
            "fn": total(case((hit, 0), (side.eq(_ACTUAL), col("n")), otherwise=0)),
        }
        sums |= {name: exp.Max(this=col(name)) for name in self.of_group}
        if self.listed:
            sums["listed"] = exp.Max(this=place)
        if self.rules.options.labels == "actual" or self.layout.binary:
            sums["first_side"] = exp.Min(this=side.copy())
        if self.ordinal:
            sums |= self._distances(place)
        columns = self.rules.keys | {"label": col("label")}
        self.stages.add("classes", self.stages.select(*nodes.aliased(columns | sums)).group_by(*columns.values()))
        if self.layout.binary:
            self._require_two_classes([*columns, *sums])

    def _distances(self, listed_place: Node) -> dict[str, Node]:
        """A cell's two rows each know one rank, and a window over the cell gives their difference."""
        rank = over(exp.DenseRank(), self.partition, [col("label")])
        if self.listed:
            rank = over(exp.Max(this=listed_place.copy()), [*self.partition, col("label")])
        self.stages.extend("ranked", {"side_rank": rank})
        cell = [*self.partition, col("actual"), col("predicted")]
        own = case((col("side") < _FIRST_LISTED, nodes.double(col("side_rank"))))
        self.stages.extend("apart", {"apart": over(exp.Max(this=own), cell) - over(exp.Min(this=own.copy()), cell)})
        distance = case((col("side").eq(_ACTUAL), col("n") * col("apart")), otherwise=0)
        return {"distance": total(distance), "distance_sq": total(distance * col("apart"))}

    def _require_two_classes(self, columns: Sequence[str]) -> None:
        other = case((col("label").neq(literal(self.listed[0])), col("label")))
        several = over(exp.Min(this=other)).neq(over(exp.Max(this=other.copy())))
        text = f"average='binary' needs two classes, one of them {self.listed[0]!r}. Check pos_label and average."
        self.rules.guarded("binary", {name: col(name) for name in columns}, [(several, message(text))], exp.true())

    def _outcomes(self) -> None:
        support = col("tp") + col("fn")
        n = over(total(support), self.partition)
        tn = n - support - col("fp")
        if "weight" in self.rules.request.columns:
            tn = case((tn > n * ROUNDING, tn), otherwise=0)
        order = [col("listed") if self.listed else col("label")]
        columns = {"tn": tn, "place": over(exp.DenseRank(), self.partition, order)}
        if self.ordinal:
            columns["support_upto"] = nodes.running(total(support), self.partition, order)
            columns["predicted_upto"] = nodes.running(total(col("tp") + col("fp")), self.partition, order)
        self.stages.extend("outcomes", columns)

    def _require_rows(self) -> None:
        self.stages.extend("marked", {"one": literal(1)})
        select = exp.select(nodes.everything()).from_("(SELECT 1 AS one) AS k")
        select = select.join(self.stages.last(), on="k.one = s.one", join_type="left")
        # ClickHouse fills the missing side of a join with zeros, not nulls.
        problem = case((exp.func("COALESCE", col("place"), literal(0)).eq(0), message(str(no_rows(0)))))
        self.stages.add("found", select.select(problem.as_("problem")))
        self.stages.extend("report", {}, self.rules.passes(exp.true()))

    def _counts(self, algebra: SqlAlgebra) -> Counts:
        terms = {name: col(name) for name in TERMS}
        return Counts(algebra, **terms | {"rank": nodes.double(col("place"))})

    def _scores(self) -> None:
        layout, zero = self.layout, self.zero_division
        windowed, grouped = self._counts(SqlAlgebra(self.partition)), self._counts(SqlAlgebra())
        whole = {_alias(m): m.value(windowed, zero) for m in layout.metrics if m.kind == "matrix"}
        per_class = [metric for metric in layout.metrics if metric.kind == "class"]
        if whole:
            self.stages.extend("matrix", whole)
        reported = not_null(col("listed") if self.listed else col("label"))
        if self.rules.options.labels == "actual" and not self.listed:
            reported = col("first_side").eq(_ACTUAL)
        if layout.per_class and not layout.averages:
            self.stages.extend("scores", {_alias(m): m.value(grouped, zero) for m in per_class}, reported)
            return
        groups = self.rules.keys
        values: dict[str, Node] = {alias: exp.Max(this=col(alias)) for alias in whole}
        scope = col("scope_no", "k")
        for metric in per_class:
            averages = [(scope.eq(n), metric.average(how, grouped, zero)) for n, how in enumerate(layout.averages, 1)]
            # One class's pooled counts are its own, so "micro" serves class rows too.
            pooled = metric.average("micro", grouped, zero)
            others = [pair for pair, how in zip(averages, layout.averages, strict=True) if how != "micro"]
            values[_alias(metric)] = case(*others, otherwise=pooled) if others and not metric.counts_rows else pooled
        groups |= {"scope_no": scope}
        if layout.per_class:
            groups |= {"label": case((scope.eq(0), col("label")))}
            values |= {"place": exp.Min(this=col("place"))}
        scopes = range(not layout.per_class, max(len(layout.averages), 1) + 1)
        select = self.stages.select(*nodes.aliased(groups | values)).where(reported)
        select = select.join(nodes.constant_rows(["scope_no"], [[n] for n in scopes]).subquery("k"), join_type="cross")
        self.stages.add("scores", select.group_by(*groups.values()))


def _alias(metric: Metric) -> str:
    """Inside the query: `tp` is taken, `precision` is reserved, and `f0.5` is no name."""
    return "m_" + metric.name.replace(".", "_")
