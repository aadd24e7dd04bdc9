"""The client for asyncio. Whatever may wait for Kafka runs on a thread."""

import asyncio
import builtins
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from itertools import islice
from typing import Any, Self, TypeVar, overload

from streamshard.client import core, windows
from streamshard.client.async_workflows import AsyncWorkflowMethods
from streamshard.client.blocking import TIMEOUT_S, seconds
from streamshard.client.core import Core, EntityRef, encode, name_of, options_for
from streamshard.client.deadlock import check_may_wait
from streamshard.client.dispatcher import AsyncRequest, Dispatcher
from streamshard.client.items import ItemReader
from streamshard.client.lifetime import Lifetime
from streamshard.client.link import LOOK_AGAIN_S, Config, Link, Target
from streamshard.client.operator_methods import AsyncOperatorMethods
from streamshard.client.threaded_rows import read_on_thread
from streamshard.client.tracker import FLUSH_TIMEOUT_S, Request, closed
from streamshard.clock import Clock
from streamshard.errors import StreamshardError, Unavailable
from streamshard.kafka import Kafka
from streamshard.model.app import App
from streamshard.model.call import Call
from streamshard.model.collections.pages import Selection
from streamshard.model.durations import Duration
from streamshard.model.entity import Entity
from streamshard.model.signature import Signature
from streamshard.model.windows import Window
from streamshard.wire import replies
from streamshard.wire.options import Options

E = TypeVar("E", bound=Entity)
R = TypeVar("R")


