"""Names for one figure of a report, such as `macro.f1`, and gates on them, such as `macro.f1>=0.8`."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, unknown
from crosstally.formulas.counts import AVERAGES, METRICS, SAMPLES, find_metric
from crosstally.formulas.scores import REPORT_METRICS, SCORE_AVERAGES, SCORE_METRICS, ScoreMetric, find_score_metric
from crosstally.model.options import check_choice, distinct_names

_TARGET = re.compile(r"(?:class\[(?P<label>.*)\]\.|(?P<scope>[a-z]+)\.)?(?P<name>[a-z][a-z0-9_.]*)", re.DOTALL)
_GATE = re.compile(
    r"\s*(?:(?P<delta>delta\.)|(?P<spread>spread\.))?(?P<target>.*?)\s*(?P<sign>>=|<=|==|>|<)\s*"
    r"(?P<bound>[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)\s*",
    re.DOTALL,
)
_COMPARISONS: Mapping[str, Callable[[Any, Any], Any]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
# Scores are exact to about this, so 0.9 - 0.8 does not fail a gate of 0.1.
_DIGITS = 12
COMPARED = ("a", "b", "delta", "delta_low", "delta_high", "p_value")


@dataclass(frozen=True)
class Target:
    text: str
    scope: str | None  # an average, "each", "class", or None for a bare metric
    label: str | None
    metric: str
    end: str  # "_low" or "_high" for an end of the interval
    highest: float = math.inf  # of the figure's range

    @classmethod
    def parse(cls, text: str) -> Target:
        match = _TARGET.fullmatch(text)
        if not match:
            raise CrosstallyError(
                f"{text!r} does not name a figure. Write accuracy, macro.f1, each.recall or class[fraud].recall."
            )
        if match["scope"] not in (None, "each", *AVERAGES, SAMPLES):
            raise unknown("scope", match["scope"], ("each", *AVERAGES, SAMPLES, "class[...]"), repr(text))
        metric = re.sub(r"_(low|high)$", "", match["name"])
        scope = match["scope"] if match["label"] is None else "class"
        return cls(text, scope, match["label"], metric, match["name"][len(metric) :])

    @classmethod
    def in_report(cls, text: str) -> Target:
        """A target whose metric is one of labels, with a scope if it needs one."""
        target = cls.parse(text)
        metric = find_metric(target.metric)
        if metric.kind == "class" and target.scope is None:
            name = target.column
            raise CrosstallyError(
                f"{name} has a value for each class. Write macro.{name}, weighted.{name}, each.{name} or "
                f"class[LABEL].{name}."
            )
        if target.end and not metric.has_interval:
            raise CrosstallyError(f"{metric.name} is no estimate, so it has no interval. Write {metric.name}.")
        return target if metric.counts_rows else replace(target, highest=metric.highest)

    @classmethod
    def in_scores(cls, text: str) -> Target:
        """A target whose metric is one of scores. With a score for each class, a bare name is the macro average."""
        target = cls.parse(text)
        metric = find_score_metric(target.metric)
        if target.scope == "micro" or (target.end and metric.counts_rows):
            raise CrosstallyError(f"There is no figure {text!r} for scores. Write {metric.name}.")
        return replace(target, highest=metric.highest)

    @classmethod
    def in_comparison(cls, text: str) -> Target:
        """A column of `compare` for one figure, such as `roc_auc.delta_low`. The column stands as its `end`."""
        figure, _, column = text.rpartition(".")
        if column not in COMPARED or not figure:
            raise CrosstallyError(
                f"Write a figure and then one of {', '.join(COMPARED)}, as in roc_auc.delta_low, not {text!r}."
            )
        target = cls.in_scores(figure) if names_scores([figure]) else cls.in_report(figure)
        return replace(target, end=column, highest=1.0 if column == "p_value" else target.highest)

    @property
    def column(self) -> str:
        return self.metric + self.end


@dataclass(frozen=True)
class Gate:
    text: str
    delta: bool  # the figure is the change from a baseline
    target: Target
    sign: str
    bound: float
    spread: bool = False  # the figure is the highest group's less the lowest's

    @classmethod
    def parse(cls, text: str, target: Callable[[str], Target] = Target.in_report) -> Gate:
        match = _GATE.fullmatch(text)
        if not match:
            raise CrosstallyError(
                f"Cannot read the gate {text!r}. Write a figure, one of >= > <= < ==, and a number, in quotes: "
                "'accuracy>=0.9', 'macro.f1>=0.8', 'each.recall>0.5' or 'class[fraud].recall>=0.7'."
            )
        figure, spread = target(match["target"]), bool(match["spread"])
        if spread and figure.end:
            raise CrosstallyError(f"The gate {text!r} compares groups' figures, not intervals. Leave {figure.end} out.")
        if spread and figure.metric in METRICS:
            figure = replace(figure, highest=figure.highest - METRICS[figure.metric].lowest)
        return cls(text.strip(), bool(match["delta"]), figure, match["sign"], float(match["bound"]), spread)

    @classmethod
    def parse_all(cls, texts: str | Iterable[str], target: Callable[[str], Target], *, baseline: bool) -> list[Gate]:
        """Gates that can be tested, and can fail."""
        gates = [cls.parse(text, target) for text in distinct_names(texts)]
        for gate in gates:
            if gate.delta and not baseline:
                raise CrosstallyError(
                    f"The gate {gate.text!r} compares with an earlier run. Pass baseline (--baseline)."
                )
            if gate.sign in ("<", "<=") and gate.bound > gate.target.highest:
                raise CrosstallyError(
                    f"The gate {gate.text!r} could never fail: its figure runs up to {gate.target.highest:g}. "
                    f"Write {gate.bound / 100:g} for {gate.bound:g}%."
                )
        return gates

    def holds(self, value: pl.Series) -> pl.Series:
        """False on null and NaN, which Polars would otherwise rank above every number."""
        rounded = value.cast(pl.Float64).fill_nan(None).round(_DIGITS)
        holds: pl.Series = _COMPARISONS[self.sign](rounded, round(self.bound, _DIGITS))
        return holds.fill_null(False)


def names_scores(figures: Iterable[str]) -> bool:
    """Whether any of these figures or gates is on a metric that only scores have."""
    texts = (gate["target"] if (gate := _GATE.fullmatch(text)) else text for text in figures)
    return any(
        Target.parse(text).metric in SCORE_METRICS.keys() - METRICS.keys() for text in texts if _TARGET.fullmatch(text)
    )


@dataclass(frozen=True)
class ScoreLayout:
    """The columns and summary rows of a report of scores."""

    metrics: tuple[ScoreMetric, ...]
    averages: tuple[str, ...]
    # The caller asked for them by name, so one that cannot be had is an error.
    named: bool
    named_averages: bool

    @classmethod
    def of(cls, metrics: str | Iterable[str] | None, averages: str | Iterable[str] | None) -> ScoreLayout:
        names = distinct_names([*distinct_names(REPORT_METRICS if metrics is None else metrics), "support"])
        for average in (averages := distinct_names(averages or ())):
            check_choice("averages", average, SCORE_AVERAGES)
        return cls(tuple(map(find_score_metric, names)), averages, metrics is not None, bool(averages))

    @property
    def columns(self) -> list[str]:
        """Every name that a figure's column may have."""
        endings = ("", "_low", "_high", "_delta", "_bound", "_delta_bound")
        return [metric.name + end for metric in self.metrics for end in endings]
