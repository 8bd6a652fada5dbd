"""Count local labels, on the engine that suits each batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from crosstally import labels
from crosstally.engines import coded, polars, sets
from crosstally.engines.loop import reduced
from crosstally.engines.shapes import is_nested
from crosstally.model.cells import MULTILABEL, Cells
from crosstally.model.column import FEW_ROWS, Batch, Column, PartSets
from crosstally.model.request import Request
from crosstally.util import limits
from crosstally.util.codes import encode

_SAMPLE = 2048


def count(part_sets: PartSets, request: Request) -> Cells:
    declared: list[pl.Series | None] = []  # for each batch of sets of labels, its matrices' classes

    def reduce(batch: Batch) -> pl.DataFrame:
        if not any(is_nested(batch[role]) for role in ("actual", *request.predictions)):
            return _count_batch(batch, request)
        cells, classes = sets.count(batch, request, partial(_group, request=request))
        declared.append(classes)
        return cells

    cells = reduced(part_sets, request, reduce)
    return replace(cells, kind=MULTILABEL, order=labels.joined_order(declared)) if declared else cells


def distinct(column: Column) -> pl.Series:
    """The values that occur and are not missing."""
    values = column.values
    if len(values) > FEW_ROWS:
        cells = coded.count([values.alias("value")], {}, squares=False)
        values = values.unique() if cells is None else cells["value"]
    values, _ = encode(column.decode(values))
    return values.drop_nans() if values.dtype.is_float() else values


def _count_batch(batch: Batch, request: Request) -> pl.DataFrame:
    columns = {role: column.values.alias(role) for role, column in batch.items()}
    for role in request.scores:
        threshold = batch[role].in_own_precision([request.options.threshold], columns[role])
        columns[role] = columns[role].fill_nan(None) >= pl.Series(threshold)
    return _group([columns.pop(role) for role in request.keys], columns, request)


def _group(keys: list[pl.Series], amounts: Mapping[str, pl.Series], request: Request) -> pl.DataFrame:
    cells = _on_an_engine(keys, amounts, request)
    # A count of zero says that the combination does not occur.
    return cells.filter(cells["rows"] > 0) if "counts" in amounts else cells


def _on_an_engine(keys: list[pl.Series], amounts: Mapping[str, pl.Series], request: Request) -> pl.DataFrame:
    engine = request.options.engine
    if engine is None and len(keys[0]) <= FEW_ROWS and not amounts:
        return pl.DataFrame([*keys, pl.Series("rows", np.ones(len(keys[0]), np.int64))])
    if engine is None and (cells := coded.count(keys, amounts, request.squares)) is not None:
        return cells
    rows = pl.DataFrame([*keys, *amounts.values()])
    if rows.height > 100 * _SAMPLE and "actual" in rows.columns:
        _refuse_early(rows, request)
    if engine == "duckdb":
        from crosstally.engines import duckdb

        return duckdb.count(rows, len(keys), request.squares)
    return polars.count(rows, [key.name for key in keys], request.squares)


def _refuse_early(rows: pl.DataFrame, request: Request) -> None:
    """Scores or ids given as labels would make a cell of every row, so look at a sample first."""
    places = np.arange(0, rows.height, rows.height // _SAMPLE)
    sample = pl.DataFrame([rows.get_column(role)[places] for role in request.labels])
    labels.refuse_scores(Cells(sample, request.names, from_text=True), request)
    if any(column.n_unique() > 0.99 * sample.height for column in sample):
        limits.check_classes_of(rows.head(2 * limits.MAX_CLASSES), request.labels)
