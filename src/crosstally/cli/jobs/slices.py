"""`crosstally slices`."""

from __future__ import annotations

from contextlib import ExitStack

from crosstally.api.diagnosis.slices import Search
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import Output, progress_on_terminal
from crosstally.render.document import Document


def run(arguments: Arguments, stack: ExitStack) -> int:
    data, files = given.source(arguments, stack)
    output, options = Output.of(arguments, files, digits=2), given.keywords(arguments) | {"data": data}
    settings = (arguments[name] for name in ("metric", "depth", "min_rows", "n"))
    call, search = Search.of(*given.columns(arguments), list(arguments["over"]) or None, options, *settings)
    with progress_on_terminal():
        table, notes = search.run(call)
    metric = search.target.text
    legend = (
        f"value is the slice's {metric}, with its 95% interval, and rest that of the other rows."
        if table.height
        else f"No slice's {metric} is worse than the rest by more than chance."
    )
    return output.show(
        Document("Weak slices", table, 1, notes=[legend, *notes]), given.subtitle(arguments, *call.compared)
    )
