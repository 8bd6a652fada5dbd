"""Cells after the label rules, with groups and classes numbered in the order that results show them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from crosstally import dtypes, labels, limits, spelling
from crosstally.cells import Cells
from crosstally.codes import Array, encode, encode_rows
from crosstally.errors import CrosstallyError, NoRowsError, listing, plural
from crosstally.options import Options
from crosstally.positive import positive_class
from crosstally.request import by_roles
from crosstally.target_names import display_names


@dataclass(frozen=True)
class Matrix:
    """A sparse confusion matrix for each group. The code `len(classes)` stands for no prediction."""

    options: Options
    by: tuple[str, ...]
    keys: list[pl.Series]  # a column for each name in `by`, a row for each group
    classes: pl.Series  # those that `labels` lists come first
    listed: int
    left_out: int
    every_group: pl.DataFrame | None  # the keys, of those whose rows were all left out too
    # An entry for each cell:
    group: Array
    actual: Array
    predictions: list[Array]  # one for each model
    count: Array  # rows, or their weight
    count_sq: Array  # the sum of the squared weights, where intervals were asked for

    @classmethod
    def of(cls, cells: Cells, options: Options, *, binary: bool = False) -> Matrix:
        """With `binary`, the positive class stands in for `labels`."""
        roles = cells.label_roles
        cells = labels.settled(labels.in_one_type(cells), options)
        scanned = cells.frame
        cells, left_out = labels.without_missing(cells, options.missing, roles)
        frame = cells.frame
        classes, codes = encode(pl.concat([frame.get_column(role) for role in roles]))
        limits.check_classes(len(classes))
        if cells.spelled and classes.dtype == pl.String:
            spelling.check_case(classes, options.listed)
        if cells.order is not None and dtypes.is_text(cells.order.dtype) == dtypes.is_text(classes.dtype):
            declared, _ = dtypes.unify([cells.order, classes], ["the declared order", "the labels"])
            occurring = declared.filter(declared.is_in(classes.cast(declared.dtype).implode()))
            classes, codes = _led_by(occurring.cast(classes.dtype), classes, codes)
        first = _positive(classes, cells, options) if binary else None
        if first is None and options.listed:
            first, classes = labels.like(options.listed, classes, "labels", spelled=cells.spelled)
            if first.n_unique() < len(first):
                raise CrosstallyError(f"labels names {listing(first.filter(first.is_duplicated())[:1])} twice.")
        if first is not None:
            classes, codes = _led_by(first, dtypes.cast(classes, first.dtype), codes)
        keys, group = encode_rows([frame.get_column(role) for role in by_roles(len(cells.by))], frame.height)
        actual, *predictions = codes.reshape(len(roles), frame.height)
        count = frame.get_column("weight" if cells.weighted else "rows").to_numpy()
        if cells.weighted:
            limits.check_weights(np.bincount(group, count))
        count_sq = frame.get_column("weight_sq").to_numpy() if "weight_sq" in frame.columns else count
        listed = 0 if first is None else len(first)
        every_group = None
        if keys:
            every_group = scanned.select(by_roles(len(keys))).unique() if left_out else pl.DataFrame(keys)
        return cls(
            options, cells.by, keys, classes, listed, left_out, every_group, group, actual, predictions, count, count_sq
        )

    @property
    def predicted(self) -> Array:
        return self.predictions[0]

    @property
    def groups(self) -> int:
        return len(self.keys[0]) if self.keys else min(1, len(self.count))

    @property
    def weighted(self) -> bool:
        return bool(self.count.dtype.kind == "f")

    @cached_property
    def reported(self) -> Array:
        """For each class code, whether `labels` selects it."""
        reported = np.zeros(len(self.classes) + 1, np.bool_)
        reported[self.actual if self.options.labels == "actual" and not self.listed else self._chosen] = True
        return reported

    @property
    def _chosen(self) -> slice:
        return slice(self.listed or len(self.classes))

    @cached_property
    def names(self) -> pl.Series:
        """For each class code, the label or target name that results show."""
        if self.options.target_names is None:
            return self.classes
        places = self.reported.nonzero()[0]
        shown = display_names(self.classes[places], self.options.target_names)
        return self.classes.cast(pl.String).scatter(places, shown) if len(places) else shown

    def totals(self) -> Array:
        """Each group's rows, or their weight."""
        totals = np.zeros(self.groups, self.count.dtype)
        np.add.at(totals, self.group, self.count)
        return totals

    def model(self, position: int) -> Matrix:
        return replace(self, predictions=[self.predictions[position]])

    def pooled(self) -> Matrix:
        """All groups as one."""
        return replace(self, by=(), keys=[], group=np.zeros_like(self.group))

    def among_listed(self) -> Matrix:
        """The matrix with nothing in the rows and columns of classes that `labels` omits."""
        inside = self.reported[self.actual] & self.reported[self.predicted]
        moved = replace(self, actual=self.actual * inside, predictions=[self.predicted * inside])
        return replace(moved, count=self.count * inside, count_sq=self.count_sq * inside)

    def key_columns(self, groups: Array) -> list[pl.Series]:
        return [key[groups].alias(name) for key, name in zip(self.keys, self.by, strict=True)]

    def require_rows(self) -> None:
        if not len(self.count):
            raise no_rows(self.left_out)
        if self.weighted and not self.count.any():
            raise no_weight()


def no_weight() -> NoRowsError:
    return NoRowsError("Every weight is zero, so there is nothing to score. Check sample_weight.")


def no_rows(left_out: int) -> NoRowsError:
    if left_out:
        return NoRowsError(
            f"There are no rows to score: {plural(left_out, 'row')} had a missing value, and no other is left. "
            "Check the column names."
        )
    return NoRowsError("There are no rows to score. Check the source, and any filter on it.")


def _positive(classes: pl.Series, cells: Cells, options: Options) -> pl.Series:
    if len(classes) > 2:
        raise CrosstallyError(
            f"average='binary' needs two classes, but there are {len(classes):,}: {listing(classes)}. Use "
            "average='macro', 'weighted' or 'micro', or labels=[one class] to score it against the rest."
        )
    return positive_class(classes, options.pos_label, "average='binary'", spelled=cells.spelled)


def _led_by(first: pl.Series, classes: pl.Series, codes: Array) -> tuple[pl.Series, Array]:
    """Renumber the classes so that `first`, which may hold new ones, comes first."""
    union, places = encode(pl.concat([first.alias(classes.name), classes]))
    leading, old = places[: len(first)], places[len(first) :]
    order = np.concatenate([leading, old[~np.isin(old, leading)]])
    return union[order], np.append(order.argsort()[old], len(union))[codes]
