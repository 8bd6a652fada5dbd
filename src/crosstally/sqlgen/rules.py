"""The label rules in SQL, for results that never leave the database. They mirror `crosstally.labels`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from sqlglot import exp

from crosstally import labels
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import COMPLETENESS_TERMS
from crosstally.labels import spelling
from crosstally.labels.grouping import no_weight
from crosstally.labels.positive import positive_class
from crosstally.labels.target_names import display_names
from crosstally.model.cells import INVALID, invalid_measures_message
from crosstally.model.choosing import Ranges
from crosstally.model.options import LabelText
from crosstally.model.request import check_key_names
from crosstally.sqlgen import nodes
from crosstally.sqlgen.cells import ARRAYS_WAY_OUT, ROWS, Scan
from crosstally.sqlgen.nodes import Node, Stages, case, col, is_null, literal, not_null, over, total
from crosstally.util import dtypes, limits

PREFIX = "crosstally: "
# Messages are written around this mark, where SQL puts in the number of rows.
_NUMBER = "\0"

Problem = tuple[Node, Node]


class CheckedCells:
    """Builds the stages from the rows to cells that obey the rules: `*by, actual, predicted, n`."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self.request, self.options = scan, scan.request, scan.request.options
        self.stages = Stages(scan.dialect)
        if self.options.ignore_case:
            raise CrosstallyError("SQL compares labels as their column does. Apply LOWER() in a query instead.")
        known = {role: dtype for role in self.request.labels if (dtype := scan.dtype(role)) is not None}
        samples = [pl.Series(dtype=dtype) for dtype in known.values()]
        # The type that labels will have, where the database has said.
        self.sample = dtypes.unify(samples, [repr(self.request.names[r]) for r in known])[0] if known else None
        self.listed = self.values(self.options.listed, "labels")
        if len(set(self.listed)) < len(self.listed):
            raise CrosstallyError("labels names a class twice.")
        self.ignored = list(map(literal, self.values(self.options.ignore, "ignore")))
        self.target_names = self._target_names()

    @property
    def keys(self) -> dict[str, Node]:
        return {role: col(role) for role in self.request.groups}

    def values(self, given: Sequence[Any], option: str) -> list[Any]:
        """An option's classes in the labels' own type."""
        if not given:
            return []
        if self.sample is not None and self.sample.dtype != pl.Binary:
            return labels.in_label_type(given, self.sample, option)[0].to_list()
        parsed = spelling.parsed(pl.Series(given)) if isinstance(given[0], LabelText) else None
        return list(given) if parsed is None else parsed.to_list()

    def positive(self, purpose: str) -> Any:
        if self.sample is not None:
            return positive_class(self.sample, self.options.pos_label, purpose)[0]
        return 1 if self.options.pos_label is None else self.values([self.options.pos_label], "pos_label")[0]

    def add_stages(self, more_problems: Sequence[Problem] = (), *, completeness: bool = False) -> None:
        self.stages.add("cells", cells := self.scan.cells())
        if self.ignored:
            self.stages.extend("unignored", {}, is_null(col("actual")).or_(col("actual").isin(*self.ignored).not_()))
        measures = {name: col(name) for name in cells.named_selects if name not in self.request.keys}
        cleaned = {role: self._nan_as_null(role) for role in ("actual", "predicted")}
        occurs = col(ROWS) > 0 if "counts" in self.request.columns else None
        if occurs is not None or any(not isinstance(node, exp.Column) for node in cleaned.values()):
            kept = occurs and occurs.or_(col(INVALID) > 0)
            select = self.stages.select(*nodes.aliased(self.keys | cleaned | measures))
            self.stages.add("labelled", select.where(kept, copy=False))
        problems = [*self._problems(INVALID in measures), *more_problems]
        predicted = self._in_common_type("predicted")
        if self.options.threshold is not None:
            predicted = self._thresholded_class(problems)
        elif self.ignored:
            predicted = case((col("predicted").isin(*self.ignored).not_(), predicted))
        amount = col("weight") if "weight" in measures else nodes.double(col(ROWS))
        columns = {"actual": self._in_common_type("actual"), "predicted": predicted, "n": amount}
        if completeness:
            labelled = not_null(col("actual"))
            rows = (is_null(col("actual")), labelled, labelled.and_(not_null(col("predicted"))))
            # DuckDB turns windows that all share one partition into a join, which would scan the table again.
            nothing = over(total(literal(0)))
            sums = (
                over(total(case((which, amount.copy()), otherwise=0)), list(self.keys.values())) + nothing
                for which in rows
            )
            self.stages.extend("complete", dict(zip(COMPLETENESS_TERMS, sums, strict=True)))
            columns |= {name: col(name) for name in COMPLETENESS_TERMS}
        self.guarded("kept", self.keys | columns, problems, self.kept())

    def guarded(self, stage: str, columns: dict[str, Node], problems: Sequence[Problem], kept: Node) -> None:
        """Add a stage that fails on the first problem. The test is a filter, because a column can be pruned."""
        if problems:
            self.stages.extend(f"{stage}_check", {"problem": case(*problems)})
            kept = self.passes(kept)
        self.stages.add(stage, self.stages.select(*nodes.aliased(columns)).where(kept, copy=False))

    def passes(self, kept: Node) -> Node:
        """`kept`, unless the row has a `problem`, which is then raised."""
        failure = self.scan.test(self.scan.dialect.fail, col("problem"))
        return case((is_null(col("problem")), kept), otherwise=failure)

    def kept(self) -> Node:
        known = not_null(col("actual"))
        return known.and_(not_null(col("predicted"))) if self.options.missing == "drop" else known

    def missing_problems(self) -> list[Problem]:
        if self.options.missing != "error":
            return []
        return [
            self._problem_in_rows(
                case((is_null(col(role)), col(ROWS))), labels.missing_message(self.request.names[role], _NUMBER)
            )
            for role in ("actual", "predicted")
        ]

    def _problems(self, has_invalid: bool) -> list[Problem]:
        names, scan = self.request.names, self.scan
        problems = (
            [self._problem_in_rows(col(INVALID), invalid_measures_message(names, _NUMBER))] if has_invalid else []
        )
        if self.sample is None and scan.dialect.is_array:
            is_array = exp.or_(*(scan.test(scan.dialect.is_array, col(role)) for role in self.request.labels))
            problems.append((is_array, message(f"The labels are arrays. {ARRAYS_WAY_OUT}")))
        if self.sample is None and scan.dialect.is_text:
            problems += self._type_problems()
        for role in filter(self._may_be_float, self.request.labels):
            # Through text, because the column may turn out to have a type with no cast to a number.
            number = nodes.double(nodes.cast(col(role), "TEXT") if scan.dtype(role) is None else col(role))
            has_fraction = number.neq(exp.Floor(this=number.copy()))
            if fractions := [literal(value) for value in self.listed if isinstance(value, float)]:
                has_fraction = has_fraction.and_(exp.Not(this=col(role).isin(*fractions)))
            problems.append((self._if_float(role, has_fraction), message(labels.scores_message(names[role]))))
        problems += self.missing_problems() + self._name_problems()
        if "weight" in self.request.columns:
            weight = over(total(case((self.kept(), col("weight")))), list(self.keys.values()))
            is_tiny = (weight > 0).and_(weight < literal(limits.LIGHTEST))
            problems.append((is_tiny.or_(weight > literal(limits.HEAVIEST)), message(limits.WEIGHTS_MESSAGE)))
            if not self.request.by:
                problems.append((weight.eq(0), message(str(no_weight()))))
        return problems

    def _name_problems(self) -> list[Problem]:
        """A class that keeps its own name, which `target_names` gives to another."""
        if self.listed or not self.target_names:
            return []
        renamed, taken = (list(map(literal, side)) for side in (self.target_names, self.target_names.values()))
        clashes = [
            col(role).isin(*renamed).not_().and_(nodes.cast(col(role), "TEXT").isin(*taken))
            for role in (["actual"] if self.options.labels == "actual" else self.request.labels)
        ]
        text = "target_names gives one name to several classes. To join classes, map them in a query."
        return [(self.kept().and_(exp.or_(*clashes)), message(text))]

    def _type_problems(self) -> list[Problem]:
        def is_text(role: str) -> Node:
            return case((self.scan.test(self.scan.dialect.is_text, col(role)), 1), (not_null(col(role)), 0))

        names, problems = self.request.names, []
        mixed = "{} and {} compare text with numbers. Cast one of them."
        if "predicted" in self.request.labels:
            differ = is_text("actual").neq(is_text("predicted"))
            problems.append((differ, message(mixed.format(repr(names["actual"]), repr(names["predicted"])))))
        given = self.listed or ([self.positive("A threshold")] if self.options.threshold is not None else [])
        if given:
            differ = is_text("actual").neq(int(isinstance(given[0], str)))
            problems.append((differ, message(mixed.format(repr(names["actual"]), "labels or pos_label"))))
        return problems

    def _problem_in_rows(self, rows: Node, text: str) -> Problem:
        before, after = text.split(_NUMBER)
        count = over(total(rows))
        number = nodes.cast(nodes.cast(count.copy(), "BIGINT"), "TEXT")
        return count > 0, nodes.concat(message(before), number, literal(f" row(s){after}"))

    def _may_be_float(self, role: str) -> bool:
        dtype = self.scan.dtype(role)
        return self.scan.dialect.is_float is not None if dtype is None else dtype.is_float()

    def _if_float(self, role: str, condition: Node) -> Node:
        if self.scan.dtype(role) is not None:
            return condition
        return case((self.scan.test(self.scan.dialect.is_float, col(role)), condition))

    def _nan_as_null(self, role: str) -> Node:
        """NaN is missing. Its text is compared, because the column may turn out not to hold numbers."""
        if role not in self.request.labels or not self._may_be_float(role) or not self.scan.dialect.is_nan:
            return col(role)
        is_nan = exp.Lower(this=nodes.cast(col(role), "TEXT")).isin("nan", "-nan")
        return case((self._if_float(role, is_nan), exp.Null()), otherwise=col(role))

    def _in_common_type(self, role: str) -> Node:
        types = [self.scan.types.get(role) for role in self.request.labels]
        dtype = self.scan.dtype(role)
        if self.sample is None or dtype is None or types[0] == types[-1]:
            return col(role)
        if dtypes.is_text(dtype):
            return nodes.cast(col(role), "TEXT") if dtype != pl.String else col(role)
        if dtype == pl.Boolean:
            return nodes.cast(col(role), "INT")
        whole = dtype.is_float() and self.sample.dtype.is_integer() and not labels.allows_fractions(self.options)
        return nodes.cast(col(role), "BIGINT") if whole else col(role)

    def _thresholded_class(self, problems: list[Problem]) -> Node:
        """The class that a score's side of the threshold stands for."""
        positive = self.positive("A threshold")
        is_negative = col("actual").neq(literal(positive))
        negatives_first = [case((is_negative, 0), otherwise=1)]
        first = nodes.running(exp.FirstValue(this=case((is_negative, col("actual")))), [], negatives_first)
        others = [value for value in self.listed if value != positive]
        others += [type(positive)(1 - positive)] if positive in (0, 1) else []
        self.stages.extend(
            "negative", {"negative": exp.func("COALESCE", first, literal(others[0])) if others else first}
        )
        problems += [
            (
                is_negative.and_(col("actual").neq(col("negative"))),
                message(f"A threshold needs two classes, one of them {positive!r}. Check pos_label."),
            ),
            (
                col("predicted").eq(0).and_(is_null(col("negative"))),
                message("Scores under the threshold have no class to go to. Name both classes in labels."),
            ),
        ]
        if self.options.pos_label is None and not isinstance(positive, bool):
            unclear = col("negative").neq(0).and_(col("negative").neq(-1))
            problems.append((unclear, message("Which class is the score of? Pass pos_label.")))
        return case((col("predicted").eq(1), literal(positive)), (col("predicted").eq(0), col("negative")))

    def _target_names(self) -> dict[Any, str]:
        names = self.options.target_names
        if isinstance(names, Mapping):
            names = dict(zip(self.values(list(names), "target_names"), map(str, names.values()), strict=True))
        elif names and not self.listed:
            raise CrosstallyError("In SQL, give target_names as a mapping, or give labels beside the list.")
        if not names:
            return {}
        classes = self.listed or list(names)
        return dict(zip(classes, display_names(pl.Series(classes, strict=False), names), strict=True))

    def shown(self, label: Node) -> Node:
        """`label` under its target name."""
        branches = [(label.eq(literal(value)), literal(name)) for value, name in self.target_names.items()]
        return case(*branches, otherwise=nodes.cast(label, "TEXT")) if branches else label

    def result(self, columns: dict[str, Node], order: Sequence[Node]) -> exp.Select:
        """The final SELECT: the keys under their own names, then `columns`."""
        check_key_names(map(str.lower, self.request.by), columns)  # many databases ignore the case of names
        named = dict(zip(self.request.by, map(self._shown_key, self.keys), strict=True)) | columns
        select = self.stages.select(*(node.as_(nodes.name(name, self.scan.dialect)) for name, node in named.items()))
        ordering = [nodes.ascending(node) for node in (*self.keys.values(), *order)]
        return self.stages.finish(select.order_by(*ordering, copy=False) if ordering else select)

    def _shown_key(self, role: str) -> Node:
        """A range is counted and sorted by its place."""
        if not isinstance(key := self.request.derived.get(role), Ranges):
            return col(role)
        names = case(*((col(role).eq(place), literal(name)) for place, name in enumerate(key.names)))
        return nodes.cast(names, self.scan.dialect.text_type)

    def as_count(self, node: Node) -> Node:
        return node if "weight" in self.request.columns else nodes.cast(node, "BIGINT")


def message(text: str) -> Node:
    return literal(PREFIX + text)
