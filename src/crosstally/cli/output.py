"""Where a result goes and in what format, and progress on the way there."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from crosstally.api import Verdict
from crosstally.cli.flags import FORMATS
from crosstally.errors import CrosstallyError
from crosstally.render import data, text
from crosstally.render.digits import AtLeast
from crosstally.render.document import Document, Section
from crosstally.render.grid import harmless
from crosstally.sources.files.paths import Location, is_same_file
from crosstally.util import progress
from crosstally.util.atomic import write_atomically
from crosstally.util.remote import Store, is_remote

GATE_FAILED = 1
_BY_SUFFIX = {
    **{f".{name}": name for name in FORMATS},
    ".txt": "text",
    ".log": "text",
    ".md": "markdown",
    ".htm": "html",
}
_DATA_FORMATS = ("csv", "json")
_QUIET_SECONDS = 0.7


@dataclass(frozen=True)
class Output:
    formats: Mapping[str | None, str]  # by path. None is standard output
    verdicts: Mapping[str | None, str]  # the same, for the table of verdicts
    digits: int

    @classmethod
    def of(cls, arguments: Mapping[str, Any], inputs: Sequence[Location], digits: int) -> Output:
        """Checked before any row is read."""
        inputs, chosen = [*inputs, *filter(None, [arguments.get("baseline")])], arguments["format_"]
        paths = [destination(path, inputs) for path in arguments["output"] or ["-"]]
        of_verdicts = [destination(path, inputs) for path in filter(None, [arguments.get("verdicts")])]
        if len({path and Path(path).resolve() for path in paths + of_verdicts}) < len(paths + of_verdicts):
            raise CrosstallyError("Two outputs go to one place, so one would be lost. Give each its own file.")
        if of_verdicts and not arguments["require"]:
            raise CrosstallyError("--verdicts writes what the gates found. Pass --require.")
        open_to_choice = paths if len(paths) == 1 else [path for path in paths if not _BY_SUFFIX.get(_suffix(path))]
        if chosen and not open_to_choice:
            raise CrosstallyError("Beside several -o, each file's extension names its format. Leave --format out.")
        formats = {path: chosen if chosen and path in open_to_choice else _format(path) for path in paths}
        output = cls(formats, {path: _format(path) for path in of_verdicts}, AtLeast(digits))
        if arguments["digits"] is None:
            return output
        if {*output.formats.values(), *output.verdicts.values()} <= set(_DATA_FORMATS):
            raise CrosstallyError("CSV and JSON are never rounded. Leave --digits out.")
        return replace(output, digits=arguments["digits"])

    @property
    def is_data(self) -> bool:
        """Nothing is written for people to read."""
        return set(self.formats.values()) <= set(_DATA_FORMATS)

    def show(
        self,
        document: Document,
        subtitle: str,
        sections: Callable[[int], list[Section]] | None = None,
        verdict: Verdict | None = None,
        appendix: Document | None = None,
    ) -> int:
        """Write the document, even if a gate failed, and return the exit status.

        `sections` are those of its page. In text and Markdown, `appendix` follows it.
        """
        lines = [] if verdict is None else verdict.lines

        def rendered(document: Document, form: str, sections: Callable[[int], list[Section]] | None) -> str:
            if form == "html":
                from crosstally.render import html

                return html.page(
                    document, subtitle, sections(self.digits) if sections else [document.section(self.digits)], lines
                )
            if form == "markdown":
                return text.markdown(document.grid(self.digits), [line for _, line in lines], document.notes)
            if form == "text":
                return document.text(self.digits)
            return data.csv(document.table) if form == "csv" else data.json(document.table)

        # Nothing is written until all has been made.
        contents = {path: rendered(document, form, sections) for path, form in self.formats.items()}
        for path, form in self.formats.items():
            if appendix and form == "text":
                contents[path] += f"\n{appendix.title}\n\n{appendix.text(self.digits)}"
            elif appendix and form == "markdown":
                contents[path] += "\n" + text.markdown(appendix.grid(self.digits), [appendix.title], appendix.notes)
        if verdict is not None and self.verdicts:
            table = Document("Verdicts", verdict.table, verdict.table.width - 3)
            contents |= {path: rendered(table, form, None) for path, form in self.verdicts.items()}
        for path, content in contents.items():
            write(content, path)
        # Nothing may be left out silently, and CSV and JSON have no place for a note.
        is_data = any(form in _DATA_FORMATS for form in self.formats.values())
        notes = [note for note in document.notes if is_data and note.startswith("Left out")]
        for line in (*notes, *(line for passed, line in lines if not passed)):
            click.echo(line, err=True)
        return 0 if verdict is None or verdict else GATE_FAILED


def _suffix(path: str | None) -> str:
    return Path(path or "").suffix.lower()


def _format(path: str | None) -> str:
    if _suffix(path) and _suffix(path) not in _BY_SUFFIX:
        raise CrosstallyError(
            f"No format goes with the extension {_suffix(path)!r}. Pass --format {'|'.join(FORMATS)}."
        )
    return _BY_SUFFIX.get(_suffix(path), "text")


def destination(path: str | None, inputs: Sequence[Location]) -> str | None:
    """`path`, once it is known to be writable and none of the inputs. None is standard output."""
    if path in (None, "-"):
        return None
    target = Path(path := str(path))
    if is_remote(path):
        Store(path)  # which refuses a malformed URL
        is_file = "/" in path.partition("://")[2] and not path.endswith("/")
    else:
        is_file = not target.is_dir() and target.parent.is_dir()
    if not is_file:
        raise CrosstallyError(f"Cannot write {path!r}: it must be a file in a folder that exists.")
    if any(is_same_file(source, path) for source in inputs):
        raise CrosstallyError(f"{path!r} is one of the inputs, and writing it would lose that. Choose another -o.")
    return path


def tally_destination(arguments: Mapping[str, Any], inputs: Sequence[Location]) -> str:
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
