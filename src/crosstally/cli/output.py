"""Where a result goes and in what format, and progress on the way there."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from crosstally import progress
from crosstally.atomic import write_atomically
from crosstally.cli.flags import FORMATS
from crosstally.cli.gates import Verdict
from crosstally.errors import CrosstallyError
from crosstally.render import data, text
from crosstally.render.document import Document
from crosstally.render.grid import harmless

GATE_FAILED = 1
_BY_SUFFIX = {
    **{f".{name}": name for name in FORMATS},
    "": "text",
    ".txt": "text",
    ".log": "text",
    ".md": "markdown",
    ".htm": "html",
}
_QUIET_SECONDS = 0.7


@dataclass(frozen=True)
class Output:
    path: str | None
    format: str
    digits: int

    @classmethod
    def of(cls, arguments: Mapping[str, Any], inputs: Sequence[Path], digits: int) -> Output:
        """Checked before any row is read."""
        path = destination(arguments["output"], [*inputs, *map(Path, filter(None, [arguments.get("baseline")]))])
        suffix = Path(path or "").suffix.lower()
        if not arguments["format_"] and suffix not in _BY_SUFFIX:
            raise CrosstallyError(f"No format goes with the extension {suffix!r}. Pass --format {'|'.join(FORMATS)}.")
        return cls(
            path,
            arguments["format_"] or _BY_SUFFIX[suffix],
            digits if arguments["digits"] is None else arguments["digits"],
        )

    def show(self, document: Document, subtitle: str, verdicts: Sequence[Verdict] = ()) -> int:
        """Write the document, even if a gate failed, and return the exit status."""
        write(self._rendered(document, subtitle, verdicts), self.path)
        failures = [line for passed, line in verdicts if not passed]
        # Nothing may be left out silently, and these two formats have no place for a note.
        notes = [note for note in document.notes if note.startswith("Left out")] * (self.format in ("csv", "json"))
        for line in (*notes, *failures):
            click.echo(line, err=True)
        return GATE_FAILED if failures else 0

    def _rendered(self, document: Document, subtitle: str, verdicts: Sequence[Verdict]) -> str:
        if self.format == "html":
            from crosstally.render import html

            return html.page(document, self.digits, subtitle, verdicts)
        if self.format == "markdown":
            return text.markdown(document.grid(self.digits), [*document.notes, *(line for _, line in verdicts)])
        if self.format == "text":
            return document.text(self.digits)
        return data.csv(document.table) if self.format == "csv" else data.json(document.table)


def destination(path: str | None, inputs: Sequence[Path]) -> str | None:
    """`path`, once it is known to be writable and none of the inputs. None is standard output."""
    if path in (None, "-"):
        return None
    target = Path(str(path))
    if target.is_dir() or not target.parent.is_dir():
        raise CrosstallyError(f"Cannot write {path!r}: it must be a file in a folder that exists.")
    if target.exists() and any(source.exists() and target.samefile(source) for source in inputs):
        raise CrosstallyError(f"{path!r} is one of the inputs, and writing it would lose that. Choose another -o.")
    return path


def tally_destination(arguments: Mapping[str, Any], inputs: Sequence[Path]) -> str:
    path = destination(arguments["output"], inputs)
    if path is None:
        raise CrosstallyError("A tally is a Parquet file. Name one with -o.")
    return path


def write(content: str, path: str | None) -> None:
    if path is None and sys.stdout.isatty():  # CSV and JSON hold the labels as they are
        content = harmless(content)
    encoded = content.encode(errors="backslashreplace")
    if path is not None:
        write_atomically(path, encoded)
        return
    try:
        # Unbuffered, standard output may take only a part of each write.
        with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            stream.write(encoded)
    except BrokenPipeError:
        pass  # the reader has all that it wants


@contextmanager
def progress_on_terminal() -> Iterator[None]:
    """Show the rows read so far, once a scan has gone on for a moment."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = display.add_task("Counting", total=None)

    def advance(rows: int) -> None:
        display.advance(task, rows)
        display.update(task, description=f"Counting: {display.tasks[0].completed:,.0f} rows so far")

    token = progress.listener.set(advance)
    timer = threading.Timer(_QUIET_SECONDS, display.start)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if display.live.is_started:
            display.stop()
        progress.listener.reset(token)
