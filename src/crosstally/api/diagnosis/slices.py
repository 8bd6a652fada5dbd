"""Where is the model worse than elsewhere?"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from crosstally import labels
from crosstally.api.call import Call
from crosstally.api.forms import call_forms
from crosstally.api.keywords import Keys, Overall, Table, Values
from crosstally.derive import binning
from crosstally.derive.matrix import Matrix
from crosstally.derive.ratios import fraction, is_proportion
from crosstally.errors import CrosstallyError, listing, plural
from crosstally.formulas.counts import find_metric
from crosstally.inference import normal, slices
from crosstally.labels import positive
from crosstally.model import refusals
from crosstally.model.cells import Cells
from crosstally.model.choosing import Derived
from crosstally.model.figures import Target
from crosstally.model.options import check_choice, check_count
from crosstally.model.slicing import CODES, MAX_VALUES, SLICE, Binning, Profile, check_columns, check_pairs
from crosstally.render.conditions import condition
from crosstally.sources.slicing import slicing
from crosstally.sources.tallied import Tallied
from crosstally.util.codes import sums

_WAY_OUT = "Name some with over (--over), and a nested field as parent.field."

MEANINGS = {
    "find_slices.y_pred": "The predicted classes, given as `y_true` is.",
    "over": "The columns to slice by. By default all, but for ids, free text, predictions and scores.",
    "metric": 'A proportion, named as in gates: "accuracy", "class[fraud].recall", "class[fraud].fpr".',
    "depth": "1 for slices of one column, or 2 for pairs as well.",
    "min_rows": "The fewest rows that a slice may have.",
    "find_slices.n": "The most slices to list.",
    "find_slices.sample_weight": "Refused, since the test counts rows.",
    "notes": "Is called with each note, such as which columns were left out and why. Try `notes=print`.",
}


@call_forms
def find_slices(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    over: Keys | None = None,
    metric: str = "accuracy",
    depth: int = 2,
    min_rows: int = 30,
    n: int = 10,
    notes: Callable[[str], object] | None = None,
    **options: Unpack[Overall],
) -> Table:
    """The slices that score worse than the rest: `slice, rows, value, low, high, rest, excess, p_value`.

    `slice` is text that `where=` accepts. `rest` is the figure outside the slice, and `excess` the mistakes beyond
    that rate. The strongest evidence comes first. `p_value` allows for every slice tried, and is under 0.05.
    """
    call, search = Search.of(y_true, y_pred, over, options, metric, depth, min_rows, n)

    def build(call: Call) -> pl.DataFrame:
        table, said = search.run(call)
        if notes and not call.may_be_empty:
            for note in said:
                notes(note)
        return table

    _check(call)
    return call.tidy(build, ())


@dataclass(frozen=True)
class Search:
    """A search among the keys of a call."""

    target: Target
    depth: int = 2
    min_rows: int = 30
    n: int = 10
    # Where nobody named the keys, they may be left out. These columns were already, each for its reason.
    unread: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        check_choice("depth", self.depth, (1, 2))
        check_count("min_rows", self.min_rows)
        check_count("n", self.n)
        if not is_proportion(self.target):
            raise CrosstallyError(
                f"Slices are tested on a proportion, and {self.target.text} is none. Use accuracy, or one class's "
                "figure such as class[LABEL].recall."
            )

    @classmethod
    def of(
        cls, y_true: Any, y_pred: Any, over: Any, keywords: Mapping[str, Any], metric: str, *settings: Any
    ) -> tuple[Call, Search]:
        """No row is read yet."""
        _require_plain(over)
        search, call = cls(Target.in_report(metric), *settings), Call.of(y_true, y_pred, over, keywords)
        if over is not None or isinstance(call.source, Tallied):
            return call, search
        request, source = call.request, call.source
        used = {request.names[role] for role in ("actual", "predicted", "counts") if role in request.names}
        columns = {name: plain for name, plain in source.columns(request).items() if str(name) not in used}
        unread = {str(name): binning.UNSUPPORTED for name, plain in columns.items() if not plain}
        over = {str(name): name for name, plain in columns.items() if plain}
        return Call.of(y_true, y_pred, over, keywords), replace(search, unread=unread)

    def run(self, call: Call) -> tuple[pl.DataFrame, list[str]]:
        """The finished table, and its notes."""
        from crosstally.sqlgen.slices import Wording

        _check(call)
        with slicing(call.source, call.request) as scans:
            binnings, notes = self._binnings(scans.profiles(), call)
            if self.depth == 2:
                check_pairs([own.conditions for own in binnings])
            cells, wording = scans.count(binnings, self.depth), Wording(scans.scan)
        found, said = self._found(cells, call, binnings)
        names = call.request.names
        if full := [names[own.role] for own in binnings if len(own.values) == MAX_VALUES]:
            notes.append(f"Left out: any values of {listing(full)} beyond {MAX_VALUES} common ones. Their rows count.")

        def text(first: int, last: int) -> str:
            own = binnings[first // CODES - 1]
            return condition(wording.column(own.role, names[own.role]), wording.value, own, first, last, found.atoms)

        texts = [" AND ".join(text(*run) for run in pair if run[0]) for pair in found.conditions]
        tried = f"Tried {plural(found.tried, 'slice')} of {listing([names[own.role] for own in binnings], 12)}."
        return self._table(texts, found), [tried, *notes, *said]

    def _binnings(self, profiles: Mapping[str, Profile], call: Call) -> tuple[list[Binning], list[str]]:
        binnings, reasons = [], dict(self.unread or {})
        for role, name in zip(call.request.groups, call.request.by, strict=True):
            if not binning.is_supported(profiles[role].values["value"].dtype):
                if self.unread is None:
                    raise CrosstallyError(f"Cannot slice by {name!r}: it is {binning.UNSUPPORTED}. Cast it.")
                reasons[name] = binning.UNSUPPORTED
            elif self.unread is not None and (reason := binning.objection(name, profiles[role], profiles["actual"])):
                reasons[name] = reason
            else:
                binnings.append(binning.binning(role, profiles[role]))
        left_out = defaultdict(list)
        for name, reason in reasons.items():
            left_out[reason].append(name)
        notes = [f"Left out: {listing(names, len(names))} ({reason})." for reason, names in left_out.items()]
        if not (binnings or call.may_be_empty):
            raise CrosstallyError(" ".join(["No column is left to slice by.", *notes, _WAY_OUT]))
        return binnings, notes

    def _found(self, cells: Cells, call: Call, binnings: Sequence[Binning]) -> tuple[slices.Found, list[str]]:
        """The label rules meet the table of all rows first, so that their messages count each row once."""
        request, options = replace(call.request, groups=()), call.options
        cells = replace(cells, frame=cells.frame.rename({SLICE: "by0"}), names={"by0": SLICE, **cells.names})
        cells = labels.checked(cells, request)
        cells = cells if options.threshold is None else positive.thresholded(cells, request)
        whole = Matrix.of(replace(cells, frame=cells.frame.filter(by0=0)), options)
        if not call.may_be_empty:
            whole.require_rows()
        matrix = Matrix.of(cells, options)
        # A slice's rows are those that its text selects, any that `missing` leaves out among them.
        numbers, place = np.unique(cells.frame["by0"].to_numpy(), return_inverse=True)
        counts = np.zeros((3, len(numbers)))
        counts[slices.ROWS] = sums(place, cells.frame["rows"].to_numpy(), len(numbers))
        part, trials = fraction(matrix, self.target)
        mistakes = trials - part if find_metric(self.target.metric).higher_is_better else part
        counts[slices.TRIALS :, numbers.searchsorted(matrix.keys[0].to_numpy())] = trials, mistakes
        return slices.search(numbers, counts, binnings, self.depth, self.min_rows, self.n), whole.notes

    def _table(self, texts: Sequence[str], found: slices.Found) -> pl.DataFrame:
        (rows, trials, mistakes), rest = found.counts, found.whole - found.counts
        rates = np.stack([mistakes / trials, rest[slices.MISTAKES] / rest[slices.TRIALS]])
        value, outside = 1 - rates if find_metric(self.target.metric).higher_is_better else rates
        low, high = normal.wilson(value, trials, normal.quantile(0.95)).clip(0, 1)
        return pl.DataFrame(
            {"slice": pl.Series(texts, dtype=pl.String), "rows": rows.astype(np.int64)}
            | {"value": value, "low": low, "high": high, "rest": outside}
            | {"excess": mistakes - trials * rates[1], "p_value": found.p_value}
        )


def _check(call: Call) -> None:
    request = call.request
    check_columns(len(request.groups))
    call.refuse("engine", "slices are counted in one way")
    if request.options.flatten or request.options.split:
        raise refusals.slices_of_sets()
    if call.models:
        raise CrosstallyError("Slices are found for one model at a time. Pass one column of predictions.")
    if "weight" in request.columns or (isinstance(call.source, Tallied) and call.source.count(request).weighted):
        raise CrosstallyError("The test of a slice counts rows, so it takes no weights. Leave sample_weight out.")
    if len(set(request.by)) < len(request.by):
        raise CrosstallyError("over names a column twice. Name each once.")


def _require_plain(over: Any) -> None:
    """A slice's text must name the table's own columns."""
    given = over.values() if isinstance(over, Mapping) else over if isinstance(over, list | tuple) else [over]
    renames = isinstance(over, Mapping) and any(isinstance(key, str) and key != name for name, key in over.items())
    if renames or any(isinstance(key, pl.Expr | Derived) for key in given):
        raise CrosstallyError("over takes plain columns, and cuts numbers and times itself. Pass a list of names.")
