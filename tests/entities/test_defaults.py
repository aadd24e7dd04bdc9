"""No key sees another's values by way of a class, and a value that a factory made stays."""

import logging
import re
import threading
from collections import Counter, deque
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from datetime import timedelta
from typing import ClassVar
from uuid import UUID, uuid4

import pydantic
import pytest

from streamshard import App, Context, DeclarationError, Entity, OperationError, Retry, field, op
from streamshard.testing import Cluster

SHARED = []


@dataclass
class Basket:
    items: list[str] = dataclass_field(default_factory=lambda: SHARED)


@dataclass(frozen=True)
class Frozen:
    items: list[str]


@dataclass
class Leaky:
    count: int = 0
    items = []


class Model(pydantic.BaseModel):
    items: list[str] = []


class Stats:
    def __init__(self):
        self.items = []


def app_with(hint, default, name="x", *, inherited=False):
    def add(self, path: str) -> list[str]:
        items = eval(path)
        items.append(self.ctx.key)
        return list(items)

    body = {name: default, "__annotations__": {name: hint} if hint else {}}
    bases = (type("Mixin", (), body), Entity) if inherited else (Entity,)
    app = App("defaults", shards=1)
    cls = app.entity(type("Thing", bases, {"add": op(add), **({} if inherited else body)}))
    app.prepare()
    return app, cls


@pytest.mark.parametrize("inherited", [False, True])
@pytest.mark.parametrize(
    ("hint", "default", "path"),
    [
        (dict[str, list[str]], {"a": []}, "self.x['a']"),
        (tuple[list[str], int], ([], 0), "self.x[0]"),
        (Basket, Basket(), "self.x.items"),
        (Frozen, Frozen([]), "self.x.items"),
        (Model, Model(), "self.x.items"),
        (list[str], field(default_factory=lambda: SHARED), "self.x"),
        (list[str], [], "self._x"),
        (list[str], field(default_factory=list), "self._x"),
        (None, deque(), "self._x"),
        (None, ([], 0), "self._x[0]"),
        (None, {"a": Frozen([])}, "self._x['a'].items"),
        (None, Model(), "self._x.items"),
    ],
)
def test_each_key_has_its_own_copy_of_a_default(hint, default, path, inherited):
    app, cls = app_with(hint, default, re.search(r"_?x", path)[0], inherited=inherited)
    with Cluster(app) as cluster:
        assert [cluster.call(cls.add(key, path)) for key in "aba"] == [["a"], ["b"], ["a", "a"]]


@pytest.mark.parametrize("inherited", [False, True])
@pytest.mark.parametrize(
    ("name", "hint", "default", "cause"),
    [
        ("x", None, Counter(), "Thing.x has no type hint"),
        ("x", None, deque(), "Thing.x has no type hint"),
        ("x", None, ([], 0), "Thing.x has no type hint"),
        ("x", None, Frozen([]), "Thing.x has no type hint"),
        ("x", None, Stats(), "Thing.x is one Stats that all keys would share"),
        ("_x", Stats, Stats(), "Thing._x is one Stats that all keys would share"),
        ("_x", None, [threading.Lock()], "ClassVar"),
        ("x", list[Leaky], [], "Leaky.items is no field"),
    ],
)
def test_attribute_that_keys_would_share_is_refused(name, hint, default, cause, inherited):
    with pytest.raises(DeclarationError, match=cause):
        app_with(hint, default, name, inherited=inherited)


@pytest.mark.parametrize(
    ("name", "hint", "value"),
    [
        ("_cache", ClassVar[list[str]], []),
        ("RATES", None, {}),
        ("_log", None, logging.getLogger("thing")),
        ("_pattern", None, re.compile("a")),
        ("limits", None, (1, timedelta(1), Retry(attempts=2))),
    ],
)
def test_constants_and_declared_sharing_are_left_alone(name, hint, value):
    _, cls = app_with(hint, value, name)
    assert getattr(cls(), name) is value


def test_class_gives_out_no_default_that_could_be_spoiled():
    app, cls = app_with(list[str], [])
    with Cluster(app) as cluster:
        assert [cluster.call(cls.add(key, "type(self).x")) for key in "ab"] == [["a"], ["b"]]


old, new = App("users", shards=1), App("users", shards=1)


@dataclass
class Device:
    name: str


@dataclass
class KnownDevice(Device):
    token: UUID = dataclass_field(default_factory=uuid4)


@old.entity(name="User", ttl=timedelta(days=1))
class Before(Entity):
    devices: list[Device] = []

    @op
    def login(self) -> None:
        self.devices.append(Device("phone"))


@new.entity(ttl=timedelta(days=1))
class User(Before):
    devices: list[KnownDevice] = []
    token: UUID = field(default_factory=uuid4)

    @op(readonly=True)
    def look(self) -> str:
        return tokens(self)

    @op(readonly=True)
    async def look_later(self) -> str:
        return tokens(self)

    @op
    def refuse(self) -> str:
        raise OperationError(tokens(self))


@new.workflow
async def peek(ctx: Context) -> str:
    async with ctx.transaction((User, "ann")):
        return await ctx.call(User.look("ann"))


def tokens(user):
    return f"{user.token} {user.devices[0].token}"


def refusal(cluster):
    with pytest.raises(OperationError) as raised:
        cluster.call(User.refuse("ann"))
    return raised.value.message


@pytest.mark.parametrize(
    "first",
    [
        lambda cluster: cluster.call(User.look("ann")),
        lambda cluster: cluster.call(User.look_later("ann")),
        lambda cluster: cluster.call(peek("p")),
        lambda cluster: tokens(cluster.read(User, "ann")),
        refusal,
    ],
)
def test_added_field_keeps_the_first_value_that_was_seen(first):
    with Cluster(old) as cluster:
        cluster.call(Before.login("ann"))
        cluster.restart(app=new, downtime=timedelta(hours=20))
        seen = first(cluster)
        cluster.restart(lose_disks=True)
        assert cluster.call(User.look("ann")) == seen
        cluster.advance(timedelta(hours=5))
        assert cluster.read(User, "ann") is None
