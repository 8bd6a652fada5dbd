"""A call on scores: which columns they are, and whose."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import polars as pl

from crosstally.api.call import Call, column_name, several
from crosstally.api.scores import lists
from crosstally.api.tallies import Tally
from crosstally.derive.scores.backend import Backend
from crosstally.engines.counting import distinct
from crosstally.engines.shapes import elements, is_nested
from crosstally.errors import CrosstallyError, listing
from crosstally.labels import is_ignored, spelling
from crosstally.labels.scores import AreModels, ScoreTask, as_read, place_of
from crosstally.model.cells import SCORES, Cells
from crosstally.model.column import FEW_ROWS, Column
from crosstally.model.options import LabelText, Options
from crosstally.model.request import Named, numbered
from crosstally.sources import is_paths
from crosstally.sources.matrices import split_columns
from crosstally.sources.streams import ArrowStream
from crosstally.sources.tallied import Tallied
from crosstally.util import dtypes

# With one score and no pos_label, scikit-learn's functions differ in which class they take it for.
Default = Literal["greatest", "greatest number", "one", "plainly one"]


@dataclass(frozen=True)
class ScoreCall:
    call: Call
    task: ScoreTask

    @classmethod
    def of(
        cls,
        y_true: Any,
        y_score: Any,
        by: Any,
        keywords: Mapping[str, Any],
        default: Default = "plainly one",
        *,
        counts_misses: bool = False,
        top_k: bool = False,
        models: bool = False,
        sets: bool = False,
    ) -> ScoreCall:
        """With `models`, several named columns are models' unless they are named after classes.

        A truth that is a matrix is one-hot, or with `sets` it is sets of labels.
        """
        data = keywords.get("data")
        if isinstance(data, Tally) or (y_true is None and y_score is None and is_paths(data)):
            if keywords.get("cluster") is not None:
                raise CrosstallyError("A score tally's bands do not allow for clusters. Pass the table of rows.")
            call = Call.of(y_true, y_score, by, keywords, scores_positive=True)
            return cls._of(call, replace(_task_of_tally(call), counts_misses=counts_misses))
        columns, named = _score_columns(y_score, with_table=data is not None, flatten=bool(keywords.get("flatten")))
        call = Call.reading(y_true, "scores", columns, by, keywords).checked(scores_positive=True)
        call, widths, has_matrix = lists.with_shapes(call)
        is_list = len(columns) == 1 and widths.get("score", 0) > 1
        if is_list and not isinstance(y_score, Mapping):
            call, named = lists.spread(call, widths["score"]), [*lists.classes_of_list(call, "score", widths["score"])]
            columns, widths = columns * len(named), {}
        elif has_matrix and not named:
            named = [*lists.classes_of_list(call, "score", len(columns))] if call.options.listed else _header(call)
        elif len(columns) > 1 and not named and isinstance(y_true, str | pl.Expr):
            raise CrosstallyError("Beside a table, pass score columns by name, or as a mapping from class to column.")
        if top_k and named and not has_matrix:  # ties go by the order of the classes, never that of the columns
            numbers = spelling.parsed(pl.Series(named)) if all(isinstance(name, LabelText) for name in named) else None
            order = (pl.Series(named, strict=False) if numbers is None else numbers).arg_sort().to_list()
            call, named = lists.reordered(call, order), [named[place] for place in order]
        if has_matrix:
            return cls._of_matrix(call, named, y_score, sets=sets, counts_misses=counts_misses)
        positive, is_mapping = call.options.pos_label, isinstance(y_score, Mapping)
        if len(columns) > 1 and top_k and positive is not None:
            raise CrosstallyError("Top-k accuracy ranks every class's score, so it takes no pos_label. Leave it out.")
        # Numbers always name classes.
        words = (
            models
            and not call.request.lists
            and (len(named) > 1 or is_mapping)
            and all(_is_word(name) for name in named)
        )
        if words and len(set(named)) < len(named):
            raise CrosstallyError("The same column of scores is named twice. Name each once.")
        if max(widths.values(), default=1) > 1 and not words:
            raise CrosstallyError(
                "A column holds a list of scores in each row. If that is a score for each class, pass it alone. If the "
                "columns are several models', use score_report or compare. If each element is an item of its own, pass "
                "flatten=True (--flatten), with a list of truths for each row."
            )
        call = lists.of_positive(call, widths)
        if words and (widths or (positive is not None and as_read(positive) not in named)):
            task = ScoreTask(call.request, named).of_models(named)
        elif len(columns) > 1:
            call, classes = (call, named) if named else _by_position(call, len(columns), default)
            guessed = bool(named) and not is_mapping and not is_list
            task = ScoreTask(call.request, classes, guessed=guessed, may_be_models=words)
            if positive is not None:
                task = replace(task.only(place_of(positive, classes)), picked_from=() if is_list else named)
        elif positive is not None or is_mapping:
            if is_mapping and positive is not None:
                place_of(positive, named)
            task = ScoreTask(call.request, [named[0] if positive is None else positive]).only(0)
            task = replace(task, may_be_models=words and positive is None)
        else:
            takes_greatest = data is None and default.startswith("greatest")
            call, classes = _by_position(call, 1, default) if takes_greatest else (call, [])
            task = ScoreTask(call.request, classes or [1], assumed_positive=not classes and default != "one")
        return cls._of(call, replace(task, counts_misses=counts_misses))

    @classmethod
    def _of(cls, call: Call, task: ScoreTask) -> ScoreCall:
        return cls(replace(call, request=task.request.stored()), task)

    @classmethod
    def _of_matrix(cls, call: Call, classes: list[Any], y_score: Any, *, sets: bool, counts_misses: bool) -> ScoreCall:
        positive = call.options.pos_label
        if sets and call.options.ignore:
            raise CrosstallyError(
                "ignore leaves out rows by their one class, and these are sets of labels. For padded tokens or pixels, "
                "pass flatten=True too. For a one-hot truth, pass each row's class."
            )
        if sets and positive not in (None, 1):  # in scikit-learn, 1 is what marks a label in a matrix
            raise CrosstallyError("Sets of labels take no pos_label. Pass average=None for each label's figure.")
        is_named = bool(call.options.listed) or isinstance(y_score, Mapping) or isinstance(classes[0], LabelText)
        task = ScoreTask(call.request, classes, truth_classes=classes, named_alike=is_named)
        task = task if sets or positive is None else task.only(place_of(positive, classes))
        return cls._of(call, replace(task, counts_misses=counts_misses))

    def run(self, compute: Callable[[Backend, ScoreTask], Any]) -> Any:
        return self.on(self.call, compute)

    def tidy(self, build: Callable[[Backend, ScoreTask], pl.DataFrame], columns: Iterable[str]) -> Any:
        return self.call.tidy(lambda call: self.on(call, build), columns)

    def on(self, call: Call, compute: Callable[[Backend, ScoreTask], Any]) -> Any:
        """Compute on `call`, which is this one's own or its stand-in with no rows."""
        task = replace(self.task, may_be_empty=call.may_be_empty)
        try:
            return compute(call.source.scores(), task)
        except AreModels:
            if isinstance(call.source, ArrowStream):
                raise CrosstallyError(
                    "No score column is named after a class. If they are several models', pass pos_label."
                ) from None
        request = replace(task.request, options=replace(call.options, pos_label=None))
        task = replace(task, request=request).of_models(task.classes)
        return compute(call.source.scores(), replace(task, may_be_empty=call.may_be_empty))

    def on_tally(self, tally: Tally) -> ScoreCall:
        """The same call on a tally of its rows."""
        options = self.call.options
        picked = options.pos_label if tally.cells.classes else None
        return self.of(
            None, None, None, {"data": tally, "missing": options.missing, "labels": options.labels, "pos_label": picked}
        )

    def require_one_column(self, function: str) -> ScoreCall:
        if self.task.width > 1:
            raise CrosstallyError(f"{function} takes one score column. Pass one class's, with that class as pos_label.")
        return self


