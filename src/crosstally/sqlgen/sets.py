"""The cells of sets of labels, from one scan: each row is unnested into its labels, and a null that stands for it."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.model import refusals
from crosstally.model.cells import PRESENT, ROW_OUTCOMES
from crosstally.sqlgen import nodes
from crosstally.sqlgen.cells import Scan
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.origin import ColumnType
from crosstally.sqlgen.shapes import Layers, described, raw
from crosstally.util import dtypes

SIDES = ("actual", "predicted")
# A cell of rows has one of these as its `fault`, or 0. NOT_BINARY is the truth's, and one more the predictions'.
TOO_DEEP, HAS_NULL, REPEATS, NOT_BINARY = range(1, 5)
# These mark a truth of [0, 1] and of [1, 0], which are a fault only if there is no other.
ONE_HOT = (-1, -2)
_COLUMN_NUMBER = ColumnType(pl.Int64(), "BIGINT")


def cells(scan: Scan) -> Node:
    """`*by, label, is_actual, is_predicted, *ROW_OUTCOMES, *PRESENT, fault` and the measures."""
    layers = Layers.of(scan)
    arrays, kinds = layers.arrays, _elements(scan)
    faults = [(arrays.is_deep.format(x=f"t.{side}"), TOO_DEEP) for side in SIDES if arrays.is_deep]
    lists = {side: f"t.{side}" for side in SIDES}
    for place, side in enumerate(SIDES):
        is_float = (dtype := kinds[side].dtype) is not None and dtype.is_float()
        is_nan = layers.sql(scan.test(scan.dialect.is_nan, raw("v")))
        has_gap = arrays.any.format(x=f"t.{side}", test=f"v IS NULL OR {is_nan}" if is_float else "v IS NULL")
        if not scan.types[side].width:
            faults.append((has_gap, HAS_NULL))
            continue
        lists[side] = f"CASE WHEN NOT {has_gap} THEN {_marked_columns(layers, side)} END"
        if side not in scan.request.scores:
            is_other = arrays.any.format(x=f"t.{side}", test="CAST(v AS DOUBLE) NOT IN (0, 1)")
            faults.append((f"NOT {has_gap} AND {is_other}", NOT_BINARY + place))
        kinds[side] = _COLUMN_NUMBER
    faults += _one_hot_marks(layers)
    label = _comparable(layers, lists, kinds)
    fault = f"CASE {' '.join(f'WHEN {test} THEN {number}' for test, number in faults)} ELSE 0 END"
    layers.add(lists | {"fault": fault}, fenced=True)
    layers.add({"predicted": arrays.distinct.format(x="t.predicted")}, fenced=True)
    # With no truth, a row's predictions are not counted.
    beyond = arrays.without.format(x="t.predicted", y="t.actual")
    layers.add({"added": f"CASE WHEN t.actual IS NOT NULL THEN {beyond} END"}, fenced=True)
    actual, predicted, added = (arrays.size.format(x=f"t.{name}") for name in (*SIDES, "added"))
    repeats = f"{arrays.size.format(x=arrays.distinct.format(x='t.actual'))} < {actual}"
    found = f"COALESCE({predicted} - {added}, 0)"
    layers.add(
        dict(zip(ROW_OUTCOMES, (found, f"COALESCE({added}, 0)", f"COALESCE({actual}, 0) - {found}"), strict=True))
        | {"fault": f"CASE WHEN t.fault = 0 AND {repeats} THEN {REPEATS} ELSE t.fault END"}
        | {"label": arrays.ended.format(x="t.actual", y="t.added")},
        fenced=True,
    )
    layers.unnest({"label": "t.label"})
    layers.add(
        {f"is_{side}": arrays.contains.format(x=f"t.{side}", y="t.label") for side in SIDES}
        | {name: f"CASE WHEN t.label IS NULL THEN t.{name} END" for name in (*ROW_OUTCOMES, "fault")}
        | {name: f"t.{side} IS NOT NULL" for name, side in zip(PRESENT, SIDES, strict=True)}
        | {"actual": "t.label"}
    )
    rows = layers.finished({"actual": label})
    keys = {role: rows.key(role) for role in scan.request.groups} | {"label": rows.key("actual")}
    others = ("is_actual", "is_predicted", *ROW_OUTCOMES, *PRESENT, "fault")
    plain = replace(rows, dialect=replace(scan.dialect, hashes_floats_badly=False))
    return plain.cells(keys | {name: nodes.col(name, "t") for name in others})


def _elements(scan: Scan) -> dict[str, ColumnType]:
    """The types of the labels in each side's arrays, once those are known to be sets."""
    request, types = scan.request, scan.types
    if len(request.predictions) > 1:
        raise refusals.several_models()
    kinds = {side: kind for side in SIDES if (kind := types[side].element) and not kind.element}
    holds = [f"{request.names[side]!r} holds {described(types[side])}" for side in SIDES]
    if len(kinds) < len(SIDES):
        raise refusals.not_sets(*holds)
    if request.scores and not types["predicted"].width:
        raise refusals.not_score_matrix(
            request.names["predicted"],
            "lists. A database's only matrix is DuckDB's array of fixed size, such as DOUBLE[3]. Elsewhere, list the "
            "labels that reach the threshold in a query",
        )
    if types["actual"].width != types["predicted"].width:
        raise CrosstallyError(
            f"{holds[0]}, but {holds[1]}. If they are matrices, cast both to arrays with a column for each class. If "
            "they are sets of labels, cast both to lists."
        )
    for side, kind in kinds.items():
        if types[side].width and not (kind.dtype and dtypes.is_number(kind.dtype)):
            raise refusals.not_numbers(request.names[side], "a matrix, but not of numbers")
    return kinds


