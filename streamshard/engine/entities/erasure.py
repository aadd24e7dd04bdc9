"""Erases all that a shard holds of an entity. `region/retention/purger.py` then removes the old bytes.

An erasure joins the mailbox like any message, so it waits for a lock's holder and for an operation that is
running. The mail before it is then dropped, not run. What it leaves names the entity only by a hash.
"""

from collections.abc import Callable, Iterator
from typing import Any

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.deduplication import ERASED, Deduplicator
from streamshard.engine.entities.delivery import BuiltIn, Delivery
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.entities.outcomes import Outcomes
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.collections import CLEAN_UP
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.state.write_set import Commands
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.model.repairs import parse_request
from streamshard.wire import dead_letters, keys, keyspaces, repairs, stored
from streamshard.wire.messages import LockRequest
from streamshard.wire.repairs import Change
from streamshard.wire.stored import Envelope, Timer, TimerKind


def is_erasure(payload: Any) -> bool:
    return isinstance(payload, BuiltIn) and payload.name == repairs.ERASE


class Eraser:
    def __init__(
        self,
        env: Environment,
        clock: ShardClock,
        store: SystemStore,
        timers: Timers,
        outbox: Outbox,
        activations: Activations,
        mailboxes: Mailboxes,
        deduplicator: Deduplicator,
        outcomes: Outcomes,
        decode: Callable[[Activation, Envelope], Delivery],
        erase_events: Callable[[bytes], bool],
    ) -> None:
        """`erase_events` removes what a key has in event time, and says whether that included state."""
        self._env, self._clock, self._store, self._timers, self._outbox = env, clock, store, timers, outbox
        self._activations, self._mailboxes = activations, mailboxes
        self._deduplicator, self._outcomes, self._erase_events = deduplicator, outcomes, erase_events
        self._type_name, self._decode = activations.type.name, decode

    def expect(self, activation: Activation) -> None:
        """An erasure has joined the mailbox."""
        mailbox = self._mailboxes.open(activation)
        mailbox.erasures += 1
        if mailbox.holder is None and mailbox.waiting:
            self._mailboxes.wake(activation)

    def drop(self, delivery: Delivery) -> None:
        """For the head of a mailbox that has an erasure behind it."""
        if isinstance(delivery.payload, LockRequest):
            # Its workflow has no way to hear a refusal. It gets the lock of what is left.
            self._mailboxes.park(delivery.activation, delivery.envelope, from_holder=False)
        else:
            self.refuse(delivery)
        self._outcomes.skip(delivery)

    def run(self, delivery: Delivery, message: BuiltIn) -> None:
        activation, address = delivery.activation, delivery.activation.address
        is_repeat = self._deduplicator.is_repeat(delivery)
        self._mailboxes.finish(delivery)
        if not is_repeat:
            self._deduplicator.record(delivery, None, None)
            existed = self.wipe(activation)
            # A window that was busy as its key was erased has its own turn, for itself alone.
            if not (request := parse_request(message.name, message.arguments)).window:
                existed |= self._erase_events(address)
                self._erase_rest(address, request.by)
            within_ms = round(self._env.settings.erase_within * 1000)
            result = {"existed": existed, "at_ms": self._clock.now_ms, "within_ms": within_ms}
            self._outbox.answer_client(delivery.options, self._outbox.json_reply(result))
        self._outcomes.skip(delivery)

    def wipe(self, activation: Activation) -> bool:
        """State, items and named timers. Returns whether there was state."""
        existed = self._activations.committed(activation) is not None
        for _ in range(2):  # As it stops, its hook may set a timer.
            self._outcomes.carry_out(activation, Commands(delete=True))
        return existed

    def timers_of(self, prefix: bytes, address: bytes) -> Iterator[tuple[bytes, Timer]]:
        """They are in the order of time, so this looks at every one under the prefix."""
        store, address_of = self._store, self._activations.type.address
        for key, data in store.each(prefix):
            if address in data:
                timer = store.decode(key, data, stored.TIMER)
                if timer.type_name == self._type_name and address_of(timer.key) == address:
                    yield key, timer

    def refuse(self, delivery: Delivery) -> None:
        """For the head of a mailbox, or a message that waited for its time. A repeat of it is refused too."""
        self._deduplicator.record(delivery, None, ERASED)
        self._outbox.refuse(delivery.options, ERASED)

    def _erase_rest(self, address: bytes, by: str) -> None:
        store, now_ms = self._store, self._clock.now_ms
        for key, timer in self.timers_of(keys.TIMER, address):
            is_retry = timer.kind is TimerKind.WAKE and timer.key != address
            if not is_retry and (timer.kind, timer.name) != (TimerKind.WAKE, CLEAN_UP):
                self._timers.remove(key)
                if timer.envelope is not None:
                    self.refuse(self._decode(self._activations.get(timer.key), timer.envelope))
        self._deduplicator.erase(address)
        for key, _ in store.each(keys.REPAIR + self._activations.owner(address)):
            store.delete(key)
        digest = repairs.entity_digest(self._type_name, address)
        place = b"%b\0%b%b" % (self._type_name.encode(), digest, keys.number(now_ms))
        store.save(keyspaces.ERASURE, place, Change("erase", by, now_ms))
        store.counts["$erased"] += 1
        self._outbox.add(dead_letters.erasure(self._env.topics.dead_letters, self._outbox.shard, digest))
