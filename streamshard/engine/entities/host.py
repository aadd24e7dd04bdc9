"""All the entities of one type in one shard: joins the stages, and brings them each kind of input."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.admission import Admission
from streamshard.engine.entities.built_in_context import BuiltInContext
from streamshard.engine.entities.context import Context, EventTime
from streamshard.engine.entities.copies import CopyRunner
from streamshard.engine.entities.decoding import Decoder
from streamshard.engine.entities.deduplication import Deduplicator
from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.entities.erasure import Eraser, is_erasure
from streamshard.engine.entities.expiry import Expiry
from streamshard.engine.entities.invocation import Invoker
from streamshard.engine.entities.lifecycle import RESTART, Lifecycle
from streamshard.engine.entities.locks import Locks
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.entities.outcomes import Outcomes
from streamshard.engine.entities.pipeline import Pipeline
from streamshard.engine.entities.queries import Queries
from streamshard.engine.entities.repairs import Repairs
from streamshard.engine.entities.states import ACTIVE, PASSIVATING
from streamshard.engine.environment import TRY_LATER_MS, Environment
from streamshard.engine.messaging.inbox import Inbox
from streamshard.engine.messaging.intake import Intake
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.messaging.signals import Signal
from streamshard.engine.meter import Meter
from streamshard.engine.permits import Permits
from streamshard.engine.state.collections import CLEAN_UP, Collections
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.id_expiry import IdExpiry
from streamshard.engine.time.timers import Timers
from streamshard.engine.work import WorkQueue
from streamshard.errors import TryLater
from streamshard.model.entity_type import EntityType
from streamshard.wire import keys
from streamshard.wire.messages import Failure
from streamshard.wire.records import Incoming
from streamshard.wire.stored import Timer, TimerKind

_SWEEP = 5_000


@dataclass(frozen=True)
class Parts:
    """What an app with event time replaces, so that no other pays for it."""

    activations: Callable[..., Activations] = Activations
    mailboxes: Callable[..., Mailboxes] = Mailboxes
    named_timers: Callable[..., NamedTimers] = NamedTimers
    event_time: EventTime | None = None


class EntityHost:
    def __init__(
        self,
        env: Environment,
        entity_type: EntityType,
        clock: ShardClock,
        store: SystemStore,
        timers: Timers,
        ids: IdExpiry,
        inbox: Inbox,
        outbox: Outbox,
        work: WorkQueue,
        permits: Permits,
        parts: Parts | None = None,
    ) -> None:
        parts = parts or Parts()
        self._env, self._type, self._clock, self._store = env, entity_type, clock, store
        self._ids, self._inbox, self._work = ids, inbox, work
        name = entity_type.name
        self._intake = intake = Intake(env, clock, outbox, env.topics.inbox(name), outbox.shard)
        self._collections = collections = Collections(env, name, clock, store, timers)
        context_class = BuiltInContext if entity_type.is_built_in else Context
        context = context_class(env, clock, name, collections if entity_type.state.collections else None)
        context.event_time = parts.event_time
        self._activations = activations = parts.activations(
            env, entity_type, clock, store, collections, intake, context, lambda each: lifecycle.release(each)
        )
        self._mailboxes = mailboxes = parts.mailboxes(clock, store, timers, activations)
        mailboxes.on_permit_given_up = lambda limit, key: permits.withdraw(limit, name, key, "")
        self._named_timers = named = parts.named_timers(env, clock, store, timers, intake, name)
        self._expiry = expiry = Expiry(entity_type, clock, store, activations.table, named)
        if entity_type.ttl_ms is not None:
            activations.on_stored = expiry.renew
        deduplicator = Deduplicator(env, clock, store, outbox, ids, entity_type)
        lifecycle: Lifecycle = Lifecycle(
            env,
            clock,
            store,
            timers,
            outbox,
            work,
            context,
            activations,
            named,
            lambda a: outcomes.move_on(a),
        )
        outcomes: Outcomes = Outcomes(
            env, outbox, activations, mailboxes, named, deduplicator, lifecycle, self._make_ready
        )
        shared = activations, mailboxes, deduplicator
        self._eraser = Eraser(
            *(env, clock, store, timers, outbox, *shared, outcomes),
            lambda activation, envelope: self._decoder.stored(activation, envelope),
            self._erase_events,
        )
        admission = Admission(
            *(
                clock,
                timers,
                outbox,
                activations,
                mailboxes,
                named,
                expiry,
                deduplicator,
                lifecycle,
                outcomes,
            ),
            Locks(env, clock, outbox, activations, mailboxes, lifecycle, outcomes),
            Queries(env.directory, outbox, activations, mailboxes, named),
            Repairs(env, clock, store, outbox, context, *shared, lifecycle, outcomes),
            self._eraser,
        )
        invoker = Invoker(env, entity_type, outbox)
        self.copy_runner = CopyRunner(env, entity_type, intake, invoker)
        self._lifecycle, self._outcomes = lifecycle, outcomes
        self._decoder = Decoder(env, entity_type, intake, activations.cache.touched, activations.find)
        self._pipeline = Pipeline(
            env, work, permits, context, activations, mailboxes, admission, invoker, outcomes
        )

    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        return self._run(self._decoder.records(records))

    def receive_signals(self, signals: Sequence[Signal]) -> int:
        return self._run(self._decoder.signals(signals))

    def fail_unrun(self, topic: str, partition: int, record: Incoming, fail_with: Failure) -> bool:
        """Without decoding it, since that may be what kills."""
        try:
            if (admitted := self._intake.admit(record)) is not None:
                key, envelope, options = admitted
                activation = self._activation_for(key)
                delivery = Delivery(
                    activation, None, None, options, envelope.value, envelope, self._intake, False, False
                )
                self._outcomes.fail_unrun(delivery, fail_with)
        except TryLater:
            self._stall()
            return False
        return True

    def fire(self, timer: Timer, due_ms: int, timer_id: str, fail_with: Failure | None = None) -> None:
        if timer.kind is TimerKind.FORGET:
            key = keys.SEEN + self._activations.owner(timer.key) + timer.name.encode()
            self._ids.forget(key, self._store.get(key))
            return
        if timer.kind is TimerKind.WAKE and timer.name == CLEAN_UP:
            self._collections.clean_up(timer.key)
            return
        envelope = timer.envelope
        if timer.kind is TimerKind.NAMED:
            envelope = self._named_timers.envelope(timer.key, timer.name, due_ms, timer_id)
            if envelope is None:
                return
        activation = self._activations.get(timer.key)
        if envelope is not None:
            self._run_stored(self._decoder.stored(activation, envelope), fail_with)
        elif timer.name == RESTART:
            if fail_with is None:
                self._lifecycle.revive(activation, due_ms)
        elif activation.mailbox is not None and activation.mailbox.wake_ms == due_ms:
            self._mailboxes.wake(activation)
            self._outcomes.move_on(activation)

    def resume(self, key: bytes, fail_with: Failure | None = None) -> None:
        """Runs the head of the mailbox, if it can run."""
        activation = self._activations.get(key)
        mailbox, lane = activation.mailbox, activation.lane
        if (
            mailbox is None
            or not lane
            or mailbox.wake_ms
            or activation.task
            or activation.life is PASSIVATING
        ):
            return
        delivery = self._decoder.stored(activation, self._mailboxes.read(activation, lane))
        delivery.is_parked, delivery.failures = True, mailbox.failures
        if mailbox.erasures and mailbox.holder is None:
            if not is_erasure(delivery.payload):
                self._eraser.drop(delivery)
                return
            self._mailboxes.open(activation).erasures -= 1
        self._run_stored(delivery, fail_with)

    def use_permit(self, key: bytes, step: str) -> None:
        if self._mailboxes.take_permit(self._activations.get(key)):
            self.resume(key)

    def next_id(self, key: bytes) -> str:
        activation = self._activations.get(key)
        lane = activation.lane
        return self._mailboxes.read(activation, lane).id if lane else "an empty mailbox"

    def recover(self) -> Iterator[bool]:
        store, prefix = self._store, self._type.name.encode() + b"\0"
        if store.counts["$mail"]:
            for key, _ in store.each(keys.GATE + prefix):
                self._make_ready(keys.split_owner(key)[1])
                yield False
        if self._type.remember:
            batch = self._env.settings.remember_batch
            for count, (key, _) in enumerate(store.each(keys.REMEMBERED + prefix), 1):
                self._lifecycle.revive(self._activations.get(keys.split_owner(key)[1]))
                yield batch is not None and count % batch == 0
        yield from self._expiry.reach_every_entity()

    def sweep(self) -> None:
        if self._type.idle_ms is not None:
            self._activations.cache.evict(_SWEEP, last_ms=self._clock.now_ms - self._type.idle_ms)

    def flush(self) -> None:
        self._mailboxes.flush()
        self._activations.flush()
        self._named_timers.flush()
        self._collections.flush()

    def stop(self) -> None:
        if self._type.hooks:
            for activation in self._activations.cache:
                if activation.task is None:
                    self._lifecycle.passivate(activation)

    def close(self) -> None:
        self._activations.cache.close()

    def active_keys(self) -> list[str]:
        return [activation.name for activation in self._activations.cache if activation.life is ACTIVE]

    def put(self, key: str, state: bytes) -> None:
        activation = self._activations.get(key.encode())
        self._collections.delete_all(activation.key)
        self._activations.replace(activation, state)
        self._activations.reload(activation)

    def measure(self, meter: Meter | None) -> None:
        self._pipeline.invokers.measure(meter)
        self.copy_runner.invokers.measure(meter)

    def _erase_events(self, address: bytes) -> bool:
        return False

    def _activation_for(self, key: bytes) -> Activation:
        """For the key that a message names."""
        return self._activations.get(key)

    def _run(self, deliveries: Generator[Delivery]) -> int:
        try:
            self._pipeline.run(deliveries)
        except TryLater:
            deliveries.close()
            self._stall()
        return self._decoder.taken

    def _run_stored(self, delivery: Delivery, fail_with: Failure | None) -> None:
        if fail_with is None:
            self._pipeline.run((delivery,))
        else:
            self._outcomes.fail_unrun(delivery, fail_with)

    def _stall(self) -> None:
        """Only the catalog can tell what the next message is, and it is away."""
        self._inbox.stalled[self._intake.topic] = self._clock.wall_ms + TRY_LATER_MS

    def _make_ready(self, key: bytes) -> None:
        self._work.make_ready(self, key)
