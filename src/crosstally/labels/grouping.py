"""Settle scanned cells, for labels and for scores alike: which rows count, their classes, and their groups."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from crosstally import labels
from crosstally.errors import CrosstallyError, NoRowsError, listing, plural
from crosstally.labels import variants
from crosstally.labels.positive import threshold_notes
from crosstally.model.cells import MULTILABEL, PRESENT, Cells, of_rows, rows_in, with_columns
from crosstally.model.options import Options
from crosstally.model.request import by_roles
from crosstally.util import limits
from crosstally.util.codes import Array, encode, encode_rows, matches, sums


@dataclass(frozen=True)
class Grouped:
    """The cells that count, with their groups numbered in the order that results show them."""

    options: Options
    by: tuple[str, ...]
    keys: list[pl.Series]  # a column for each name in `by`, a row for each group
    omitted: pl.DataFrame | None  # the cells that `missing` left out, if it left out any
    notes: list[str]  # what a report says of how the rows were read
    # An entry for each cell:
    group: Array
    count: Array  # rows, or their weight
    cluster: Array | None = field(default=None, kw_only=True)  # a code for its key, alike in every group

    @property
    def groups(self) -> int:
        return len(self.keys[0]) if self.keys else min(1, len(self.count))

    @property
    def weighted(self) -> bool:
        return bool(self.count.dtype.kind == "f")

    @cached_property
    def every_group(self) -> pl.DataFrame | None:
        """The keys, of the groups whose rows were all left out too."""
        if not self.keys:
            return None
        keys = pl.DataFrame(self.keys)
        return keys if self.omitted is None else pl.concat([keys, self.omitted[keys.columns]]).unique()

    def key_columns(self, groups: Array) -> list[pl.Series]:
        return [key[groups].alias(name) for key, name in zip(self.keys, self.by, strict=True)]

    def totals(self) -> Array:
        """Each group's rows, or their weight."""
        totals = np.zeros(self.groups, self.count.dtype)
        np.add.at(totals, self.group, self.count)
        return totals

    def left_out(self, *, with_truth: bool) -> Array:
        """For each group, the amount of the omitted rows that have a truth, or of those that have none."""
        if self.omitted is None:
            return np.zeros(self.groups)
        truth = self.omitted.get_column(PRESENT[0], default=self.omitted["actual"])
        cells, keys = self.omitted.filter(truth.is_not_null() == with_truth), pl.DataFrame(self.keys)
        group = matches(cells[keys.columns], keys, self.by) if self.keys else np.zeros(cells.height, np.intp)
        return sums(group, cells["weight" if self.weighted else "rows"].to_numpy(), self.groups + 1)[: self.groups]

    def require_rows(self) -> None:
        if not len(self.count):
            raise no_rows(0 if self.omitted is None else int(self.omitted["rows"].sum()))
        if self.weighted and not self.count.any():
            raise no_weight()


@dataclass(frozen=True)
class Settled:
    cells: Cells
    grouped: Grouped
    classes: pl.Series  # sorted
    codes: list[Array]  # for each column of labels, each cell's place among the classes


def settle(cells: Cells, options: Options, *, also_required: Sequence[str] = (), named: Sequence[Any] = ()) -> Settled:
    """`missing` applies to the labels and to `also_required`. `named` are classes that the caller has vouched for."""
    roles = cells.label_roles
    cells = labels.with_text_rules(
        labels.in_one_type(cells), replace(options, labels=[*options.listed, *named]) if named else options
    )
    notes = threshold_notes(cells)
    if cells.ignored:
        cells = _without_ignored(cells, options, notes)
    frame, omitted = _without_missing(
        cells, options.missing, PRESENT if cells.kind == MULTILABEL else [*roles, *also_required]
    )
    if cells.ignored:  # such a prediction is no class, and no gap in the table either
        kept = replace(cells, frame=frame)
        frame = with_columns(frame, [frame[role].set(labels.is_ignored(kept, role), None) for role in roles[1:]])
    classes, codes = encode(pl.concat([frame.get_column(role) for role in roles]))
    limits.check_classes(len(classes))
    if cells.from_text and classes.dtype == pl.String:
        variants.check_case(classes, options.listed)
    by = options.grouping(cells.by)
    keys, group = encode_rows([frame.get_column(role) for role in by_roles(len(by))], frame.height)
    cluster = None if options.cluster is None else _clusters(frame, by_roles(len(cells.by))[-1], group, options.cluster)
    count = frame.get_column("weight" if cells.weighted else "rows").to_numpy()
    if cells.weighted:
        limits.check_weights(np.bincount(group, count))
    if omitted is not None:
        notes.append(f"Left out: {plural(int(omitted['rows'].sum()), 'row')} with a missing value.")
    grouped = Grouped(options, by, keys, omitted, notes, group, count, cluster=cluster)
    return Settled(replace(cells, frame=frame), grouped, classes, list(codes.reshape(len(roles), frame.height)))


