"""`crosstally sql`."""

from __future__ import annotations

from contextlib import ExitStack

from crosstally import api
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import destination, write
from crosstally.formulas.counts import AVERAGES


def run(arguments: Arguments, stack: ExitStack) -> int:
    path, options = destination(arguments["output"], []), given.keywords(arguments)
    options |= {"data": given.in_database(arguments["table"], None, arguments), "by": given.slices(arguments)}
    if not arguments["matrix"]:
        options["metrics"] = given.items(arguments["metrics"]) or None
        options["averages"] = given.items(arguments["averages"]) or AVERAGES[:2]
    generate = api.counts_sql if arguments["matrix"] else api.report_sql
    write(generate(arguments["y_true"], arguments["y_pred"], **options) + "\n", path)
    return 0
