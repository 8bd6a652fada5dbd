"""`crosstally explain`."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import polars as pl

from crosstally.api.diagnosis import change
from crosstally.cli import arguments as given
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import Output
from crosstally.derive.change import COLUMNS
from crosstally.render.digits import decimals
from crosstally.render.document import Document
from crosstally.sources.files.paths import expand


def run(arguments: Arguments, stack: ExitStack) -> int:
    names, by = [arguments["before"], arguments["after"]], given.slices(arguments)
    output = Output.of(arguments, [path for name in names for path in expand([name])], digits=4)
    target = change.explainable(arguments["metric"], by)
    periods = change.two_periods(names[0], names[1], by, given.keywords(arguments))
    table = change.contributions(periods, target)
    places = decimals({"delta": pl.Series([table["contribution"].sum()])}, output.digits)["delta"]
    whole, mix, rate = (f"{table[name].sum():+z.{places}f}" for name in ("contribution", "mix", "rate"))
    notes = [
        f"{target.text} changed by {whole}: {mix} from changed shares (mix), {rate} from changed scores (rate).",
        *periods.notes,
    ]
    document = Document(f"Why {target.text} moved", table, table.width - len(COLUMNS), notes=notes)
    return output.show(document, " to ".join(Path(name).name for name in names))