def _one_hot_marks(layers: Layers) -> list[tuple[str, int]]:
    arrays, kind = layers.arrays, layers.scan.types["actual"]
    if kind.width or not (kind.element and kind.element.dtype and dtypes.is_number(kind.element.dtype)):
        return []
    values = ("FALSE", "TRUE") if kind.element.dtype == pl.Boolean else ("0", "1")
    size, first, second = arrays.size.format(x="t.actual"), *(arrays.item.format(x="t.actual", n=n) for n in (1, 2))
    return [
        (f"{size} = 2 AND {first} = {one} AND {second} = {other}", mark)
        for (one, other), mark in zip((values, values[::-1]), ONE_HOT, strict=True)
    ]


def _marked_columns(layers: Layers, side: str) -> str:
    """The numbers of the columns that a row of DuckDB's matrix marks. A score is compared in its own precision."""
    kind, request = layers.scan.types[side], layers.scan.request
    test = "= 1"
    if side in request.scores:
        precision = "FLOAT" if kind.element and kind.element.dtype == pl.Float32 else "DOUBLE"
        test = f">= TRY_CAST({layers.sql(nodes.literal(float(request.options.threshold or 0)))} AS {precision})"
    return f"LIST_FILTER(RANGE({kind.width}), LAMBDA v: CAST(t.{side}[v + 1] AS DOUBLE) {test})"


def _comparable(layers: Layers, lists: dict[str, str], kinds: dict[str, ColumnType]) -> ColumnType:
    """Give both sides' labels one type, and under `ignore_case` one spelling, and return that type."""
    arrays, request = layers.arrays, layers.scan.request
    samples = [pl.Series(dtype=kinds[side].dtype) for side in SIDES]
    dtype = dtypes.unify(samples, [repr(request.names[side]) for side in SIDES])[0].dtype
    for side, kind in kinds.items():
        if dtypes.is_text(dtype) and request.options.ignore_case:
            lists[side] = arrays.each.format(x=lists[side], value=f"CAST(v AS {arrays.text})")
            lists[side] = arrays.each.format(x=lists[side], value=f"LOWER({arrays.trim})")
        elif kind.dtype == pl.Categorical or kinds["actual"].code != kinds["predicted"].code:
            is_fraction = any(sample.dtype.is_float() for sample in samples)
            to = (
                "TEXT" if dtypes.is_text(dtype) else "DOUBLE" if is_fraction else "BIGINT" if dtype.is_integer() else ""
            )
            value = nodes.cast(raw("v"), "INT") if kind.dtype == pl.Boolean else raw("v")
            if to:
                lists[side] = arrays.each.format(x=lists[side], value=layers.sql(nodes.cast(value, to)))
    return ColumnType(pl.Float64() if any(sample.dtype.is_float() for sample in samples) else dtype, "label")
