"""Which class each score column belongs to, and the rules that the scanned cells must then obey."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from crosstally import labels
from crosstally.errors import CrosstallyError, listing, plural
from crosstally.labels import spelling
from crosstally.labels.grouping import Grouped, settle
from crosstally.labels.positive import positive_class, require_plain_one
from crosstally.model.cells import Cells
from crosstally.model.column import TextFormat
from crosstally.model.options import LabelText
from crosstally.model.request import MODEL, Request
from crosstally.util import codes, dtypes, limits
from crosstally.util.codes import Array, encode

# Scanned cells are keyed by group, actual class, and this: true, or null where a score is missing.
SCORED = "scored"
# A softmax in float32 can pass 1 by about 1e-5.
ROUNDING = 1e-4
_NAMING_MODELS = "In score_report, several models' scores need names that are no class and no number (NAME=COLUMN)."


@dataclass(frozen=True)
class Bins:
    """A score's bin is the number of sorted `edges` that it reaches."""

    edges: Sequence[float]
    in_own_precision: bool


class AreModels(CrosstallyError):
    """No score column is named after a class, so they can only be several models'."""


def as_read(label: Any) -> Any:
    """A class's name as a file's text would be typed, so that 1, "1" and 1.0 agree."""
    number = spelling.parsed(pl.Series([str(label)]))
    return str(label) if number is None else number[0]


def place_of(positive: Any, classes: Sequence[Any]) -> int:
    """Which score column is that of `pos_label`."""
    for place, label in enumerate(classes):
        is_text = isinstance(label, LabelText) or isinstance(positive, LabelText)
        if label == positive or (is_text and as_read(label) == as_read(positive)):
            return place
    raise CrosstallyError(
        f"pos_label is {positive!r}, but the scores are those of {listing(classes)}. Name one of them."
    )


def ragged_scores(name: str, width: int, other: int | None = None) -> CrosstallyError:
    return CrosstallyError(
        f"{name!r} holds ragged lists: one row has {plural(width, 'score')}, and another "
        f"{'does not' if other is None else f'has {other:,}'}. If they are a score for each class, give every row "
        "all of them, or make it null. If each is an item of its own, such as a token, pass flatten=True (--flatten), "
        "with a list of truths for each row."
    )


