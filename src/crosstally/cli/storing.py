"""--into: its flags, and storing a subcommand's table. `--help` imports this, so the library is imported late."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from crosstally.cli.flags import together

if TYPE_CHECKING:
    import polars as pl

flags = together(
    click.option("--into", metavar="TABLE", help="Store the result in this table of --db. SOURCE may still be a file."),
    click.option(
        "--if-exists", type=click.Choice(["fail", "append", "replace", "replace_groups"]), help="[default: fail]"
    ),
    click.option("--constant", multiple=True, metavar="NAME=VALUE", help="With --into, add this column; repeatable."),
    click.option(
        "--key", multiple=True, metavar="COLUMN", help="What replace_groups matches. [default: constants and --by]"
    ),
)


@dataclass(frozen=True)
class Into:
    target: Any = field(repr=False)  # the source's own database, or that of --db
    options: Mapping[str, Any]  # those of `write_report`
    alone: bool  # nothing else is asked for, so nothing is shown

    @classmethod
    def of(cls, arguments: Mapping[str, Any], data: Any) -> Into | None:
        """Checked before any row is read."""
        from crosstally import api
        from crosstally.cli.arguments import constants
        from crosstally.errors import CrosstallyError

        if not arguments["into"]:
            if arguments["if_exists"] or arguments["constant"] or arguments["key"]:
                raise CrosstallyError("--if-exists, --constant and --key go with --into TABLE.")
            return None
        from crosstally.sources.databases.session import Database

        if not isinstance(data, Database):
            if not (url := arguments["db"] or os.environ.get("CROSSTALLY_DB")):
                raise CrosstallyError("--into needs a database. Pass --db URL.")
            data = api.table(arguments["into"], url, dialect=arguments["dialect"])
        options = {
            "into": arguments["into"],
            "constants": constants(arguments["constant"]),
            "if_exists": arguments["if_exists"] or "fail",
            "keys": arguments["key"] or None,
        }
        return cls(data, options, not any(arguments.get(name) for name in ("require", "output", "format_")))

    def store(self, table: pl.DataFrame, by: Sequence[str], scored: Sequence[str]) -> None:
        """`scored` are the columns that were read. A table that has them is not written to."""
        from crosstally.api.storing import store_frame

        store_frame(table, self.target, by=by, scored=scored, **self.options)
