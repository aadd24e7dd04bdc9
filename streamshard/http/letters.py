"""Routes that list dead letters, send them again, and discard them."""

import asyncio
import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec

from streamshard.admin.dead_letters import DeadLetters, Filter, Letter, Mend
from streamshard.admin.letter_rows import identity, mending, row
from streamshard.client import AsyncClient
from streamshard.clock import Clock
from streamshard.codec import parse_json
from streamshard.errors import InvalidData
from streamshard.http.application import Route
from streamshard.http.exchange import HttpError, Request, Response, bad_request, json_response
from streamshard.kafka import Kafka
from streamshard.model.app import App

SHOWN = 100

_LARGEST_MESSAGE_BYTES = 20_000
_MOST_WAITING = 20


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    positions: list[Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}:[0-9]{1,19}\Z")]] = []
    type: str | None = None
    key: str | None = None
    cause: str | None = None
    all: bool = False


class Redrive(Choice):
    args: dict[str, Any] | None = None
    """They replace each letter's own arguments of the same names."""


@dataclass
class Redriven:
    sent: int
    skipped: int
    obstacles: list[dict[str, Any]]


@dataclass
class Discarded:
    discarded: int


C = TypeVar("C", bound=Choice)


class Letters:
    """Each request scans the topic, so they take turns. Two redrives at once would also fence each other."""

    def __init__(self, app: App, client: AsyncClient, kafka: Kafka, clock: Clock) -> None:
        self._app = app
        self._catalog = client.core.catalog
        self._letters = DeadLetters(kafka, clock, self._catalog)
        self._turn = asyncio.Lock()
        self._waiting = 0

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/v1/dead-letters", self._list, ("type", "key", "cause")),
            Route("POST", "/v1/dead-letters/redrive", self._redrive),
            Route("POST", "/v1/dead-letters/discard", self._discard),
        ]

    async def _list(self, request: Request) -> Response:
        query = request.query
        return await self._in_turn(
            self._latest, Filter(query.get("type"), query.get("key"), query.get("cause"))
        )

    async def _redrive(self, request: Request) -> Response:
        choice, only = _chosen(request, Redrive)
        mend = None if choice.args is None else mending(choice.args, self._catalog, self._app)
        return await self._in_turn(partial(self._send, mend=mend), only)

    async def _discard(self, request: Request) -> Response:
        return await self._in_turn(self._give_up, _chosen(request, Choice)[1])

    async def _in_turn(self, work: Callable[[Filter], Any], only: Filter) -> Response:
        if self._waiting >= _MOST_WAITING:
            raise HttpError(503, "Overloaded", "Too many requests are waiting to read the dead letters.")
        self._waiting += 1
        try:
            async with self._turn:
                return json_response(await asyncio.to_thread(work, only))
        finally:
            self._waiting -= 1

    def _give_up(self, only: Filter) -> Discarded:
        return Discarded(sum(1 for _ in self._letters.discard(only)))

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

    def _send(self, only: Filter, mend: Mend | None) -> Redriven:
        sent = skipped = 0
        obstacles: list[dict[str, Any]] = []
        for outcome in self._letters.redrive(only, mend=mend):
            sent += outcome.obstacle is None
            skipped += outcome.obstacle is not None
            if outcome.obstacle is not None and len(obstacles) < SHOWN:
                obstacles.append({**identity(outcome.letter), "reason": outcome.obstacle})
        return Redriven(sent, skipped, obstacles)


def _chosen(request: Request, cls: type[C]) -> tuple[C, Filter]:
    try:
        choice = msgspec.convert(parse_json(request.body or b"{}"), cls)
    except (InvalidData, msgspec.ValidationError) as error:
        raise bad_request(f'Expected a body such as {{"positions": ["3:17"]}}: {error}') from None
    pairs = [position.split(":") for position in choice.positions]
    positions = {(int(partition), int(offset)) for partition, offset in pairs}
    if not choice.all and not positions and (choice.type, choice.key, choice.cause) == (None, None, None):
        raise bad_request('Choose letters by "positions", "type", "key" or "cause", or say "all": true.')
    return choice, Filter(choice.type, choice.key, choice.cause, None, positions)
