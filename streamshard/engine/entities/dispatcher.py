"""Runs the operation that is next for an entity, and applies its outcome or its retry policy."""

import asyncio
import logging
from typing import Any

from streamshard.engine.effects import Task
from streamshard.engine.entities.attempt import Attempt, Outcome
from streamshard.engine.entities.cell import Cell, Delivery
from streamshard.engine.entities.cells import Cells
from streamshard.engine.entities.context import TaskContext, Wishes
from streamshard.engine.entities.deduplication import Deduplicator
from streamshard.engine.entities.lifecycle import Lifecycle
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.entities.states import Life
from streamshard.engine.environment import USER_ERRORS
from streamshard.engine.messaging import sending
from streamshard.engine.site import Host
from streamshard.errors import DataLoss, NeedsNewerCode, OperationError, StoreError, TryLater
from streamshard.model.entity_type import Method
from streamshard.model.retry import NEVER, Retry
from streamshard.wire import failures
from streamshard.wire.messages import Failure
from streamshard.wire.stored import Tentative, TimerChange

log = logging.getLogger("streamshard.engine")

TRY_LATER_MS = 1_000


class Dispatcher:
    def __init__(self, host: Host, cells: Cells) -> None:
        self.mailboxes = Mailboxes(cells)
        self.timers = NamedTimers(cells)
        self.lifecycle = Lifecycle(cells, self.timers, self.move_on)
        self.deduplicator = Deduplicator(cells)
        self._host = host
        self._cells = cells
        self._site = cells.site

    def run(self, cell: Cell, delivery: Delivery, method: Method, arguments: tuple[Any, ...]) -> None:
        if delivery.options.id is not None and self.deduplicator.is_repeat(cell, delivery):
            self.skip(cell, delivery)
        elif self.start(cell, delivery, method.policy.retry):
            attempt = Attempt(self._cells, cell, delivery, method, arguments)
            if method.policy.is_task:
                self._start_task(cell, delivery, method, attempt)
                return
            try:
                outcome = attempt.run()
            except (*USER_ERRORS, TryLater) as error:
                self.failed(cell, delivery, error, method.policy.retry)
            else:
                self._succeeded(cell, delivery, method, outcome, None)

    def start(self, cell: Cell, delivery: Delivery, retry: Retry = NEVER) -> bool:
        """Starts the entity for a message. If it does not start, that is the message's failure."""
        try:
            self.lifecycle.start(cell)
        except (StoreError, DataLoss):
            raise
        except (*USER_ERRORS, TryLater) as error:
            self.failed(cell, delivery, error, retry, is_ours=True)
            return False
        return True

    def failed(
        self, cell: Cell, delivery: Delivery, error: BaseException, retry: Retry, *, is_ours: bool = False
    ) -> None:
        """`is_ours` tells the engine's own `NeedsNewerCode` from one that users' code let through."""
        wait_ms: int | None = None
        if isinstance(error, TryLater):
            should_wait, wait_ms = True, TRY_LATER_MS
        elif is_ours and isinstance(error, NeedsNewerCode):
            should_wait = True
        else:
            delivery.failures += 1
            wait_ms = retry.wait_ms(error, delivery.failures)
            should_wait = wait_ms is not None
        # Only a release can be behind a lock holder's call, and then no one wants that call any more.
        if should_wait and not (cell.gate is not None and len(cell.gate.holder_mail) > 1):
            self._wait(cell, delivery, error, wait_ms)
            return
        is_expected = isinstance(error, OperationError) and delivery.options.is_call
        failure = failures.capture(error, with_traceback=not is_expected or type(error) is OperationError)
        self.deduplicator.record(cell, delivery, None, failure)
        self.reject(cell, delivery, failure)

    def reject(self, cell: Cell, delivery: Delivery, failure: Failure) -> None:
        if self.deduplicator.is_pending(cell, delivery):
            self.deduplicator.record(cell, delivery, None, failure)
        self._site.env.counters["failures"] += 1
        self._site.outbox.fail(cell.key, delivery.envelope, delivery.options, failure)
        self.skip(cell, delivery)

    def skip(self, cell: Cell, delivery: Delivery) -> None:
        """Is done with a message that changed nothing."""
        self.mailboxes.finish(cell, delivery)
        self.timers.fired(cell, delivery.envelope)
        self.move_on(cell)

    def move_on(self, cell: Cell) -> None:
        self.mailboxes.tidy(cell)
        if cell.gate is None:
            if self._cells.type.remember and not cell.is_remembered:
                self.lifecycle.passivate(cell)
            elif cell.life is Life.REMEMBERED and not self._site.is_stopping:
                # It stayed remembered for the sake of its mail, and none of that started it.
                self.lifecycle.revive(cell)
        elif cell.lane and not cell.gate.waiting and cell.task is None:
            self._site.make_ready(self._host, cell.key)

    def grant(self, cell: Cell, wishes: Wishes) -> None:
        """Carries out what an operation asked for beside its state and its sends."""
        if wishes.delete:
            self._cells.replace(cell, None)
            cell.exists = False
        self.timers.apply(cell, [TimerChange(None)] if wishes.delete else wishes.timers)
        if wishes.delete or wishes.passivate:
            self.lifecycle.forget(cell)
            self.lifecycle.passivate(cell)

    def _wait(self, cell: Cell, delivery: Delivery, error: BaseException, wait_ms: int | None) -> None:
        failure, counters = failures.capture(error, with_traceback=False), self._site.env.counters
        reason = "newer code" if wait_ms is None else "a retry"
        self.mailboxes.wait(cell, delivery, f"{reason}: {failure.type_name}: {failure.message}", wait_ms)
        counter = "waits_for_newer_code" if wait_ms is None else "retries"
        count = counters[counter] = counters[counter] + 1
        if count <= 10 or count.bit_count() == 1:
            log.warning(
                "%s %r waits for %s: %s: %s",
                *(self._cells.type.name, cell.name, reason, failure.type_name, failure.message[:300]),
            )

    def _start_task(self, cell: Cell, delivery: Delivery, method: Method, attempt: Attempt) -> None:
        context = attempt.context = TaskContext(self._site, self._cells.type.name, cell, delivery)
        attempt.entity = self._cells.copy(cell.entity, context)
        self.mailboxes.hold(cell, delivery)

        def done(outcome: Outcome, error: BaseException | None) -> None:
            context.is_closed = True
            self._cells.get(cell.key).task = None
            if error is None:
                self._succeeded(cell, delivery, method, outcome, attempt.entity)
            elif not (task.cancelled and isinstance(error, asyncio.CancelledError)):
                self.failed(cell, delivery, error, method.policy.retry)

        policy = method.policy
        task = Task(method.signature.where, attempt.run_as_task, done, policy.timeout_ms, policy.concurrency)
        cell.task = task
        self._site.start(task)

    def _succeeded(self, cell: Cell, delivery: Delivery, method: Method, outcome: Outcome, twin: Any) -> None:
        """`twin` is the copy that a task worked on."""
        outbox, wishes = self._site.outbox, outcome.wishes
        is_readonly = method.policy.readonly or not outcome.has_run
        self.mailboxes.finish(cell, delivery)
        self.timers.fired(cell, delivery.envelope)
        is_changed = not is_readonly and (outcome.changed or not cell.exists)
        if (tentative := cell.tentative) is not None:
            self._hold_back(cell, tentative, outcome, is_changed, twin)
        else:
            if is_changed:
                self._change(cell, twin)
            elif twin is not None and cell.entity is not None:
                cell.entity = self._cells.copy(twin, self._cells.context)
            if twin is None:
                outbox.records += outcome.records
            else:
                for record in outcome.records:
                    outbox.add(record)
            if not is_readonly or cell.exists:
                self.lifecycle.remember(cell)
            if wishes is not None:
                self.grant(cell, wishes)
        self.deduplicator.record(cell, delivery, outcome.result, None)
        outbox.succeed(delivery.envelope, delivery.options, outcome.result, outcome.reply)
        self.move_on(cell)

    def _change(self, cell: Cell, twin: Any) -> None:
        if twin is None:
            cell.exists = cell.is_dirty = True
        else:
            self._cells.replace(cell, self._cells.codec.dump(twin))
            self._cells.reload(cell, private_from=twin)
        self.timers.renew_ttl(cell)

    def _hold_back(
        self, cell: Cell, tentative: Tentative, outcome: Outcome, is_changed: bool, twin: Any
    ) -> None:
        self.mailboxes.gate(cell)
        wishes = outcome.wishes or Wishes()
        tentative.sends += map(sending.to_send, outcome.records)
        tentative.timers += [TimerChange(None)] if wishes.delete else wishes.timers
        tentative.passivate |= wishes.passivate
        if wishes.delete:
            tentative.changed, tentative.state = True, None
        elif is_changed:
            tentative.changed = cell.exists = True
            tentative.state = self._cells.codec.dump(cell.entity if twin is None else twin)
        if (wishes.delete or twin is not None) and cell.life is Life.ACTIVE:
            self._cells.reload(cell, private_from=twin)
