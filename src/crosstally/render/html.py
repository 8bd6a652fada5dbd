"""One self-contained page, and a tally's display in a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import jinja2
import numpy as np

from crosstally.render.document import Document, Section
from crosstally.render.figures import parts
from crosstally.render.lines import Line
from crosstally.util.codes import Array


def page(document: Document, subtitle: str, sections: Sequence[Section], verdicts: Sequence[tuple[bool, str]]) -> str:
    return _template("page.html").render(document=document, subtitle=subtitle, verdicts=verdicts, sections=sections)


def notebook(title: str, sections: Sequence[Section], notes: Sequence[str]) -> str:
    return _template("notebook.html").render(title=title.strip("<>"), sections=sections, notes=notes)


def _points(line: Line, stepped: bool) -> str:
    x, y = (line.x.repeat(2)[1:], line.y.repeat(2)[:-1]) if stepped else (line.x, line.y)
    return _path(x, y)


def _path(x: Array, y: Array) -> str:
    """Points from 0 to 1, in a square 300 wide."""
    return " ".join(np.strings.mod("%.4g", np.column_stack([x * 300, (1 - y) * 300]).ravel()))


@cache
def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("crosstally.render")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"points": _points, "path": _path, "parts": parts}
    return environment.get_template(name)
