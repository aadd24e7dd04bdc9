from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, ClassVar, Generic, NotRequired, Self, TypedDict, TypeVar

import pytest

from streamshard import App, Entity, InvalidValue, op
from streamshard.codec import ValueCodec
from streamshard.testing import Cluster

if TYPE_CHECKING:
    from http.client import HTTPConnection

T = TypeVar("T")
Number = TypeVar("Number", bound=int)


@dataclass
class Base(Generic[T]):
    first: T


@dataclass
class Middle(Base[list[T]], Generic[T]):
    second: T


@dataclass
class Fixed(Middle[int]):
    pass


@dataclass
class Again(Fixed, Generic[T]):
    third: T


@dataclass
class Bounded(Generic[Number]):
    value: Number


@dataclass
class Node:
    @dataclass
    class Label:
        text: str

    label: Label
    date: date | None = None
    list: list[Self] | None = None
    shared: ClassVar[HTTPConnection]


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: NotRequired[T]


class Numbers(Page[int]):
    total: int


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Middle[str], Middle(["a"], "b"), Middle("a", "b")),
        (Again[str], Again([1], 2, "c"), Again([1], "b", "c")),
        (Bounded, Bounded(1), Bounded("a")),
        (Node, Node(Node.Label("a"), date.min, [Node(Node.Label("b"))]), Node(Node.Label("a"), None, [1])),
        (Numbers, {"items": [1], "total": 1}, {"items": [], "total": 0, "next": "a"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_hints_resolve_as_the_typing_rules_say(hint, good, bad):
    codec = ValueCodec(hint, "value")
    assert codec.copy(good) == good
    with pytest.raises(InvalidValue):
        codec.encode(bad)


class Stack(Entity, Generic[T]):
    items: list[T] = []
    _connection: HTTPConnection

    @dataclass
    class Size:
        count: int

    @op
    def push(self: Stack[T], item: T) -> Size:
        self.items.append(item)
        return self.Size(len(self.items))


def test_an_entity_may_be_generic_and_name_what_only_a_type_checker_imports():
    app = App("stacks", shards=1)

    @app.entity
    class Days(Stack[date]):
        pass

    with Cluster(app) as cluster:
        assert cluster.call(Days.push("k", date.min)) == Stack.Size(1)
        assert cluster.read(Days, "k").items == [date.min]
        with pytest.raises(InvalidValue, match="expected date"):
            cluster.call(Days.push("k", 5))
