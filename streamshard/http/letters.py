"""Routes that page through dead letters, send them again, and discard them."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec

from streamshard.admin.dead_letters import DeadLetters, Filter, Letter, Mend
from streamshard.admin.letter_index import LetterIndex, Page, Place, Search
from streamshard.admin.letter_rows import identity, mending, row
from streamshard.client import AsyncClient
from streamshard.clock import Clock
from streamshard.codec import parse_json
from streamshard.errors import InvalidData
from streamshard.http.application import Route
from streamshard.http.described import Described
from streamshard.http.exchange import HttpError, Request, Response, bad_request, json_response
from streamshard.kafka import Kafka
from streamshard.model.app import App

SHOWN = 100

_MOST_SHOWN = 1_000
_GROUPS_SHOWN = 50
_LARGEST_MESSAGE_BYTES = 20_000
_MOST_WAITING = 20
_KEEP_INDEX_S = 300
_POSITION = r"[0-9]{1,9}:[0-9]{1,19}"
_FILTERS = ("type", "key", "cause", "group")


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    positions: list[Annotated[str, msgspec.Meta(pattern=rf"^{_POSITION}\Z")]] = []
    type: str | None = None
    key: str | None = None
    cause: str | None = None
    group: str | None = None
    all: bool = False
    through: list[Annotated[int, msgspec.Meta(ge=0)]] | None = None
    """As a listing gave it. Letters that have come since then are left alone."""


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


@dataclass
class LetterGroup:
    group: str
    count: int


@dataclass
class LetterPage:
    letters: list[dict[str, Any]]
    next: str | None
    total: int
    is_complete: bool
    is_capped: bool
    groups: list[LetterGroup]
    group_count: int
    through: list[int]


_BASE = "/v1/dead-letters"
DESCRIBED = [
    Described(
        *("dead_letters", _BASE, "Page through the open dead letters, newest first.", LetterPage),
        parameters=tuple(f"letters.{name}" for name in (*_FILTERS, "before", "limit", "exact")),
    ),
    Described("dead_letter", f"{_BASE}/{{position}}", "Read one dead letter whole.", dict[str, Any]),
    Described("redrive", f"{_BASE}/redrive", "Send dead letters again.", Redriven, Redrive),
    Described("discard", f"{_BASE}/discard", "Give dead letters up.", Discarded, Choice),
]

T = TypeVar("T")
C = TypeVar("C", bound=Choice)


class _Turns:
    """Blocking work, one piece at a time."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def take(self, work: Callable[[], T]) -> T:
        if self._waiting >= _MOST_WAITING:
            raise HttpError(503, "Overloaded", "Too many requests are waiting for the dead letters.")
        self._waiting += 1
        try:
            async with self._turn:
                return await asyncio.to_thread(work)
        finally:
            self._waiting -= 1


