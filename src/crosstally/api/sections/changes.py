"""What moved since the baseline, and which changes exceed noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import polars as pl

from crosstally.api.diagnosis.change import contributions, side_by_side
from crosstally.api.evaluation import Evaluation
from crosstally.derive import tables
from crosstally.derive.change import COLUMNS
from crosstally.derive.matrix import Matrix
from crosstally.derive.sets import LabelSets, matrix_of
from crosstally.formulas.counts import METRICS
from crosstally.inference import unpaired
from crosstally.model.figures import Target
from crosstally.model.options import Layout
from crosstally.render.digits import decimals
from crosstally.render.document import Section
from crosstally.render.figures import Bars
from crosstally.render.grid import Grid, label
from crosstally.render.trend import as_times
from crosstally.util.codes import sums

# By a figure's name in gates, "better", "worse" or just "moved" if its change exceeds noise.
Tones: TypeAlias = Mapping[str, str]

# Neither direction of these is the good one.
_NEUTRAL = ("selection_rate", "prevalence")
_LISTED = 6
# A narrow screen shows only the first few.
_SHOWN = ("contribution", "before", "after", "rate", "mix", "rows_before", "rows_after")


def tones(evaluation: Evaluation, asked: Layout) -> Tones:
    """For the headline and the table of classes. The two runs are taken as independent samples."""
    if not _is_tested(evaluation):
        return {}
    metrics = [metric.name for metric in asked.metrics if metric.has_interval]
    layout = Layout.report(["accuracy", "f1", *metrics], ["macro", "weighted", *asked.averages])
    periods = _periods(evaluation, [])
    # Left to itself the test would average over the classes in the truth, and the report shows the others too.
    shown = periods.with_options(labels=periods.options.labels or periods.classes.to_list())
    found = _beyond_noise(shown, layout, evaluation.level)
    if periods.groups < 2 or not periods.totals().all() or not _has_chance_class(periods):
        return found
    # One stray prediction adds a class that scores 0, and the other run's interval knows nothing of it.
    without = _beyond_noise(periods, layout, evaluation.level)
    return {name: tone for name, tone in found.items() if without.get(name) == tone}


def _has_chance_class(periods: Matrix) -> bool:
    """Whether one run predicts a class so seldom that the other may lack it by chance: the rule of three."""
    size, totals = len(periods.classes) + 1, periods.totals()
    actual, predicted = (
        sums(periods.group * size + side, periods.count, 2 * size).reshape(2, size)[:, :-1]
        for side in (periods.actual, periods.predicted)
    )
    expected = (predicted / totals[:, None])[::-1] * (totals**2 / periods.totals(squares=True))[:, None]
    return bool(((actual + predicted == 0) & (expected > 0) & (expected < 3)).any())


def _beyond_noise(periods: Matrix, layout: Layout, level: float) -> Tones:
    found: dict[str, str] = {}
    for metric in (metric for metric in layout.metrics if metric.has_interval):
        scopes = [f"{scope}." for scope in ("each", *layout.averages)] if metric.kind == "class" else [""]
        targets = [Target.in_report(scope + metric.name) for scope in scopes]
        tested = unpaired.comparison(periods, targets, level).fill_nan(None)
        down, up = ("moved",) * 2 if metric.name in _NEUTRAL else ("worse", "better")
        down, up = (down, up) if metric.higher_is_better else (up, down)
        found |= dict.fromkeys(tested.filter(pl.col("delta_high") < 0)["metric"], down)
        found |= dict.fromkeys(tested.filter(pl.col("delta_low") > 0)["metric"], up)
    return found


def moved(evaluation: Evaluation, tones: Tones, digits: int) -> list[Section]:
    """The change in accuracy by slice, where both runs have keys, and otherwise that in macro F1 by class."""
    baseline = evaluation.baseline
    if baseline is None or not _has_baseline(evaluation):
        return []
    # Two runs seldom share a day, so every day would only appear or vanish.
    keys = zip(evaluation.matrix.by, evaluation.matrix.keys, strict=True)
    shared = [name for name, key in keys if name in baseline.by and as_times(key, least=1) is None]
    shared = [] if isinstance(baseline, LabelSets) else shared
    target, periods = Target.in_report("accuracy" if shared else "macro.f1"), _periods(evaluation, shared)
    if not shared and tables.values(periods, Layout.score([METRICS["f1"]], "macro"))[0].is_nan().any():
        return []
    table = contributions(periods.by_position(), target)
    names = table.width - len(COLUMNS)
    top = table.head(_LISTED).fill_nan(None)
    # The parts need the decimals that tell the largest of them from zero.
    whole, largest = table["contribution"].sum(), top["contribution"][0]
    places = max(decimals({"delta": pl.Series([whole, largest / 5])}, digits).values())
    mix, rate = table["mix"].sum(), table["rate"].sum()
    noise = f", which is {'more than' if target.text in tones else 'within'} noise" * _is_tested(evaluation)
    note = (
        f"{'Accuracy' if shared else 'Macro F1'} moved by {whole:+z.{places}f}{noise}: "
        f"{rate:+z.{places}f} from changed scores (rate), "
        f"and {mix:+z.{places}f} from changed shares (mix)."
    )
    if table.height > _LISTED:
        note += f" These are the {_LISTED} largest parts of {table.height:,}."
    grid = Grid.of(top.select(*top.columns[:names], *_SHOWN), names, type(digits)(places))
    header = [*label(pl.Series(shared or ["label"])), *(name.replace("_", " ") for name in _SHOWN)]
    bars = Bars.of_amounts(top["contribution"].to_numpy())
    return [Section("table", "What moved", replace(grid, header=header, bars=bars), note)]


def _is_tested(evaluation: Evaluation) -> bool:
    """The baseline is kept without clusters, so where rows come in them its noise is not known."""
    return _has_baseline(evaluation) and evaluation.matrix.options.cluster is None


def _has_baseline(evaluation: Evaluation) -> bool:
    return evaluation.baseline is not None and bool(evaluation.baseline.totals().any())


def _periods(evaluation: Evaluation, by: Sequence[str]) -> Matrix:
    """The baseline and this run under one set of label rules."""
    assert evaluation.baseline is not None
    parts = [cells.regrouped(by) for cells in reversed(evaluation.counts)]
    return matrix_of(side_by_side(parts), evaluation.baseline.options)
