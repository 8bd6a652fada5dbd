"""`crosstally merge`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import click

from crosstally.api.tallies import Tally
from crosstally.cli.arguments import Arguments
from crosstally.cli.output import tally_destination
from crosstally.errors import CrosstallyError
from crosstally.model import ids
from crosstally.sources.files.paths import expand, is_same_file
from crosstally.util.atomic import locked
from crosstally.util.remote import is_remote


def run(arguments: Arguments, stack: ExitStack) -> int:
    output = tally_destination(arguments, [])
    stack.enter_context(locked(output))
    paths = expand(arguments["files"])
    tallies = [Tally.load(path) for path in paths]
    is_output = [is_same_file(path, output) for path in paths]
    if any(is_output):
        others = [tally for tally, same in zip(tallies, is_output, strict=True) if not same]
        is_named = any(is_same_file(os.path.expanduser(name), output) for name in arguments["files"])  # noqa: PTH111
        _require_running_total(output, tallies[is_output.index(True)], others, is_named=is_named)
    elif len(paths) == 1 and is_same_file(paths[0], arguments["files"][0]):
        _require_no_other_counts(output, tallies[0])
    total = Tally.merge(tallies)
    if is_remote(output) and any(is_output) and Tally.load(output).ids != tallies[is_output.index(True)].ids:
        raise CrosstallyError(f"Another merge wrote {output!r} meanwhile, and it cannot be locked. Run this one again.")
    total.save(output)
    for place, holder in sorted(ids.repeats([tally.cells for tally in tallies]).items()):
        click.echo(f"Skipped {str(paths[place])!r}: {str(paths[holder])!r} already holds its rows.", err=True)
    return 0


def _require_running_total(output: str, total: Tally, others: Sequence[Tally], *, is_named: bool) -> None:
    """Check an input that is about to be overwritten."""
    if _lists_no_id(total) and len(others) > 1 and any(_lists_no_id(t) and t.rows <= total.rows for t in others):
        raise CrosstallyError(
            f"{output!r} is one of the inputs and lists no ids, so it may already hold some of the others. If it is "
            "their total, move it away and merge again. If it holds none of them, give it an id first: "
            "crosstally merge FILE -o FILE."
        )
    if not is_named and others and len(total.ids) == 1 and all(other.ids != total.ids for other in others):
        raise CrosstallyError(
            f"{output!r} is one of the inputs and lists no other tally, so writing a total there may lose a day's "
            "own counts. Choose another -o, or if it is the running total, name it among the inputs."
        )


def _require_no_other_counts(output: str, only: Tally) -> None:
    """Merging one named file into a total reads as adding to it, and would replace it."""
    held: set[str] = set()
    with suppress(CrosstallyError):
        held = set(Tally.load(output).ids)
    if held - set(only.ids):
        raise CrosstallyError(
            f"{output!r} holds counts that the one input does not, and they would be lost. To add to it, name it "
            "among the inputs too. To replace it, delete it first."
        )


def _lists_no_id(tally: Tally) -> bool:
    return tally.cells.origins[0].inferred
