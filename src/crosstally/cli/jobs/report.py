"""`crosstally report`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from crosstally import api
from crosstally.api import pages
from crosstally.api.evaluation import Evaluation
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import Output, progress_on_terminal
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
    store = _store(arguments, data, metrics, averages)
    if arguments["into"] and not (gates or baseline or arguments["output"] or arguments["format_"]):
        store()
        return 0
    with progress_on_terminal():
        evaluation = Evaluation.of(call, baseline, gates)
    document, verdict = pages.report(evaluation, layout), evaluation.verdict() if gates else None
    store()
    subtitle = given.subtitle(arguments, *call.compared)
    return output.show(document, subtitle, partial(pages.report_sections, evaluation, document), verdict)


def _store(
    arguments: Arguments, data: Any, metrics: Sequence[str] | None, averages: Sequence[str]
) -> Callable[[], None]:
    """What --into does, to be called once nothing else can be refused."""
    if not arguments["into"]:
        if arguments["if_exists"] or arguments["constant"] or arguments["key"]:
            raise CrosstallyError("--if-exists, --constant and --key go with --into TABLE.")
        return lambda: None
    options = given.keywords(arguments)
    if arguments["ci"] or options.keys() & {"engine", "encoding", "ignore_case"}:
        raise CrosstallyError("--into computes the report in SQL, without --ci, --engine, --encoding or --ignore-case.")
    return partial(
        api.write_report,
        *given.columns(arguments),
        data=data,
        into=arguments["into"],
        constants=given.constants(arguments["constant"]),
        if_exists=arguments["if_exists"] or "fail",
        keys=arguments["key"] or None,
        by=given.slices(arguments),
        metrics=metrics,
        averages=averages,
        **options,
    )
