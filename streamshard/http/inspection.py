"""Routes that show the app, its cluster and its coordinator log."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import msgspec

from streamshard.admin.cluster import ClusterView
from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.http.application import Route
from streamshard.http.exchange import Request, Response, json_response
from streamshard.kafka import Kafka
from streamshard.model.app import App

EVENTS_SHOWN = 200

_ANSWER_TIMEOUT_S = 1.5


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
        entities = {name: list(declared.operations) for name, declared in app.own_entities.items()}
        return json_response(
            {
                "name": app.name,
                "shards": self._catalog.shards,
                "entities": entities,
                "workflows": list(app.workflows),
            }
        )

    async def _locate(self, request: Request) -> Response:
        home = await asyncio.to_thread(lambda: self._view.locate(*request.names))
        return Response(msgspec.json.encode(home))

    def _ask(self, *, keys: bool) -> Any:
        return self._view.status(keys=keys, timeout_s=_ANSWER_TIMEOUT_S)

    def _list_keys(self) -> Any:
        status = self._ask(keys=True)
        keys: dict[str, list[str]] = {}
        for shard in status.shards:
            for name, active in shard.keys.items():
                keys.setdefault(name, []).extend(active)
        return {"keys": {name: sorted(active) for name, active in keys.items()}, "silent": status.silent}

    def _read_events(self) -> Any:
        with closing(self._view.events()) as entries:
            return {"events": [entry.to_json() for entry in deque(entries, EVENTS_SHOWN)]}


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
