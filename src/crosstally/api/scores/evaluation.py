"""One scan's scores, perhaps beside an earlier run's: the report and the verdict that follow from them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from crosstally.api.baselines import under_filter
from crosstally.api.call import loaded_tally
from crosstally.api.scores import keys
from crosstally.api.scores.call import ScoreCall
from crosstally.api.tallies import Tally
from crosstally.api.verdict import Figures, Verdict
from crosstally.derive.scores import banding
from crosstally.derive.scores.backend import Backend
from crosstally.derive.scores.report import Scored
from crosstally.engines.ranking.bands import TalliedScores
from crosstally.errors import CrosstallyError
from crosstally.formulas.scores import SCORE_AVERAGES, SCORE_METRICS, ScoreMetric
from crosstally.inference.scores import bounds
from crosstally.labels.scores import ScoreTask, as_read
from crosstally.model import refusals
from crosstally.model.figures import Gate, ScoreLayout
from crosstally.model.options import Output
from crosstally.model.request import MODEL, by_roles
from crosstally.util.codes import Array, matches, take


@dataclass(frozen=True)
class ScoreEvaluation:
    scored: Scored
    layout: ScoreLayout
    gates: Sequence[Gate] = ()
    baseline: Figures | None = None

    @classmethod
    def of(
        cls, backend: Backend, task: ScoreTask, layout: ScoreLayout, baseline: Any = None, gates: Sequence[Gate] = ()
    ) -> ScoreEvaluation:
        """Scan the source. `baseline` is a score tally, saved ones, or the command's JSON output."""
        metrics = [*layout.metrics, *_gated(gates)]
        earlier = None if baseline is None else _loaded(baseline)
        earlier = under_filter(earlier, task.request.options.where) if isinstance(earlier, Tally) else earlier
        task = replace(task, may_be_empty=True) if gates else task
        intervals = task.request.options.ci is not None or any(gate.target.end for gate in gates)
        scored = Scored.of(backend, task, metrics, draws=intervals or isinstance(backend, TalliedScores))
        if layout.named and any(metric.needs_probabilities for metric in layout.metrics):
            scored.cells.require_probabilities()
        if task.width == 1 and layout.averages and layout.named_averages:
            raise CrosstallyError("averages run over classes, and these scores are of one class. Leave it out.")
        for target in (gate.target for gate in gates if gate.target.scope and task.width == 1):
            raise CrosstallyError(f"There is no figure {target.text!r} for these scores. Write {target.column}.")
        scored, before = (scored, None) if earlier is None else _comparable(earlier, scored, metrics, gates)
        own = [name for name in scored.by if before and name not in (*before.by, MODEL)]
        for gate in (gate for gate in gates if own and gate.delta and SCORE_METRICS[gate.target.metric].counts_rows):
            raise refusals.count_of_other_slices(gate.text, own[0])
        return cls(scored, layout, gates, before)

    def report(self) -> pl.DataFrame:
        """With a baseline, each metric is followed by its `_delta`, and by `_delta_bound` if a tally blurs that."""
        scored, layout, level = self.scored, self.layout, self.scored.cells.options.ci
        now = _table(scored, layout.metrics, layout.averages, level)
        unshown = [f"{name}_bound" for name in banding.BOUNDED if name != "roc_auc" and name not in scored.by]
        if self.baseline is None:
            return now.drop(unshown, strict=False)
        then = self.baseline.table
        shared = [*self.baseline.by, *(name for name in ("scope", "label") if name in now.columns[len(scored.by) :])]
        ours, theirs = (pl.DataFrame([table[name] for name in shared]) for table in (now, then))
        place = matches(ours, theirs, shared) if shared else np.zeros(now.height, np.intp)
        for name in (metric.name for metric in layout.metrics if not metric.counts_rows):
            last = now.get_column_index(f"{name}_high" if level else name)
            now.insert_column(last + 1, (now[name] - take(then[name], place)).alias(f"{name}_delta"))
            if (bound := f"{name}_bound") in now or bound in then:
                margin = take(then[bound], place) if bound in then else pl.zeros(now.height, eager=True)
                now.insert_column(last + 2, (margin + now.get_column(bound, default=0)).alias(f"{name}_delta_bound"))
        return now.drop(unshown, strict=False)

    def verdict(self, output: Output = "polars") -> Verdict:
        cells = self.scored.cells
        table = _table(self.scored, _gated(self.gates), SCORE_AVERAGES, _level(self.scored, self.gates))
        groups = cells.every_group
        if cells.task.models and groups is not None:
            groups = pl.DataFrame({MODEL: cells.task.models}).join(groups, how="cross")
            groups.columns = by_roles(groups.width)
        return Verdict.of(self.gates, _figures(table, self.scored.by, groups), self.baseline, output)


def _gated(gates: Iterable[Gate]) -> list[ScoreMetric]:
    return [SCORE_METRICS[name] for name in (*(gate.target.metric for gate in gates), "support")]