def _task_of_tally(call: Call) -> ScoreTask:
    """The classes were fixed when it was counted. Each score's column is its `side` in the cells."""
    assert isinstance(call.source, Tallied)
    cells, positive = call.source.cells.of_kind(SCORES), call.options.pos_label
    classes = [LabelText(c) if isinstance(c, str) else c for c in cells.classes or [cells.positive]]
    roles, names = numbered("score", len(classes)), dict(cells.names)
    shown = names.pop("predicted")
    columns = names | {role: side for side, role in enumerate(roles)}
    request = replace(
        call.request, columns=columns, names=names | dict.fromkeys(roles, shown), predictions=(), scores=roles
    )
    task = ScoreTask(request, classes)
    if positive is None and len(classes) > 1:
        return task
    return task.only(0 if positive is None else place_of(positive, classes))


def _is_word(name: Any) -> bool:
    return isinstance(name, str) and isinstance(as_read(name), str)


def _score_columns(y_score: Any, *, with_table: bool, flatten: bool) -> tuple[list[Named], list[Any]]:
    """The columns, and the class that each is named for, if they have names."""
    if (columns := several(y_score, with_table=with_table)) is not None:
        classes = [LabelText(name) if isinstance(name, str) else name for name, _ in columns]
        return [(column_name(column, str(name)), column) for name, column in columns], classes
    vectors, names = ([y_score], []) if flatten else split_columns(y_score)
    shown = names or [column_name(y_score, "y_score")] * len(vectors)
    return list(zip(shown, vectors, strict=True)), list(map(LabelText, names))


