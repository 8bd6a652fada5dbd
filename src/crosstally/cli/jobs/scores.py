"""`crosstally scores`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from crosstally.api.scores import pages
from crosstally.api.scores.call import ScoreCall
from crosstally.api.verdict import Figures, Verdict
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import Output, progress_on_terminal
from crosstally.derive.scores.summaries import OVERVIEW, overview
from crosstally.errors import CrosstallyError, unknown
from crosstally.model.figures import Gate, Target
from crosstally.model.request import check_key_names


def run(arguments: Arguments, stack: ExitStack) -> int:
    columns: Sequence[str] = arguments["scores"]
    target = partial(_score_target, width=len(columns))
    gates = Gate.parse_all(arguments["require"], target, baseline=arguments["baseline"] is not None)
    data, files = given.source(arguments, stack)
    output = Output.of(arguments, files, digits=4)
    y_score = score_columns(columns)
    options = given.keywords(arguments) | {"data": data}
    call = ScoreCall.of(arguments["y_true"], y_score, given.slices(arguments), options)
    by = call.call.by
    check_key_names(by, ["scope", "label", *OVERVIEW])
    baseline = _earlier_scores(arguments["baseline"], by) if arguments["baseline"] else None
    with progress_on_terminal():
        backend, task = call.run(lambda backend, task: (backend, replace(task, may_be_empty=bool(gates))))
        cells, table = overview(backend, task)
    document = pages.overview(cells, table)
    verdict = Verdict.of(gates, _score_figures(table, by, cells.every_group), baseline) if gates else None
    sections = partial(pages.sections, call, cells, document)
    return output.show(document, given.subtitle(arguments, arguments["y_true"], columns), sections, verdict)


def score_columns(columns: Sequence[str]) -> dict[str, str] | list[str]:
    return given.pairs(columns) if any("=" in column for column in columns) else list(columns)


def _score_target(text: str, width: int) -> Target:
    target = Target.parse(text)
    if target.column not in OVERVIEW:
        raise unknown("metric", target.column, OVERVIEW)
    if target.scope == "micro" or (target.scope and width == 1):
        raise CrosstallyError(f"There is no figure {text!r} for these scores. Write {target.metric}.")
    return replace(target, highest=2) if target.metric == "brier" else target


def _score_figures(table: pl.DataFrame, by: tuple[str, ...], groups: pl.DataFrame | None = None) -> Figures:
    if "scope" not in table.columns:
        table = table.with_columns(scope=pl.lit("macro"), label=pl.lit(None, pl.String))
    return Figures(table, by, groups)


def _earlier_scores(path: str, by: tuple[str, ...]) -> Figures:
    try:
        table = pl.read_json(Path(path).read_bytes(), infer_schema_length=None).cast(
            dict.fromkeys(OVERVIEW, pl.Float64)
        )
        keys = tuple(table.columns[: table.columns.index("scope" if "scope" in table.columns else OVERVIEW[0])])
    except (pl.exceptions.PolarsError, ValueError):
        raise CrosstallyError(f"{path!r} is not the output of `crosstally scores --format json`.") from None
    if set(keys) - set(by):
        raise CrosstallyError(f"{path!r} is sliced by other keys. Pass the same --by as that run did.")
    return _score_figures(table, keys)
