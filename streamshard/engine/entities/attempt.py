"""One try of one operation, inside its middleware. It yields an outcome, or leaves no trace."""

import asyncio
from collections.abc import Generator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from streamshard.engine.entities.cell import Cell, Delivery
from streamshard.engine.entities.cells import Cells
from streamshard.engine.entities.context import Context, Wishes
from streamshard.engine.environment import Span
from streamshard.errors import DeclarationError, InvalidValue
from streamshard.model.context import Dispatch
from streamshard.model.entity_type import Method
from streamshard.wire import failures
from streamshard.wire.limits import ENGINE_RECORD_BYTES, RECORD_BYTES, record_size, too_large
from streamshard.wire.records import Outgoing
from streamshard.wire.stored import Tentative

_TENTATIVE_BYTES = ENGINE_RECORD_BYTES - 20_000


@dataclass(slots=True)
class Outcome:
    changed: bool
    records: list[Outgoing]
    wishes: Wishes | None
    result: bytes | None = None
    reply: bytes | None = None
    """The result as a client gets it."""
    has_run: bool = True
    """False if middleware answered in the operation's place, which creates no entity."""


class Attempt:
    def __init__(
        self, cells: Cells, cell: Cell, delivery: Delivery, method: Method, arguments: tuple[Any, ...]
    ) -> None:
        self.entity = cell.entity
        self.context: Context = cells.context
        self._cells = cells
        self._cell = cell
        self._delivery = delivery
        self._method = method
        self._arguments = arguments
        self._entered: list[Generator[None, Any, Any]] = []
        self._span: Span | None = None
        self._has_run = True

    def run(self) -> Outcome:
        self._begin()
        try:
            with self._span.activate() if self._span else nullcontext():
                try:
                    is_wanted, result = self._enter()
                    if is_wanted:
                        result = self._method.signature.positional(self.entity, *self._arguments)
                except Exception as error:
                    return self._end(self._exit(None, error))
                return self._end(self._exit(result, None))
        except BaseException as error:
            self._abandon(error)
            raise

    async def run_as_task(self) -> Outcome:
        self._begin()
        function = self._method.signature.positional
        try:
            with self._span.activate() if self._span else nullcontext():
                try:
                    is_wanted, result = self._enter()
                    if is_wanted and self._method.policy.is_async:
                        result = await function(self.entity, *self._arguments)
                    elif is_wanted:
                        result = await asyncio.to_thread(function, self.entity, *self._arguments)
                except Exception as error:
                    return self._end(self._exit(None, error))
                return self._end(self._exit(result, None))
        except BaseException as error:
            self._abandon(error)
            raise

    def _begin(self) -> None:
        context, delivery, tracer = self.context, self._delivery, self._cells.site.env.tracer
        context.enter(self._cell, delivery)
        context.trace = delivery.options.trace
        self._before, self._mark = vars(self.entity).copy(), len(context.records)
        if tracer is not None and delivery.options.trace is not None:
            envelope = delivery.envelope
            attributes: dict[str, str | int] = {
                "messaging.destination.name": envelope.topic,
                "messaging.destination.partition.id": str(envelope.partition),
                "messaging.kafka.offset": envelope.offset,
                "messaging.kafka.message.key": self._cell.name,
                "messaging.message.id": delivery.options.id or envelope.id,
            }
            self._span = tracer.start(self._method.signature.where, delivery.options.trace, attributes)
            context.trace = self._span.headers

    def _enter(self) -> tuple[bool, Any]:
        """Runs each middleware up to its `yield`. One that returns before it gives the result itself."""
        middlewares = self._cells.site.env.app.middlewares
        if not middlewares:
            return True, None
        signature = self._method.signature
        arguments = dict(zip((f.name for f in signature.arguments.fields), self._arguments, strict=True))
        dispatch = Dispatch(
            signature.type_name, self._cell.name, signature.name, arguments, self.context.message
        )
        for middleware in middlewares:
            generator = middleware(dispatch)
            try:
                next(generator)
            except StopIteration as stop:
                self._has_run = False
                return False, stop.value
            self._entered.append(generator)
        return True, None

    def _exit(self, result: Any, error: Exception | None) -> Any:
        while self._entered:
            generator = self._entered.pop()
            if error is not None:
                self._undo()
            try:
                generator.send(result) if error is None else generator.throw(error)
                raise DeclarationError(f"The middleware {generator!r} must yield only once.")
            except StopIteration as stop:
                if stop is not error:
                    result, error = result if stop.value is None else stop.value, None
            except Exception as raised:
                result, error = None, raised
        if error is not None:
            raise error
        return result

    def _end(self, result: Any) -> Outcome:
        cells, signature, options = self._cells, self._method.signature, self._delivery.options
        changed = cells.codec.settle(vars(self.entity), self._before, RECORD_BYTES)
        outcome = Outcome(changed, *self.context.take(self._mark), has_run=self._has_run)
        if self._method.policy.readonly and (changed or (outcome.wishes and outcome.wishes.delete)):
            raise InvalidValue(f"{signature.where} is readonly, but it changed the entity.")
        if options.is_call or options.id is not None:
            outcome.result = signature.result.encode((result,))
            if len(outcome.result) > RECORD_BYTES:
                raise too_large(f"The result of {signature.where}", len(outcome.result), RECORD_BYTES)
        if options.reply is not None:
            outcome.reply = cells.site.outbox.render(
                self._delivery.envelope, outcome.result, signature.result
            )
        if (tentative := self._cell.tentative) is not None:
            self._check_room(tentative, outcome)
        self._leave(None)
        return outcome

    def _check_room(self, tentative: Tentative, outcome: Outcome) -> None:
        """A transaction's work waits in one record."""
        size, sends = len(self._cells.codec.dump(self.entity)), tentative.sends[:]
        for change in tentative.timers + (outcome.wishes.timers if outcome.wishes else []):
            size += len((change.name or "").encode()) + 50
            if change.timer is not None:
                sends.append(change.timer.send)
        for send in sends:
            size += record_size(send.key, send.value, send.headers) + len(send.topic) + 30
        for topic, value, key, _, headers in outcome.records:
            size += record_size(key, value, headers) + len(topic) + 30
        if size > _TENTATIVE_BYTES:
            raise too_large("The entity's state and sends in this transaction", size, _TENTATIVE_BYTES)

    def _undo(self) -> None:
        self._cells.codec.undo(vars(self.entity), self._before)
        self._before, self._has_run = vars(self.entity).copy(), False
        self.context.take(self._mark)

    def _abandon(self, error: BaseException) -> None:
        while self._entered:
            # A timeout or a handoff gets here. Middleware cannot answer for those, but it may clean up.
            with suppress(Exception):
                self._entered.pop().close()
        self._undo()
        self._leave(error)

    def _leave(self, error: BaseException | None) -> None:
        self.context.trace = None
        if self._span is not None:
            self._span.end(None if error is None else failures.capture(error))
