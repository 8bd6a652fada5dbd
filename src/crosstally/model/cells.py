"""Cells: what every engine returns, and all that any score needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, plural
from crosstally.formulas.terms import BAND_SUMS
from crosstally.model.request import MODEL, by_roles, is_label, key_names
from crosstally.util import dtypes, limits

MEASURES = ("rows", "weight", "weight_sq")
# Engines add this measure beside weights or counts: the rows on which those cannot be used.
INVALID = "invalid"
_SCORE_RANGE = {"low": pl.col("low").min(), "high": pl.col("high").max()}


def written(role: str) -> str:
    """The column that keeps a file's text, beside a role that was typed from it.

    Another day's file may show that 1.10 or 2.0 was no number after all.
    """
    return f"written_{role}"


@dataclass(frozen=True)
class Kind:
    """What a tally counts."""

    name: str
    version: int  # of the file format: the first whose readers know this kind
    columns: Mapping[str, str]  # role -> its name in the file, after the keys
    # What a function that takes another kind says of this one.
    refusal: str
    sums: tuple[str, ...] = ()


_MEASURED = dict(zip(MEASURES, MEASURES, strict=True))
LABELS = Kind(
    "labels",
    1,
    {"actual": "actual", "predicted": "predicted"} | _MEASURED,
    "A tally of labels holds no scores. Pass the table and its score columns, or a score_tally (tally --score).",
)
SCORES = Kind(
    "scores",
    2,
    {"actual": "actual", "code": "actual_column", "side": "score_column", "band": "score_band"}
    | _MEASURED
    | {"low": "score_low", "high": "score_high", "score_sum": "score_sum"}
    | {"log_loss": "log_loss_sum", "squared_error": "squared_error_sum"},
    "A score tally holds no predicted labels. Use score_report (crosstally scores), or threshold_table for a cut.",
    tuple(BAND_SUMS),
)
# A cell of rows says how many of each row's labels were found, added and missed. A cell of one label has nulls there,
# and that label as `actual`, `predicted` or both. Each has null in place of true for a side that is missing.
ROW_OUTCOMES, PRESENT = ("row_tp", "row_fp", "row_fn"), ("has_actual", "has_predicted")
MULTILABEL = Kind(
    "multilabel",
    2,
    {name: name for name in ("actual", "predicted", *ROW_OUTCOMES, *PRESENT)} | _MEASURED,
    "These are sets of labels, for which this has no meaning. Use the report, a metric of each class such as f1_score, "
    "or multilabel_confusion_matrix. If each element is an item of its own, pass flatten=True (--flatten).",
)
KINDS = {kind.name: kind for kind in (LABELS, SCORES, MULTILABEL)}


@dataclass
class Count:
    """One count of rows. Every tally made from it shares this object, and so the id that saving gives it."""

    id: str | None = None
    digest: str | None = None  # tells two counts under one id apart
    inferred: bool = False  # its file lists no id


@dataclass(frozen=True)
class Cells:
    """A row for each combination of `by0, ..., actual, predicted` that occurs, with its measures.

    A combination may stand on several rows, which then add up. Missing labels are kept, as nulls.
    """

    frame: pl.DataFrame
    names: Mapping[str, str]  # role -> what results and messages call it
    order: pl.Series | None = None  # the declared order of the classes
    from_text: bool = False  # the labels were read from a file that has no types
    # A threshold met no negative row, so this stands in for their class until other counts show it.
    assumed_negative: int | None = None
    quoted: bool = False  # that file marks its labels as text, as JSON does, so NA is a class
    # Those that turned scores into predictions. None stands for rows that have none on record.
    thresholds: frozenset[float | None] = frozenset([None])
    positive: Any = None  # the positive class, where one was named or a threshold needed one
    origins: tuple[Count, ...] = ()  # the counts that a tally holds
    path: str | None = None  # the file that a tally was loaded from
    unpaired: tuple[int, ...] = ()  # of a join: the truths and the predictions that have no partner
    sums: tuple[str, ...] = ()  # further measures, each a term of the scores summed over the rows
    kind: Kind = LABELS
    ignored: tuple[Any, ...] = ()  # the truths whose rows are to be left out
    classes: tuple[Any, ...] = ()  # of a score tally's columns, if it has several
    models: bool = False  # the key `model` tells apart models that were counted on the same rows

    def of_kind(self, *kinds: Kind) -> Cells:
        if self.kind not in kinds:
            raise CrosstallyError(self.kind.refusal)
        return self

    @property
    def rows(self) -> int:
        """A score tally has each row once for each score column."""
        return rows_in(self.frame.filter(side=0) if self.classes else self.frame)

    @property
    def by(self) -> tuple[str, ...]:
        return key_names(self.names)

    @property
    def has_several_models(self) -> bool:
        """Their sum would hold each row more than once."""
        return self.models and self.frame[f"by{self.by.index(MODEL)}"].n_unique() > 1

    @property
    def label_roles(self) -> list[str]:
        return [role for role in self.frame.columns if is_label(role)]

    @property
    def weighted(self) -> bool:
        return "weight" in self.frame.columns

    def with_columns(self, columns: Sequence[pl.Series]) -> Cells:
        return replace(self, frame=with_columns(self.frame, columns))

    def without_written(self, roles: Sequence[str] | None = None) -> Cells:
        """Forget how a file wrote these roles, or all of them."""
        dropped = set(map(written, self.frame.columns if roles is None else roles))
        return replace(self, frame=pl.DataFrame([column for column in self.frame if column.name not in dropped]))

    def regrouped(self, keep: Sequence[str], extra: pl.Series | None = None) -> Cells:
        """The cells sliced by the keys in `keep` alone, after an `extra` leading one."""
        roles = dict(zip(self.by, by_roles(len(self.by)), strict=True))
        keys = [(name, self.frame[roles[name]]) for name in keep]
        keys = keys if extra is None else [(extra.name, extra), *keys]
        renamed = dict(zip(by_roles(len(keys)), keys, strict=True))
        frame = pl.DataFrame({role: column for role, (_, column) in renamed.items()})
        rest = self.without_written(list(roles.values())).frame.drop(roles.values()).get_columns()
        for name, role in zip(keep, list(renamed)[extra is not None :], strict=True):
            if written(roles[name]) in self.frame.columns:
                rest.append(self.frame[written(roles[name])].alias(written(role)))
        names = {role: name for role, name in self.names.items() if role not in roles.values()}
        names = {role: name for role, (name, _) in renamed.items()} | names
        return replace(self, frame=pl.DataFrame([*frame, *rest]), names=names, models=self.models and MODEL in keep)

    def stacked(self) -> Cells:
        """The joint cells of several models as ordinary cells, with the model as the first key."""
        roles = self.label_roles[1:]
        models = [self.names[role] for role in roles]
        shared = [name for name in self.without_written(roles).frame.columns if name not in roles]
        texts = [written("predicted")] if all(written(role) in self.frame.columns for role in roles) else []
        parts = [self.frame.select(*shared, predicted=role, **dict.fromkeys(texts, written(role))) for role in roles]
        model = pl.Series(MODEL, models, pl.Enum(models)).repeat_by(self.frame.height).explode().drop_nulls()
        names = {role: name for role, name in self.names.items() if role not in roles[1:]}
        frame = pl.concat(parts).select(pl.exclude(MEASURES), *(m for m in MEASURES if m in shared))
        cells = replace(self, frame=frame, names=names | {"predicted": " or ".join(models)})
        return replace(cells.regrouped(self.by, model), models=True).merged()

    def merged(self) -> Cells:
        return replace(self, frame=merge([self.frame], self.names, self.sums))


def of_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """The cells that stand for each row once: all, but for a multilabel count's cells of single labels."""
    return frame.drop_nulls(ROW_OUTCOMES[0]) if ROW_OUTCOMES[0] in frame.columns else frame