def _level(scored: Scored, gates: Iterable[Gate]) -> float | None:
    return (scored.cells.options.ci or 0.95) if any(gate.target.end for gate in gates) else None


def _table(
    scored: Scored, metrics: Sequence[ScoreMetric], averages: Sequence[str], level: float | None
) -> pl.DataFrame:
    averages = averages if scored.cells.task.width > 1 else ()
    figures: dict[str, Array] = {}
    losses: list[str] = []
    for metric in metrics:
        name, is_bounded = metric.name, scored.is_banded and metric.name in banding.BOUNDED
        own = {name: scored.with_averages(metric, averages)}
        bound = banding.bound(scored, name) if is_bounded else np.zeros(1)
        if is_bounded:
            bound = np.column_stack([bound, *(scored.average(bound, average) for average in averages)])
        if level is not None and not metric.counts_rows:
            low, high = bounds(scored, metric, averages, level)
            own |= {f"{name}_low": (low - bound).clip(0), f"{name}_high": (high + bound).clip(0, metric.highest)}
        figures |= own | ({f"{name}_bound": bound} if is_bounded else {})
        losses += own if metric.needs_probabilities else ()
    return scored.table(figures, averages, losses)


def _figures(table: pl.DataFrame, by: tuple[str, ...], groups: pl.DataFrame | None = None) -> Figures:
    if "scope" not in table.columns:
        table = table.with_columns(scope=pl.lit("macro"), label=pl.lit(None, pl.String))
    return Figures(table, by, groups)


def _loaded(baseline: Any) -> Any:
    """A tally, or the table that the command wrote as JSON."""
    if not (isinstance(baseline, str | os.PathLike) and Path(baseline).is_file()):
        return loaded_tally(baseline)
    with Path(baseline).open("rb") as file:
        if file.read(4) == b"PAR1":
            return loaded_tally(baseline)
    try:
        table = pl.read_json(Path(baseline).read_bytes(), infer_schema_length=None)
        return table.cast(dict.fromkeys(SCORE_METRICS.keys() & table.columns | {"support"}, pl.Float64))
    except (pl.exceptions.PolarsError, ValueError):
        raise CrosstallyError(
            f"{os.fspath(baseline)!r} is neither a score tally nor the output of `crosstally scores --format json`."
        ) from None


def _comparable(
    earlier: Any, scored: Scored, metrics: Sequence[ScoreMetric], gates: Sequence[Gate]
) -> tuple[Scored, Figures]:
    """The baseline under this run's options, sliced by keys that this run has too."""
    cells = scored.cells
    if isinstance(earlier, pl.DataFrame):
        wanted = dict.fromkeys([*SCORE_METRICS, *(gate.target.column for gate in gates)])
        table = earlier.with_columns(pl.lit(None, pl.Float64).alias(n) for n in wanted if n not in earlier)
        if "roc_auc_bound" in table:  # a tally's report, which does not show its other bounds
            table = table.with_columns(average_precision_bound=1.0, calibration_error_bound=1.0)
        ours = as_read(cells.task.classes[0])
        positive = ours if isinstance(ours, str) else 1  # version 0.2.0 never wrote it
        if "pos_label" in table and "pos_label" not in scored.by:
            positive, table = table["pos_label"][0], table.drop("pos_label")
        if cells.task.width == 1 and "scope" not in table and as_read(positive) != ours:
            raise CrosstallyError(
                f"The baseline scores the class {positive!r}, and this run {cells.task.classes[0]!r}. Write it "
                "again with the same pos_label (--pos-label)."
            )
        by = tuple(table.columns[: min(table.columns.index(n) for n in (*SCORE_METRICS, "scope") if n in table)])
        if set(by) - set(scored.by):
            raise CrosstallyError("The baseline is sliced by other keys. Pass the same --by as that run did.")
        cells = keys.beside_json(cells, table[list(by)])
    else:
        if earlier.weighted != cells.weighted:
            raise refusals.one_side_weighted()
        if earlier.cells.has_several_models and MODEL not in scored.by:
            raise CrosstallyError("The baseline holds several models. Pick one: score_tally(baseline, where=...).")
        by = tuple(name for name in scored.by if name in earlier.by)
        cells, rolled_up = keys.beside_tally(cells, earlier.rollup(by).cells)
        options = {"data": Tally(rolled_up), "missing": cells.options.missing, "labels": cells.options.labels}
        options["ignore"] = cells.ignored or None
        options["pos_label"] = cells.task.classes[0] if cells.task.width == 1 else None
        then = ScoreCall.of(None, None, None, options).run(partial(Scored.of, metrics=metrics, draws=True))
        table = _table(then, metrics, SCORE_AVERAGES, _level(scored, gates))
    if ("scope" in table.columns) != (cells.task.width > 1):
        raise CrosstallyError("One of this run and the baseline has a score for each class, and the other has not.")
    return replace(scored, cells=cells), _figures(table, by)