class Letters:
    """Readers take turns at the index. Writers take their own, since two would fence each other."""

    def __init__(self, app: App, client: AsyncClient, kafka: Kafka, clock: Clock) -> None:
        self._app = app
        self._catalog = catalog = client.core.catalog
        self._letters = DeadLetters(kafka, clock, catalog)
        self._new_index = partial(LetterIndex, kafka, clock, catalog)
        self._index: LetterIndex | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._reading, self._writing = _Turns(), _Turns()

    def routes(self) -> list[Route]:
        return [
            Route("GET", _BASE, self._list, (*_FILTERS, "before", "limit", "exact")),
            Route("POST", f"{_BASE}/redrive", self._redrive),
            Route("POST", f"{_BASE}/discard", self._discard),
            Route("GET", f"{_BASE}/{{position}}", self._read),
        ]

    async def _list(self, request: Request) -> Response:
        query = request.query
        search = Search(Filter(query.get("type"), query.get("key"), query.get("cause")), query.get("group"))
        limit, exact = request.number("limit", SHOWN, 0, _MOST_SHOWN), request.flag("exact")
        before = _place(query["before"]) if "before" in query else None
        return json_response(
            await self._ask(lambda index: self._shown(index.page(search, limit, before, exact=exact)))
        )

    async def _read(self, request: Request) -> Response:
        if not re.fullmatch(_POSITION, text := request.names[0]):
            raise bad_request("A letter's position is its partition and its offset, such as 3:17.")
        found = await self._ask(
            lambda index: (letter := index.letter(_position(text))) and self._row(letter, is_whole=True)
        )
        if found is None:
            raise HttpError(
                404, "NoSuchLetter", f"There is no dead letter at {text}, or it has been deleted."
            )
        return json_response(found)

    async def _redrive(self, request: Request) -> Response:
        choice = _choice(request, Redrive)
        mend = None if choice.args is None else mending(choice.args, self._catalog, self._app)
        if (only := await self._filter(choice)) is None:
            return json_response(Redriven(0, 0, []))
        return json_response(await self._writing.take(lambda: self._send(only, mend)))

    async def _discard(self, request: Request) -> Response:
        if (only := await self._filter(_choice(request, Choice))) is None:
            return json_response(Discarded(0))
        count = await self._writing.take(lambda: sum(1 for _ in self._letters.discard(only)))
        return json_response(Discarded(count))

    async def _filter(self, choice: Choice) -> Filter | None:
        """None if it chooses no letter."""
        only = Filter(choice.type, choice.key, choice.cause, None, set(map(_position, choice.positions)))
        if choice.group is None and choice.through is None:
            return only
        search = Search(
            only, choice.group, None if choice.through is None else dict(enumerate(choice.through))
        )
        positions = await self._ask(lambda index: index.positions(search))
        return Filter(positions=positions) if positions else None

    async def _ask(self, question: Callable[[LetterIndex], T]) -> T:
        """The index is freed once nobody has asked for a while."""
        if self._expiry is not None:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(_KEEP_INDEX_S, setattr, self, "_index", None)
        index = self._index = self._index or self._new_index()
        return await self._reading.take(lambda: question(index))

    def _shown(self, page: Page) -> LetterPage:
        return LetterPage(
            [self._row(letter, is_whole=False) for letter in page.letters],
            page.next and "{}:{}:{}".format(page.next[0], *page.next[1]),
            page.total,
            page.is_complete,
            page.is_capped,
            [LetterGroup(*each) for each in page.groups.most_common(_GROUPS_SHOWN)],
            len(page.groups),
            [end for _, end in sorted(page.through.items())],
        )

    def _row(self, letter: Letter, *, is_whole: bool) -> dict[str, Any]:
        shown = row(letter, self._catalog)
        if (size := len(letter.dead.value or b"")) > _LARGEST_MESSAGE_BYTES and not is_whole:
            shown |= {"message": None, "value_base64": None}
        return shown | {"value_bytes": size, "fate": letter.fate}

    def _send(self, only: Filter, mend: Mend | None) -> Redriven:
        sent = skipped = 0
        obstacles: list[dict[str, Any]] = []
        for outcome in self._letters.redrive(only, mend=mend):
            sent += outcome.obstacle is None
            skipped += outcome.obstacle is not None
            if outcome.obstacle is not None and len(obstacles) < SHOWN:
                obstacles.append({**identity(outcome.letter), "reason": outcome.obstacle})
        return Redriven(sent, skipped, obstacles)


def _position(text: str) -> tuple[int, int]:
    partition, offset = text.split(":")
    return int(partition), int(offset)


def _place(text: str) -> Place:
    if (found := re.fullmatch(rf"([0-9]{{1,19}}):({_POSITION})", text)) is None:
        raise bad_request("The parameter before must be the `next` of an earlier page.")
    return int(found[1]), _position(found[2])


def _choice(request: Request, cls: type[C]) -> C:
    try:
        choice = msgspec.convert(parse_json(request.body or b"{}"), cls)
    except (InvalidData, msgspec.ValidationError) as error:
        raise bad_request(f'Expected a body such as {{"positions": ["3:17"]}}: {error}') from None
    if not choice.all and not choice.positions and all(getattr(choice, name) is None for name in _FILTERS):
        raise bad_request(
            'Choose letters by "positions", "type", "key", "cause" or "group", or say "all": true.'
        )
    return choice
