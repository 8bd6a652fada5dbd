"""What to read: the caller's columns, each under the role that it plays.

Past this point columns go by role (`by0`, `actual`, `predicted`, ...), so no name of the caller's can
clash with ours or be read as a pattern.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from crosstally.errors import CrosstallyError
from crosstally.options import Options

MODEL = "model"


def by_roles(count: int) -> list[str]:
    return [f"by{position}" for position in range(count)]


def numbered(role: str, count: int) -> list[str]:
    """The roles of several columns of one kind: `predicted`, `predicted1`, ..."""
    return [f"{role}{position or ''}" for position in range(count)]


def is_key(role: str) -> bool:
    return role.startswith("by")


def key_names(names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(name for role, name in names.items() if is_key(role))


def is_label(role: str) -> bool:
    return role.startswith(("actual", "predicted"))


@dataclass(frozen=True)
class Request:
    columns: Mapping[str, Any]  # role -> a column name, an array or a Polars expression
    names: Mapping[str, str]  # role -> what results and messages call it
    options: Options
    # Squared weights are a third of a weighted count's work, and only intervals and tallies read them.
    squares: bool = True

    @cached_property
    def by(self) -> tuple[str, ...]:
        return key_names(self.names)

    @cached_property
    def groups(self) -> list[str]:
        return by_roles(len(self.by))

    @cached_property
    def keys(self) -> list[str]:
        """The roles that rows are grouped by."""
        return [role for role in self.columns if role not in ("weight", "counts")]

    @cached_property
    def predictions(self) -> list[str]:
        return [role for role in self.columns if role.startswith("predicted")]

    @cached_property
    def scores(self) -> list[str]:
        """The roles that hold scores. Under a threshold, predictions do."""
        thresholded = self.predictions if self.options.threshold is not None else []
        return [role for role in self.columns if role.startswith("score")] + thresholded

    @cached_property
    def labels(self) -> list[str]:
        """The roles that hold classes."""
        return [role for role in self.columns if is_label(role) and role not in self.scores]

    @cached_property
    def numbers(self) -> list[str]:
        return self.scores + [role for role in ("weight", "counts") if role in self.columns]

    def column_names(self, source: str, also: type = str) -> dict[str, Any]:
        """Each role's column name, for a source that can be addressed in no other way."""
        for role, column in self.columns.items():
            if not isinstance(column, (str, also)):
                raise CrosstallyError(
                    f"With {source}, give {self.names[role]} as a column name, not as a "
                    f"{type(column).__name__}. Add it to the table as a column first."
                )
        return dict(self.columns)


def check_key_names(by: Iterable[str], taken: Iterable[str]) -> None:
    """Refuse a key whose name another column of the result has."""
    seen = set(taken)
    for name in by:
        if name in seen:
            raise CrosstallyError(
                f"The key {name!r} has the name of another column of the result. "
                f"Rename it: by={{{name + '_key'!r}: {name!r}}}, or --by {name}_key={name}."
            )
        seen.add(name)
