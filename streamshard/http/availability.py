"""Refuses requests while Kafka is away, before anything is sent, so that their callers know the outcome."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from streamshard.clock import Clock
from streamshard.http.application import Route
from streamshard.http.exchange import HttpError, Request, Response
from streamshard.kafka import Kafka

_FRESH_S = 0.05
"""How long an answer from Kafka vouches for it. A busy server therefore never has to ask."""
_PATIENCE_S = 2.0


class Availability:
    def __init__(self, kafka: Kafka, topic: str, clock: Clock) -> None:
        self._admin = kafka.admin
        self._topic = topic
        self._clock = clock
        self._heard_s = -math.inf
        self._probe: asyncio.Task[bool] | None = None
        # The loop's own threads may all be waiting for Kafka.
        self._thread = ThreadPoolExecutor(1, "streamshard-probe")

    def guard(self, route: Route) -> Route:
        """For a route that cannot succeed without Kafka."""

        async def handle(request: Request) -> Response:
            if self._clock.monotonic_s() - self._heard_s > _FRESH_S:
                self._probe = self._probe or asyncio.create_task(self._ask())
                if not await asyncio.shield(self._probe):
                    raise HttpError(503, "Unavailable", "Kafka does not answer. This request was not sent.")
            response = await route.handler(request)
            self._heard_s = self._clock.monotonic_s()
            return response

        return replace(route, handler=handle)

    async def _ask(self) -> bool:
        try:
            return await asyncio.wrap_future(
                self._thread.submit(self._admin.answers, self._topic, _PATIENCE_S)
            )
        finally:
            self._probe = None
