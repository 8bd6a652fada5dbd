"""Frames, nested lists and tensors as arrays and vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.sources.foreign import is_instance
from crosstally.util.codes import Array


def is_frame(values: Any) -> bool:
    return isinstance(values, pl.DataFrame) or is_instance(values, "pandas", "DataFrame")


def split_columns(values: Any) -> tuple[list[Any], list[str]]:
    """The vectors of a matrix, with their names if it has any. Anything else is one vector."""
    if isinstance(values, pl.DataFrame):
        return values.get_columns(), values.columns
    if is_instance(values, "pandas", "DataFrame"):
        return [column for _, column in values.items()], [str(name) for name in values.columns]
    if isinstance(values, list | tuple) and values and np.ndim(values[0]) == 1:
        gap = [math.nan] * len(values[0])
        rows = [gap if row is None else row for row in values]
        try:
            values = (np.ma.array if np.ma.isMaskedArray(values[0]) else np.array)(rows, np.float64)
        except ValueError:
            raise CrosstallyError(
                "The rows of scores are ragged, or not all numbers. Each must hold one number for each class. If each "
                "element is an item of its own, such as a token, pass flatten=True."
            ) from None
    if len(getattr(values, "shape", ())) != 2:
        return [values], []
    if is_bfloat16(values):
        return [values[:, place] for place in range(values.shape[1])], []
    return list(values.T if np.ma.isMaskedArray(values) else np.ascontiguousarray(to_numpy(values).T)), []


def to_numpy(values: Any) -> Array:
    if hasattr(values, "detach"):  # a PyTorch tensor, perhaps on a GPU or in a graph
        values = (values.float() if is_bfloat16(values) else values).detach().cpu()
    elif hasattr(values, "__cuda_array_interface__") and hasattr(values, "get"):  # CuPy
        values = values.get()
    return np.asarray(values, np.float32 if is_bfloat16(values) else None)


def is_bfloat16(values: Any) -> bool:
    return "bfloat16" in str(getattr(values, "dtype", ""))
