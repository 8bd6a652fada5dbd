"""A JSON array as lines, a block at a time. Polars' and Arrow's readers of arrays would hold all of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1
_IS_MARK = np.isin(np.arange(256), list(b'"[]{},'))
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


def as_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Each element on a line of its own. Their syntax is left for the parser to check."""
    rest = b""
    for block in blocks:
        text = rest + block.translate(_ON_ONE_LINE)
        data = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text, np.uint8)
        places = _IS_MARK.take(data).nonzero()[0]
        places = places[~np.logical_xor.accumulate(data[places] == ord('"'))]  # those outside strings
        marks = data[places]
        depth = _STEP[marks].cumsum()
        is_own = (depth == 1) & ((marks == ord("[")) | (marks == ord(","))) | (depth == 0) & (marks == ord("]"))
        if not len(cuts := places[is_own]):
            rest = text
            continue
        lines = np.frombuffer(text, np.uint8)[: cuts[-1]].copy()
        lines[cuts[:-1]] = ord("\n")
        yield lines.tobytes()
        rest = b"[" * int(depth[is_own][-1]) + text[cuts[-1] + 1 :]
    if rest.strip():
        raise OSError("Its array does not end where the file does")
