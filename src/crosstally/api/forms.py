"""The ways to call a public function: with arrays, a table first, `data=`, or a tally."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

import polars as pl

from crosstally.api import keywords
from crosstally.api.parameters import documented
from crosstally.api.tallies import Tally
from crosstally.errors import CrosstallyError, unknown
from crosstally.model.options import Options
from crosstally.sources import as_paths, is_paths
from crosstally.sources.base import Source
from crosstally.sources.frames import is_name
from crosstally.util import forks

R = TypeVar("R")

_DEFAULTS = {field.name: field.default for field in fields(Options)}
_WAYS_OUT = {
    "normalize": "Use normalised=.",
    "output_dict": "The report is a table: use its to_dict method.",
    "y_pred": "Pass the scores as y_score= or y_proba=.",
    "cluster": "Only check, compare and the functions with ci allow for clusters. A tally keeps them as a key of by.",
    "counts": "Pass that column as sample_weight.",
    "seed": "Intervals are computed, not drawn, so leave it out.",
    "digits": "The report is unrounded: use format_report(..., digits=) for text.",
}


def call_forms(function: Callable[..., R], shown_defaults: Mapping[str, Any] = {}) -> Callable[..., R]:
    """Let a function of columns take its table or tally first, and spell out its shared keywords.

    Its column parameters are those named `y_*`. `**options` is annotated with the keywords that it accepts,
    which become part of the signature that `help`, scikit-learn's `make_scorer` and the generated stubs read.
    """
    *own, shared = inspect.signature(function).parameters.values()
    columns = [parameter.name for parameter in own if parameter.name.startswith("y_")]
    kinds = getattr(keywords, shared.annotation.removeprefix("Unpack[").rstrip("]")).__annotations__
    defaults = {**_DEFAULTS, **shown_defaults}
    spelled_out = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(name), annotation=kind.__forward_arg__
        )
        for name, kind in kinds.items()
        if name not in {parameter.name for parameter in own}
    ]
    signature = inspect.Signature([*own, *spelled_out], return_annotation=function.__annotations__["return"])

    per_class = "average" in signature.parameters and signature.parameters["average"].default is None

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> R:
        forks.check()
        for name in kwargs.keys() - signature.parameters.keys():
            way_out = _WAYS_OUT.get(name) or unknown("keyword", name, signature.parameters)
            raise TypeError(f"{function.__name__}() does not take {name!r}. {way_out}")
        two_tallies = len(args) == 2 and len(columns) == 3 and isinstance(args[1], Tally)
        if args and kwargs.get("data") is None and not two_tallies:
            if isinstance(args[0], Tally):
                kwargs["data"], args = args[0], (*[None] * len(columns), *args[1:])
            elif _starts_with_table(args, kwargs, columns):
                kwargs["data"], args = args[0], args[1:]
        if per_class and len(args) <= len(columns) and kwargs.get("pos_label") is not None:
            kwargs.setdefault("average", "binary")  # here, where an average of None can be told from none
        return function(*args, **kwargs)

    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    return documented(wrapper)


def _starts_with_table(args: tuple[Any, ...], kwargs: dict[str, Any], columns: list[str]) -> bool:
    first = args[0]
    if len(args) == 1:
        alone = not any(column in kwargs for column in columns)
        return columns[0] in kwargs or isinstance(first, Source | os.PathLike) or (alone and _are_files(first))
    named = is_name(args[1]) or isinstance(args[1], pl.Expr)
    if named and isinstance(first, str) and len(args) == 2 and columns[-1] not in kwargs:
        raise CrosstallyError(
            f"{first!r} and {args[1]!r} are two bare strings. Pass the table first, as in "
            "f1_score(df, 'y', 'yhat'), or as data=df. For one row, pass two lists."
        )
    return named


def _are_files(value: Any) -> bool:
    return isinstance(value, str) or (is_paths(value) and os.path.exists(as_paths(value)[0]))  # noqa: PTH110