def _clusters(frame: pl.DataFrame, role: str, group: Array, name: str) -> Array:
    key = frame.get_column(role)
    if key.has_nulls():
        raise CrosstallyError(
            f"The cluster {name!r} is missing in {plural(rows_in(frame.filter(key.is_null())), 'row')}. Give each such "
            "row a key, of its own if it stands alone, or leave them out with where (--where)."
        )
    codes, last = encode(key)[1], np.zeros(group.max(initial=0) + 1, np.intp)
    last[group] = codes
    if len(codes) and (last[group] == codes).all():
        raise CrosstallyError(
            f"The cluster {name!r} has one value{' in each group' * (len(last) > 1)}, and one draw shows no variance. "
            "Name the column whose values were sampled, such as the user or the document."
        )
    return codes


def _without_ignored(cells: Cells, options: Options, notes: list[str]) -> Cells:
    if cells.kind == MULTILABEL:
        raise CrosstallyError(
            "ignore leaves out rows by their one class, and these are sets of labels. For padded tokens or pixels, "
            "pass flatten=True (--flatten) too. To report only some labels, list them in labels."
        )
    if set(map(str, options.listed)) & set(map(str, cells.ignored)):
        raise CrosstallyError(f"labels lists a class that is ignored, of {listing(cells.ignored)}. Take it out of one.")
    is_ignored = labels.is_ignored(cells, "actual")
    rows = replace(cells, frame=cells.frame.filter(is_ignored)).rows
    notes.append(f"Left out: {plural(rows, 'row')} whose truth is ignored ({listing(cells.ignored)}).")
    return replace(cells, frame=cells.frame.filter(~is_ignored))


def _without_missing(cells: Cells, missing: str, roles: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """The cells that `missing` lets through, and those that it leaves out. The first role is the truth's."""
    frame = cells.frame
    gaps = [role for role in roles if frame.get_column(role).has_nulls()]
    if gaps and missing == "error" and any(cells.unpaired):
        truths, predictions = cells.unpaired
        raise CrosstallyError(
            f"{plural(truths, 'row')} of the truth and {predictions:,} of the predictions found no partner in the "
            "join. Check that both write their keys alike. If those rows are truly absent, missing='drop' (--missing "
            "drop) leaves them out, and missing='wrong' counts a truth with no prediction as a miss."
        )
    if gaps and missing == "error":
        name, rows = cells.names[gaps[0].removeprefix("has_")], rows_in(frame.filter(frame[gaps[0]].is_null()))
        raise CrosstallyError(labels.missing_message(name, plural(rows, "row")))
    if not (required := [role for role in gaps if missing == "drop" or role == roles[0]]):
        return frame, None
    return frame.drop_nulls(required), of_rows(frame).filter(pl.any_horizontal(pl.col(required).is_null()))


def no_weight() -> NoRowsError:
    return NoRowsError("Every weight is zero, so there is nothing to score. Check sample_weight.")


def no_rows(left_out: int) -> NoRowsError:
    if left_out:
        return NoRowsError(
            f"There are no rows to score: {plural(left_out, 'row')} had a missing value, and no other is left. "
            "Check the column names."
        )
    return NoRowsError("There are no rows to score. Check the source, and any filter on it.")
