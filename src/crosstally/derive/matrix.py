"""Cells after the label rules, with groups and classes numbered in the order that results show them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from crosstally import labels
from crosstally.errors import CrosstallyError, listing
from crosstally.labels.grouping import Grouped, settle
from crosstally.labels.positive import positive_class
from crosstally.labels.target_names import display_names
from crosstally.model.cells import LABELS, Cells
from crosstally.model.options import Options
from crosstally.model.request import by_roles
from crosstally.util import dtypes
from crosstally.util.codes import Array, encode


@dataclass(frozen=True)
class Matrix(Grouped):
    """A sparse confusion matrix for each group. The code `len(classes)` stands for no prediction."""

    classes: pl.Series  # those that `labels` lists come first
    listed: int
    # An entry for each cell:
    actual: Array
    predictions: list[Array]  # one for each model
    count_sq: Array  # the sum of the squared weights, where intervals were asked for
    from_file: bool = field(default=False, kw_only=True)  # so its text was sorted, whatever order it once had

    @classmethod
    def of(cls, cells: Cells, options: Options, *, binary: bool = False) -> Matrix:
        """With `binary`, the positive class stands in for `labels`."""
        return cls.with_cells(cells.of_kind(LABELS), options, binary=binary, always=None)[0]

    @classmethod
    def with_cells(
        cls, cells: Cells, options: Options, *, binary: bool, always: pl.Series | None
    ) -> tuple[Matrix, pl.DataFrame]:
        """The matrix, and the cells that its entries are. The classes `always` are there even if they never occur."""
        settled = settle(cells, options)
        cells, classes, codes = settled.cells, settled.classes, settled.codes
        if always is not None:
            always, classes = dtypes.unify([always, classes], ["One matrix's columns", "the labels"])
            classes, codes = _led_by(always, classes, codes)
        elif cells.order is not None and dtypes.is_text(cells.order.dtype) == dtypes.is_text(classes.dtype):
            declared, _ = dtypes.unify([cells.order, classes], ["the declared order", "the labels"])
            occurring = declared.filter(declared.is_in(classes.cast(declared.dtype).implode()))
            classes, codes = _led_by(occurring.cast(classes.dtype), classes, codes)
        first = _positive(classes, cells, options) if binary else None
        if first is None and options.listed:
            first, classes = labels.in_label_type(options.listed, classes, "labels", from_text=cells.from_text)
            if first.n_unique() < len(first):
                raise CrosstallyError(f"labels names {listing(first.filter(first.is_duplicated())[:1])} twice.")
        if first is not None:
            classes, codes = _led_by(first, dtypes.cast(classes, first.dtype), codes)
        squares = cells.frame.get_column("weight_sq", default=None)
        matrix = cls(
            **vars(settled.grouped),
            classes=classes,
            listed=len(classes) * (always is not None and not options.labels) if first is None else len(first),
            actual=codes[0],
            predictions=codes[1:],
            count_sq=settled.grouped.count if squares is None else squares.to_numpy(),
        )
        return matrix, cells.frame

    @property
    def predicted(self) -> Array:
        return self.predictions[0]

    @cached_property
    def reported(self) -> Array:
        """For each class code, whether `labels` selects it."""
        reported = np.zeros(len(self.classes) + 1, np.bool_)
        reported[self.actual if self.options.labels == "actual" and not self.listed else self._chosen] = True
        reported[-1] = False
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

    @property
    def reported_names(self) -> pl.Series:
        return self.names.filter(self.reported[:-1])

    def totals(self, *, squares: bool = False) -> Array:
        return replace(self, count=self.count_sq).totals() if squares else super().totals()

    def model(self, position: int) -> Matrix:
        return replace(self, predictions=[self.predictions[position]])

    def with_options(self, **changes: Any) -> Matrix:
        return replace(self, options=replace(self.options, **changes))

    def by_position(self) -> Matrix:
        """The keys under their roles, so that none can clash with a figure's name."""
        return replace(self, by=tuple(by_roles(len(self.by))))

    def over_truth(self) -> Matrix:
        """For comparing averages: a class that only one side predicts would score 0 for both, and drag them down."""
        return self.with_options(labels=self.options.labels or "actual")

    def pooled(self) -> Matrix:
        """All groups as one."""
        return replace(self, by=(), keys=[], group=np.zeros_like(self.group))

    def among_listed(self) -> Matrix:
        """The matrix with nothing in the rows and columns of classes that `labels` omits."""
        inside = self.reported[self.actual] & self.reported[self.predicted]
        moved = replace(self, actual=self.actual * inside, predictions=[self.predicted * inside])
        return replace(moved, count=self.count * inside, count_sq=self.count_sq * inside)

    def last_of_two(self) -> Matrix:
        """The matrix with the second of its two classes alone reported."""
        if len(self.classes) != 2:
            raise CrosstallyError(
                f"This needs two classes, but the labels have {listing(self.classes)}. List both in labels, or ask the "
                "report for the metric, which it gives for each class against the rest."
            )
        classes, codes = _led_by(self.classes[1:], self.classes, [self.actual, *self.predictions])
        return replace(self, classes=classes, listed=1, actual=codes[0], predictions=codes[1:])


def _positive(classes: pl.Series, cells: Cells, options: Options) -> pl.Series:
    if len(classes) > 2:
        raise CrosstallyError(
            f"average='binary' needs two classes, but there are {len(classes):,}: {listing(classes)}. Use "
            "average='macro', 'weighted' or 'micro', or labels=[one class] to score it against the rest."
        )
    positive = cells.positive if options.pos_label is None else options.pos_label
    return positive_class(classes, positive, "average='binary'", from_text=cells.from_text)


def _led_by(first: pl.Series, classes: pl.Series, codes: list[Array]) -> tuple[pl.Series, list[Array]]:
    """Renumber the classes so that `first`, which may hold new ones, comes first."""
    union, places = encode(pl.concat([first.alias(classes.name), classes]))
    leading, old = places[: len(first)], places[len(first) :]
    order = np.concatenate([leading, old[~np.isin(old, leading)]])
    renumbered = np.append(order.argsort()[old], len(union))
    return union[order], [renumbered[side] for side in codes]
