"""`crosstally compare`."""

from __future__ import annotations

from contextlib import ExitStack

from crosstally import api
from crosstally.api import comparing
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import Output, progress_on_terminal
from crosstally.cli.storing import Into
from crosstally.errors import CrosstallyError
from crosstally.model.figures import Gate, Target, names_scores
from crosstally.render.document import Document, interval_note


def run(arguments: Arguments, stack: ExitStack) -> int:
    gates = Gate.parse_all(arguments["require"], Target.in_comparison, baseline=True)
    for gate in (gate for gate in gates if gate.delta or gate.spread):
        raise CrosstallyError(f"Here a gate ends with its column, as in roc_auc.delta>=0, not {gate.text!r}.")
    metrics = [*given.items(arguments["metrics"]), *(gate.target.text for gate in gates)]
    data, files = given.source(arguments, stack)
    output, columns = (Output.of(arguments, files, digits=4), [arguments[n] for n in ("y_true", "pred_a", "pred_b")])
    level = 0.95 if arguments["ci"] is None else arguments["ci"]
    options = given.keywords(arguments) | {"by": given.slices(arguments), "metrics": metrics}
    if arguments["threshold_b"] is not None:
        if arguments["threshold"] is None:
            raise CrosstallyError("--threshold-b is PRED_B's threshold. Give PRED_A's as --threshold.")
        options["threshold"] = (arguments["threshold"], arguments["threshold_b"])
    into = Into.of(arguments, data)
    with progress_on_terminal():
        table = api.compare(*columns, data=data, ci=level, output="polars", **options)
    legend = [
        f"a is {columns[1]!r}, b is {columns[2]!r}, and delta is b - a.",
        interval_note(level, arguments["cluster"]),
    ]
    if arguments["missing"] in ("drop", "wrong") and names_scores(metrics):
        legend.append("Left out: any row with no truth, or that lacks either score.")
    elif arguments["missing"] in ("drop", "wrong"):
        legend.append("Left out: any row with no truth. A row with no prediction counts as a miss.")
    document = Document("Model comparison", table, table.columns.index("metric") + 1, notes=legend)
    verdict = comparing.verdict(table, gates) if gates else None
    if into:
        into.store(table, table.columns[: document.names - 1], columns)
        if into.alone:
            return 0
    return output.show(document, given.subtitle(arguments, columns[0], columns[1:]), verdict=verdict)
