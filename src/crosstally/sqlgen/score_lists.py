"""An array with all of a row's scores, in SQL. It mirrors `crosstally.engines.ranking.unpacking`."""

from __future__ import annotations

from dataclasses import replace

from crosstally.labels.scores import ragged_scores
from crosstally.model.request import Request
from crosstally.sqlgen import nodes
from crosstally.sqlgen.cells import Scan
from crosstally.sqlgen.nodes import Node
from crosstally.sqlgen.shapes import Layers, raw


def unpacked(scan: Scan, request: Request) -> Scan:
    """The scan of `request.stored()`, with a column for each score."""
    layers, lists = Layers.of(scan), request.lists
    arrays, problems = layers.arrays, []
    for role in dict.fromkeys(lists.values()):
        width, stored = request.columns[role].width, f"t.{role}"
        is_ragged = raw(arrays.size.format(x=stored)).neq(width)
        is_ragged = is_ragged.or_(raw(arrays.is_deep.format(x=stored))) if arrays.is_deep else is_ragged
        problems.append((is_ragged, nodes.literal(str(ragged_scores(request.names[role], width)))))
    scores = {role: arrays.at.format(x=f"t.{of}", y=request.columns[role].place) for role, of in lists.items()}
    layers.add_unless(problems, scores)
    columns = {role: scan.request.columns[lists.get(role, role)] for role in request.columns}
    scan = layers.finished({role: scan.types[of].element or scan.types[of] for role, of in lists.items()})
    return replace(scan, request=replace(request, columns=columns))


def first_width(scan: Scan, role: str) -> Node:
    """The length of any one array that is not empty."""
    assert scan.dialect.arrays
    size = raw(scan.dialect.arrays.size.format(x=scan.text(scan.column(role))))
    return scan.select(size.as_("width")).where(size > 0).limit(1)
