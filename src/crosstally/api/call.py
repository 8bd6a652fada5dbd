"""One call of a public function: its source, columns and options, and the way back to the caller."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import polars as pl

from crosstally import labels
from crosstally.api import results
from crosstally.api.tallies import Tally
from crosstally.derive.matrix import Matrix
from crosstally.derive.sets import matrix_of
from crosstally.engines.choosing import derived, kept_rows
from crosstally.errors import CrosstallyError, unknown
from crosstally.labels import positive
from crosstally.model.cells import MULTILABEL, Cells
from crosstally.model.choosing import Derived, Filter, Period
from crosstally.model.column import Column, TextFormat
from crosstally.model.options import Options
from crosstally.model.request import MODEL, Named, Request, by_roles, check_key_names
from crosstally.sources import as_paths, is_paths, source_of
from crosstally.sources.base import Source, SqlResults
from crosstally.sources.files import Files
from crosstally.sources.files.paths import expand
from crosstally.sources.frames import is_name
from crosstally.sources.lazy import PolarsLazy
from crosstally.sources.matrices import is_frame, split_columns
from crosstally.sources.tallied import Tallied
from crosstally.util.remote import StorageOptions

NO_TABLE = "without by, ci or support, the result is no table"


@dataclass(frozen=True)
class Call:
    source: Source
    request: Request
    # The predictions were given as a list or mapping, or a tally's groups are within models: results lead with `model`.
    models: bool = False
    # Having no rows is no error: only the result's schema is wanted, or a gate will fail on it.
    may_be_empty: bool = False

    @classmethod
    def of(
        cls, y_true: Any, y_pred: Any, by: Any, keywords: Mapping[str, Any], *, scores_positive: bool = False
    ) -> Call:
        """A call on labels."""
        data = keywords.get("data")
        if y_true is None and y_pred is None and is_paths(data):
            data = loaded_tally(data, keywords.get("storage_options"))
            keywords = {**keywords, "storage_options": None}
        if isinstance(data, Tally):
            return cls._of_tally(data, y_true is None and y_pred is None, by, keywords).checked(scores_positive)
        models = several(y_pred, with_table=data is not None)
        predictions = [(column_name(y_pred, "y_pred"), y_pred)] if models is None else models
        if len({name for name, _ in predictions}) < len(predictions):
            raise CrosstallyError("The same model is named twice. Name each column of predictions once.")
        call = cls.reading(y_true, "predictions", predictions, by, keywords)
        if models is not None and call.options.cluster == MODEL:
            check_key_names([MODEL], [MODEL])
        return replace(call, models=models is not None).checked(scores_positive)

    @classmethod
    def reading(
        cls,
        y_true: Any,
        role: Literal["predictions", "scores"],
        others: list[Named],
        by: Any,
        keywords: Mapping[str, Any],
    ) -> Call:
        """A call on `y_true` and the columns `others`, which play `role`."""
        options = dict(keywords)
        data = options.pop("data", None)
        if y_true is None or not others or any(column is None for _, column in others):
            raise TypeError("Pass the actual labels and the predictions: two arrays, or a table and two names.")
        given = {"weight": "sample_weight", "counts": "counts"}
        roles: dict[str, Any] = {role: others, "keys": _keys(by, with_table=data is not None)}
        if (cluster := options.get("cluster")) is not None:
            roles["keys"] = _with_cluster(roles["keys"], cluster, with_table=data is not None)
            options["cluster"] = roles["keys"][-1][0]
        for measure, keyword in given.items():
            if (column := options.pop(keyword, None)) is not None:
                roles[measure] = (column_name(column, keyword), column)
        request = Request.of(Options(**options), (column_name(y_true, "y_true"), y_true), **roles)
        return cls(*source_of(data).prepared(request))

    @classmethod
    def _of_tally(cls, tally: Tally, alone: bool, by: Any, keywords: Mapping[str, Any]) -> Call:
        options = {name: value for name, value in keywords.items() if name != "data"}
        # A multilabel tally's labels were matched within each row.
        when_counted = ["sample_weight", "counts", "threshold", "split", "flatten"]
        when_counted += ["ignore_case"] if tally.cells.kind == MULTILABEL else []
        fixed = [name for name in when_counted if (value := options.pop(name, None)) is not None and value is not False]
        if fixed or not alone:
            raise CrosstallyError(
                f"A tally takes no {fixed[0] if fixed else 'column names'}: that was fixed when it was counted. "
                "Count it again to change it."
            )
        where = options.get("where")
        cells = tally.cells if where is None else _filtered(tally.cells, where)
        if (cluster := options.get("cluster")) is not None:
            others = [name for name in cells.by if not (isinstance(cluster, str) and name == cluster)]
            by = dict(_with_cluster(_keys(others if by is None else by, with_table=True), cluster, with_table=True))
            options["cluster"] = [*by][-1]
        cells = cells if by is None else _rolled_up(cells, by)
        return cls(
            Tallied(cells),
            Request(cells.names, cells.names, Options(**options), by_roles(len(cells.by)), ["predicted"]),
            models=cells.models and cells.by[0] == MODEL and len(cells.by) > 1 + (cluster is not None),
        )

    def checked(self, scores_positive: bool) -> Call:
        """The call, unless it has an option that would do nothing."""
        # Wrappers written for scikit-learn spell out its default of 1.
        if not scores_positive and self.options.threshold is None and self.options.pos_label not in (1, "1"):
            self.refuse("pos_label", "it goes with average='binary' or a threshold, and labels=[...] picks classes")
        sides = getattr(self.source, "sides", [self.source])
        if not any(getattr(source, "is_remote", False) for source in sides):
            self.refuse("storage_options", "the source is not a URL")
        if not any(isinstance(source, Files) for source in sides):
            for option in ("encoding", "header", "sheet"):
                self.refuse(option, "the source is not a file of rows")
        if isinstance(self.source, Tallied):
            self.refuse("engine", "a tally is counted already")
        return self

    def giving_intervals(self, gives: bool) -> Call:
        if not gives:
            self.refuse(
                "cluster", "it changes only intervals and tests, which take ci (--ci) or a gate on _low or _high"
            )
        return self

    def wants_evidence(self) -> bool:
        """Whether a single score comes as a table, with its support or its interval."""
        self.giving_intervals(self.options.ci is not None)
        return self.options.support or self.options.ci is not None

    def refuse(self, option: str, reason: str) -> None:
        if getattr(self.options, option) != getattr(Options, option):
            raise CrosstallyError(f"{option} would do nothing here: {reason}. Leave it out.")

    @property
    def options(self) -> Options:
        return self.request.options

    @property
    def _stacks_models(self) -> bool:
        """A tally has the model among its keys already."""
        return self.models and not isinstance(self.source, Tallied)

    @property
    def by(self) -> tuple[str, ...]:
        return (MODEL, *self.request.by) if self._stacks_models else self.request.by

    @property
    def compared(self) -> tuple[str, list[str]]:
        """The name of the truth, and those of the predictions."""
        return self.request.names["actual"], [self.request.names[role] for role in self.request.predictions]

    def joint_cells(self) -> Cells:
        """Scan the source. Each model has a column of predictions."""
        cells = labels.checked(self.source.count(self.request), self.request)
        return cells if self.options.threshold is None else positive.thresholded(cells, self.request)

    def cells(self) -> Cells:
        return labels.in_one_type(self.joint_cells()).stacked() if self._stacks_models else self.joint_cells()

    def cells_to_score(self, *, intervals: bool = False) -> Cells:
        is_lean = "weight" in self.request.columns and self.options.ci is None and not intervals
        return (replace(self, request=replace(self.request, squares=False)) if is_lean else self).cells()

    def matrix(self, cells: Cells | None = None, *, binary: bool = False, sets: bool = False) -> Matrix:
        """The matrix to score, which has rows unless it is grouped. With `sets`, it may be of sets of labels."""
        matrix = (matrix_of if sets else Matrix.of)(cells or self.cells_to_score(), self.options, binary=binary)
        if not self.may_be_empty and not self.request.by:
            matrix.require_rows()
        return replace(matrix, from_file=isinstance(self.source, Files))

    def tidy(
        self,
        build: Callable[[Call], pl.DataFrame],
        columns: Iterable[str],
        in_sql: Callable[[SqlResults], Any] | None = None,
        to_pandas: Callable[[pl.DataFrame], Any] = results.to_pandas,
    ) -> Any:
        """The table that `build` makes, in the caller's kind. `columns` are those after the keys."""
        check_key_names(self.by, columns)
        source, output = self.source, self.options.output

        def built(call: Call) -> pl.DataFrame:
            frame = build(call)
            return frame.cast({MODEL: pl.String}) if self._stacks_models else frame

        if output is None and isinstance(source, PolarsLazy):
            empty = replace(self, source=source.emptied(self.request), may_be_empty=True)
            return results.deferred(lambda: built(self), lambda: built(empty))
        if output is None and isinstance(source, SqlResults):
            # SQL cannot pair a list of names with classes that it has not seen yet.
            unpaired = isinstance(self.options.target_names, Sequence) and not self.options.listed
            query = in_sql(source) if in_sql and not (self.models or unpaired) else None
            return source.holding(built(self)) if query is None else query
        return built(self) if (output or source.output) == "polars" else to_pandas(built(self))


