"""Admit: decides whether a message runs now, waits for its time or in the mailbox, or is a repeat.

It also deals with what is no operation: locks, built-in questions, repairs, and timers with no call.
"""

from dataclasses import replace

from streamshard.engine.entities import locks, queries
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.deduplication import Deduplicator
from streamshard.engine.entities.delivery import BuiltIn, Delivery, Undecoded
from streamshard.engine.entities.erasure import Eraser, is_erasure
from streamshard.engine.entities.expiry import TTL, Expiry
from streamshard.engine.entities.lifecycle import Lifecycle
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.entities.outcomes import Outcomes
from streamshard.engine.entities.repairs import Repairs
from streamshard.engine.entities.states import ACTIVE, PASSIVATING
from streamshard.engine.environment import USER_ERRORS
from streamshard.engine.messaging import sending
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.write_set import Commands
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.errors import DataLoss, InvalidData, InvalidValue, StoreError, TryLater
from streamshard.model.retry import NEVER
from streamshard.wire import failures, repairs, windows
from streamshard.wire.messages import LockRequest, Release
from streamshard.wire.options import TIMESTAMP
from streamshard.wire.stored import Envelope, Timer, TimerKind


class Admission:
    def __init__(
        self,
        clock: ShardClock,
        timers: Timers,
        outbox: Outbox,
        activations: Activations,
        mailboxes: Mailboxes,
        named_timers: NamedTimers,
        expiry: Expiry,
        deduplicator: Deduplicator,
        lifecycle: Lifecycle,
        outcomes: Outcomes,
        entity_locks: locks.Locks,
        entity_queries: queries.Queries,
        entity_repairs: Repairs,
        eraser: Eraser,
    ) -> None:
        self._clock = clock
        self._timers = timers
        self._outbox = outbox
        self._activations = activations
        self._mailboxes = mailboxes
        self._named_timers = named_timers
        self._expiry = expiry
        self._deduplicator = deduplicator
        self._lifecycle = lifecycle
        self._outcomes = outcomes
        self._locks = entity_locks
        self._queries = entity_queries
        self._repairs = entity_repairs
        self._eraser = eraser

    def admit(self, delivery: Delivery) -> bool:
        """True if its operation is to run now, on an entity that has started. Otherwise it is dealt with."""
        activation = delivery.activation
        is_clear = activation.mailbox is None and activation.life is not PASSIVATING
        is_next = delivery.is_parked or (delivery.is_routine and is_clear)
        if not is_next and not self._is_next(delivery):
            return False
        if not delivery.is_routine and delivery.timer_name is not None and self._settle_timer(delivery):
            self._outcomes.skip(delivery)
        elif delivery.method is None:
            self._run_other(delivery)
        elif delivery.options.id is not None and self._deduplicator.is_repeat(delivery):
            self._outcomes.skip(delivery)
        else:
            return activation.life is ACTIVE or self._start(delivery)
        return False

    def _is_next(self, delivery: Delivery) -> bool:
        """For a message that has just arrived, or whose time has just come."""
        activation, options, payload = delivery.activation, delivery.options, delivery.payload
        if delivery.method is None and (error := self._fault(delivery)) is not None:
            self._outcomes.reject(delivery, failures.capture(error, with_traceback=False))
            return False
        # One that comes as an envelope is due, even if the clock has been set back since.
        at_ms = options.at_ms
        if at_ms is not None and at_ms > self._clock.wall_ms and type(delivery.origin) is not Envelope:
            self._schedule(delivery, at_ms)
            return False
        from_holder = options.caller is not None and options.caller.section >= 0
        if delivery.method is None:
            if isinstance(payload, BuiltIn) and payload.name in queries.NAMES:
                self._queries.answer(delivery, payload)
                return False
            if isinstance(payload, Release):
                if not self._locks.accept_release(activation, payload):
                    return False
                from_holder = True
        if from_holder and options.caller is not None and not locks.holds(activation, options.caller):
            self._outcomes.reject(delivery, locks.NOT_HELD)
            return False
        is_clear = not activation.lane if from_holder else activation.mailbox is None
        if is_clear and activation.life is not PASSIVATING:
            return True
        if isinstance(payload, LockRequest) and not payload.may_wait:
            self._locks.refuse(payload)
            return False
        self._mailboxes.park(activation, delivery.envelope, from_holder=from_holder)
        if delivery.method is None and is_erasure(payload):
            self._eraser.expect(activation)
        self._outcomes.move_on(activation)
        return False

    def _fault(self, delivery: Delivery) -> Exception | None:
        """Why a message that is no operation can never run."""
        payload = delivery.payload
        if isinstance(payload, BuiltIn) and payload.name == windows.QUERY:
            return InvalidValue(f"{self._activations.type.name} has no windows.")
        if isinstance(payload, Undecoded):
            return payload.error if isinstance(payload.error, InvalidValue | InvalidData) else None
        try:
            if isinstance(payload, LockRequest | Release):
                self._locks.check(delivery, payload)
            elif isinstance(payload, BuiltIn) and payload.name in repairs.NAMES:
                self._repairs.check(delivery, payload)
        except InvalidValue as error:
            return error
        return None

    def _schedule(self, delivery: Delivery, at_ms: int) -> None:
        if not self._deduplicator.is_repeat(delivery):
            self._deduplicator.scheduled(delivery)
            name, key = self._activations.type.name, delivery.activation.key
            self._timers.set(at_ms, Timer(TimerKind.DELIVER, name, key, "", delivery.envelope))

    def _start(self, delivery: Delivery) -> bool:
        """Starts the entity for a message. If it does not start, that is the message's failure."""
        try:
            self._lifecycle.start(delivery.activation)
        except (StoreError, DataLoss):
            raise
        except (*USER_ERRORS, TryLater) as error:
            retry = NEVER if delivery.method is None else delivery.method.policy.retry
            self._outcomes.fail(delivery, error, retry, is_ours=True)
            return False
        return True

    def _run_other(self, delivery: Delivery) -> None:
        payload, outcomes = delivery.payload, self._outcomes
        if isinstance(payload, LockRequest):
            self._locks.acquire(delivery, payload)
        elif isinstance(payload, Release):
            self._locks.release(delivery, payload)
        elif isinstance(payload, Undecoded):
            if (error := self._fault(delivery)) is None:
                outcomes.fail(delivery, payload.error, NEVER, is_ours=True)
            else:
                outcomes.reject(delivery, failures.capture(error, with_traceback=False))
        elif isinstance(payload, BuiltIn) and payload.name in repairs.NAMES:
            (self._eraser if is_erasure(payload) else self._repairs).run(delivery, payload)
        elif self._start(delivery):
            self._lifecycle.remember(delivery.activation)
            self._deduplicator.record(delivery, None, None)
            self._outbox.succeed(delivery.value, delivery.options, None)
            outcomes.skip(delivery)

    def _settle_timer(self, delivery: Delivery) -> bool:
        """Deals with a named timer's message, unless it is an operation for this entity to run."""
        activation, envelope = delivery.activation, delivery.envelope
        if envelope.timer_name == TTL:
            # A change in the open batch puts off the expiry only as it is written.
            self._activations.write(activation)
        timer = self._named_timers.current(activation.key, envelope)
        if timer is None:
            return True
        if envelope.timer_name == TTL:
            self._mailboxes.finish(delivery)
            if self._expiry.has_expired(activation.key, timer):
                self._outcomes.carry_out(activation, Commands(delete=True))
            return True
        if not self._named_timers.is_own(activation.key, timer):
            send = timer.send
            if timer.cron is not None:
                send = replace(send, headers=[*send.headers, (TIMESTAMP, b"%d" % envelope.timestamp_ms)])
            self._outbox.release(sending.from_send(send), envelope.id)
            return True
        return False
