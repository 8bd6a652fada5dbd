"""`crosstally report`."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from crosstally import api
from crosstally.api import pages
from crosstally.api.diagnosis.slices import Search
from crosstally.api.evaluation import Evaluation
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import Output, progress_on_terminal
from crosstally.cli.storing import Into
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import AVERAGES
from crosstally.model.figures import Gate, Target
from crosstally.model.options import Layout
from crosstally.model.request import check_key_names


def run(arguments: Arguments, stack: ExitStack) -> int:
    baseline = arguments["baseline"]
    gates = Gate.parse_all(arguments["require"], Target.in_report, baseline=baseline is not None)
    metrics, averages = given.items(arguments["metrics"]) or None, given.items(arguments["averages"]) or AVERAGES[:2]
    layout = Layout.report(metrics, averages)
    data, files = given.source(arguments, stack)
    output = Output.of(arguments, files, digits=2)
    call = given.call(arguments, data, ci=arguments["ci"])
    check_key_names(call.by, layout.columns(bounds=arguments["ci"] is not None, deltas=baseline is not None))
    into = Into.of(arguments, data)
    if (over := list(arguments["over"])) and (output.is_data or (into and into.alone)):
        raise CrosstallyError(
            "--over adds weak slices to text, Markdown or HTML, and none is written. For a table of them, run "
            "crosstally slices."
        )
    if over and arguments["cluster"]:
        raise CrosstallyError(
            "The search that --over asks for takes rows to be independent. Leave it out, or --cluster."
        )
    # Where SQL can compute the report, nothing travels.
    in_python = call.models or baseline or arguments["ci"] or arguments["engine"] or arguments["ignore_case"]
    if into and into.alone and into.target is data and not (in_python or arguments["cluster"]):
        options = {"by": given.slices(arguments), "metrics": metrics, "averages": averages, **given.keywords(arguments)}
        api.write_report(*given.columns(arguments), data=data, **into.options, **options)
        return 0
    with progress_on_terminal():
        weak = None
        if over:
            options = given.keywords(arguments) | {"data": data}
            sliced, search = Search.of(*given.columns(arguments), over, options, "accuracy")
            weak = pages.weak_slices(search, replace(sliced, may_be_empty=bool(gates)))
        evaluation = Evaluation.of(call, baseline, gates, intervals="html" in output.formats.values())
    document, verdict = pages.report(evaluation, layout), evaluation.verdict() if gates else None
    if into:
        into.store(document.table, call.by, [call.compared[0], *call.compared[1]])
        if into.alone:
            return 0
    subtitle = given.subtitle(arguments, *call.compared)
    return output.show(document, subtitle, partial(pages.report_sections, evaluation, document, weak), verdict, weak)
