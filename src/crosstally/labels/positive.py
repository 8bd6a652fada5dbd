"""Two classes: which one is positive, and what each side of a threshold stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, listing
from crosstally.labels import in_label_type, is_ignored, spelling, variants, with_text_rules
from crosstally.labels.relabel import relabelled
from crosstally.model.cells import MULTILABEL, Cells
from crosstally.model.request import Request
from crosstally.util import dtypes


def positive_class(classes: pl.Series, pos_label: Any, purpose: str, *, from_text: bool = False) -> pl.Series:
    """The positive one of `classes`, as a column of one value. Beside a single class, it need not occur."""
    if pos_label is None and not dtypes.is_number(classes.dtype) and classes.dtype != pl.Null:
        raise CrosstallyError(
            f"{purpose} needs to know which class is positive. Pass pos_label (--pos-label)"
            + (f", one of {listing(classes)}." if len(classes) else ".")
        )
    positive, classes = in_label_type(
        [1 if pos_label is None else pos_label], classes, "pos_label", from_text=from_text
    )
    if len(classes) >= 2 and positive[0] not in classes.to_list():
        raise CrosstallyError(
            f"The positive class {positive[0]!r} is not among the labels. Pass pos_label (--pos-label), "
            f"one of {listing(classes)}."
        )
    return positive


def require_plain_one(classes: pl.Series, score: str) -> None:
    """Among 1 and 2, a score is as likely to be that of 2, and a wrong guess turns every result around."""
    if not dtypes.is_number(classes.dtype) or set(classes) - {1} not in (set(), {0}, {-1}):
        raise CrosstallyError(
            f"Which class is {score!r} the score of? Pass pos_label (--pos-label), one of {listing(classes)}."
        )


def thresholded(cells: Cells, request: Request) -> Cells:
    """Replace "reached the threshold" with the positive class, and "did not" with the other."""
    options = request.options
    if cells.kind == MULTILABEL:  # each label has been decided as it was counted
        return replace(cells, thresholds=frozenset([options.threshold]))
    cells = with_text_rules(cells, options)
    actual = cells.frame["actual"]
    classes = actual.filter(~is_ignored(cells, "actual")).unique().drop_nulls()
    if cells.from_text and classes.dtype == pl.String:
        variants.check_case(classes, options.listed)
    if options.listed:
        classes = pl.concat(in_label_type(options.listed, classes, "labels", from_text=cells.from_text)).unique()
    if len(classes) > 2:
        raise CrosstallyError(
            f"A threshold decides between two classes, but there are {len(classes):,}: {listing(classes.sort())}. "
            "Pass predicted classes instead, or make the truth a column of two classes."
        )
    if options.pos_label is None and classes.is_empty():
        classes = pl.Series(dtype=pl.Null)  # a file with no labels makes them text by accident
    elif options.pos_label is None:
        require_plain_one(classes.sort(), cells.names["predicted"])
    positive = positive_class(classes.sort(), options.pos_label, "A threshold", from_text=cells.from_text)
    positive, classes, actual = dtypes.unify([positive, classes, actual], ["pos_label", "labels", "the truth"])
    negative = classes.filter(classes != positive)
    if negative.is_empty() and dtypes.is_number(positive.dtype) and positive[0] in (0, 1):
        cells = replace(cells, assumed_negative=1 - int(positive[0]))
        negative = pl.Series([cells.assumed_negative]).cast(positive.dtype)
    reached = [cells.frame[role] for role in request.predictions]
    if negative.is_empty() and not all(column.all() for column in reached):
        raise CrosstallyError(
            f"Only the class {positive[0]!r} occurs, so scores under the threshold have no class to go to. "
            "Name both classes in labels (--labels)."
        )
    choices = pl.concat([positive if negative.is_empty() else negative, positive])
    predictions = [choices.gather(column.cast(pl.UInt32)).alias(column.name) for column in reached]
    cells = cells.without_written(cells.label_roles).with_columns([actual, *predictions])
    return replace(cells, thresholds=frozenset([options.threshold]), positive=positive[0])


def with_positive(cells: Cells, pos_label: Any) -> Cells:
    """Record the positive class of predictions that needed no threshold."""
    if pos_label is None or cells.positive is not None:
        return cells
    return replace(
        cells, positive=in_label_type([pos_label], cells.frame["actual"], "pos_label", from_text=cells.from_text)[0][0]
    )


def common_positive(parts: Sequence[Cells]) -> Any:
    """The positive class of a sum."""
    recorded = list(dict.fromkeys(part.positive for part in parts if part.positive is not None))
    # One day's file may have made text of it, and another's a number.
    texts = pl.Series([str(label) for label in recorded], dtype=pl.String)
    values = None if all(isinstance(label, str) for label in recorded) else spelling.parsed(texts)
    if (texts if values is None else values).n_unique() > 1:
        raise CrosstallyError(
            f"The tallies have different positive classes, {listing(recorded)}, so they cannot be added or compared. "
            "Count them with the same pos_label (--pos-label)."
        )
    return recorded[0] if recorded else None


def threshold_notes(cells: Cells) -> list[str]:
    """What a report says of the threshold and the positive class."""
    known = sorted(threshold for threshold in cells.thresholds if threshold is not None)
    notes = [] if cells.positive is None else [f"Positive class: {cells.positive!r}."]
    if len(cells.thresholds) > 1:
        others = ", and rows with none on record" if None in cells.thresholds else ""
        notes.append(f"This total mixes thresholds: {listing(known)}{others}.")
    elif known:
        notes.append(f"Threshold: a score of {known[0]!r} or more is positive.")
    return notes


def with_one_negative(parts: Sequence[Cells]) -> Sequence[Cells]:
    """A day with no negative rows had to assume their class: 0, say, where other days show that it is -1."""
    assumed = {part.assumed_negative for part in parts} - {None}
    known = [part.frame["actual"] for part in parts if part.assumed_negative is None]
    if len(assumed) != 1 or not all(dtypes.is_number(column.dtype) for column in known):
        return parts
    (stand_in,) = assumed
    negatives = {label for column in known for label in column.unique()} - {None, not stand_in}
    if len(negatives) != 1:
        return parts
    renamed = {stand_in: negatives.pop()}
    return [part if part.assumed_negative is None else relabelled(part, renamed, ["predicted"]) for part in parts]
