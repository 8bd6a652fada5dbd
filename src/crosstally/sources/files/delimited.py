"""CSV and TSV, as text. Arrow parses them, because it is fast and refuses a row of the wrong length."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from crosstally.errors import CrosstallyError
from crosstally.model.column import FEW_ROWS, Batch, Column, Part, TextFormat
from crosstally.sources.files.csv_text import blocks, strict_blocks
from crosstally.sources.files.file import FILLED
from crosstally.sources.files.header import HEAD_BYTES, Header, find_header
from crosstally.sources.files.open_file import OpenFile
from crosstally.sources.streams import at_least_one

_ASCII = pl.Series(list(map(chr, range(128))))
_EMPTY_FIELDS = [" " * spaces for spaces in range(4)]
NOT_COMPUTED = "#NOT COMPUTED!"
# A sheet's errors, but for #N/A, which means missing.
_ERROR = r"^#([A-Z][A-Z/0 ]+!|NAME\?|GETTING_DATA)$"
_SPARE_SPACES = re.compile(rb'("[^"]*")|(?<![^\r\n]) +| +(?=[ \r\n]|\Z)')


def read(file: OpenFile) -> Iterator[Part]:
    header = find_header(file.text().read(HEAD_BYTES), file)
    # The worker that takes a part parses it.
    return (_batch(block, header, file) for block in at_least_one(blocks(file, header), lambda: b""))


def _batch(block: bytes | memoryview, header: Header, file: OpenFile) -> Iterator[Batch]:
    try:
        table, filled = _rows(_single_spaced(bytes(block)) if header.separator == " " else block, header, file)
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise file.encoding_error() from None
        collections.deque(strict_blocks(file, header), maxlen=0)  # it knows the line
        raise
    if filled is not None and not file.request.keeps_rows:
        table, filled = table.filter(filled.to_arrow()), None
    spelling, numbers = TextFormat(decimal_comma=header.separator == ";"), file.request.numbers
    batch = {role: _column(table[str(place)], spelling, role not in numbers) for role, place in header.places.items()}
    if header.lines:
        _refuse_second_header(batch, header, file)
    if file.request.options.split:  # an empty field is the only way to write "no labels"
        batch |= {
            r: Column(c.plain().fill_null(""), text_format=spelling) for r, c in batch.items() if r not in numbers
        }
    if file.as_csv is not None:
        _refuse_errors(batch, file)
    yield batch if filled is None else batch | {FILLED: Column(filled)}


def _single_spaced(block: bytes) -> bytes:
    """A run of spaces is one separator, as in aligned columns."""
    is_padded = any(padding in b"\n" + block + b"\n" for padding in (b"  ", b"\n ", b"\r ", b" \n", b" \r"))
    return _SPARE_SPACES.sub(rb"\1", block) if is_padded else block


def _rows(block: bytes | memoryview, header: Header, file: OpenFile) -> tuple[Any, pl.Series | None]:
    """Also which rows are not blank, if any may be. One that is empty in the columns read may be a real row."""
    # With one column, an empty line is how a null is written.
    keeps_empty = file.request.keeps_rows and len(header.fields) == 1 and not file.request.options.split
    parsed = functools.partial(_parsed, block, header, keeps_empty=keeps_empty)
    table = parsed(set(header.places.values()), pa.string())
    if not all(column.null_count for column in table.columns) or _filled(table).all():
        return table, None
    if file.request.options.split and len(header.fields) <= len(file.request.labels):
        raise CrosstallyError(
            f"{file.quoted_name} has an empty row, which may be a blank line or a row with no labels. Add a column "
            "that is always filled, such as an id."
        )
    return table, _filled(parsed(range(len(header.fields)), pa.binary()))


def _filled(table: Any) -> pl.Series:
    return functools.reduce(pl.Series.__or__, (pl.Series(column.is_valid()) for column in table.columns))


def _parsed(block: bytes | memoryview, header: Header, places: Iterable[int], kind: Any, *, keeps_empty: bool) -> Any:
    """A table whose columns are named by their places."""
    every_name, names = list(map(str, range(len(header.fields)))), list(map(str, places))
    reading = pyarrow.csv.ReadOptions(column_names=every_name, block_size=len(block) + 2, use_threads=False)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=header.separator, newlines_in_values=True, ignore_empty_lines=not keeps_empty
    )
    converting = pyarrow.csv.ConvertOptions(
        include_columns=names,
        column_types=dict.fromkeys(names, kind),
        strings_can_be_null=True,
        null_values=_EMPTY_FIELDS,
    )

    def parse(text: bytes | memoryview) -> Any:
        return pyarrow.csv.read_csv(pa.BufferReader(text or b"\n"), reading, parsing, converting)

    with suppress(pa.ArrowInvalid):
        return parse(block)
    # A blank row may have any number of fields.
    parsing.invalid_row_handler = lambda row: "error" if row.text.strip(header.separator + ' \t"') else "skip"
    if (readable := str(block, "utf-8", "replace").encode()) != block:
        parse(readable)  # Arrow would print a traceback if it could not decode a faulty row for the handler
    return parse(block)


def _column(chunks: Any, spelling: TextFormat, is_key: bool) -> Column:
    texts = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    if not is_key or len(texts) <= FEW_ROWS:
        return Column(pl.Series(texts), text_format=spelling)
    _, offsets, data = texts.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    # Where each text is one byte, that is its code: 2x faster on 10M rows of 0 and 1, and 1.5x on ten digits.
    if end - start == len(texts) and not texts.null_count:
        return Column(pl.Series(np.frombuffer(data, np.uint8)[start:end]), _ASCII, text_format=spelling)
    coded = texts.dictionary_encode()
    return Column(pl.Series(coded.indices), pl.Series(coded.dictionary), text_format=spelling)


def _refuse_errors(batch: Batch, file: OpenFile) -> None:
    for role, column in batch.items():
        for error in (texts := column.plain()).filter(texts.str.contains(_ERROR)).head(1):
            raise CrosstallyError(
                f"{file.columns[role]!r} in {file.quoted_name} has "
                + (
                    "a formula that was never computed. Open the workbook in a spreadsheet program, and save it."
                    if error == NOT_COMPUTED
                    else f"the error {error}. Correct the cell, or empty it if the value is missing."
                )
            )


def _refuse_second_header(batch: Batch, header: Header, file: OpenFile) -> None:
    """Files joined end to end would give a class named after each column."""
    repeats = pl.Series([True])
    for role, column in batch.items():
        name = header.fields[header.places[role]]
        forms = [name, f"\ufeff{name}", f'\ufeff"{name}"'] if header.places[role] == 0 else [name]
        matches = functools.reduce(pl.Series.__or__, (column.entries == form for form in forms))
        if not matches.any():
            return
        repeats = repeats & (matches if column.dictionary is None else matches[column.values])
        if not repeats.any():
            return
    raise CrosstallyError(
        f"{file.quoted_name} repeats its header among the rows. Remove the repeats, or pass each part as a file."
    )
