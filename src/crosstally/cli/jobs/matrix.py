"""`crosstally matrix`."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial

from crosstally.api import pages
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import Output, progress_on_terminal
from crosstally.model.request import check_key_names


def run(arguments: Arguments, stack: ExitStack) -> int:
    data, files = given.source(arguments, stack)
    output, call = Output.of(arguments, files, digits=2), given.call(arguments, data)
    check_key_names(call.by, ["actual", "predicted", "count", "share"])
    with progress_on_terminal():
        matrix = call.matrix()
    subtitle = given.subtitle(arguments, *call.compared)
    return output.show(
        pages.confusions(matrix, arguments["normalised"]), subtitle, partial(pages.confusion_sections, matrix)
    )