def loaded_tally(source: Any, storage_options: StorageOptions = None) -> Tally:
    """A tally, or the sum of the saved ones at some paths."""
    if isinstance(source, Tally):
        return source
    if not is_paths(source):
        raise CrosstallyError(f"A {type(source).__name__} is not a tally. Count it with tally(), or name a saved one.")
    paths = expand(as_paths(source), storage_options)
    return Tally.merge(Tally.load(path, storage_options=storage_options) for path in paths)


def key_column(cells: Cells, name: Any) -> Column:
    if not isinstance(name, str) or name not in cells.by:
        raise unknown("key", name, cells.by, "the tally")
    key = cells.frame.get_column(by_roles(len(cells.by))[cells.by.index(name)])
    # A file's dates and times stay text as keys.
    return Column(key, text_format=TextFormat(quoted=True) if cells.from_text and key.dtype == pl.String else None)


def _filtered(cells: Cells, where: Any) -> Cells:
    """These are other rows than the tally's ids stand for."""
    condition = Filter.of(where)
    kept = kept_rows(condition, [key_column(cells, name) for name in condition.columns])
    return replace(cells, frame=cells.frame.filter(kept), origins=(), path=None)


def _rolled_up(cells: Cells, by: Any) -> Cells:
    named = _keys(by, with_table=True)
    if cells.has_several_models and not any(isinstance(key, str) and key == MODEL for _, key in named):
        check_key_names([name for name, _ in named], [MODEL])
        named = [(MODEL, MODEL), *named]
    sources = [key.column if isinstance(key, Derived) else key for _, key in named]
    columns = [key_column(cells, name) for name in sources]
    cells = cells.regrouped(sources)
    for role, (_, key), column in zip(by_roles(len(named)), named, columns, strict=True):
        if isinstance(key, Derived):
            cells = cells.without_written([role]).with_columns([derived(column, key, key.column).plain().alias(role)])
    names = dict(zip(by_roles(len(named)), (name for name, _ in named), strict=True))
    models = cells.models and names[f"by{sources.index(MODEL)}"] == MODEL
    return replace(cells, names={**cells.names, **names}, models=models).merged()


