"""A provider behind a limit, and the promises of limits. Only runs that use it have it in their app."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from simulator.bank import MEMORY, PATIENT, Account, app
from simulator.history import History
from streamshard import App, Context, Entity, op, step
from streamshard.codec import NO_SCHEMAS
from streamshard.wire import keys
from streamshard.wire.topics import LIMITS

RATE, PER_MS, CONCURRENCY = 3, 1_500, 2

_extra = App(app.name)
_limit = _extra.limit("provider", rate=RATE, per=PER_MS / 1000, concurrency=CONCURRENCY)


@dataclass(eq=False)
class _Attempt:
    shard: int
    epoch: int


class Provider:
    """Judges each attempt as it starts. One whose shard has a later owner is beyond any limit's reach."""

    def __init__(
        self, history: History, now_ms: Callable[[], int], locate: Callable[[str], tuple[int, int]]
    ) -> None:
        """`locate` gives a key's shard, and its epoch in the process that asks."""
        self._history, self._now_ms, self._locate = history, now_ms, locate
        self._running: list[_Attempt] = []
        self._starts_ms: list[int] = []

    async def serve(self, key: str, wait_ms: int) -> None:
        attempt, history = _Attempt(*self._locate(key)), self._history
        self._running.append(attempt)
        if self._counts(attempt):
            self._starts_ms.append(now_ms := self._now_ms())
            if (running := sum(map(self._counts, self._running))) > CONCURRENCY:
                history.overloads.append(f"{running} attempts run at once, as that of {key} starts")
            span_ms = PER_MS - history.lead_ms - history.lag_ms
            if (recent := sum(now_ms - each_ms < span_ms for each_ms in self._starts_ms)) > RATE:
                history.overloads.append(f"{recent} attempts started within {span_ms} ms, the last for {key}")
        try:
            await asyncio.sleep(wait_ms / 1000)
        finally:
            self._running.remove(attempt)

    def _counts(self, attempt: _Attempt) -> bool:
        """A reshard or a restore ends every ownership. Its checkpoints name no region."""
        last = self._history.checkpoints.get(attempt.shard, [])[-1:]
        return any(each.region and attempt.epoch >= each.epoch for each in last)


_providers: list[Provider] = []


def arrange(provider: Provider | None) -> None:
    """Adds the limit and its users to the bank, or takes them out."""
    _providers[:] = [provider] if provider else []
    for name in (*_extra.types, LIMITS):
        app.entities.pop(name, None)
        app.workflows.pop(name, None)
    app.limits = dict(_extra.limits) if provider else {}
    if provider:
        app.entities |= _extra.entities
        app.workflows |= _extra.workflows


@_extra.entity
class Card(Entity):
    @op(limit=_limit, retry=PATIENT, timeout=5)
    async def charge(self, wait_ms: int, failures: int) -> None:
        await _providers[0].serve(self.ctx.key, wait_ms)
        if self.ctx.message.attempt <= failures:
            raise ConnectionError(self.ctx.key)


@step(limit=_limit, retry=PATIENT, timeout=5)
async def authorise(id: str, wait_ms: int) -> None:
    await _providers[0].serve(id, wait_ms)


@_extra.workflow(retention=MEMORY)
async def purchase(ctx: Context, key: str, wait_ms: int, failures: int) -> str:
    """Its first step may be given up, while it waits for its permit or while it runs."""

    async def try_first() -> None:
        await ctx.run(authorise, ctx.id, wait_ms)

    await ctx.race(done=try_first(), late=ctx.sleep(0.4))
    await ctx.gather(ctx.run(authorise, ctx.id, wait_ms), ctx.call(Card.charge(key, wait_ms, failures)))
    return await ctx.call(Account.deposit(key, ctx.id, 0))


purchase.code_version = b"bank"


def limits_hold(history: History) -> Iterator[str]:
    yield from history.overloads


def no_permit_leaks(history: History) -> Iterator[str]:
    for table in history.tables.values() if LIMITS in app.entities else ():
        if (state := table.get(keys.state_prefix(LIMITS) + _limit.name.encode())) is not None:
            limiter = app.entities[LIMITS].state.detach(state, NO_SCHEMAS)
            if len(limiter.permits) or len(limiter.queue):
                yield f"{len(limiter.permits)} permits are out, and {len(limiter.queue)} requests wait"
