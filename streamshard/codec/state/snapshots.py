"""Finds the values that were changed in place, without encoding any.

A snapshot holds what each mutable object within a value referred to. Comparing is by identity, as `1`, `1.0`
and `True` are equal, and as an equal list may be one that something else shares.
"""

import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import getattr_static, isdatadescriptor
from operator import is_
from typing import Any, TypeAlias

from streamshard.codec.avro.codegen import CodeBuilder, as_tuple, attempt, indent
from streamshard.codec.avro.encoders import is_attribute_name
from streamshard.codec.json.text import is_model
from streamshard.codec.types.shapes import Shape

_Reader: TypeAlias = Callable[[Any], list[Any]]
_Node: TypeAlias = tuple[_Reader, Any, list[Any]]


@dataclass(frozen=True, slots=True)
class Snapshots:
    take: Callable[[Any], Any]
    """Of one value, as it was decoded."""
    changed: Callable[[list[Any]], list[int]]
    """The positions of the snapshots whose values differ now."""
    is_held_elsewhere: Callable[[list[Any]], bool]
    """Whether anything but this list refers to a mutable part of the decoded value in it."""


def is_immutable(shape: Shape) -> bool:
    return all(
        part.is_atom or part.kind in ("union", "row", "tuple", "frozenset") for part in shape.reachable()
    )


def snapshots_of(shape: Shape, where: str) -> Snapshots:
    walker = _Walker(shape)
    is_dataclass = shape.kind == "record" and hasattr(shape.cls, "__dataclass_fields__")
    if is_dataclass and all(is_attribute_name(field.name) for field in shape.fields):
        return _of_dataclass(shape, walker, where)
    return Snapshots(walker.take, _changed, walker.is_held_elsewhere)


def _of_dataclass(shape: Shape, walker: "_Walker", where: str) -> Snapshots:
    """The usual item of a long list, so its comparison is spelled out."""
    source = CodeBuilder(where)
    taken, tests = ["value"], []

    def keep(expression: str) -> str:
        taken.append(expression)
        return f"kept{len(taken) - 1}"

    attributes = None
    if shape.cls.__dictoffset__:  # An attribute that is no field must not outlast the operation.
        attributes = keep("value.__dict__")
        tests += [f"kept0.__dict__ is {attributes}", f"len({attributes}) == {keep('len(value.__dict__)')}"]
    for field, part in shape.named_parts():
        own = keep(f"value.{field.name}")
        if attributes and not isdatadescriptor(getattr_static(shape.cls, field.name, None)):
            tests.append(f"{attributes}[{field.name!r}] is {own}")
        else:
            tests.append(f"kept0.{field.name} is {own}")
        if part.kind == "list" and is_immutable(part.parts[0]):
            items = keep(f"value.{field.name}.copy()")
            is_text = part.parts[0].kind == "str"
            tests.append(f"{own} == {items}" if is_text else f"{source.constant(are_same)}({own}, {items})")
        elif not is_immutable(part):
            nodes = keep(f"{source.constant(walker.take)}(value.{field.name})")
            tests.append(f"not {source.constant(_differs)}({nodes})")
    names = as_tuple(f"kept{index}" for index in range(len(taken)))
    compare = attempt([f"if {' and '.join(tests) or 'True'}: continue"], "Exception", "pass")
    loop = [f"for {names} in snapshots:", *indent([*compare, "found.add(id(kept0))"])]
    positions = "[at for at, kept in enumerate(snapshots) if id(kept[0]) in found] if found else []"
    return Snapshots(
        source.function("take", "value", [f"return {as_tuple(taken)}"]),
        source.function("changed", "snapshots", ["found = set()", *loop, f"return {positions}"]),
        walker.is_held_elsewhere,
    )


class _Walker:
    """Takes a snapshot of any value, by the classes that it finds."""

    def __init__(self, shape: Shape) -> None:
        self._readers: dict[type, _Reader | None] = {
            part.cls: _record_reader(part)
            for part in shape.reachable()
            if part.kind == "record" and part.cls and not issubclass(part.cls, dict | tuple)
        }

    def take(self, value: Any) -> list[_Node]:
        nodes: list[_Node] = []
        found, seen, readers = [value], set(), self._readers
        for each in found:
            kind = type(each)
            read = readers[kind] if kind in readers else readers.setdefault(kind, _container_reader(kind))
            if read is not None and id(each) not in seen:
                seen.add(id(each))
                parts = read(each)
                nodes.append((read, each, parts))
                found += parts
        return nodes

    def is_held_elsewhere(self, box: list[Any]) -> bool:
        # Decoding shares nothing, so each part has as many references as a list that is made here.
        return self._most_references(box) > self._fewest_references

    @cached_property
    def _fewest_references(self) -> int:
        return self._most_references([[]])

    def _most_references(self, box: list[Any]) -> int:
        nodes = self.take(box)
        return max(sys.getrefcount(node[1]) for node in nodes[1:] if node[2] or type(node[1]) is not tuple)


def _changed(snapshots: list[list[_Node]]) -> list[int]:
    return [at for at, nodes in enumerate(snapshots) if _differs(nodes)]


def _differs(nodes: list[_Node]) -> bool:
    return not all(are_same(read(value), then) for read, value, then in nodes)


def are_same(new: list[Any], old: list[Any]) -> bool:
    return len(new) == len(old) and all(map(is_, new, old))


def _container_reader(kind: type) -> _Reader | None:
    if issubclass(kind, dict):
        return lambda value: [*value, *value.values()]
    for base in (set, frozenset):
        if issubclass(kind, base):
            return lambda value: list(base.__iter__(value))
    return list if issubclass(kind, list | tuple | deque) else None


def _record_reader(record: Shape) -> _Reader:
    names = [field.name for field in record.fields]
    if is_model(record.cls):
        return lambda value: [
            *vars(value).values(),
            value.__pydantic_fields_set__,
            value.__pydantic_private__,
        ]
    if record.cls.__dictoffset__:
        return lambda value: [*(getattr(value, name, value) for name in names), *vars(value)]
    return lambda value: [getattr(value, name, value) for name in names]
