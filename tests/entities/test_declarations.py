"""Mistakes in a declaration are refused at start-up, with the class, the field and the fix."""

import dataclasses

import pytest

from streamshard import App, ConfigurationError, DeclarationError, Entity, Retry, op
from streamshard.testing import Cluster


def declare(app, body, **options):
    return app.entity(type("Thing", (Entity,), body), **options)


def fields(**hints):
    return {"__annotations__": hints}


def untyped(self, amount): ...
def variadic(self, *amounts: int): ...
def returns_complex(self) -> complex: ...
def plain(self): ...
async def asynchronous(self): ...


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ({**fields(x=complex), "x": 0j}, {}, r"Thing\.x.*complex"),
        ({**fields(x=list[object]), "x": []}, {}, r"Thing\.x.*object"),
        (fields(x=int), {}, r"Thing\.x has no default"),
        ({**fields(x=int), "x": "0"}, {}, r"Thing\.x.*default"),
        ({**fields(x="Missing"), "x": 0}, {}, "Thing.*Missing.*top level"),
        ({**fields(ctx=int), "ctx": 0}, {}, r"Thing\.ctx.*reserved.*Rename"),
        ({**fields(x=list[int]), "x": dataclasses.field(default_factory=list)}, {}, r"streamshard\.field"),
        ({"items": []}, {}, r"Thing\.items has no type hint"),
        ({"__init__": plain}, {}, "Thing has an __init__.*on_start"),
        ({"on_start": asynchronous}, {}, r"Thing\.on_start must be a plain def"),
        ({"background": plain}, {}, r"Thing\.background must be an async def"),
        ({"on_stop": op(plain)}, {}, r"Thing\.on_stop.*reserved"),
        ({"go": op(untyped)}, {}, r"Thing\.go: the argument amount needs a type hint"),
        ({"go": op(variadic)}, {}, r"Thing\.go takes \*amounts"),
        ({"go": op(returns_complex)}, {}, r"result of Thing\.go.*complex"),
        ({}, {"name": "engine"}, "'engine' is reserved"),
        ({}, {"name": "a.b"}, "'a.b' cannot be part of a topic's name"),
        ({}, {"ttl": -1}, "Thing: ttl must be positive"),
        ({}, {"idle_timeout": "5m"}, "Thing: idle_timeout must be a timedelta or seconds"),
        ({}, {"remeber": True}, "no option remeber.*remember"),
    ],
)
def test_mistake_in_an_entity_is_refused_at_start_up(body, options, message):
    def start():
        app = App("things")
        declare(app, body, **options)
        Cluster(app)

    with pytest.raises(DeclarationError, match=message):
        start()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda app: [declare(app, {}), declare(app, {})], "two types named Thing.*name="),
        (lambda app: app.entity(dict), r"subclass of streamshard\.Entity"),
        (lambda app: app.resource(lambda: 1), "must yield"),
        (lambda app: app.middleware(lambda dispatch: 1), "must be a plain generator"),
        (lambda app: op(retry=3)(plain), r"retry must be a Retry"),
        (lambda app: op(timeout=0)(plain), "timeout must be positive"),
        (lambda app: op(concurrency=0)(plain), "concurrency must be 1 or more"),
        (lambda app: Retry(attempts=0), "attempts"),
        (lambda app: Retry(backoff=-1), "backoff"),
        (lambda app: Retry(on="KeyError"), "exception class"),
        (lambda app: App("a b"), "'a b'"),
        (lambda app: App("a", shards=0), "shards"),
        (lambda app: App("a", include="no_such_module").prepare(), "no_such_module"),
    ],
)
def test_mistake_in_an_app_is_refused(mistake, message):
    with pytest.raises(DeclarationError, match=message):
        mistake(App("things"))


@pytest.mark.parametrize(
    ("shards", "role", "message"),
    [(3, None, "created with 2 shards.*declares 3"), (2, "gpu", "default role.*the role gpu")],
)
def test_changed_shard_count_or_role_is_refused(start_cluster, shards, role, message):
    first, second = App("things", shards=2), App("things", shards=shards)
    thing = declare(first, {"go": op(plain)})
    declare(second, {"go": op(plain)}, role=role)
    cluster = start_cluster(first)
    with pytest.raises(ConfigurationError, match=message):
        cluster.add_region(app=second, role=role or "")
    cluster.call(thing.go("a"))
    assert cluster.status(thing, "a").exists
