"""Metrics from scores as one scan each. They give the cells that `scores.local` makes in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from sqlglot import exp

from crosstally.derive.scores.backend import Ranking
from crosstally.formulas.terms import BAND_SUMS, Row, RowTerm, Standing, against_rest, band, from_nearer_end
from crosstally.labels import spelling
from crosstally.labels.scores import SCORED, Bins, ScoreTask
from crosstally.model.cells import INVALID
from crosstally.model.options import LabelText
from crosstally.sqlgen import nodes
from crosstally.sqlgen.cells import ROWS, Scan
from crosstally.sqlgen.nodes import Node, Stages, case, col, literal, over, total
from crosstally.sqlgen.report import SqlAlgebra


class SqlRows:
    def log(self, term: Node) -> Node:
        return exp.Ln(this=term)

    def floor(self, term: Node) -> Node:
        return exp.Floor(this=term)

    def abs(self, term: Node) -> Node:
        return exp.Abs(this=term)

    def sign(self, term: Node) -> Node:
        return exp.Sign(this=term)

    def clip(self, term: Node, low: float, high: float) -> Node:
        return case((term < literal(low), literal(low)), (term > literal(high), literal(high)), otherwise=term)

    def flag(self, condition: Node) -> Node:
        return case((condition, 1), otherwise=0)

    def divide(self, numerator: Node, denominator: Node) -> Node:
        return SqlAlgebra().divide(literal(numerator) if isinstance(numerator, float) else numerator, denominator)


class ScoreQueries:
    def __init__(self, scan: Scan, task: ScoreTask) -> None:
        self.scan, self.task, self.request = scan, task, scan.request
        self.stages = Stages(scan.dialect)
        self._roles = [*self.request.groups, "actual"]

    def sums(self, terms: Mapping[str, RowTerm], bins: Bins | None) -> Node:
        scan, roles = self.scan, self.request.scores
        keys = self._keys() | ({} if bins is None else {"bin": self._bin(bins, 0, len(bins.edges))})
        scores = {role: scan.number(role) for role in roles}
        own = case(
            *((col("code").eq(place), col(role)) for place, role in enumerate(roles)), otherwise=1 - col(roles[0])
        )
        rows = {**keys, **scores, "code": self._code(scan.column("actual")), **scan.row_measures()}
        self.stages.add("rows", scan.select(*nodes.aliased(rows)))
        self.stages.extend("own", {"own": own})
        row = Row(SqlRows(), [col(role) for role in roles], col("code"), col("own"), self._epsilon())
        weighted = "weight" in rows
        sums = {name: total(term(row) * col("weight") if weighted else term(row)) for name, term in terms.items()}
        sums |= {ROWS: exp.Count(this=exp.Star())} | {name: total(col(name)) for name in scan.row_measures()}
        return self.stages.finish(self._summed(list(keys), sums | self._range([col(role) for role in roles])))

    def ranked(self, ranking: Ranking) -> Node:
        return self.stages.finish(self.ranked_cells(ranking))

    def ranked_cells(self, ranking: Ranking) -> Node:
        keys = self._keys() | self._one_score()
        steps = self._for_each_side(self.scan.cells(keys))
        self.stages.add("cells", steps)
        measures = [name for name in steps.named_selects if name not in keys]
        self._add_amount(col("weight") if "weight" in measures else nodes.double(col(ROWS)))
        if ranking.terms:
            self._add_standing(ranking)
        standing = Standing(
            SqlRows(),
            col("positives_upto") - col("positives_tied"),
            col("positives_upto"),
            col("all_upto") - col("all_tied"),
            col("all_upto"),
            col("negatives"),
        )
        sums = {name: total(col("n") * term.formula(standing)) for name, term in ranking.terms.items()}
        sums |= {name: total(col("n") * term(self._against_rest())) for name, term in ranking.row_terms.items()}
        sums |= {name: total(col(name)) for name in measures}
        return self._summed([name for name in keys if name != "score"], sums | self._range([col("score")]))

    def banded(self) -> Node:
        scan, measures = self.scan, self.scan.row_measures()
        keys, side = {role: scan.key(role) for role in self._roles}, self._one_score()
        side["score"] = case((self._has_scores(), side["score"]))
        rows = keys | side | {"code": self._code(scan.column("actual"))} | measures
        self.stages.add("rows", self._for_each_side(scan.select(*nodes.aliased(rows))))
        row = self._against_rest()
        # ClickHouse would cast the NaN that lies behind a NULL.
        offset = exp.func("COALESCE", from_nearer_end(row.algebra, col("score")), 0)
        self.stages.extend("own", {"own": row.own, "from_end": offset})
        number = nodes.cast(band(row.algebra, col("score"), col("from_end")), "INT")
        self.stages.extend("bands", {"band": case((nodes.not_null(col("score")), number))})
        sums = {name: term(replace(row, own=col("own"))) for name, term in BAND_SUMS.items()}
        if "weight" in measures:
            sums = {name: value * col("weight") for name, value in (sums | {"weight_sq": col("weight")}).items()}
        sums = {name: total(value) for name, value in (sums | {name: col(name) for name in measures}).items()}
        sums |= {ROWS: exp.Count(this=exp.Star())} | self._range([col("score")])
        return self.stages.finish(self._summed([*keys, *side.keys() - {"score"}, "band"], sums))

    def rows(self) -> Node:
        """Each row as it is, for a database in this process."""
        numbers = {
            r: self.scan.column(r) if self.scan.dtype(r) == pl.Float32 else self.scan.number(r)
            for r in self.request.numbers
        }
        return self.scan.select(*nodes.aliased({role: self.scan.column(role) for role in self._roles} | numbers))

    def steps(self) -> Node:
        """A cell for each distinct score."""
        return self.scan.cells({role: self.scan.key(role) for role in self._roles} | self._scores())

    def draws(self) -> Node:
        """A cell for each distinct set of scores and weight."""
        weight = {"each_weight": self.scan.number("weight")} if "weight" in self.request.columns else {}
        return self.scan.cells({role: self.scan.key(role) for role in self._roles} | self._scores() | weight)

    def _scores(self) -> dict[str, Node]:
        return {role: case((self._has_scores(), self.scan.number(role))) for role in self.request.scores}

    def _one_score(self) -> dict[str, Node]:
        """The columns of a row that `_for_each_side` repeats."""
        side, scores = col("side", "k"), [self.scan.number(role) for role in self.request.scores]
        if len(scores) == 1:
            return {"score": scores[0]}
        return {"side": side, "score": case(*((side.eq(place), score) for place, score in enumerate(scores)))}

    def _for_each_side(self, select: Node) -> Node:
        sides = nodes.constant_rows(["side"], [[place] for place in range(self.task.sides)])
        return select.join(sides.subquery("k"), join_type="cross") if self.task.sides > 1 else select

    def _is_positive(self) -> Node:
        return col("code").eq(col("side") if self.task.width > 1 else 0)

    def _against_rest(self) -> Row:
        return against_rest(SqlRows(), col("score"), case((self._is_positive(), 0), otherwise=1), self._epsilon())

    def _epsilon(self) -> float:
        single = all(self.scan.dtype(role) == pl.Float32 for role in self.request.scores)
        return float(np.finfo(np.float32 if single else np.float64).eps)

    def _add_amount(self, amount: Node) -> None:
        has_label = nodes.not_null(col("actual"))
        dtype = self.scan.dtype("actual")
        if dtype is not None and dtype.is_float() and self.scan.dialect.is_nan:
            has_label = has_label.and_(exp.Not(this=self.scan.test(self.scan.dialect.is_nan, col("actual"))))
        if ignored := self.request.options.ignore:
            has_label = has_label.and_(self._place(col("actual"), ignored).eq(len(ignored)))
        n = case((has_label.and_(nodes.not_null(col(SCORED))), amount), otherwise=0)
        self.stages.extend("coded", {"code": self._code(col("actual")), "n": n})

    def _add_standing(self, ranking: Ranking) -> None:
        positive = case((self._is_positive(), col("n")), otherwise=0)
        partition = [col(role) for role in self.request.groups]
        partition += [col("side")] * (self.task.sides > 1 and not ranking.pooled)
        order = [exp.Ordered(this=col("score"), desc=True, nulls_first=self.scan.dialect.descends_from_nulls)]
        columns = {"negatives": over(total(col("n") - positive), partition)} if ranking.partial else {}
        sums = {"positives": positive, "all": col("n")}
        if self.scan.dialect.range_frames:
            for name, value in sums.items():
                columns[f"{name}_upto"] = _in_range(value, partition, order, "UNBOUNDED", "PRECEDING")
                columns[f"{name}_tied"] = _in_range(value, partition, order, "CURRENT ROW", None)
        else:  # a second sort, by score, gives each tie its last running sum
            self.stages.extend(
                "running", {f"{n}_run": nodes.running(total(v), partition, order) for n, v in sums.items()}
            )
            for name, value in sums.items():
                columns[f"{name}_upto"] = over(exp.Max(this=col(f"{name}_run")), [*partition, col("score")])
                columns[f"{name}_tied"] = over(total(value), [*partition, col("score")])
        self.stages.extend("standing", columns)

    def _keys(self) -> dict[str, Node]:
        return {role: self.scan.key(role) for role in self._roles} | {SCORED: case((self._has_scores(), 1))}

    def _has_scores(self) -> Node:
        missing = case(*((self.scan.is_missing_score(role), 1) for role in self.request.scores), otherwise=0)
        return missing.eq(0)

    def _code(self, actual: Node) -> Node:
        self.task.refuse_as_classes(self.scan.dtype("actual"))
        return self._place(actual, self.task.classes)

    def _place(self, actual: Node, classes: Sequence[object]) -> Node:
        """Which of `classes` the truth is, or their number if it is none."""
        dtype, task = self.scan.dtype("actual"), replace(self.task, classes=classes)
        if dtype is None or dtype == pl.Binary:
            spellings = [_spellings(label, both=self.scan.dialect.mixes_types) for label in classes]
        else:
            pair = task.classes_in_type_of(pl.Series(dtype=pl.String if dtype == pl.Categorical else dtype))
            spellings = [] if pair is None else [[label] for label in pair[0]]
            as_integer = dtype == pl.Boolean and pair is not None and pair[0].dtype != pl.Boolean
            if dtype == pl.Categorical or as_integer:
                actual = nodes.cast(actual, "INT" if as_integer else "TEXT")
        branches = [(actual.isin(*map(literal, forms)), place) for place, forms in enumerate(spellings)]
        return case(*branches, otherwise=task.width) if branches else literal(task.width)

    def _bin(self, bins: Bins, first: int, last: int) -> Node:
        """A binary search, as nested CASEs."""
        if first == last:
            return literal(first)
        middle = (first + last) // 2
        reached = self.scan.reaches("score", float(bins.edges[middle]), in_own_precision=bins.in_own_precision)
        return case((reached, self._bin(bins, middle + 1, last)), otherwise=self._bin(bins, first, middle))

    def _range(self, scores: Sequence[Node]) -> dict[str, Node]:
        ends = {}
        for name, aggregate, among in (("low", exp.Min, exp.Least), ("high", exp.Max, exp.Greatest)):
            first, *rest = (aggregate(this=score.copy()) for score in scores)
            ends[name] = among(this=first, expressions=rest, ignore_nulls=True) if rest else first
        return ends

    def _summed(self, keys: Sequence[str], sums: Mapping[str, Node]) -> Node:
        columns = {name: col(name) for name in keys} | {"code": exp.Min(this=col("code"))} | dict(sums)
        columns |= {name: nodes.cast(columns[name], "BIGINT") for name in (ROWS, INVALID) if name in columns}
        return self.stages.select(*nodes.aliased(columns)).group_by(*map(col, keys))


def _in_range(value: Node, partition: Sequence[Node], order: Sequence[Node], start: str, side: str | None) -> Node:
    """A RANGE frame ends after the last row that ties with this one."""
    window = over(total(value.copy()), partition, order)
    window.set("spec", exp.WindowSpec(kind="RANGE", start=start, start_side=side, end="CURRENT ROW"))
    return window


def _spellings(label: object, *, both: bool) -> list[object]:
    """Where the column's type is unknown, a class named by a column called 1 is the number, or both."""
    number = spelling.parsed(pl.Series([str(label)])) if isinstance(label, LabelText) else None
    return [label] if number is None else [number[0], label][: 1 + both]
