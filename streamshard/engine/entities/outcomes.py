"""Apply: ends a message with its write set, with a retry or with its failure, and moves its entity on."""

import logging
from collections.abc import Callable

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations, copy_private
from streamshard.engine.entities.deduplication import Deduplicator
from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.entities.lifecycle import Lifecycle
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.entities.states import ACTIVE
from streamshard.engine.environment import TRY_LATER_MS, Environment
from streamshard.engine.messaging import sending
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.collections import StoreFailed
from streamshard.engine.state.write_set import Commands, WriteSet
from streamshard.errors import NeedsNewerCode, OperationError, TryLater
from streamshard.model.retry import Retry
from streamshard.wire import failures
from streamshard.wire.messages import Failure
from streamshard.wire.stored import Tentative, TimerChange

log = logging.getLogger("streamshard.engine")


class Outcomes:
    def __init__(
        self,
        env: Environment,
        outbox: Outbox,
        activations: Activations,
        mailboxes: Mailboxes,
        timers: NamedTimers,
        deduplicator: Deduplicator,
        lifecycle: Lifecycle,
        make_ready: Callable[[bytes], None],
    ) -> None:
        self._env = env
        self._outbox = outbox
        self._activations = activations
        self._mailboxes = mailboxes
        self._timers = timers
        self._deduplicator = deduplicator
        self._lifecycle = lifecycle
        self._make_ready = make_ready

    def apply(self, delivery: Delivery, writes: WriteSet, is_changed: bool) -> None:
        activation = delivery.activation
        if not delivery.is_routine:
            self._consume(delivery)
        if activation.is_ready or (tentative := activation.tentative) is None:
            if writes.copy is not None:
                self._adopt(activation, writes)
            elif is_changed:
                activation.exists = activation.is_dirty = True
            if writes.size:
                self._outbox.publish(writes)
            if not activation.is_ready and activation.exists:
                self._lifecycle.remember(activation)
            if (commands := writes.commands) is not None:
                writes.commands = None
                self.carry_out(activation, commands)
        else:
            self._keep(activation, tentative, writes, is_changed)
        if delivery.wants_result:
            if (options := delivery.options).id is not None:
                self._deduplicator.record(delivery, writes.result, None)
            if options.reply is not None or options.caller is not None:
                self._outbox.succeed(delivery.value, options, writes.result, writes.reply)
        if not activation.is_ready:
            self.move_on(activation)

    def publish(self, activation: Activation, tentative: Tentative, cause: str) -> None:
        """Applies the write set that a transaction kept."""
        for number, send in enumerate(tentative.sends):
            self._outbox.release(sending.from_send(send), f"{cause}/{number}")
        self._timers.apply(activation.key, tentative.timers)
        self._activations.collections.apply(activation.key, tentative.items)
        is_deleted = tentative.changed and tentative.state is None
        if tentative.changed and not is_deleted:
            self._activations.replace(activation, tentative.state)
            self._lifecycle.remember(activation)
        self.carry_out(activation, Commands(delete=is_deleted, passivate=tentative.passivate))

    def carry_out(self, activation: Activation, commands: Commands) -> None:
        if commands.items:
            self._activations.collections.apply(activation.key, commands.items)
        if commands.delete:
            self._activations.replace(activation, None)
            activation.exists = False
        self._timers.apply(activation.key, _timer_changes(commands))
        if commands.delete or commands.passivate:
            self._lifecycle.forget(activation)
            self._lifecycle.passivate(activation)

    def fail(self, delivery: Delivery, error: BaseException, retry: Retry, *, is_ours: bool = False) -> None:
        """`is_ours` tells the engine's own `NeedsNewerCode` from one that users' code let through."""
        if isinstance(error, StoreFailed):
            raise error.args[0]
        wait_ms: int | None = None
        if isinstance(error, TryLater):
            should_wait, wait_ms = True, TRY_LATER_MS
        elif is_ours and isinstance(error, NeedsNewerCode):
            should_wait = True
        else:
            delivery.failures += 1
            wait_ms = retry.wait_ms(error, delivery.failures)
            should_wait = wait_ms is not None
        mailbox = delivery.activation.mailbox
        if mailbox is not None and mailbox.erasures and mailbox.holder is None:
            should_wait = False
        # Only a release can be behind a lock holder's call, and then no one wants that call any more.
        if should_wait and not (mailbox is not None and len(mailbox.holder_mail) > 1):
            self._wait(delivery, error, wait_ms)
            return
        failure = failure_of(error, is_call=delivery.options.is_call)
        self._deduplicator.record(delivery, None, failure)
        self.reject(delivery, failure)

    def reject(self, delivery: Delivery, failure: Failure) -> None:
        if self._deduplicator.is_pending(delivery):
            self._deduplicator.record(delivery, None, failure)
        self._env.counters["failures"] += 1
        self._outbox.fail(delivery.activation.address, delivery.envelope, delivery.options, failure)
        self.skip(delivery)

    def fail_unrun(self, delivery: Delivery, fail_with: Failure) -> None:
        """Even a call leaves a dead letter."""
        if delivery.options.is_call:
            self._outbox.dead_letter(delivery.activation.address, delivery.envelope, fail_with)
        self.reject(delivery, fail_with)

    def skip(self, delivery: Delivery) -> None:
        """Is done with a message that changed nothing."""
        self._consume(delivery)
        self.move_on(delivery.activation)

    def move_on(self, activation: Activation) -> None:
        self._mailboxes.tidy(activation)
        if activation.mailbox is None:
            self._lifecycle.settle(activation)
        elif activation.lane and not activation.mailbox.waiting and activation.task is None:
            self._make_ready(activation.key)

    def _consume(self, delivery: Delivery) -> None:
        if delivery.is_parked:
            self._mailboxes.finish(delivery)
        if delivery.timer_name is not None:
            self._timers.fired(delivery.activation.key, delivery.envelope)

    def _adopt(self, activation: Activation, writes: WriteSet) -> None:
        """Takes over what a task did to its copy."""
        if writes.state is not None:
            self._activations.replace(activation, writes.state)
            self._activations.reload(activation)
        if activation.entity is not None:
            copy_private(writes.copy, activation.entity)

    def _keep(self, activation: Activation, tentative: Tentative, writes: WriteSet, is_changed: bool) -> None:
        """In a transaction, the write set waits in the mailbox's record for the decision."""
        self._mailboxes.open(activation)
        commands = writes.commands or Commands()
        state = (writes.state or self._activations.codec.dump(activation.entity)) if is_changed else None
        keep(tentative, writes, state, self._env.format)
        if commands.delete:
            tentative.items |= self._activations.collections.deletion(activation.key, tentative.items)
        activation.exists |= is_changed and not commands.delete
        if activation.life is ACTIVE:
            if commands.delete or writes.state is not None:
                self._activations.reload(activation)
            if writes.copy is not None:
                copy_private(writes.copy, activation.entity)

    def _wait(self, delivery: Delivery, error: BaseException, wait_ms: int | None) -> None:
        failure, counters = failures.capture(error, with_traceback=False), self._env.counters
        reason = "newer code" if wait_ms is None else "a retry"
        self._mailboxes.wait(delivery, f"{reason}: {failure.type_name}: {failure.message}", wait_ms)
        counter = "waits_for_newer_code" if wait_ms is None else "retries"
        count = counters[counter] = counters[counter] + 1
        if count <= 10 or count.bit_count() == 1:
            log.warning(
                "%s %r waits for %s: %s: %s",
                *(self._activations.type.name, delivery.activation.name, reason),
                *(failure.type_name, failure.message[:300]),
            )


def keep(tentative: Tentative, writes: WriteSet, state: bytes | None, format: int) -> None:
    """Moves a write set into a transaction's work. `state` is the entity's, if it has changed."""
    commands = writes.commands or Commands()
    tentative.sends += map(sending.to_send, [*writes.records, *(s.record(format) for s in writes.signals)])
    tentative.timers += _timer_changes(commands)
    tentative.passivate |= commands.passivate
    tentative.items |= commands.items or {}
    if commands.delete or state is not None:
        tentative.changed, tentative.state = True, None if commands.delete else state
    writes.clear()


def failure_of(error: BaseException, *, is_call: bool) -> Failure:
    """A refusal that goes to a caller is routine, and spared its traceback."""
    is_expected = isinstance(error, OperationError) and is_call
    return failures.capture(error, with_traceback=not is_expected or type(error) is OperationError)


def _timer_changes(commands: Commands) -> list[TimerChange]:
    return [TimerChange(None)] if commands.delete else commands.timers
