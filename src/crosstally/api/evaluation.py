"""One scan's counts, perhaps beside an earlier run's: the report and the verdict that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from crosstally.api.baselines import under_filter
from crosstally.api.call import Call, loaded_tally
from crosstally.api.tallies import Tally
from crosstally.api.verdict import Figures, Verdict
from crosstally.derive.matrix import Matrix
from crosstally.derive.sets import matrix_of
from crosstally.derive.spread import spreads
from crosstally.derive.tables import baseless
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import AVERAGES, OUTCOMES, SAMPLES, find_metric
from crosstally.inference import intervals
from crosstally.labels.merging import check_same_question, with_like_keys
from crosstally.model import refusals
from crosstally.model.cells import LABELS, MULTILABEL, Cells
from crosstally.model.figures import Gate
from crosstally.model.options import Layout, Output
from crosstally.model.request import MODEL
from crosstally.render.grid import group_titles
from crosstally.util.codes import matches, take


@dataclass(frozen=True)
class Evaluation:
    matrix: Matrix
    baseline: Matrix | None = None
    gates: Sequence[Gate] = ()
    models: bool = False  # the first key tells several models apart
    counts: Sequence[Cells] = ()  # behind the matrix, and then behind the baseline

    @classmethod
    def of(cls, call: Call, baseline: Any = None, gates: Sequence[Gate] = (), *, intervals: bool = False) -> Evaluation:
        """Scan the source. `baseline` is a tally, or saved ones. `intervals` may be wanted even without `ci`."""
        for gate in (gate for gate in gates if gate.spread and not call.request.by):
            raise CrosstallyError(f"The gate {gate.text!r} compares groups. Name them with by (--by).")
        earlier = None if baseline is None else under_filter(loaded_tally(baseline), call.options.where)
        call = replace(call, may_be_empty=True) if gates else call
        intervals = intervals or any(gate.target.end for gate in gates)
        call = call.giving_intervals(intervals or call.options.ci is not None)
        cells, before = call.cells_to_score(intervals=intervals), None
        if earlier is not None:
            cells, before = _comparable(cells, call.by, earlier, gates)
        matrix = call.matrix(cells, sets=not any(gate.spread for gate in gates))
        if before is None:
            return cls(matrix, None, gates, call.models, [cells])
        return cls(matrix, _scored_as(matrix, before), gates, call.models, [cells, before])

    def pooled(self) -> Evaluation:
        return replace(self, matrix=self.matrix.pooled(), baseline=self.baseline and self.baseline.pooled())

    def with_intervals(self) -> Evaluation:
        return replace(self, matrix=self.matrix.with_options(ci=self.level))

    @property
    def level(self) -> float:
        return self.matrix.options.ci or 0.95

    def report(self, layout: Layout) -> pl.DataFrame:
        """With a baseline, each metric is followed by its `_delta`."""
        now = intervals.report(self.matrix, layout)
        if self.baseline is None:
            return now
        then = intervals.report(self.baseline.with_options(ci=None), layout)
        shared = [*self.baseline.by, *layout.leading_columns]
        ours, theirs = (pl.DataFrame([table[name] for name in shared]) for table in (now, then))
        place = matches(ours, theirs, shared)
        columns = now.to_dict()
        for metric in layout.metrics:
            # One slice's count says nothing beside the count of all slices.
            is_unmatched = metric.counts_rows and self.baseline.by != self.matrix.by
            before = then[metric.name].clear(now.height) if is_unmatched else take(then[metric.name], place)
            columns[f"{metric.name}_delta"] = now[metric.name] - before
        names = layout.columns(bounds=self.matrix.options.ci is not None, deltas=True)
        return pl.DataFrame({name: columns[name] for name in (*self.matrix.by, *names)})

    def verdict(self, output: Output = "polars") -> Verdict:
        earlier = None if self.baseline is None else _figures(self.baseline, self.gates)
        gaps = {gate: _gaps(self.matrix, gate, self.models) for gate in self.gates if gate.spread}
        return Verdict.of(self.gates, replace(_figures(self.matrix, self.gates), spreads=gaps), earlier, output)


def _comparable(cells: Cells, by: Sequence[str], earlier: Tally, gates: Sequence[Gate]) -> tuple[Cells, Cells]:
    """This run's cells, and the baseline's sliced by the keys that both have."""
    if earlier.weighted != cells.weighted:
        raise refusals.one_side_weighted()
    if earlier.cells.of_kind(LABELS, MULTILABEL).kind != cells.kind:
        raise CrosstallyError(f"The baseline is a tally of {earlier.kind}, and this run is not. Count both alike.")
    if earlier.by[:1] == (MODEL,) and MODEL not in cells.by and earlier.cells.frame["by0"].n_unique() > 1:
        raise CrosstallyError("The baseline holds several models, and this run has one. Count a baseline of one.")
    check_same_question([cells, earlier.cells])
    shared, own = ([name for name in by if (name in earlier.by) == both] for both in (True, False))
    for gate in (gate for gate in gates if own and gate.delta and find_metric(gate.target.metric).counts_rows):
        raise refusals.count_of_other_slices(gate.text, own[0])
    now, then = with_like_keys(
        [cells.regrouped([*shared, *own, *cells.by[len(by) :]]), earlier.cells.regrouped(shared)], len(shared)
    )
    return now.regrouped(cells.by), replace(then.merged(), ignored=(*then.ignored, *cells.ignored))


def _scored_as(matrix: Matrix, baseline: Cells) -> Matrix:
    names = matrix.options.target_names
    if isinstance(names, Sequence):  # the baseline may have other classes, which a list would misname
        names = dict(zip(matrix.classes.filter(matrix.reported[:-1]), names, strict=False))
    return matrix_of(baseline, replace(matrix.options, target_names=names, cluster=None))


def _gaps(matrix: Matrix, gate: Gate, models: bool) -> pl.DataFrame:
    found = spreads(matrix, gate.target, models=models)
    titles = group_titles(matrix.key_columns(np.arange(matrix.groups))[models:])
    low, high = (titles.gather(found[end]) for end in ("lowest_group", "highest_group"))
    keys = [key[found["first"]].alias("by0") for key in matrix.keys[:models]]
    return found.select(*keys, "label", "groups", value="difference", ends=" (from " + low + " to " + high + ")")


def _figures(matrix: Matrix, gates: Sequence[Gate]) -> Figures:
    """What the gates read, which need not be among the columns shown."""
    level = (matrix.options.ci or 0.95) if any(gate.target.end for gate in gates) else None
    layout = Layout.report(
        [*(gate.target.metric for gate in gates), *OUTCOMES],
        [*AVERAGES, *filter(SAMPLES.__eq__, (str(gate.target.scope) for gate in gates))],
    )
    table = intervals.report(matrix.by_position().with_options(ci=level), layout)
    unfounded = {metric.name: baseless(table, metric) for metric in layout.metrics if metric.kind == "class"}
    return Figures(table, matrix.by, matrix.every_group, unfounded, listed=bool(matrix.listed))
