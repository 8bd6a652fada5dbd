"""Scores as lists and truths as matrices: how a call reads them, or which readings it could have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from crosstally.api.call import Call
from crosstally.errors import CrosstallyError, listing
from crosstally.labels.scores import place_of
from crosstally.model.request import Element, numbered
from crosstally.sources.base import LocalSource
from crosstally.sources.peeking import shapes


def with_shapes(call: Call) -> tuple[Call, dict[str, int], bool]:
    """The call, the width of each list of scores, and whether each truth is a matrix's row or a set of labels."""
    names, options, is_local = call.request.names, call.options, isinstance(call.source, LocalSource)
    request, found = shapes(call.source, call.request)
    truth, widths = found["actual"].depth, {}
    outer = truth if options.flatten else 0
    for role in request.scores:
        depth, width = found[role].depth, found[role].width
        if depth > outer + 1 or (truth > 1 and not options.flatten):
            raise CrosstallyError(
                f"{names['actual']!r} has {truth + 1} dimensions and {names[role]!r} has {depth + 1}. If each "
                "element of the truth is an item of its own, such as a pixel, pass flatten=True (--flatten), and "
                "scores of the truth's shape, or with one more dimension, the last, for the classes."
            )
        if depth > outer:
            widths[role] = width or len(options.listed) or 2  # with no list at all, every row is missing
    has_matrix = truth == 1 and not options.flatten and (len(request.scores) > 1 or widths.get("score", 0) > 1)
    if not is_local and (has_matrix or (truth and widths)):
        raise CrosstallyError(
            f"In a database, a score for each class needs one class a row, but {names['actual']!r} holds arrays. For "
            "sets of labels or a one-hot truth, read the columns into a frame. If each element is an item of its own, "
            "unnest the arrays in a query."
        )
    return replace(call, request=request), widths, has_matrix


def classes_of_list(call: Call, role: str, width: int) -> Sequence[Any]:
    listed = call.options.listed
    if listed and len(listed) != width:
        raise CrosstallyError(
            f"{call.request.names[role]!r} has {width:,} scores in a row, but labels lists {len(listed):,} classes: "
            f"{listing(listed)}. List the class of each score, in their order."
        )
    return listed or range(width)


def spread(call: Call, width: int) -> Call:
    """The call with a role for each score of its one list."""
    request, roles = call.request, numbered("score", width)
    elements = {role: Element(request.columns["score"], place, width) for place, role in enumerate(roles)}
    names = {**request.names, **dict.fromkeys(roles, request.names["score"])}
    return replace(call, request=replace(request, columns={**request.columns, **elements}, names=names, scores=roles))


def of_positive(call: Call, widths: dict[str, int]) -> Call:
    """Several models' lists, each read at the place of the positive class."""
    columns, positive = dict(call.request.columns), call.options.pos_label
    for role, width in widths.items():
        if positive is None and width > 2:
            raise CrosstallyError(
                f"{call.request.names[role]!r} has a score for each of {width:,} classes, and several models are "
                "scored on one class. Name it with pos_label (--pos-label), or score one model at a time."
            )
        place = place_of(1 if positive is None else positive, classes_of_list(call, role, width)) if width > 1 else 0
        columns[role] = Element(columns[role], place, width)
    return replace(call, request=replace(call.request, columns=columns))


def reordered(call: Call, order: Sequence[int]) -> Call:
    request, moved = (
        call.request,
        {role: call.request.scores[n] for role, n in zip(call.request.scores, order, strict=True)},
    )
    columns, names = ({r: of[moved.get(r, r)] for r in of} for of in (request.columns, request.names))
    return replace(call, request=replace(request, columns=columns, names=names))
