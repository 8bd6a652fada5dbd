"""The stated limits. Each is far above real use, and stops a mistake from exhausting memory."""

from collections.abc import Iterable
from typing import Any

from crosstally.errors import CrosstallyError

MAX_CLASSES = 1_000_000
MAX_CELLS = 50_000_000
MAX_DENSE_CLASSES = 25_000
MAX_ROWS = 2**63 - 1
# Formulas multiply two sums of weights, which must not leave the range of a double.
LIGHTEST, HEAVIEST = 1e-120, 1e120
WEIGHTS_MESSAGE = (
    f"The weights of a group must add up to between {LIGHTEST:g} and {HEAVIEST:g}. Multiply or divide them all "
    "by one number, which changes no score."
)


def check_classes(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise CrosstallyError(
            f"The labels hold more than {MAX_CLASSES:,} classes, which is the limit. "
            "Check that the columns hold classes, not row ids or scores."
        )


def check_classes_of(frame: Any, columns: Iterable[str]) -> None:
    if len(frame) > MAX_CLASSES:
        check_classes(max(frame[name].n_unique() - 1 for name in columns))  # one may be null


def check_cells(cells: int) -> None:
    if cells > MAX_CELLS:
        raise CrosstallyError(
            f"Groups and classes make more than {MAX_CELLS:,} cells, which is the limit. "
            "Slice by fewer or coarser keys, or score a part of the groups at a time."
        )


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise CrosstallyError("The counts add up to more than 2**63 - 1 rows, which is the limit. Check them.")


def check_weights(totals: Any) -> None:
    """`totals` is an array with each group's weight."""
    if ((totals > HEAVIEST) | ((totals > 0) & (totals < LIGHTEST))).any():
        raise CrosstallyError(WEIGHTS_MESSAGE)
