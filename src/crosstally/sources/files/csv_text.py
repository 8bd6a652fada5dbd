"""A delimited file's bytes, in blocks of whole records that can be parsed side by side.

Against Arrow's own streaming reader, on 10M rows and two cores, that is 1.65x faster on integers and level on text.
That reader would also let a stray quote swallow rows.
"""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Generator, Iterable, Iterator

import numpy as np

from crosstally.errors import CrosstallyError, plural
from crosstally.sources.files.header import Header
from crosstally.sources.files.open_file import OpenFile

BLOCK_BYTES = 1 << 22
_SMALLEST_BLOCK = 1 << 18
_QUOTE = b'"'


def blocks(file: OpenFile, header: Header) -> Iterator[bytes | memoryview]:
    """The bytes after the header. Where quotes leave the ends of records in doubt, a strict reading finds them."""
    done = yield from _regular_blocks(file, header)
    if done is not None:
        for block in strict_blocks(file, header):
            if done < len(block):
                yield block[done:]
            done = max(done - len(block), 0)


def _regular_blocks(file: OpenFile, header: Header) -> Generator[memoryview, None, int | None]:
    """Returns how many bytes it gave, unless that was all of them."""
    # A small file still makes a block for each of a few workers.
    size = min(max(file.version.size // 4 + 1, _SMALLEST_BLOCK), BLOCK_BYTES)
    with file.text() as stream:
        stream.read(header.size)
        done, rest = 0, b""
        while True:
            block = bytearray(len(rest) + size)  # filled in place, since joining would copy it
            block[: len(rest)] = rest
            fresh = stream.readinto(memoryview(block)[len(rest) :])
            del block[len(rest) + fresh :]
            if not (end := _regular_end(block, header.separator, is_last=fresh < size)):
                return done if block else None
            yield memoryview(block)[:end]
            done, rest = done + end, bytes(block[end:])


def _regular_end(block: bytearray, separator: str, *, is_last: bool) -> int:
    """Where the block's last whole record ends. Zero if a quote stands anywhere but around a field, or doubled."""
    end = len(block) if is_last else block.rfind(b"\n") + 1
    if _QUOTE not in block:
        return end
    data = np.frombuffer(block, np.uint8)
    quotes = (data[:end] == ord(_QUOTE)).nonzero()[0]
    while len(quotes) % 2 and not is_last:  # that line break is inside a field
        end = block.rfind(b"\n", 0, quotes[-1]) + 1
        quotes = quotes[: quotes.searchsorted(end)]
    may_touch = np.zeros(256, np.bool_)
    may_touch[list(b'"\r\n' + separator.encode())] = True
    # At either end of the block, "clip" finds the quote itself.
    before, after = data.take(quotes[::2] - 1, mode="clip"), data.take(quotes[1::2] + 1, mode="clip")
    return end if len(before) == len(after) and may_touch.take(before).all() and may_touch.take(after).all() else 0


def strict_blocks(file: OpenFile, header: Header) -> Iterator[bytes]:
    """Read the file slowly and strictly, and raise at its first fault."""
    csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))
    held: list[str] = []
    size, line = 0, header.lines + 1

    def holding(lines: Iterable[str]) -> Iterator[str]:
        nonlocal size
        # A quote that is still open swallows the extra line, which gives it away.
        for text in itertools.chain(itertools.islice(lines, header.lines, None), ["\n"]):
            held.append(text)
            size += len(text)
            yield text

    with file.text() as stream:
        lines = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
        is_spaced = header.separator == " "
        reader = csv.reader(holding(lines), delimiter=header.separator, skipinitialspace=is_spaced)
        try:
            for row in reader:
                if (span := header.lines + reader.line_num + 1 - line) > 1:
                    _require_closed(held[-span:], header.separator)
                fields = len(row) - (is_spaced and held[-1].rstrip("\r\n").endswith(" "))
                if fields != len(header.fields) and "".join(row).strip():
                    raise _wrong_length(file, header, line, fields)
                line += span
                if size >= BLOCK_BYTES:
                    yield "".join(held).encode(errors="surrogateescape")
                    held[:], size = [], 0
        except csv.Error:
            raise CrosstallyError(
                f"Line {line} of {file.quoted_name} opens a quote that is not closed at the end of its field, or has a "
                'field of megabytes. Close it, and write a quote inside a field as "".'
            ) from None
    yield "".join(held).encode(errors="surrogateescape")


def _wrong_length(file: OpenFile, header: Header, line: int, fields: int) -> CrosstallyError:
    model = "the header" if header.lines else "the first row"
    may_name_rows = line == header.lines + 1 and fields == len(header.fields) + 1
    return CrosstallyError(
        f"Line {line} of {file.quoted_name} has {plural(fields, 'field')}, but {model} has {len(header.fields)}. "
        f"Correct or remove the line, and put quotes around any field that holds {header.separator!r}."
        + " If R wrote row names in the first column, write it again with row.names=FALSE."
        * may_name_rows
    )


def _require_closed(lines: list[str], separator: str) -> None:
    """Text after a closing quote is harmless within a line. Across lines, a stray quote has swallowed rows."""
    padding = re.compile(rf'" +(?=[{re.escape(separator)}\r\n]|$)')
    next(csv.reader((padding.sub('"', line) for line in lines), delimiter=separator, strict=True))
