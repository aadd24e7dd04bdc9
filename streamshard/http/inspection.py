"""Routes that show the app, its cluster and its coordinator log."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import msgspec

from streamshard.admin.cluster import ClusterView, Home
from streamshard.admin.overview import ClusterStatus
from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.http.application import Route
from streamshard.http.described import Described
from streamshard.http.exchange import Request, Response
from streamshard.kafka import Kafka
from streamshard.model.app import App
from streamshard.wire.reports import KEYS_SHOWN

EVENTS_SHOWN = 200

_ANSWER_TIMEOUT_S = 1.2
"""With a region silent, a status must still come before the dashboard calls the last one stale."""


class AppOutline(msgspec.Struct):
    name: str
    shards: int
    entities: dict[str, list[str]]
    """The operations of each type."""
    workflows: list[str]
    collections: dict[str, list[str]]
    windowed: list[str]
    sources: list[str]
    roles: dict[str, str]
    """Of each entity type."""
    uses_event_time: bool
    tables: list[str]
    """Of mirrors and sinks."""
    schedules: list[str]
    limits: list[str]


class ActiveKeys(msgspec.Struct):
    keys: dict[str, list[str]]
    silent: list[str]
    """The regions that listed none."""
    partial: list[str]
    """The types of which a region has more than it listed."""


class CoordinatorEvents(msgspec.Struct):
    events: list[dict[str, Any]]
    total: int
    """Of those that the log still holds."""


DESCRIBED = [
    Described("app", "/v1/app", "Read the app's types.", AppOutline),
    Described(
        "cluster",
        "/v1/cluster",
        "Read the regions and shards, pauses, the watermark, mirrors, schedules and limits.",
        ClusterStatus,
    ),
    Described("active_keys", "/v1/cluster/keys", "List keys that are in memory.", ActiveKeys),
    Described("events", "/v1/cluster/events", "Read the latest coordinator events.", CoordinatorEvents),
    Described("home", "/v1/cluster/homes/{type}/{key}", "Find a key's shard and region.", Home),
]


class Inspection:
    def __init__(self, app: App, catalog: Catalog, kafka: Kafka, clock: Clock) -> None:
        self._app = app
        self._catalog = catalog
        self._kafka = kafka
        self._clock = clock
        self._status = Shared(partial(self._ask, keys=False))
        self._keys = Shared(self._list_keys)
        self._events = Shared(self._read_events)

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/v1/cluster", self._status.respond),
            Route("GET", "/v1/cluster/keys", self._keys.respond),
            Route("GET", "/v1/cluster/events", self._events.respond),
            Route("GET", "/v1/cluster/homes/{type}/{key}", self._locate),
        ]

    @cached_property
    def _view(self) -> ClusterView:
        """Opening it waits for Kafka, so it is first used off the loop."""
        return ClusterView(self._kafka, self._clock, self._app.name)

    async def describe(self, _: Request) -> Response:
        app = self._app
        types = app.own_entities
        outline = AppOutline(
            app.name,
            self._catalog.shards,
            {name: list(declared.operations) for name, declared in types.items()},
            list(app.workflows),
            {name: list(declared.state.collections) for name, declared in types.items()},
            [name for name, declared in types.items() if declared.window is not None],
            list(app.sources),
            {name: declared.role for name, declared in types.items()},
            app.uses_event_time,
            [each.name for each in app.sql_tables],
            list(app.schedules),
            list(app.limits),
        )
        return Response(msgspec.json.encode(outline))

    async def _locate(self, request: Request) -> Response:
        home = await asyncio.to_thread(lambda: self._view.locate(*request.names))
        return Response(msgspec.json.encode(home))

    def _ask(self, *, keys: bool) -> ClusterStatus:
        return self._view.status(keys=keys, timeout_s=_ANSWER_TIMEOUT_S)

    def _list_keys(self) -> ActiveKeys:
        status = self._ask(keys=True)
        keys: dict[str, list[str]] = {}
        listed: Counter[tuple[str | None, str]] = Counter()
        for shard in status.shards:
            for name, active in shard.keys.items():
                keys.setdefault(name, []).extend(active)
                listed[shard.home, name] += len(active)
        # A report comes without keys if its region is stalled, or if they are too large.
        unlisted = {shard.home for shard in status.shards if shard.home and shard.active and not shard.keys}
        return ActiveKeys(
            {name: sorted(active) for name, active in keys.items()},
            sorted({*status.silent, *unlisted}),
            sorted({name for (_, name), count in listed.items() if count >= KEYS_SHOWN}),
        )

    def _read_events(self) -> CoordinatorEvents:
        with closing(self._view.events()) as entries:
            latest = deque(enumerate(entries, 1), EVENTS_SHOWN)
        return CoordinatorEvents([entry.to_json() for _, entry in latest], latest[-1][0] if latest else 0)


class Shared:
    """Blocking work whose answer goes to all who ask while it runs, so many viewers cost as much as one."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work = work
        self._running: asyncio.Future[bytes] | None = None

    async def respond(self, _: Request) -> Response:
        if self._running is None or self._running.done():
            self._running = asyncio.ensure_future(asyncio.to_thread(self._encoded))
        return Response(await self._running)

    def _encoded(self) -> bytes:
        return msgspec.json.encode(self._work())
