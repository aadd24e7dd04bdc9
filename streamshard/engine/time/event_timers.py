"""Named timers on either clock. One on the watermark has its entry in the event queue."""

from collections.abc import Callable

from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.intake import Intake
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.event_queue import TIMERS, EventQueue
from streamshard.engine.time.timers import Timers
from streamshard.wire import keyspaces
from streamshard.wire.options import EVENT, TIMESTAMP
from streamshard.wire.stored import Envelope, NamedTimer, Timer, TimerKind


class EventTimers(NamedTimers):
    def __init__(
        self,
        env: Environment,
        clock: ShardClock,
        store: SystemStore,
        timers: Timers,
        intake: Intake,
        type_name: str,
        *,
        queue: EventQueue,
        on_set: Callable[[NamedTimer], None],
    ) -> None:
        super().__init__(env, clock, store, timers, intake, type_name)
        self._queue = queue
        self._on_set = on_set
        self._address = env.app.entities[type_name].address

    def envelope(self, key: bytes, name: str, due_ms: int, timer_id: str) -> Envelope | None:
        envelope = super().envelope(key, name, due_ms, timer_id)
        if envelope is not None and not envelope.value and (timer := self.get(key, name)) and timer.is_event:
            # While it waits in its owner's mailbox, it must hold time back for the message that it will send.
            envelope.headers = [header for header in timer.send.headers if header[0] in (EVENT, TIMESTAMP)]
        return envelope

    def is_own(self, key: bytes, timer: NamedTimer) -> bool:
        return super().is_own(self._address(key), timer)

    def _replace(self, key: bytes, name: str, old: NamedTimer | None, new: NamedTimer | None) -> None:
        store, queue = self._store, self._queue
        if old is not None and old.is_event:
            queue.cancel(queue.key_of(old.due_ms, TIMERS, old.sequence, key), self._address(key))
            store.discard(keyspaces.NAMED_TIMER, self._rest(key, name))
            self._forget(key, name)
            store.counts["$named"] -= 1
            old = None
        if new is None or not new.is_event:
            return super()._replace(key, name, old, new)
        super()._replace(key, name, old, None)
        new.sequence, send = store.next_sequence(), new.send
        if name:
            entry = Timer(TimerKind.NAMED, self._type_name, key, name)
            store.save(keyspaces.NAMED_TIMER, self._rest(key, name), new, is_new=True)
            store.counts["$named"] += 1
        else:
            message = Envelope("", send.topic, send.partition, -1, new.due_ms, send.value, send.headers)
            entry = Timer(TimerKind.DELIVER, self._type_name, key, (send.key or b"").decode(), message)
        queue.add(queue.key_of(new.due_ms, TIMERS, new.sequence, key), entry)
        return self._on_set(new)
