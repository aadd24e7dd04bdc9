"""Mailboxes that know the earliest event in each of them, which holds the watermark back."""

from collections import Counter, deque
from collections.abc import Callable, Iterator

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.wire import keys, keyspaces, stored
from streamshard.wire.event_time import Hold
from streamshard.wire.options import LATE, event_in
from streamshard.wire.stored import Envelope, Lane

_EXACT = 64
_RUN = 256
"""Behind the first few, one item stands for so many messages, with the earliest of their times."""


class EventMailboxes(Mailboxes):
    def __init__(
        self,
        clock: ShardClock,
        store: SystemStore,
        timers: Timers,
        activations: Activations,
        *,
        on_left: Callable[[bytes], None],
    ) -> None:
        """`on_left` hears the bare key of each entity whose mailbox an event has left."""
        super().__init__(clock, store, timers, activations)
        self.busy = Counter[bytes]()
        """The bare keys that have not finished what their own stage released."""
        self._on_left = on_left
        self._parked: dict[bytes, dict[str, deque[tuple[int, int]]]] = {}
        """By key and stage: the sequence and time of each event that has no earlier one behind it."""
        if store.counts["$mail"]:
            for key, data in store.each(keys.MAIL + activations.type.name.encode() + b"\0"):
                _, owner, sequence = keys.split_owner(key)
                self._note(owner, int.from_bytes(sequence), store.decode(key, data, stored.ENVELOPE))

    def holds(self) -> Iterator[tuple[str, Hold]]:
        earliest: dict[str, tuple[int, bytes]] = {}
        for key, stages in self._parked.items():
            for stage, events in stages.items():
                earliest[stage] = min(found := (events[0][1], key), earliest.get(stage, found))
        for stage, (time_ms, key) in earliest.items():
            name = f"{self._activations.type.name} {key.decode()[:120]!r}"
            yield stage, Hold(time_ms, f"the entity {name}, which {self._why(key)}")

    def park(self, activation: Activation, envelope: Envelope, *, from_holder: bool) -> None:
        if not from_holder:
            self._note(activation.key, self.open(activation).mail.next, envelope)
        super().park(activation, envelope, from_holder=from_holder)

    def pop(self, activation: Activation, lane: Lane) -> None:
        super().pop(activation, lane)
        stages = self._parked.get(activation.key)
        if stages is not None and lane is self.open(activation).mail:
            for stage in [stage for stage, events in stages.items() if events[0][0] < lane.first]:
                stages[stage].popleft()
                if not stages[stage]:
                    del stages[stage]
                    self._count(activation.key, stage, -1)
                self._on_left(activation.address)
            if not stages:
                del self._parked[activation.key]

    def _note(self, key: bytes, sequence: int, envelope: Envelope) -> None:
        event, time_ms = event_in(envelope.headers)
        if event is not None and event.kind != LATE:
            events = self._parked.setdefault(key, {}).setdefault(event.stage, deque())
            if not events:
                self._count(key, event.stage, 1)
            while events and events[-1][1] >= time_ms:
                events.pop()
            if len(events) > _EXACT and sequence - events[-2][0] < _RUN:
                time_ms = events.pop()[1]
            events.append((sequence, time_ms))

    def _count(self, key: bytes, stage: str, change: int) -> None:
        if stage == (entity_type := self._activations.type).name:
            self.busy[address := entity_type.address(key)] += change
            if not self.busy[address]:
                del self.busy[address]

    def _why(self, key: bytes) -> str:
        activation = self._activations.cache.peek(key)
        mailbox = activation.mailbox if activation is not None else None
        if mailbox is None:
            mailbox = self._store.load(keyspaces.MAILBOX, self._activations.owner(key))
        if mailbox is not None and mailbox.holder is not None:
            return f"is locked by {mailbox.holder.workflow} {mailbox.holder.id[:120]!r}"
        return (
            f"waits for {mailbox.waiting[:200]}" if mailbox and mailbox.waiting else "is busy with its mail"
        )