class AsyncClient(AsyncWorkflowMethods, AsyncOperatorMethods):
    """`Client`, with every method awaited. It connects on `async with` or on first use.

    It belongs to the event loop on which it connects. Messages leave in the order that they were awaited.
    """

    def __init__(
        self,
        app: App | str,
        brokers: str | None = None,
        *,
        config: Config | None = None,
        kafka: Kafka | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._target = Target.of(app, brokers, config, kafka, clock)
        self._clock = self._target.clock
        self._dispatcher: Dispatcher | None = None
        self._opening: asyncio.Future[None] | None = None
        self._lifetime: Lifetime
        self._is_closed = False
        self._turn = asyncio.Lock()
        self._queued = 0

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def core(self) -> Core:
        """The app's catalog and shards, and the codecs of its messages. The client must be connected."""
        if self._dispatcher is None:
            raise StreamshardError("The client is not connected yet. Use `async with`.")
        return self._dispatcher.link.core

    async def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        wait: bool = True,
        timeout: Duration = TIMEOUT_S,
    ) -> None:
        """Returns once Kafka has the signal. With `wait=False`, `flush` or closing reports a failure."""
        value, options = encode(call), options_for(self._clock, id, delay, at)
        await self._dispatch(call.type_name, call.key, value, options, timeout, call.signature, False, wait)

    async def flush(self, timeout: Duration = FLUSH_TIMEOUT_S) -> None:
        """Waits until Kafka has everything sent so far, and raises if any of it failed."""
        dispatcher = await self._open()
        dispatcher.send_gathered()
        await asyncio.to_thread(dispatcher.tracker.flush, seconds(timeout))

    async def call(self, call: Call[R], *, id: str | None = None, timeout: Duration = TIMEOUT_S) -> R:
        """After a `TimeoutError` the outcome is unknown. Repeating the call with the same `id` is safe."""
        value, options = encode(call), options_for(self._clock, id)
        reply = await self._dispatch(call.type_name, call.key, value, options, timeout, call.signature, True)
        result: R
        if (core := self.core).can_decode(reply):
            result = core.result(call.signature, reply)
        else:
            result = await self._learn(core.result, call.signature, reply)
        return result

    @overload
    async def read(self, entity: type[E], key: str, *, timeout: Duration = ...) -> E | None: ...

    @overload
    async def read(self, entity: str, key: str, *, timeout: Duration = ...) -> dict[str, Any] | None: ...

    async def read(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """Committed state, which shows every call that has returned. A type's name gives the JSON form."""
        link = (await self._open()).link
        if (bare := link.key_of_window(entity, key)) and await _is_hosted(link, name_of(entity)):
            return windows.by_key(bare, await self.windows(entity, bare, timeout=timeout)).get(key)
        if (reply := await self._ask_region(link, name_of(entity), key, core.READ, timeout)) is None:
            return await asyncio.to_thread(link.scan_for, entity, key)
        if link.core.can_decode(reply):
            return link.core.state_in(entity, reply)
        return await self._learn(link.core.state_in, entity, reply)

    @overload
    async def windows(
        self, entity: type[E], key: str, *, timeout: Duration = ...
    ) -> builtins.list[tuple[Window, E]]: ...

    @overload
    async def windows(
        self, entity: str, key: str, *, timeout: Duration = ...
    ) -> builtins.list[tuple[Window, dict[str, Any]]]: ...

    async def windows(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """The key's open windows with their committed states, the earliest first."""
        link, found, after = (await self._open()).link, [], None
        while reply := await self._ask_region(link, name_of(entity), key, windows.question(after), timeout):
            pairs, after = await asyncio.to_thread(windows.page, link, entity, reply)
            found += pairs
            if after is None:
                return found
        return await asyncio.to_thread(windows.scan, link, entity, key)

    async def items(
        self,
        entity: EntityRef,
        key: str,
        field: str,
        *,
        start: Any = None,
        stop: Any = None,
        reverse: bool = False,
        limit: int | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> builtins.list[tuple[Any, Any]]:
        """The committed pairs of a `Map` or a `Log`, from `start` up to but not including `stop`."""
        pairs = self.each_item(
            entity, key, field, start=start, stop=stop, reverse=reverse, limit=limit, timeout=timeout
        )
        return [pair async for pair in pairs]

    async def each_item(
        self,
        entity: EntityRef,
        key: str,
        field: str,
        *,
        start: Any = None,
        stop: Any = None,
        reverse: bool = False,
        limit: int | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> AsyncIterator[tuple[Any, Any]]:
        """Like `items`, for `async for`, holding one page at a time. `timeout` is for each page."""
        link, selection = (await self._open()).link, Selection(field, start, stop, reverse, limit)
        reader = await asyncio.to_thread(ItemReader, link, entity, key, selection)
        while not reader.is_done:
            reply = await self._ask_region(link, reader.type_name, key, reader.request(), timeout)
            pairs = reader.scan() if reply is None else iter(await asyncio.to_thread(reader.take, reply))
            while chunk := await asyncio.to_thread(tuple, islice(pairs, 1_000)):
                for pair in chunk:
                    yield pair

    async def _ask_region(
        self, link: Link, type_name: str, key: str, question: bytes, timeout: Duration
    ) -> bytes | None:
        """None if no region runs, or none is left to answer."""
        if not await _is_hosted(link, type_name):
            return None
        asking = asyncio.ensure_future(self.request(type_name, key, question, None, timeout))
        try:
            while not (await asyncio.wait([asking], timeout=LOOK_AGAIN_S))[0]:
                if not await _is_hosted(link, type_name):
                    return None
            return asking.result()
        finally:
            if not asking.cancel() and not asking.cancelled():
                asking.exception()

    @overload
    def list(self, entity: type[E]) -> AsyncIterator[tuple[str, E]]: ...

    @overload
    def list(self, entity: str) -> AsyncIterator[tuple[str, dict[str, Any]]]: ...

    async def list(self, entity: EntityRef) -> AsyncIterator[tuple[str, Any]]:
        """Every key with its committed state, in the order of keys, for `async for`. It needs no region."""
        entities = (await self._open()).link.entities(entity)
        async for pair in read_on_thread(entities):
            yield pair

    async def start(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> None:
        """Returns once the entity is active."""
        replies.parse(await self.request(name_of(entity), key, core.START, options_for(self._clock), timeout))

    async def request(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> bytes:
        """Calls with a message in its wire form, and returns the reply's, even if that is an error."""
        return await self._dispatch(type_name, key, value, options, timeout, None, True)

    async def post(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None = None,
        timeout: Duration = TIMEOUT_S,
        *,
        wait: bool = True,
    ) -> None:
        """Sends a message in its wire form, as a signal."""
        await self._dispatch(type_name, key, value, options, timeout, None, False, wait)

    async def close(self) -> None:
        """Flushes first."""
        if self._is_closed:
            return
        self._is_closed = True
        if self._opening is not None:
            await asyncio.wait([self._opening])
        if (dispatcher := self._dispatcher) is None or self._lifetime.pid != os.getpid():
            return
        dispatcher.send_gathered()
        try:
            await asyncio.to_thread(self._lifetime.end)
        finally:
            dispatcher.deliver()

    async def _dispatch(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None,
        timeout: Duration,
        signature: Signature | None,
        is_call: bool,
        wait: bool = True,
    ) -> bytes:
        """The hot path: when the client is ready and has room, it awaits nothing but the outcome."""
        loop, dispatcher, timeout_s = asyncio.get_running_loop(), self._dispatcher, seconds(timeout)
        deadline_s = loop.time() + timeout_s
        if (
            dispatcher is None
            or dispatcher.loop is not loop
            or self._queued
            or self._is_closed
            or not dispatcher.has_room()
            or (is_call and dispatcher.tracker.replies is None)
            or not dispatcher.link.core.is_ready(type_name, signature)
        ):
            dispatcher = await self._queue(type_name, signature, is_call, timeout_s)
        tracker, token, header = dispatcher.tracker, None, None
        if is_call and tracker.replies is not None:
            token, header = tracker.replies.address()
        record = dispatcher.link.core.record(type_name, key, value, options, signature, header)
        if not wait:
            if not tracker.has_unwaited:
                self._lifetime.expect_unwaited()
            dispatcher.post(record)
            return b""
        request: AsyncRequest = Request(record, token, asyncio.Future(loop=loop), timeout_s, deadline_s)
        dispatcher.submit(request)
        try:
            return await request.waiter
        except asyncio.CancelledError:
            dispatcher.forget(request)
            raise

    async def _queue(
        self, type_name: str, signature: Signature | None, is_call: bool, timeout_s: float
    ) -> Dispatcher:
        """Waits, in order of arrival, until a message can be written without blocking."""
        if is_call:
            check_may_wait()
        self._queued += 1
        try:
            async with asyncio.timeout(timeout_s), self._turn:
                dispatcher = await self._open()
                if not dispatcher.link.core.is_ready(type_name, signature):
                    await asyncio.to_thread(dispatcher.link.core.make_ready, type_name, signature)
                if is_call and dispatcher.tracker.replies is None:
                    await asyncio.to_thread(dispatcher.tracker.listen)
                await dispatcher.wait_for_room()
                return await self._open()
        except TimeoutError:
            raise Unavailable(
                f"The message was not sent: for {timeout_s:g} s, the client was connecting or had too many "
                "messages outstanding. Kafka or the regions are away, or behind."
            ) from None
        finally:
            self._queued -= 1

    async def _open(self) -> Dispatcher:
        loop = asyncio.get_running_loop()
        if self._dispatcher is None and not self._is_closed:
            self._opening = self._opening or loop.create_task(self._connect())
            await asyncio.shield(self._opening)
        if self._dispatcher is None or self._is_closed:
            raise closed()
        if self._dispatcher.loop is not loop or self._lifetime.pid != os.getpid():
            raise StreamshardError(
                "This AsyncClient connected on another event loop, or before a fork. Make one for each loop."
            )
        return self._dispatcher

    async def _open_link(self) -> Link:
        return (await self._open()).link

    async def _connect(self) -> None:
        try:
            self._dispatcher = Dispatcher(
                await asyncio.to_thread(Link, self._target), asyncio.get_running_loop()
            )
            self._lifetime = Lifetime(self, self._dispatcher.tracker)
        finally:
            self._opening = None

    def _learn(self, decode: Callable[[Any, bytes], Any], subject: Any, reply: bytes) -> Awaitable[Any]:
        """Decodes a reply whose schema the catalog has yet to fetch."""

        def fetch_and_decode() -> Any:
            self.core.catalog.get(reply[2:10])
            return decode(subject, reply)

        return asyncio.to_thread(fetch_and_decode)


async def _is_hosted(link: Link, type_name: str) -> bool:
    known = link.last_seen_hosted(type_name)
    return await asyncio.to_thread(link.is_hosted, type_name) if known is None else known
