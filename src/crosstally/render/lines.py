"""Curves as lines to draw."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from crosstally.render.grid import group_titles
from crosstally.util.codes import Array

_STEPS = 500


@dataclass(frozen=True)
class Line:
    name: str
    x: Array
    y: Array
    rows: Array | None = None  # behind each point


@dataclass(frozen=True)
class Chart:
    x_title: str
    y_title: str
    lines: list[Line]
    diagonal: bool = True
    # The precision at a threshold holds until the next, so a slope would overstate the area.
    stepped: bool = False
    marked: bool = False


def roc_chart(curve: pl.DataFrame, keys: int) -> Chart:
    return Chart("False positive rate", "True positive rate", _lines(curve, keys, "fpr", "tpr"))


def precision_recall_chart(curve: pl.DataFrame, keys: int) -> Chart:
    return Chart("Recall", "Precision", _lines(curve, keys, "recall", "precision"), diagonal=False, stepped=True)


def calibration_chart(bins: pl.DataFrame, keys: int) -> Chart:
    return Chart("Mean score", "Observed rate", _lines(bins, keys, "mean_score", "observed_rate"), marked=True)


def _lines(table: pl.DataFrame, keys: int, x: str, y: str) -> list[Line]:
    """A line for each group, without the points that a screen could not tell from both neighbours."""
    names = group_titles(table.get_columns()[:keys]) if keys else pl.repeat("", table.height, eager=True)
    points = pl.DataFrame({"name": names, "x": table[x], "y": table[y]})
    points = (points.with_columns(table["rows"]) if "rows" in table.columns[keys:] else points).drop_nans()
    spot = (pl.col("x") * _STEPS).round() * (_STEPS + 1) + (pl.col("y") * _STEPS).round()
    moves = [
        spot.ne_missing(spot.shift(step)) | pl.col("name").ne_missing(pl.col("name").shift(step)) for step in (1, -1)
    ]
    shown = points if "rows" in points.columns else points.filter(pl.any_horizontal(moves))
    groups = shown.partition_by("name", maintain_order=True)
    return [Line(group["name"][0], *(column.to_numpy() for column in group.drop("name"))) for group in groups]
