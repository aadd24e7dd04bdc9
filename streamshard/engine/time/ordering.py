"""The host of an entity type in an app with event time: its ordered mail and its event timers."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import structs

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.entities.host import EntityHost, Parts
from streamshard.engine.environment import Environment
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.event_queue import EventQueue
from streamshard.engine.time.event_timers import EventTimers
from streamshard.engine.time.parked_events import EventMailboxes
from streamshard.engine.time.shard_time import ShardTime
from streamshard.errors import TryLater
from streamshard.model.durations import to_datetime
from streamshard.model.entity_type import EntityType
from streamshard.model.windows import Window
from streamshard.wire import keys
from streamshard.wire.event_time import SOURCES, Hold
from streamshard.wire.messages import Failure
from streamshard.wire.options import LATE, PREFIX, SOFT, Event, Options, event_in
from streamshard.wire.stored import Envelope, NamedTimer, Timer, TimerKind

AFTER_TIMER = "~"
AFTER_TIMERS = "~~"
"""Start an origin. Timers that timers set could go on for ever, so no backfill awaits what they send."""

_LAST_MS = 200_000_000_000_000
"""In the year 8307, so that any window's end is still a `datetime`."""


class OrderedHost(EntityHost):
    _mailboxes: EventMailboxes

    def __init__(
        self,
        env: Environment,
        entity_type: EntityType,
        clock: ShardClock,
        store: SystemStore,
        *others: Any,
        time: ShardTime,
        parts: Parts | None = None,
    ) -> None:
        self._time, self._stage = time, entity_type.name
        self._is_paused = env.pauses.covers(entity_type.name)
        self._queue = EventQueue(store, entity_type.name)
        self._ordered = {method for method in entity_type.operations.values() if method.policy.ordered}
        stages = env.app.stages
        self._not_earlier = frozenset(stages[stages.index(entity_type.name) :])
        self._has_windows = any(each.window for each in env.app.entities.values())
        parts = replace(
            parts or Parts(),
            mailboxes=partial(EventMailboxes, on_left=self._event_left),
            named_timers=partial(EventTimers, queue=self._queue, on_set=self._timer_set),
            event_time=self,
        )
        super().__init__(env, entity_type, clock, store, *others, parts=parts)  # type: ignore[misc]
        time.stages.append(self)

    # For users' code

    def watermark_ms(self, delivery: Delivery | None) -> int:
        """Less than the stage's own while what that has released is still to run."""
        times_ms = [self._clock.now_ms if self._time.follows_clock else self._watermark_ms, self.first_ms]
        if delivery is not None and (event := delivery.options.event) is not None and event.kind != LATE:
            is_closing = delivery.method is not None and delivery.method is self._type.close
            time_ms = (delivery.options.timestamp_ms or 0) + is_closing
            times_ms = [time_ms] if event.stage == self._stage else [*times_ms, time_ms]
        return min(time_ms for time_ms in times_ms if time_ms is not None)

    def window(self, activation: Activation, delivery: Delivery | None) -> Window | None:
        return None

    def timer_event(self, given: Options, time_ms: int) -> tuple[Event, int]:
        """An event leads to no earlier one, since the watermark may have passed that."""
        if (cause := given.event) is None:
            return Event(SOFT, self._stage, AFTER_TIMER), time_ms
        stage = cause.stage if cause.stage in self._not_earlier else self._stage
        origin = AFTER_TIMERS if cause.origin.startswith(AFTER_TIMER) else AFTER_TIMER
        origin += cause.origin.lstrip(AFTER_TIMER)
        return Event(cause.kind, stage, origin), max(time_ms, given.timestamp_ms or 0)

    # For the watermark

    @property
    def first_ms(self) -> int | None:
        return self._queue.first_ms

    @property
    def has_work(self) -> bool:
        return not self._is_paused and self._queue.due(self._watermark_ms) is not None

    def holds(self) -> Iterator[tuple[str, Hold]]:
        yield from self._mailboxes.holds()
        if (earliest_ms := self._queue.earliest_ms) is not None:
            yield self._stage, Hold(earliest_ms, f"work of {self._stage} that is due")

    def next_release(self) -> str | None:
        key = None if self._is_paused else self._queue.due(self._watermark_ms)
        return None if key is None else self._env.message_id(f"{self._intake.partition}:{key[-200:].hex()}")

    def release(self, limit: int, fail_with: Failure | None) -> int:
        queue, busy, budget, done = self._queue, self._mailboxes.busy, self._env.budget, 0
        limit = 0 if self._is_paused else limit
        while done < limit and not budget.halt and (key := queue.due(self._watermark_ms)) is not None:
            entry = queue.read(key)
            if (address := self._type.address(entry.key)) in busy:
                queue.put_aside(key, address)
            else:
                queue.remove(key)
                self._run_entry(entry, key, fail_with)
                if address not in busy:
                    queue.bring_back(address)
            done += 1
        return done

    @property
    def _watermark_ms(self) -> int:
        return self._time.progress.watermarks_ms.get(self._stage, 0)

    def _erase_events(self, address: bytes) -> bool:
        for key, entry in self._eraser.timers_of(keys.EVENT_QUEUE + self._stage.encode() + b"\0", address):
            # A window that is still busy keeps its closing, for what comes after the erasure.
            if entry.kind is not TimerKind.WAKE or self._activations.get(entry.key).mailbox is None:
                self._queue.cancel(key, address)
                if entry.envelope is not None and not entry.name:
                    self._eraser.refuse(
                        self._decoder.stored(self._activations.get(entry.key), entry.envelope)
                    )
        self._time.has_news = True
        return False

    def _event_left(self, address: bytes) -> None:
        self._time.has_news = True
        if address not in self._mailboxes.busy:
            self._queue.bring_back(address)

    def _timer_set(self, timer: NamedTimer) -> None:
        if not self._has_windows:
            self._must_pass(timer.due_ms, event_in(timer.send.headers)[0])

    def _must_pass(self, time_ms: int, event: Event | None) -> None:
        if event is None or not event.origin.startswith(AFTER_TIMERS):
            self._time.must_reach(time_ms + 1)

    def _run_entry(self, entry: Timer, key: bytes, fail_with: Failure | None) -> None:
        envelope = entry.envelope
        if envelope is not None and not entry.name:
            return self._run_released(
                self._decoder.stored(self._activations.get(entry.key), envelope), fail_with
            )
        sequence = int.from_bytes(key[-len(entry.key) - 8 : -len(entry.key)])
        timer_id = self._env.message_id(f"{self._store.topic}:{self._intake.partition}:timer:{sequence}")
        self._env.counters["event_timers_fired"] += 1
        if envelope is None:
            return self.fire(entry, self._queue.time_ms(key), timer_id, fail_with)
        target = entry.name.encode()
        if (envelope.topic, target) != (self._intake.topic, self._type.address(entry.key)):
            record = envelope.topic, envelope.value, target, envelope.partition, envelope.headers
            return self._time.outbox.release(record, timer_id)
        envelope.id = timer_id
        return self._run_timer(self._decoder.stored(self._activations.get(entry.key), envelope), fail_with)

    def _run_released(self, delivery: Delivery, fail_with: Failure | None) -> None:
        super()._run_stored(delivery, fail_with)

    def _run_timer(self, delivery: Delivery, fail_with: Failure | None) -> None:
        super()._run_stored(delivery, fail_with)

    # For messages that arrive

    def _run(self, deliveries: Generator[Delivery]) -> int:
        return super()._run(self._route(deliveries) if self._ordered or self._type.window else deliveries)

    def _run_stored(self, delivery: Delivery, fail_with: Failure | None) -> None:
        is_placed = (
            fail_with is not None or delivery.timer_name is not None or not self._is_unplaced(delivery)
        )
        for each in (delivery,) if is_placed else self._place(delivery):
            super()._run_stored(each, fail_with)

    def _is_unplaced(self, delivery: Delivery) -> bool:
        """One that was parked may have waited for code that knows its operation."""
        event = delivery.options.event
        is_released = delivery.is_parked and event is not None and event.stage in self._not_earlier
        return delivery.method in self._ordered and not is_released

    def _route(self, deliveries: Generator[Delivery]) -> Generator[Delivery]:
        ordered = self._ordered
        with closing(deliveries):
            for delivery in deliveries:
                if delivery.method in ordered:
                    yield from self._place(delivery)
                else:
                    yield delivery

    def _place(self, delivery: Delivery) -> list[Delivery]:
        """Queues or refuses a message that goes by its time, or returns what is to run now."""
        options, watermark_ms = delivery.options, self._watermark_ms
        if self._env.format < 2:
            raise TryLater("Event time waits until every region runs this release.")
        if (options.at_ms or 0) > self._clock.wall_ms and type(delivery.origin) is not Envelope:
            return [delivery]
        event, time_ms = options.event, options.timestamp_ms
        if time_ms is None:
            time_ms = max(delivery.envelope.timestamp_ms, options.at_ms or 0)
        if event is None or event.kind == SOFT:
            time_ms = max(time_ms, watermark_ms)
        if not is_fit(time_ms):
            return self._refuse(delivery, "InvalidValue", "The message's time is in the year 8307 or later.")
        if event is not None and event.kind != LATE and event.stage in self._not_earlier:
            return self._refuse(delivery, "BrokenRule", self._broken_chain(event.stage))
        if time_ms >= watermark_ms and self._waits(delivery):
            self._enqueue(delivery, time_ms)
            return []
        return self._now(delivery, time_ms)

    def _waits(self, delivery: Delivery) -> bool:
        """A transaction's call cannot, since the mail behind its lock holds the watermark back."""
        caller = delivery.options.caller
        return delivery.method in self._ordered and (caller is None or caller.section < 0)

    def _now(self, delivery: Delivery, time_ms: int) -> list[Delivery]:
        event = delivery.options.event
        if event is None or event.kind == LATE or delivery.is_parked:
            return [delivery]
        return self._refuse_late(delivery, time_ms, f"{self._stage} has run later messages in order")

    def _enqueue(self, delivery: Delivery, time_ms: int) -> None:
        cause = delivery.options.event or Event(SOFT, SOURCES, "}")
        event, key = Event(cause.kind, self._stage, cause.origin), delivery.activation.key
        envelope = with_options(
            delivery, structs.replace(delivery.options, timestamp_ms=time_ms, event=event)
        )
        place = self._queue.key_of(time_ms, _sorted_origin(event), self._store.next_sequence(), key)
        self._queue.add(place, Timer(TimerKind.DELIVER, self._stage, key, "", envelope))
        self._must_pass(time_ms, event)
        if delivery.is_parked:
            self._outcomes.skip(delivery)

    def _refuse(self, delivery: Delivery, type_name: str, why: str) -> list[Delivery]:
        self._outcomes.reject(delivery, Failure(type_name, why))
        return []

    def _refuse_late(self, delivery: Delivery, time_ms: int, why: str) -> list[Delivery]:
        self._env.counters["late_messages"] += 1
        when, watermark = (to_datetime(ms).isoformat() for ms in (time_ms, self._watermark_ms))
        return self._refuse(delivery, "Late", f"Its time is {when}, but {why}: the watermark is {watermark}.")

    def _broken_chain(self, stage: str) -> str:
        return (
            f"This message follows from what the watermark released in {stage}, and {self._stage} does not "
            f"come after that, so it may have gone past the message's time. Time reaches the types in this "
            f"order: {', '.join(self._env.app.stages)}. Send it to a longer window, to a type of its own "
            "that is declared later, or to an operation that is neither ordered nor in a window."
        )


def is_fit(time_ms: int) -> bool:
    return -_LAST_MS // 50 < time_ms < _LAST_MS


def with_options(delivery: Delivery, options: Options) -> Envelope:
    """Its envelope, with these in place of its own."""
    envelope = delivery.envelope
    ours = structs.replace(options, trace=None, derived_id=None).headers() or []
    return replace(envelope, headers=[*(h for h in envelope.headers if not h[0].startswith(PREFIX)), *ours])


def _sorted_origin(event: Event) -> bytes:
    """Below the places of timers and closings."""
    origin = event.origin.encode()
    return b"}" + origin if origin >= b"}" else origin
