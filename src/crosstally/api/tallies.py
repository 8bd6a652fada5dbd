"""`Tally`: counts that can be kept, added up and scored later."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import polars as pl

from crosstally.errors import CrosstallyError, listing, plural, unknown
from crosstally.labels import variants
from crosstally.labels.merging import added, check_addable
from crosstally.labels.relabel import relabelled
from crosstally.model import ids, tallyfile
from crosstally.model.cells import LABELS, SCORES, Cells, Count
from crosstally.model.options import check_choice
from crosstally.model.request import MODEL


class Tally:
    """Counts for each slice: of labels from `tally`, of scores from `score_tally`, or either from `Tally.load`.

    Every metric of its kind takes a tally in place of its table and columns. Tallies never change:
    `+`, `rollup` and `relabel` return new ones.
    """

    def __init__(self, cells: Cells) -> None:
        self.cells = cells if cells.origins else replace(cells, origins=(Count(),))

    @property
    def ids(self) -> tuple[str, ...]:
        """The ids of the counts that it holds. A count that was given none gets one when it is first saved."""
        return tuple(origin.id for origin in self.cells.origins if origin.id is not None)

    @property
    def by(self) -> tuple[str, ...]:
        """The names of the slicing keys."""
        return self.cells.by

    @property
    def rows(self) -> int:
        """How many rows were counted, those with a missing label too."""
        return self.cells.rows

    @property
    def kind(self) -> str:
        """What it counts: "labels", "multilabel" or "scores"."""
        return self.cells.kind.name

    @property
    def weighted(self) -> bool:
        return self.cells.weighted

    def to_polars(self) -> pl.DataFrame:
        """The cells as they are saved: for labels `*by, actual, predicted, rows`, and `weight, weight_sq` if any."""
        return tallyfile.table(self.cells)

    @classmethod
    def merge(cls, tallies: Iterable[Tally]) -> Tally:
        """The sum of many tallies, with each id counted once: a tally that another one holds is skipped."""
        if not (parts := [tally.cells for tally in tallies]):
            raise CrosstallyError("There are no tallies to merge. Check the list.")
        check_addable(parts)
        skipped = ids.repeats(parts)
        return cls(_total([part for place, part in enumerate(parts) if place not in skipped], parts[0].by))

    def __add__(self, other: Tally) -> Tally:
        """Plain addition, whatever the ids."""
        if not isinstance(other, Tally):
            return NotImplemented
        check_addable(parts := [self.cells, other.cells])
        return Tally(_total(parts, self.by))

    def __radd__(self, other: int) -> Tally:
        # `sum` starts from 0.
        return self if other == 0 else NotImplemented

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tally):
            return NotImplemented
        return self.cells.classes == other.cells.classes and self.to_polars().equals(other.to_polars())

    def rollup(self, *keep: str | Iterable[str]) -> Tally:
        """Add the slices together, keeping only the keys named. Several models of the same rows stay apart."""
        names = [name for key in keep for name in ([key] if isinstance(key, str) else key)]
        for name in names:
            if name not in self.by:
                raise unknown("key", name, self.by, "the tally")
        names = [MODEL, *names] if self.cells.has_several_models and MODEL not in names else names
        return Tally(self.cells.regrouped(list(dict.fromkeys(names))).merged())

    def relabel(
        self, mapping: Mapping[Any, Any] | Callable[[Any], Any], *, only: Literal["actual", "predicted"] | None = None
    ) -> Tally:
        """Rename or join classes, by a mapping or by a function that is called once for each class.

        A label that the mapping lacks stays as it is. `only` changes one side alone, as when clusters are
        given the names of classes.
        """
        if not (callable(mapping) or isinstance(mapping, Mapping)):
            raise TypeError("relabel takes a mapping from label to label, or a function.")
        if self.cells.kind == SCORES:
            raise CrosstallyError("A score tally's classes were fixed when it was counted. Count it again.")
        check_choice("only", only, (None, "actual", "predicted"))
        cells = variants.without_missing_words(self.cells, () if callable(mapping) else list(mapping))
        return Tally(relabelled(cells, mapping, [only] if only else cells.label_roles))

    def save(self, path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a Parquet file, locally or in cloud storage, whole or not at all."""
        tallyfile.save(self.cells, path, storage_options)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> Tally:
        return cls(tallyfile.load(path, storage_options))

    def __repr__(self) -> str:
        sliced = f" by {listing(self.by)}" if self.by else ""
        weighted = ", weighted" if self.weighted else ""
        kind = "" if self.cells.kind == LABELS else f" of {self.kind}" if self.cells.kind == SCORES else ", multilabel"
        return f"<Tally of {plural(self.rows, 'row')}{kind}{sliced}{weighted}>"

    def _repr_html_(self) -> str | None:
        from crosstally.api.pages import notebook_display

        return (
            None
            if self.cells.kind == SCORES or self.cells.has_several_models
            else notebook_display(repr(self), self.cells)
        )


def _total(parts: Sequence[Cells], by: Sequence[str]) -> Cells:
    return added([part if part.by == by else part.regrouped(by) for part in parts])
