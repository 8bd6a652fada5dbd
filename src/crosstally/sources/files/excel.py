"""A sheet of a workbook, read as the CSV that it would be saved as, so that the same rules hold."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from functools import partial
from typing import Any

from crosstally.errors import CrosstallyError, listing, needs_extra, unknown
from crosstally.model.column import Part
from crosstally.sources.files import delimited
from crosstally.sources.files.open_file import OpenFile

with needs_extra("excel", "python_calamine"):
    import python_calamine as calamine


def read(file: OpenFile) -> Iterator[Part]:
    convert(file)
    return delimited.read(file)


def convert(file: OpenFile) -> None:
    try:
        book = calamine.load_workbook(io.BytesIO(file.stream().read()))
        sheet = _sheet(book, file)
    except calamine.CalamineError as error:
        raise CrosstallyError(
            f"Cannot read {file.quoted_name} as a workbook: {str(error)[:200]!r}. If it is a zip archive, unzip it. "
            "If it has a password or is damaged, save the sheet again, as .xlsx or CSV."
        ) from None
    text = io.StringIO()
    # From cell A1, so that lines and columns have the sheet's own numbers.
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    csv.writer(text).writerows(map(_as_shown, row) for row in rows)
    file.as_csv = text.getvalue().encode()


def _sheet(book: Any, file: OpenFile) -> Any:
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    if (name := file.request.options.sheet) is not None:
        if name not in names:
            raise unknown("sheet", name, names, file.quoted_name)
        return load(name)
    filled = [sheet for sheet in map(load, names) if sheet.start is not None]
    if len(filled) > 1:
        raise CrosstallyError(
            f"{file.quoted_name} has several sheets: {listing(sheet.name for sheet in filled)}. Name one with sheet= "
            "(--sheet)."
        )
    return filled[0] if filled else load(book.sheet_names[0])


def _as_shown(cell: Any) -> Any:
    if type(cell) is float and cell.is_integer():
        return int(cell)
    return cell.value if type(cell) is calamine.CellError else cell
