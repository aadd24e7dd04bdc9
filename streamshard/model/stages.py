"""The order in which the watermark reaches entity types. What a type releases can feed only later ones.

Ordinary types come first, then sessions, then windows from the shortest to the longest. Within that, and
for an ordinary type or a session that windows feed, a type follows those whose code leads to it by name.
"""

import inspect
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from streamshard.model.entity_type import EntityType
from streamshard.model.windows import Session


def in_stages(types: Mapping[str, EntityType]) -> list[str]:
    named = {name: _named_by(each, types) for name, each in types.items()}
    reach = {name: _reach(name, named) for name in types}

    def must_precede(one: str, other: str) -> bool:
        sizes = _size_ms(types[one]), _size_ms(types[other])
        if min(sizes) > 0 and sizes[0] != sizes[1]:
            return sizes[0] < sizes[1]
        return other in reach[one] and one not in reach[other]

    left, order = sorted(types, key=lambda name: _size_ms(types[name])), list[str]()
    while left:
        first = next((n for n in left if not any(must_precede(other, n) for other in left)), left[0])
        order.append(first)
        left.remove(first)
    return order


def _size_ms(entity_type: EntityType) -> int:
    window = entity_type.window
    return -1 if window is None else 0 if isinstance(window, Session) else window.size_ms


def _named_by(entity_type: EntityType, types: Mapping[str, EntityType]) -> set[str]:
    members = [member for base in entity_type.cls.__mro__ for member in vars(base).values()]
    functions = [inspect.getattr_static(member, "function", member) for member in members]
    codes = [inspect.unwrap(each).__code__ for each in functions if inspect.isfunction(each)]
    names = {name for code in codes for name in _names(code)}
    return {name for name, each in types.items() if each.cls.__name__ in names}


def _names(code: Any) -> Iterator[str]:
    if isinstance(code, CodeType):
        yield from (*code.co_names, *code.co_freevars)
        for constant in code.co_consts:
            yield from _names(constant)


def _reach(name: str, named: Mapping[str, set[str]]) -> set[str]:
    reached, new = set[str](), named[name]
    while new:
        reached |= new
        new = {further for each in new for further in named[each]} - reached
    return reached