@dataclass(frozen=True)
class ScoreTask:
    request: Request
    classes: Sequence[Any]  # one for each score column, or the one that all `models` score
    # The classes came from the columns' names, so one that never occurs is more likely a stray column.
    guessed: bool = False
    # With one column and no pos_label, the labels must leave no doubt that 1 is the positive class.
    assumed_positive: bool = False
    # A row with no score can be counted as wrong.
    counts_misses: bool = False
    may_be_empty: bool = False
    models: Sequence[str] = ()  # the names of the score columns, if each is another model's
    may_be_models: bool = False
    # The names of the columns of which pos_label picked this one. The others are not read.
    picked_from: Sequence[Any] = ()
    # Where each truth is a matrix's row or a set: all the classes, and whether a frame's names pick among them.
    truth_classes: Sequence[Any] = ()
    named_alike: bool = False
    # The task on sets of labels, of which this one scores each row and label as a row.
    pairs_of: ScoreTask | None = None

    @property
    def width(self) -> int:
        return len(self.classes)

    @property
    def sides(self) -> int:
        """How many score columns there are."""
        return len(self.request.scores)

    def code_of(self, side: Any) -> Any:
        """The code of the rows that are positive for the score column, or columns, at `side`."""
        return side * 0 if self.models else side

    def of_models(self, names: Sequence[Any]) -> ScoreTask:
        """The task in which each score column is one model's score of the positive class."""
        positive = self.request.options.pos_label
        classes, models = [1 if positive is None else positive], list(map(str, names))
        return ScoreTask(self.request, classes, assumed_positive=positive is None, models=models)

    def refuse_as_classes(self, dtype: pl.DataType | None) -> None:
        """Words name no class among numbers, which is known before the rows are read."""
        if self.may_be_models and dtype is not None and dtypes.is_number(dtype):
            raise AreModels

    def only(self, place: int) -> ScoreTask:
        """The task of one of several classes' score columns, against the rest."""
        request, label = self.request, self.classes[place]
        columns, names = (
            {role: value for role, value in of.items() if role not in request.scores}
            | {"score": of[request.scores[place]]}
            for of in (request.columns, request.names)
        )
        options = replace(request.options, pos_label=label)
        request = replace(request, columns=columns, names=names, options=options, scores=["score"])
        return ScoreTask(request, [label], truth_classes=self.truth_classes, named_alike=self.named_alike)

    def in_pairs(self, key: Literal["label", "row"] | None) -> ScoreTask:
        """With `key` as the last key."""
        request = self.only(0).request
        added = {f"by{len(request.groups)}": key} if key else {}
        request = replace(
            request,
            columns={**request.columns, **added},
            names={**request.names, **added, "score": self.shown},
            groups=[*request.groups, *added],
            options=replace(request.options, pos_label=1, labels=None),
        )
        return ScoreTask(request, [1], may_be_empty=self.may_be_empty, pairs_of=self)

    @property
    def shown(self) -> str:
        """What messages call the scores."""
        return " or ".join(dict.fromkeys(self.request.names[role] for role in self.request.scores[:3]))

    def classes_in_type_of(self, column: pl.Series, *, from_text: bool = False) -> tuple[pl.Series, pl.Series] | None:
        """The classes and `column` in one type. None if there is none, which `checked` then explains."""
        try:
            return labels.in_label_type(self.classes, column, "The scores' classes", from_text=from_text)
        except CrosstallyError:
            return None

    def codes(self, actual: pl.Series, written: TextFormat | None) -> Array:
        """Each label's score column, or `width` if it has none."""
        self.refuse_as_classes(actual.dtype)
        untyped = written is not None and not written.quoted
        actual = spelling.trimmed(actual) if written else actual
        if written and untyped and spelling.parsed(pl.Series([str(label) for label in self.classes])) is not None:
            values = spelling.parsed(actual, decimal_comma=written.decimal_comma)
            actual = actual if values is None else values
        pair = self.classes_in_type_of(actual, from_text=untyped)
        if pair is None:
            return np.full(len(actual), self.width)
        if self.request.options.ignore_case and dtypes.is_text(pair[0].dtype):
            pair = spelling.folded(pair[0]), spelling.folded(pair[1])
        _, places = encode(pl.concat([pair[0].alias(pair[1].name), pair[1]]))
        if len(np.unique(places[: self.width])) < self.width:
            raise CrosstallyError(f"Two score columns belong to one class: {listing(self.classes)}. Pass one of them.")
        columns = np.full(len(places) + 1, self.width)
        columns[places[: self.width]] = np.arange(self.width)
        return np.asarray(columns[places[self.width :]])

    def checked(self, cells: Cells) -> ScoreCells:
        """Check scanned cells, which have `code` among their columns."""
        request, shown = self.request, self.shown
        cells = labels.checked(replace(cells, names={**cells.names, SCORED: shown}), request)
        ignored = set(map(as_read, cells.ignored))
        reported = np.array([not ignored or as_read(label) not in ignored for label in self.classes])
        if not reported.any():
            raise CrosstallyError(
                f"The scores are those of {listing(self.classes)}, whose rows are ignored. Check pos_label and ignore."
            )
        # labels says whose each score is, so it may list an ignored class.
        listed = [label for label in request.options.listed if not ignored or as_read(label) not in ignored]
        options = replace(request.options, labels=listed or None) if ignored else request.options
        if 0 < len(listed) < reported.sum():
            raise CrosstallyError(
                f"labels lists {listing(listed)}, but the scores are those of {listing(self.classes)}, and it picks "
                "none out. List them all, or pass pos_label (--pos-label) to score one class against the rest."
            )
        required = [SCORED] if self.counts_misses or options.missing == "drop" else []
        settled = settle(cells, options, also_required=required, named=self.classes)
        frame, classes = settled.cells.frame, settled.classes
        if frame[SCORED].has_nulls() and not self.counts_misses:
            model = f"by{cells.by.index(MODEL)}" if cells.models else SCORED  # a tally has each row once a model
            rows = max(frame.filter(frame[SCORED].is_null()).group_by(model).agg(pl.sum("rows"))["rows"])
            raise CrosstallyError(
                f"{shown!r} is missing (null or NaN) in {plural(rows, 'row')}, and this metric has no way to count a "
                "missing score as wrong. Use missing='drop' (--missing drop)."
            )
        if not request.by and not self.may_be_empty:
            settled.grouped.require_rows()
        code = frame["code"].to_numpy()
        if self.may_be_models and len(code) and (code == self.width).all():
            raise AreModels
        if len(classes) and self.width == 1:
            self._check_one_column(classes, not code.all(), cells.from_text)
        elif len(classes):
            self._check_columns(classes[np.unique(settled.codes[0][code == self.width])], code, reported)
        grouped = vars(settled.grouped) | {"options": request.options, "ignored": cells.ignored, "reported": reported}
        grouped["from_text"] = cells.from_text
        return ScoreCells(**grouped, task=self, frame=frame, code=code, scanned_cells=cells.frame.height)

    def _check_one_column(self, classes: pl.Series, has_positives: bool, from_text: bool) -> None:
        name = repr(self.request.names["score"])
        if len(classes) > 2 and self.request.options.pos_label is None:
            raise CrosstallyError(
                f"{name} is one score, but there are {len(classes):,} classes: {listing(classes)}. Pass a score "
                "for each class, or pos_label (--pos-label) to score one class against the rest."
            )
        if self.picked_from:
            written = TextFormat() if from_text and classes.dtype == pl.String else None
            width, places = len(self.picked_from), replace(self, classes=self.picked_from).codes(classes, written)
            if width in places and len(set(places)) <= width:  # a class has no column, and a column no class
                raise CrosstallyError(
                    f"pos_label would pick one of {listing(self.picked_from)} as a class's score and leave the rest "
                    f"out, but the classes are {listing(classes)}. Pass that column alone. {_NAMING_MODELS}"
                )
        if self.assumed_positive:
            require_plain_one(classes, self.request.names["score"])
        if not has_positives:
            positive_class(classes, self.request.options.pos_label, name, from_text=from_text)

    def _check_columns(self, unscored: pl.Series, code: Array, reported: Array) -> None:
        if len(unscored) and self.request.lists:
            raise CrosstallyError(
                f"{self.shown!r} holds the scores of {listing(self.classes)}, and none for {listing(unscored)}. Name "
                "each score's class, in order, in labels (--labels). To leave out padding, pass ignore (--ignore)."
            )
        listed = {str(label) for label in self.request.options.listed}
        suspect = np.arange(self.width if self.guessed or len(unscored) else 0)
        absent = np.setdiff1d(suspect[reported[suspect]], code)
        stray = [self.request.names[self.request.scores[j]] for j in absent if str(self.classes[j]) not in listed]
        if len(unscored) or stray:
            faults = [f"no column for the classes {listing(unscored)}"] if len(unscored) else []
            faults += [f"no class for the columns {listing(stray)}"] if stray else []
            raise CrosstallyError(
                f"Score columns are matched to classes by name, and there is {' and '.join(faults)}. If they are "
                "one model's, name each after its class or pass a mapping from class to column (CLASS=COLUMN). "
                + _NAMING_MODELS
            )


