"""The parts of a page that show more than text: cards, and a bar beside each row of a table."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from crosstally.util.codes import Array

_CELL = re.compile(r"(\S*)(?: (\[.*\]))?(?: \((.*)\))?")
_TITLES = {"mcc": "MCC", "roc_auc": "ROC AUC", "roc_auc_bound": "ROC AUC bound"}


@dataclass(frozen=True)
class Card:
    name: str
    figure: str  # as a grid's cell has it
    tone: str = ""  # "better" or "worse", where a change exceeds noise


@dataclass(frozen=True)
class Bars:
    """Places on an axis from 0 to 1."""

    starts: list[float]
    ends: list[float]
    dots: list[float] | None
    origin: float
    alarming: bool = False

    @classmethod
    def of_intervals(cls, figures: Array, overall: float) -> Bars:
        """Each row of `figures` is a value and its interval's ends."""
        (dots, starts, ends), origin = _scaled(figures.T, overall)
        return cls(starts, ends, dots, origin)

    @classmethod
    def of_amounts(cls, amounts: Array) -> Bars:
        (starts, ends), origin = _scaled(np.stack([amounts.clip(None, 0), amounts.clip(0)]), 0.0)
        return cls(starts, ends, None, origin)


def _scaled(values: Array, origin: float) -> tuple[list[list[float]], float]:
    values = np.nan_to_num(values, nan=origin)
    low, high = values.min(initial=origin), values.max(initial=origin)
    span = high - low or 1.0
    return ((values - low) / span).round(3).tolist(), round(float((origin - low) / span), 3)


def parts(cell: str) -> tuple[str, ...]:
    """A figure's value, interval and change. Those that it lacks are empty."""
    match = _CELL.fullmatch(cell)
    return match.groups("") if match else (cell, "", "")


def titled(metric: str) -> str:
    return _TITLES.get(metric) or metric.replace("_", " ").capitalize()