def _header(call: Call) -> list[Any]:
    """Unnamed scores go with the columns of the truth: a frame's names, or else their numbers."""
    names, width = getattr(call.request.columns["actual"], "classes", None), len(call.request.scores)
    return list(range(width) if names is None or len(names) != width else names)


def _by_position(call: Call, width: int, default: Default) -> tuple[Call, list[Any]]:
    """Unnamed arrays follow scikit-learn: columns in the order of the sorted classes, or the greater of two."""
    request, options = call.request, call.options
    actual = request.columns["actual"]
    while is_nested(actual):
        actual = Column(elements(actual.plain()))
    classes = pl.Series(options.listed, strict=False) if options.listed else _occurring(actual, width, options)
    classes = classes.cast(pl.String) if dtypes.is_text(classes.dtype) else classes
    if width > 1 and options.listed and not classes.is_sorted():
        raise CrosstallyError(
            "An array's columns follow the sorted classes. Sort labels, or pass a mapping from class to column."
        )
    classes = classes.sort()
    if width > 1 and len(classes) not in (0, width):
        raise CrosstallyError(
            f"The scores have {width:,} columns, but there are {len(classes):,} classes: {listing(classes)}. "
            "If a class does not occur, name every class in labels."
        )
    if width > 1:
        return call, classes.to_list() or list(range(width))
    is_open = len(classes) != 2 or (default == "greatest number" and not dtypes.is_number(classes.dtype))
    return call, [] if is_open else [classes[-1]]


def _occurring(actual: Column, width: int, options: Options) -> pl.Series:
    # Once two classes are seen for one score, the scan itself refuses a third, unless its rows may be left out.
    may_stop_early = width == 1 and options.missing == "error" and len(actual.values) > FEW_ROWS
    if may_stop_early and len(first := _unignored(distinct(actual.slice(0, FEW_ROWS)), options)) == 2:
        return first
    classes = distinct(actual)
    # An ignored class has a score too, if the classes are plainly the columns' numbers.
    is_whole = options.ignore and width > 1 and classes.sort().to_list() == list(range(width))
    return classes if is_whole else _unignored(classes, options)


def _unignored(classes: pl.Series, options: Options) -> pl.Series:
    if not options.ignore:
        return classes
    return classes.filter(~is_ignored(Cells(classes.to_frame("actual"), {}, ignored=options.ignore), "actual"))