@dataclass(frozen=True)
class Scanned:
    """Every cell that was scanned. One that was left out, or has no scores, has a code past the last."""

    code: Array
    group: Array
    has_gaps: bool
    cluster: Array | None


@dataclass(frozen=True)
class ScoreCells(Grouped):
    """The cells of scores that count."""

    task: ScoreTask
    frame: pl.DataFrame
    code: Array  # for each cell, its class's score column
    scanned_cells: int
    from_text: bool
    ignored: tuple[Any, ...]
    reported: Array  # for each class, whether it counts as one. An ignored truth may have a score too

    def keyed(self, groups: Array, columns: Mapping[str, Array]) -> pl.DataFrame:
        """A table of `columns`, after the keys of each row's group."""
        return pl.DataFrame([*self.key_columns(groups), *(pl.Series(name, values) for name, values in columns.items())])

    def against_rest(self, side: int) -> ScoreCells:
        """With code 0 for the rows that are positive for one score column, and 1 for all others."""
        code = (self.code != self.task.code_of(side)).astype(np.int64)
        return replace(self, code=code, task=ScoreTask(self.task.request, [self.task.classes[self.task.code_of(side)]]))

    def classes(self) -> pl.Series:
        """Each score column's class, in the labels' own type."""
        pair = self.task.classes_in_type_of(self.frame["actual"], from_text=True)
        return pl.Series([str(label) for label in self.task.classes]) if pair is None else pair[0]

    def values(self, column: str) -> Array:
        """Zero for the cells that have no scores."""
        values = self.frame.get_column(column).cast(pl.Float64)
        return np.where(self.scored, (values.fill_null(0) if values.has_nulls() else values).to_numpy(), 0.0)

    def sums(self, values: Array, *axes: tuple[Array, int]) -> Array:
        """`values` summed by group, and within it by each (index, size) of `axes`."""
        shape = (self.groups, *(size for _, size in axes))
        limits.check_cells(math.prod(shape))
        places = np.ravel_multi_index((self.group, *(index for index, _ in axes)), shape) if len(values) else self.group
        return codes.sums(places, values, math.prod(shape)).reshape(shape)

    @cached_property
    def scored(self) -> Array:
        """Whether each cell's rows have their scores."""
        column = self.frame.get_column(SCORED)
        return column.is_not_null().to_numpy() if column.has_nulls() else np.ones(len(column), np.bool_)

    @cached_property
    def scanned(self) -> Scanned:
        width, places = self.task.width, self.frame.get_column("cell").to_numpy()[self.scored]
        code = np.full(self.scanned_cells, width + 1, np.min_scalar_type(width + 1))
        group = np.zeros(self.scanned_cells, np.int32)
        code[places], group[places] = self.code[self.scored], self.group[self.scored]
        cluster = None
        if self.cluster is not None:
            cluster = np.zeros(self.scanned_cells, np.int32)
            cluster[places] = self.cluster[self.scored]
        return Scanned(code, group, len(places) < self.scanned_cells, cluster)

    @cached_property
    def support(self) -> Array:
        """By group and code."""
        return self.sums(self.count, (self.code, self.task.width + 1))

    def score_range(self) -> tuple[float, float]:
        low, high = self.frame["low"].cast(pl.Float64).min(), self.frame["high"].cast(pl.Float64).max()
        return (low, high) if isinstance(low, float) and isinstance(high, float) else (0.0, 1.0)

    def has_probabilities(self) -> bool:
        low, high = self.score_range()
        return low >= -ROUNDING and high <= 1 + ROUNDING

    def require_probabilities(self) -> None:
        if not self.has_probabilities():
            low, high = self.score_range()
            raise CrosstallyError(
                f"This needs probabilities from 0 to 1, but the scores run from {low:g} to {high:g}. Apply a "
                "sigmoid or softmax first, or use a ranking metric such as roc_auc_score, which takes any score."
            )