def several(columns: Any, *, with_table: bool) -> list[Named] | None:
    """The named columns of a mapping, or of a list of names beside a table. None for a single column."""
    if isinstance(columns, Mapping):
        return list(columns.items())
    if with_table and isinstance(columns, list | tuple) and all(map(_is_reference, columns)):
        return [(column_name(column, ""), column) for column in columns]
    return None


def _keys(by: Any, *, with_table: bool) -> list[Named]:
    if by is None or (isinstance(by, list | tuple) and not by):
        return []
    if isinstance(by, Mapping):
        return [(str(name), key) for name, key in by.items()]
    keys: Sequence[Any] = [by]
    if is_frame(by) and by.shape[1] > 1:
        keys = split_columns(by)[0]
    if isinstance(by, list | tuple) and (
        _is_vector(by[0]) or isinstance(by[0], Derived) or (with_table and _is_reference(by[0]))
    ):
        keys = by
    return [(column_name(key, f"group{n}" if len(keys) > 1 else "group"), key) for n, key in enumerate(keys, 1)]


def _with_cluster(keys: list[Named], cluster: Any, *, with_table: bool) -> list[Named]:
    """The cluster is counted as one more key."""
    found = _keys(cluster, with_table=with_table)
    if len(found) != 1:
        raise CrosstallyError(
            "cluster takes one column. If one lies within another, as sessions do within users, name the outer one. "
            "If it takes several to tell a cluster, join them into one first."
        )
    name, column = found[0]
    name = name if isinstance(cluster, Mapping) else column_name(column, "cluster")
    if name in dict(keys):
        raise CrosstallyError(
            f"{name!r} is both the cluster and a key of by, so each group would be one draw. Take it out of one."
        )
    return [*keys, (name, column)]


def _is_reference(column: Any) -> bool:
    return isinstance(column, str | pl.Expr)


def _is_vector(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def column_name(column: Any, default: str) -> str:
    if isinstance(column, Derived):
        return column.unit if isinstance(column, Period) else column_name(column.column, default)
    if is_name(column):
        return str(column)
    if isinstance(column, pl.Expr) and column.meta.has_multiple_outputs():
        raise CrosstallyError(f"The expression {column} may give several columns. List them one by one.")
    name = column.meta.output_name() if isinstance(column, pl.Expr) else getattr(column, "name", None)
    return name if isinstance(name, str) and name else default
