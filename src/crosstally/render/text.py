"""Aligned text and Markdown."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl
from rich.cells import cell_len

from crosstally.render.grid import Grid

_MARKDOWN_ENTITIES = {"&": "&amp;", "<": "&lt;", "@": "&#64;"}


def padded(texts: Sequence[str], *, left: bool = False, least: int = 0) -> list[str]:
    """The texts in one width. An East Asian character takes two cells."""
    widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
    width = max(least, *widths)
    gaps = (" " * (width - own) for own in widths)
    return [text + gap if left else gap + text for text, gap in zip(texts, gaps, strict=True)]


def aligned(grid: Grid) -> str:
    rows = zip(*_columns(grid.header, grid.columns, grid.names), strict=True)
    return "".join("  ".join(row).rstrip() + "\n" for row in rows)


def markdown(grid: Grid, before: Sequence[str], after: Sequence[str]) -> str:
    cells = [*map(_escaped, grid.columns[: grid.names]), *grid.columns[grid.names :]]
    columns = _columns(_escaped(pl.Series(grid.header, dtype=pl.String)).to_list(), cells, grid.names, least=3)
    for place, column in enumerate(columns):
        column.insert(1, "-" * (cell_len(column[0]) - 1) + ("-" if place < grid.names else ":"))
    table = "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    above, below = (_escaped(pl.Series(lines, dtype=pl.String)) for lines in (before, after))
    return "\n\n".join([*above, table, *below]) + "\n"


def _columns(header: Sequence[str], columns: Sequence[pl.Series], names: int, least: int = 0) -> list[list[str]]:
    """Names to the left, and figures to the right."""
    pairs = enumerate(zip(header, columns, strict=True))
    return [padded([name, *column.to_list()], left=place < names, least=least) for place, (name, column) in pairs]


def _escaped(text: pl.Series) -> pl.Series:
    """An underscore inside a word is no markup, so it keeps its plain look."""
    marked = text.str.replace_all(r"[\\`*\[\]|~$#!]|\b_|_\b", r"\$0")
    return marked.str.replace_many(_MARKDOWN_ENTITIES)
