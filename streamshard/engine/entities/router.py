"""Decides what a message is, and whether it runs now, waits in the mailbox or waits for its time."""

from typing import Any

from streamshard.codec import UnknownArgument, UnknownOperation
from streamshard.engine.entities import locks, queries
from streamshard.engine.entities.cell import Cell, Delivery
from streamshard.engine.entities.cells import Cells
from streamshard.engine.entities.context import Wishes
from streamshard.engine.entities.dispatcher import Dispatcher
from streamshard.engine.entities.named_timers import TTL
from streamshard.engine.entities.states import Life
from streamshard.engine.messaging import sending
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode, TryLater
from streamshard.model.entity_type import Method
from streamshard.model.retry import NEVER
from streamshard.wire import failures, messages
from streamshard.wire.messages import LockRequest, Release
from streamshard.wire.options import parse_options
from streamshard.wire.stored import Timer, TimerKind

_LOCK_CODECS = {p: codec for codec in (messages.LOCK_REQUEST, messages.RELEASE) for p in codec.prefixes}
_UNUSABLE = (InvalidValue, InvalidData)
_BUILT_IN = (*queries.NAMES, messages.START)


class Router:
    """A message's *meaning* is a `Method` with its arguments, a lock message, a built-in's name with its
    arguments, or the error that says why it has none.
    """

    def __init__(self, cells: Cells, dispatcher: Dispatcher) -> None:
        self._cells = cells
        self._site = cells.site
        self._dispatcher = dispatcher
        self._mailboxes = dispatcher.mailboxes
        self._locks = locks.Locks(cells, dispatcher)
        self._queries = queries.Queries(cells, dispatcher)

    def accept(self, cell: Cell, delivery: Delivery, *, is_due: bool = False) -> None:
        """Takes a message that has just arrived, or whose time has just come."""
        what, arguments = self._stored_meaning(cell, delivery) if is_due else self._meaning(cell, delivery)
        caller, at_ms = delivery.options.caller, delivery.options.at_ms
        if isinstance(what, _UNUSABLE):
            self._dispatcher.reject(cell, delivery, failures.capture(what, with_traceback=False))
        elif at_ms is not None and at_ms > self._site.wall_ms and not is_due:
            self._schedule(cell, delivery, at_ms)
        elif isinstance(what, str) and what in queries.NAMES:
            self._queries.answer(cell, delivery, what, arguments)
        elif isinstance(what, Release):
            self._accept_release(cell, delivery, what)
        elif caller is None or caller.section < 0:
            self._run_or_park(cell, delivery, what, arguments, from_holder=False)
        elif locks.holds(cell, caller):
            self._run_or_park(cell, delivery, what, arguments, from_holder=True)
        else:
            self._dispatcher.reject(cell, delivery, locks.NOT_HELD)

    def resume(self, cell: Cell) -> None:
        """Runs the head of the mailbox, if it can run."""
        gate, lane = cell.gate, cell.lane
        if gate is None or not lane or gate.wake_ms or cell.task or cell.life is Life.PASSIVATING:
            return
        envelope = self._mailboxes.read(cell, lane)
        delivery = Delivery(envelope, parse_options(envelope.headers), True, gate.failures)
        if self._site.verdict is not None:
            self.convict(cell, delivery)
        else:
            self._run(cell, delivery, *self._stored_meaning(cell, delivery))

    def convict(self, cell: Cell, delivery: Delivery) -> None:
        if (verdict := self._site.verdict) is not None:
            if delivery.options.is_call:
                self._site.outbox.dead_letter(cell.key, delivery.envelope, verdict)
            self._dispatcher.reject(cell, delivery, verdict)

    def _stored_meaning(self, cell: Cell, delivery: Delivery) -> tuple[Any, Any]:
        """For a message that has left its topic, and so can wait only in the mailbox."""
        try:
            return self._meaning(cell, delivery)
        except TryLater as error:
            return error, None

    def _meaning(self, cell: Cell, delivery: Delivery) -> tuple[Any, Any]:
        envelope, directory = delivery.envelope, self._site.env.directory
        value, entity_type = envelope.value or b"", self._cells.type
        if envelope.timer_name is not None and not value:
            return None, None
        try:
            if (codec := _LOCK_CODECS.get(value[: messages.PREFIX_BYTES])) is None:
                return entity_type.decoder.decode(value, directory)
            message: Any = codec.decode(value)
            self._locks.check(cell, message, is_direct=envelope.offset < 0)
            if delivery.options.is_call or delivery.options.at_ms is not None:
                raise InvalidValue("A lock message takes no options.")
            return message, None
        except UnknownOperation as error:
            if error.name in _BUILT_IN and error.arguments is not None:
                return error.name, error.arguments
            is_new = directory.awaits_newer_code(entity_type.name, error.name)
            return NeedsNewerCode(str(error)) if is_new else error, None
        except UnknownArgument as error:
            is_new = directory.awaits_newer_code(entity_type.name, error.operation, error.name)
            return NeedsNewerCode(str(error)) if is_new else error, None
        except (InvalidValue, InvalidData, NeedsNewerCode) as error:
            return error, None

    def _schedule(self, cell: Cell, delivery: Delivery, at_ms: int) -> None:
        deduplicator = self._dispatcher.deduplicator
        if not deduplicator.is_repeat(cell, delivery):
            deduplicator.scheduled(cell, delivery)
            timer = Timer(TimerKind.DELIVER, self._cells.type.name, cell.key, "", delivery.envelope)
            self._site.set_timer(at_ms, timer)

    def _accept_release(self, cell: Cell, delivery: Delivery, release: Release) -> None:
        if not locks.holds(cell, release.holder):
            self._locks.ignore(release)
            return
        if cell.gate is not None and cell.gate.waiting:
            self._mailboxes.wake(cell)
        self._run_or_park(cell, delivery, release, None, from_holder=True)

    def _run_or_park(
        self, cell: Cell, delivery: Delivery, what: Any, arguments: Any, from_holder: bool
    ) -> None:
        is_clear = not cell.lane if from_holder else cell.gate is None
        if is_clear and cell.life is not Life.PASSIVATING:
            self._run(cell, delivery, what, arguments)
        else:
            self._mailboxes.park(cell, delivery.envelope, from_holder=from_holder)
            self._dispatcher.move_on(cell)

    def _run(self, cell: Cell, delivery: Delivery, what: Any, arguments: Any) -> None:
        dispatcher = self._dispatcher
        if delivery.envelope.timer_name is not None and self._settle_timer(cell, delivery):
            dispatcher.skip(cell, delivery)
        elif isinstance(what, Method):
            dispatcher.run(cell, delivery, what, arguments)
        elif isinstance(what, LockRequest):
            self._locks.acquire(cell, delivery, what)
        elif isinstance(what, Release):
            self._release(cell, delivery, what)
        elif isinstance(what, NeedsNewerCode | TryLater):
            dispatcher.failed(cell, delivery, what, NEVER, is_ours=True)
        elif isinstance(what, Exception):
            dispatcher.reject(cell, delivery, failures.capture(what, with_traceback=False))
        elif dispatcher.start(cell, delivery):
            dispatcher.lifecycle.remember(cell)
            dispatcher.deduplicator.record(cell, delivery, None, None)
            self._site.outbox.succeed(delivery.envelope, delivery.options, None)
            dispatcher.skip(cell, delivery)

    def _release(self, cell: Cell, delivery: Delivery, release: Release) -> None:
        self._mailboxes.finish(cell, delivery)
        # Whatever the holder queued behind its own release must not run under the next holder's lock.
        while cell.gate is not None and cell.gate.holder_mail:
            envelope = self._mailboxes.read(cell, cell.gate.holder_mail)
            late = Delivery(envelope, parse_options(envelope.headers), True)
            self._site.outbox.refuse(late.options, locks.NOT_HELD)
            self._mailboxes.finish(cell, late)
        self._locks.release(cell, release)

    def _settle_timer(self, cell: Cell, delivery: Delivery) -> bool:
        """Deals with a named timer's message, unless it is an operation for this entity to run."""
        timers, envelope = self._dispatcher.timers, delivery.envelope
        timer = timers.current(cell, envelope)
        if timer is None:
            return True
        if envelope.timer_name == TTL:
            self._mailboxes.finish(cell, delivery)
            if self._cells.type.ttl_ms is not None:
                self._dispatcher.grant(cell, Wishes(delete=True))
            return True
        if not timers.is_own(cell, timer):
            self._site.outbox.add(sending.from_send(timer.send))
            return True
        return False