def rows_in(frame: pl.DataFrame) -> int:
    return int(of_rows(frame).get_column("rows").sum())


def with_columns(frame: pl.DataFrame, columns: Sequence[pl.Series]) -> pl.DataFrame:
    """`frame.with_columns` without the query that it would start, which takes longer than a small count."""
    return pl.DataFrame([*{column.name: column for column in (*frame.get_columns(), *columns)}.values()])


def concat(frames: Sequence[pl.DataFrame], names: Mapping[str, str]) -> pl.DataFrame:
    """Frames with the same roles end to end, each role in a type that suits all of them."""
    if any(frame.columns != frames[0].columns for frame in frames):
        frames = _alike(frames)
    kinds = frames[0].dtypes
    if any(frame.dtypes != kinds for frame in frames):
        columns = []
        for role in frames[0].columns:
            name = repr(names.get(role, role))
            parts = [frame[role] for frame in frames]
            columns.append(pl.concat(dtypes.unify(parts, [f"In one part {name}", *["another"] * len(parts[1:])])))
        return pl.DataFrame(columns)
    return pl.concat(frames)


def _alike(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Counts of sets of labels, beside which a part with no labels at all could not show that it is one too."""
    widest = max(frames, key=lambda frame: frame.width)
    unknown = {
        name: pl.lit(None if name in PRESENT else 0, widest.schema.get(name)) for name in (*ROW_OUTCOMES, *PRESENT)
    }
    if any(f.width < widest.width and f["actual"].count() + f["predicted"].count() for f in frames):
        raise CrosstallyError("One part has single labels and another has lists of them. Make them lists in all.")
    return [(f.with_columns(**unknown) if f.width < widest.width else f)[widest.columns] for f in frames]


def merge(frames: Sequence[pl.DataFrame], names: Mapping[str, str], sums: Sequence[str] = ()) -> pl.DataFrame:
    """The sum of several counts, with one row a combination."""
    frame = concat(frames, names)
    limits.check_rows(int(frame["rows"].cast(pl.Int128).sum()))
    totals = {name: pl.col(name).sum() for name in (*MEASURES, *sums)} | _SCORE_RANGE
    keys = [name for name in frame.columns if name not in totals]
    if frame.height > limits.MAX_CELLS:
        limits.check_cells(_at_least_distinct(frame, keys))
    merged = frame.lazy().group_by(keys).agg(totals[name] for name in frame.columns if name in totals)
    result = merged.select(frame.columns).collect(engine="streaming")
    limits.check_cells(result.height)
    return result


def _at_least_distinct(frame: pl.DataFrame, keys: Sequence[str]) -> int:
    """Merging too many cells takes gigabytes. One hash in 64 counts them to 0.1%, and 1% is taken off."""
    hashes = frame.lazy().select(hash=pl.struct(keys).hash()).filter(pl.col("hash") % 64 == 0)
    return int(hashes.select(pl.all().n_unique()).collect(engine="streaming").item() * 64 * 0.99)


def checked_measures(frame: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    """An engine's raw result, refused if it met an unusable weight or count."""
    if INVALID not in frame.columns:
        return frame
    if invalid := int(frame[INVALID].sum()):
        raise CrosstallyError(invalid_measures_message(names, plural(invalid, "row")))
    # A count of zero says that the combination does not occur.
    return frame.drop(INVALID).filter(pl.col("rows") > 0)


def invalid_measures_message(names: Mapping[str, str], rows: str) -> str:
    rules = {"weight": "finite and not negative", "counts": "whole numbers and not negative"}
    demands = [f"{names[role]!r} must be {rule}" for role, rule in rules.items() if role in names]
    demands = demands or ["Scores must be numbers"]
    return f"{'; '.join(demands)}. That fails, or the value is missing, in {rows}. Correct or filter those rows."


def not_numbers_message(name: str, found: str) -> str:
    return f"{name!r} must hold numbers, but it holds {found}. Cast it, or name another column."
