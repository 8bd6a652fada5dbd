"""`crosstally scores`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import click

from crosstally.api.scores import pages
from crosstally.api.scores.call import ScoreCall
from crosstally.api.scores.evaluation import ScoreEvaluation
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import Output, progress_on_terminal
from crosstally.cli.storing import Into
from crosstally.formulas.scores import SCORE_AVERAGES
from crosstally.model.figures import Gate, ScoreLayout, Target
from crosstally.model.request import check_key_names


def run(arguments: Arguments, stack: ExitStack) -> int:
    y_true, columns, baseline = arguments["y_true"], arguments["scores"], arguments["baseline"]
    if not columns and (y_true is not None or (arguments["db"] and not arguments["into"])):
        raise click.UsageError("Name the columns after SOURCE: Y_TRUE SCORE. Only a saved score tally needs neither.")
    gates = Gate.parse_all(arguments["require"], Target.in_scores, baseline=baseline is not None)
    layout = replace(ScoreLayout.of(given.items(arguments["metrics"]) or None, None), averages=SCORE_AVERAGES)
    data, files = given.source(arguments, stack)
    output = Output.of(arguments, files, digits=4)
    options = given.keywords(arguments) | {"data": data, "ci": arguments["ci"]}
    call = ScoreCall.of(y_true, score_columns(columns) or None, given.slices(arguments), options, models=True)
    call.call.giving_intervals(arguments["ci"] is not None or any(gate.target.end for gate in gates))
    check_key_names(call.call.by, ["scope", "label", *layout.columns])
    into = Into.of(arguments, data)
    with progress_on_terminal():
        evaluation = call.run(partial(ScoreEvaluation.of, layout=layout, baseline=baseline, gates=gates))
    document, names = pages.report(evaluation), call.call.request.names
    if into:
        into.store(document.table, call.call.by, [names[role] for role in ("actual", *call.call.request.scores)])
        if into.alone:
            return 0
    subtitle = given.subtitle(arguments, names["actual"], columns or [names["score"]])
    sections = partial(pages.sections, call, evaluation.scored.cells, document)
    if "json" in output.formats.values():
        document = pages.with_positive(document, evaluation.scored.cells)
    return output.show(document, subtitle, sections, evaluation.verdict() if gates else None)


def score_columns(columns: Sequence[str]) -> dict[str, str] | list[str]:
    return given.pairs(columns) if any("=" in column for column in columns) else list(columns)
