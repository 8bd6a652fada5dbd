"""`crosstally slices`."""

from __future__ import annotations

from contextlib import ExitStack

from crosstally.api import pages
from crosstally.api.diagnosis.slices import Search
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import Output, progress_on_terminal


def run(arguments: Arguments, stack: ExitStack) -> int:
    data, files = given.source(arguments, stack)
    output, options = Output.of(arguments, files, digits=2), given.keywords(arguments) | {"data": data}
    settings = (arguments[name] for name in ("metric", "depth", "min_rows", "n"))
    call, search = Search.of(*given.columns(arguments), list(arguments["over"]) or None, options, *settings)
    with progress_on_terminal():
        document = pages.weak_slices(search, call)
    return output.show(document, given.subtitle(arguments, *call.compared))
