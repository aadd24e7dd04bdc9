"""Routes that list dead letters and send them again."""

import asyncio
import heapq
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from streamshard.admin.dead_letters import DeadLetters, Filter, Letter
from streamshard.admin.letter_rows import identity, row
from streamshard.client import AsyncClient
from streamshard.clock import Clock
from streamshard.http.application import Route
from streamshard.http.exchange import HttpError, Request, Response, bad_request, json_response
from streamshard.kafka import Kafka

SHOWN = 100

_LARGEST_MESSAGE_BYTES = 20_000
_MOST_WAITING = 20


class _Choice(msgspec.Struct, forbid_unknown_fields=True):
    positions: list[Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}:[0-9]{1,19}\Z")]] = []
    type: str | None = None
    key: str | None = None
    cause: str | None = None
    all: bool = False


class Letters:
    """Each request scans the topic, so they take turns. Two redrives at once would also fence each other."""

    def __init__(self, client: AsyncClient, kafka: Kafka, clock: Clock) -> None:
        self._catalog = client.core.catalog
        self._letters = DeadLetters(kafka, clock, self._catalog)
        self._turn = asyncio.Lock()
        self._waiting = 0

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/v1/dead-letters", self._list, ("type", "key", "cause")),
            Route("POST", "/v1/dead-letters/redrive", self._redrive),
        ]

    async def _list(self, request: Request) -> Response:
        query = request.query
        return await self._in_turn(
            Filter(query.get("type"), query.get("key"), query.get("cause")), send=False
        )

    async def _redrive(self, request: Request) -> Response:
        try:
            choice = msgspec.json.decode(request.body or b"{}", type=_Choice)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise bad_request(f'Expected a body such as {{"positions": ["3:17"]}}: {error}') from None
        if choice == _Choice():
            raise bad_request('Choose letters by "positions", "type", "key" or "cause", or say "all": true.')
        pairs = [position.split(":") for position in choice.positions]
        positions = {(int(partition), int(offset)) for partition, offset in pairs}
        return await self._in_turn(Filter(choice.type, choice.key, choice.cause, None, positions), send=True)

    async def _in_turn(self, only: Filter, *, send: bool) -> Response:
        if self._waiting >= _MOST_WAITING:
            raise HttpError(503, "Overloaded", "Too many requests are waiting to read the dead letters.")
        self._waiting += 1
        try:
            async with self._turn:
                return json_response(await asyncio.to_thread(self._send if send else self._latest, only))
        finally:
            self._waiting -= 1

    def _latest(self, only: Filter) -> dict[str, Any]:
        total = 0

        def counted() -> Iterator[Letter]:
            nonlocal total
            for letter in self._letters.list(only):
                total += 1
                yield letter

        latest = heapq.nlargest(SHOWN, counted(), key=lambda each: (each.dead.failed_ms, each.dead.position))
        return {"total": total, "letters": list(map(self._row, latest))}

    def _row(self, letter: Letter) -> dict[str, Any]:
        shown = row(letter, self._catalog)
        if (size := len(letter.dead.value or b"")) > _LARGEST_MESSAGE_BYTES:
            shown |= {"message": None, "value_base64": None}
        return shown | {"value_bytes": size}

    def _send(self, only: Filter) -> dict[str, Any]:
        sent = skipped = 0
        obstacles: list[dict[str, Any]] = []
        for outcome in self._letters.redrive(only):
            sent += outcome.obstacle is None
            skipped += outcome.obstacle is not None
            if outcome.obstacle is not None and len(obstacles) < SHOWN:
                obstacles.append({**identity(outcome.letter), "reason": outcome.obstacle})
        return {"sent": sent, "skipped": skipped, "obstacles": obstacles}
