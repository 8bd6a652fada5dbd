"""Refusals that several paths make in the same words: local and in a database, or for labels and for scores."""

from __future__ import annotations

from crosstally.errors import CrosstallyError

FLATTEN = "pass flatten=True (--flatten)"
UNEQUAL = "flatten pairs elements one by one, so their shapes must be equal"
PAD = "Pad them alike. If they are a score for each class,"
PAD_CLASSES = f"{PAD} pass the class that wins."


def unequal(truth: str, other: str) -> str:
    """The cause alone, since SQL adds a row's own lengths to it."""
    return f"{UNEQUAL}, but {truth} and {other}."


def nested(name: str, holds: str) -> CrosstallyError:
    return CrosstallyError(
        f"{name!r} must hold one value a row, but it holds {holds}. To make each element a row, {FLATTEN}."
    )


def not_text(name: str, holds: str) -> CrosstallyError:
    return CrosstallyError(f"split cuts text into labels, but {name!r} holds {holds}. Leave it out.")


def not_sets(truth: str, other: str) -> CrosstallyError:
    return CrosstallyError(
        f"{truth}, and {other}. If each row has exactly one class, pass that class in both. If a row may have several, "
        f"pass lists or matrices of 0 and 1 in both. If each element is an item of its own, such as a pixel, {FLATTEN}."
    )


def several_models() -> CrosstallyError:
    return CrosstallyError("Sets of labels are scored for one model at a time. Call this once for each column.")


def slices_of_sets() -> CrosstallyError:
    return CrosstallyError("Slices are found among rows of one label each. Explode the lists first.")


def null_in_list() -> CrosstallyError:
    return CrosstallyError("A list of labels has a missing one. Drop it, or make the whole row null.")


def repeats(name: str, matrix: str = "a 2-d array, or a column of type Array") -> CrosstallyError:
    return CrosstallyError(
        f"A label repeats within one row of {name!r}, so that is no set of labels. If each element is an item of its "
        f"own, such as a token, {FLATTEN}. If the lists are 0 or 1 for each class, make them a matrix: {matrix}."
    )


def one_hot_pairs(name: str, matrices: str) -> CrosstallyError:
    return CrosstallyError(
        f"Each row of {name!r} is [0, 1] or [1, 0]. If that is 0 or 1 for each of two classes, make {matrices}. "
        "If each row has both labels, sort the lists."
    )


def not_binary(name: str) -> CrosstallyError:
    return CrosstallyError(
        f"{name!r} is a matrix of more than 0 and 1. If it holds a score for each label, pass threshold= "
        f"(--threshold). If each element is a class of its own, such as a token's, {FLATTEN}."
    )


def not_numbers(name: str, matrix: str) -> CrosstallyError:
    return CrosstallyError(
        f"{name!r} is {matrix}. If each element is an item of its own, {FLATTEN}. If each row is a set of labels, "
        "pass lists."
    )


def not_score_matrix(name: str, holds: str) -> CrosstallyError:
    return CrosstallyError(
        f"With a threshold, {name!r} must be a matrix with a score for each label, but it holds {holds}. For the "
        f"scores of single items, {FLATTEN}."
    )


def one_side_weighted() -> CrosstallyError:
    return CrosstallyError("One of this run and the baseline is weighted, and the other is not. Count both alike.")


def count_of_other_slices(gate: str, key: str) -> CrosstallyError:
    return CrosstallyError(
        f"The gate {gate!r} would take all the baseline's rows from one slice's, as the baseline has no key {key!r}. "
        "Count both with the same by (--by)."
    )
