"""Sets that iterate in the same order in every process, so that a workflow replays the same way."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from streamshard.codec.types.faults import MAX_DEPTH

_SORTABLE = (str, int, bytes, bool, date, timedelta, UUID)


def ordered(items: Iterable[Any]) -> list[Any]:
    """The canonical order. It accepts anything, since an encoder sorts before it checks."""
    found = list(items)
    types = set(map(type, found))
    if len(types) == 1 and types.pop() in _SORTABLE:
        found.sort()
    else:
        found.sort(key=_rank)
    return found


def _rank(value: Any, depth: int = 0) -> tuple[str, Any]:
    kind = type(value)
    if kind is int or kind is float:
        return ("number", value) if value == value else ("number, not a", 0)
    if (
        kind in _SORTABLE
        or (kind is Decimal and value.is_finite())
        or (kind is datetime and value.utcoffset() is not None)
    ):
        return kind.__name__, value
    if isinstance(value, Enum):
        return f"enum {kind.__name__}", str(value.name)
    if depth > MAX_DEPTH:
        return "", 0
    if isinstance(value, tuple):
        return "tuple", [_rank(item, depth + 1) for item in value]
    if isinstance(value, frozenset):
        return "set", sorted(_rank(item, depth + 1) for item in frozenset.__iter__(value))
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    else:
        names = list(getattr(kind, "model_fields", ()))
    if (
        not names and kind.__str__ is not vars(object)["__str__"]
    ):  # A path, a time, an address and their like.
        return f"text {kind.__name__}", str(value)
    return f"record {kind.__name__}", [_rank(getattr(value, name, None), depth + 1) for name in names]


class StableSet(set[Any]):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(ordered(set.__iter__(self)))

    def __repr__(self) -> str:
        return f"{{{repr(list(self))[1:-1]}}}" if self else "set()"

    def pop(self) -> Any:
        for first in self:
            try:
                self.remove(first)
            except KeyError:  # Its hash has changed since it was added.
                break
            return first
        return set.pop(self)


class StableFrozenSet(frozenset[Any]):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(ordered(frozenset.__iter__(self)))

    def __repr__(self) -> str:
        return f"frozenset({{{repr(list(self))[1:-1]}}})" if self else "frozenset()"


def _keeping_order(method: Callable[..., Any]) -> Callable[..., Any]:
    def derive(self: Any, *others: Any) -> Any:
        result = method(self, *others)
        if result is NotImplemented:
            return result
        return StableSet(result) if isinstance(result, set) else StableFrozenSet(result)

    return derive


# The built-in methods return plain sets, whose order depends on the process's hash seed.
for _stable, _base in ((StableSet, set), (StableFrozenSet, frozenset)):
    for _name in ("copy", "union", "intersection", "difference", "symmetric_difference"):
        setattr(_stable, _name, _keeping_order(getattr(_base, _name)))
    for _name in ("or", "and", "sub", "xor", "ror", "rand", "rsub", "rxor"):
        setattr(_stable, f"__{_name}__", _keeping_order(getattr(_base, f"__{_name}__")))
