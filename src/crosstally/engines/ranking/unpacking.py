"""Scores that come as lists, and truths that come as matrices or sets, as rows of single values."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.engines.numbers import with_numbers
from crosstally.engines.set_columns import as_matrix, is_binary, is_one_hot_pairs, numbered
from crosstally.engines.shapes import described, elements, flattened, is_nested, refuse_nested, sizes, squeezed
from crosstally.errors import CrosstallyError, listing
from crosstally.labels.scores import ScoreTask, ragged_scores
from crosstally.model import refusals
from crosstally.model.column import BATCH_ROWS, Batch, Column, TextFormat, slices
from crosstally.model.request import Element, Request
from crosstally.util import dtypes
from crosstally.util.codes import Array, encode


class Unpacking:
    """One scan's step from the batches that are stored to those that its task describes."""

    def __init__(self, task: ScoreTask) -> None:
        self._task, self._whole = task, task.pairs_of or task
        self._rows, self._lock = 0, threading.Lock()

    def __call__(self, batch: Batch) -> Iterator[Batch]:
        task, request = self._whole, self._whole.request
        for stored in flattened(batch, request) if request.options.flatten else [batch]:
            rows = _with_scores(stored, request)
            refuse_nested(rows, request, but=["actual"] if task.truth_classes else [])
            if self._task.pairs_of:
                yield from map(self._pairs, slices(rows, max(4 * BATCH_ROWS // task.width, 1)))
            else:
                yield {**rows, "actual": _one_class(rows["actual"], task)} if task.truth_classes else rows

    def _pairs(self, batch: Batch) -> Batch:
        """A row for each row and label. One that lacks its truth or any score stays one row, which is missing."""
        task, request = self._whole, self._whole.request
        known, truth = _indicators(batch["actual"], task)
        if any(batch[role].text_format for role in request.scores):
            batch = with_numbers(batch, request)
        columns = [batch[role].plain().rename(role) for role in request.scores]
        numbers = pl.DataFrame(dtypes.unify(columns, [repr(request.names[role]) for role in request.scores]))
        scores = numbers.select(pl.concat_arr(pl.all())).to_series().explode(empty_as_null=False)
        gaps = scores.is_null() | scores.is_nan() if scores.dtype.is_float() else scores.is_null()
        scored: Array = np.asarray(~gaps.to_numpy().reshape(truth.shape).any(1))
        row, label = np.indices(truth.shape, np.uint32).reshape(2, -1)
        actual = pl.Series(truth.ravel())
        if not (whole := known & scored).all():
            kept = whole[row] | (label == 0)
            actual = actual.set(pl.Series(~known[row]), None).filter(kept)
            scores = scores.set(pl.Series(~scored[row]), None).filter(kept)
            row, label = row[kept], label[kept]
        others = batch.keys() - {"actual", *request.scores}
        pairs = {role: replace(batch[role], values=batch[role].values[row]) for role in others}
        for role in self._task.request.groups[len(request.groups) :]:
            key = label if self._task.request.columns[role] == "label" else self._first_of(len(known)) + row
            pairs[role] = Column(pl.Series(key))
        return pairs | {"actual": Column(actual), "score": Column(scores)}

    def _first_of(self, rows: int) -> np.int64:
        with self._lock:
            self._rows += rows
            return np.int64(self._rows - rows)


def _with_scores(batch: Batch, request: Request) -> Batch:
    """A column for each score of a list."""
    matrices: dict[str, pl.Series] = {}
    rows = dict(batch)
    for role, stored in request.lists.items():
        element: Element = request.columns[role]
        if stored not in matrices:
            matrices[stored] = _of_width(squeezed(batch[stored].plain()), element.width, request.names[role])
        values = matrices[stored].arr.get(element.place, null_on_oob=True)
        rows[role] = Column(values, bfloat16=batch[stored].bfloat16)
    return rows


def _of_width(lists: pl.Series, width: int, name: str) -> pl.Series:
    if lists.null_count() == len(lists):
        return pl.Series(dtype=pl.Array(pl.Float32, width)).extend_constant(None, len(lists))
    if not isinstance(lists.dtype, pl.List | pl.Array):
        raise ragged_scores(name, width, 1)
    for other in sizes(lists)[(sizes(lists) != width) & lists.is_not_null().to_numpy()][:1]:
        raise ragged_scores(name, width, int(other))
    return lists.list.to_array(width) if isinstance(lists.dtype, pl.List) else lists


def _one_class(column: Column, task: ScoreTask) -> Column:
    """A one-hot truth. Lists that hold a 0 or a 1 for each class have no other reading here."""
    known, truth = _indicators(replace(column, literal=True), task)
    if (truth.sum(1)[known] != 1).any():
        raise CrosstallyError(
            f"{task.request.names['actual']!r} has a row with no class or with several, and this needs exactly one. "
            "Sets of labels are scored by roc_auc_score and average_precision_score. If each element is an item of its "
            "own, such as a pixel, pass flatten=True (--flatten)."
        )
    codes, classes = pl.Series(truth.argmax(1)), pl.Series(task.truth_classes, strict=False)
    return Column(codes.set(pl.Series(~known), None), classes)


def _indicators(column: Column, task: ScoreTask) -> tuple[Array, Array]:
    """Which rows have a truth, and a 0 or 1 for each row and class."""
    name, classes = task.request.names["actual"], task.truth_classes
    values, scored = column.plain(), replace(task, classes=classes, may_be_models=False)
    truth = np.zeros((len(values), len(classes)), np.uint8)
    if values.null_count() == len(values):
        return np.zeros(len(values), np.bool_), truth
    if not is_nested(column) or elements(values.clear()).dtype.is_nested():
        raise CrosstallyError(f"{name!r} holds {described(values)} in some rows. Give every row one list of labels.")
    if (matrix := as_matrix(replace(column, values=values, dictionary=None), is_scores=False)) is not None:
        width = len(matrix.classes) if matrix.classes is not None else int(sizes(matrix.values).max())
        if width != len(classes):
            raise CrosstallyError(
                f"{name!r} has {width:,} columns, but there are scores for {len(classes):,} classes. Give both a "
                "column for each class."
            )
        sets = numbered(matrix, name, "actual", task.request)
        if sets.is_dense and not is_binary(sets.values):
            raise CrosstallyError(
                f"{name!r} is a matrix of more than 0 and 1. Pass each row's class, or 1 for each of its labels. If "
                "each element is an item of its own, such as a token, pass flatten=True (--flatten)."
            )
        if sets.is_dense and not (task.named_alike and matrix.classes is not None):
            return sets.known, sets.matrix(width)
        known, (row, code) = sets.known, sets.entries()
        labels = matrix.classes if task.named_alike and sets.is_dense else None
    elif is_one_hot_pairs(values):
        raise refusals.one_hot_pairs(name, "the column of type Array")
    else:
        known, row = values.is_not_null().to_numpy(), np.arange(len(values)).repeat(sizes(values))
        labels, code = encode(items := elements(values))
        if items.has_nulls():
            raise refusals.null_in_list()
    if labels is not None:
        places = scored.codes(labels, TextFormat(quoted=True) if dtypes.is_text(labels.dtype) else None)
        if len(unscored := labels.filter(places == len(classes))):
            raise CrosstallyError(
                f"{name!r} has the labels {listing(unscored)}, but the scores are those of {listing(classes)}. Name "
                "each score column after its class. For a list or matrix of scores, name the classes in order in "
                "labels (--labels). To pair two frames by position, pass them as arrays."
            )
        code = places[code]
    truth[row, code] = 1
    if np.count_nonzero(truth) < len(row):
        raise refusals.repeats(name)
    return known, truth
