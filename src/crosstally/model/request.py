"""What to read: the caller's columns, each under the role that it plays.

Past this point columns go by role (`by0`, `actual`, `predicted`, ...), so no name of the caller's can
clash with ours or be read as a pattern.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from crosstally.errors import CrosstallyError
from crosstally.model.choosing import Derived, Filter
from crosstally.model.options import Options

MODEL = "model"
# What results and messages call a column, and the column as the caller gave it.
Named: TypeAlias = tuple[str, Any]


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
class Element:
    """One score of a column that holds a list of them in each row."""

    column: Any
    place: int
    width: int


@dataclass(frozen=True)
class Request:
    columns: Mapping[str, Any]  # role -> a column name, an array or a Polars expression
    names: Mapping[str, str]  # role -> what results and messages call it
    options: Options
    # Beside these roles there is always `actual`, and there may be `weight` and `counts`.
    groups: Sequence[str] = ()
    predictions: Sequence[str] = ()
    scores: Sequence[str] = ()  # under a threshold, the predictions are scores
    # Keys that are made from their role's column.
    derived: Mapping[str, Derived] = field(default_factory=dict)
    filter: Filter | None = None  # `where`, for a local source, which then reads its columns as roles too
    keeps_rows: bool = False  # they are wanted one by one and in order, to be joined
    # Squared weights are a third of a weighted count's work, and only intervals and tallies read them.
    squares: bool = True

    @classmethod
    def of(
        cls,
        options: Options,
        actual: Named,
        *,
        keys: Sequence[Named] = (),
        predictions: Sequence[Named] = (),
        scores: Sequence[Named] = (),
        **measures: Named,
    ) -> Request:
        groups, predicted, scored = (
            by_roles(len(keys)),
            numbered("predicted", len(predictions)),
            numbered("score", len(scores)),
        )
        named = dict(zip([*groups, "actual", *predicted, *scored], [*keys, actual, *predictions, *scores], strict=True))
        named |= measures
        columns = {role: column for role, (_, column) in named.items()}
        names = {role: name for role, (name, _) in named.items()}
        derived = {role: key for role in groups if isinstance(key := columns[role], Derived)}
        columns |= {role: key.column for role, key in derived.items()}
        return cls(
            columns, names, options, groups, predicted, scored if options.threshold is None else predicted, derived
        )

    def filtering(self) -> Request:
        """The request of a local source."""
        if self.options.where is None:
            return self
        where = Filter.of(self.options.where)
        return replace(self, columns={**self.columns, **where.roles}, names={**self.names, **where.roles}, filter=where)

    @property
    def only_counts(self) -> bool:
        """Whether nothing is to be done to a row but count it."""
        return not (self.numbers or self.filter or self.derived or self.keeps_rows or self.options.split)

    def origin_of(self, role: str) -> str:
        """The name of the column that a role is read from, which a derived key does not share."""
        return column if isinstance(column := self.columns[role], str) else self.names[role]

    @cached_property
    def by(self) -> tuple[str, ...]:
        return self.options.grouping(tuple(self.names[role] for role in self.groups))

    @cached_property
    def keys(self) -> list[str]:
        """The roles that labels are counted by."""
        return [*self.groups, "actual", *self.predictions]

    @cached_property
    def labels(self) -> list[str]:
        """The roles that hold classes."""
        return ["actual"] if self.scores else ["actual", *self.predictions]

    @cached_property
    def numbers(self) -> list[str]:
        return [*self.scores, *(role for role in ("weight", "counts") if role in self.columns)]

    @cached_property
    def lists(self) -> dict[str, str]:
        """For each role that is an `Element`, the role under which its whole list is read."""
        first: dict[int, str] = {}
        return {r: first.setdefault(id(c.column), r) for r, c in self.columns.items() if isinstance(c, Element)}

    def stored(self) -> Request:
        """What a source is asked for: each list of scores once."""
        lists = self.lists
        columns = {r: c.column if r in lists else c for r, c in self.columns.items() if lists.get(r, r) == r}
        return replace(self, columns=columns, scores=[r for r in self.scores if r in columns]) if lists else self

    def by_role(self, roles: Iterable[str]) -> Request:
        """The same request of rows that are chosen already, and have just these roles, each under its own name."""
        options = replace(self.options, where=None)
        return replace(self, columns={role: role for role in roles}, options=options, derived={}, filter=None)

    def ungrouped(self) -> Request:
        """The keys are still read, but nothing is counted by them."""
        return replace(self, groups=(), names={r: name for r, name in self.names.items() if r not in self.groups})

    def unclustered(self) -> Request:
        """The same request, for what has no interval."""
        groups = self.groups[: len(self.by)]
        columns = {role: column for role, column in self.columns.items() if role in groups or not is_key(role)}
        names = {role: name for role, name in self.names.items() if role in columns}
        derived = {role: key for role, key in self.derived.items() if role in columns}
        options = replace(self.options, cluster=None)
        return replace(self, columns=columns, names=names, derived=derived, groups=groups, options=options)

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
