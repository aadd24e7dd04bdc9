"""Invoke: runs one operation, and leaves what it asks for in a write set, or else leaves no trace.

Each operation gets one function. Middleware and tracing are part of it only where they are declared.
"""

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

from streamshard.codec.avro.codegen import CodeBuilder, as_tuple, attempt, indent
from streamshard.engine.entities import middleware
from streamshard.engine.entities.context import Context, TaskContext
from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.entities.read_only import seal, watch
from streamshard.engine.environment import Environment, Tracer
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.permits import Permit
from streamshard.engine.state.write_set import WriteSet
from streamshard.errors import InvalidValue
from streamshard.model.entity_type import EntityType, Method
from streamshard.model.signature import refuse_unrun
from streamshard.wire import failures
from streamshard.wire.limits import ENGINE_RECORD_BYTES, RECORD_BYTES, record_size, too_large
from streamshard.wire.stored import Tentative

Invoke: TypeAlias = Callable[[Delivery, Any], bool]
"""Takes the message and the entity, and says whether its state is to be stored."""

_TENTATIVE_BYTES = ENGINE_RECORD_BYTES - 20_000


class Invoker:
    def __init__(self, env: Environment, entity_type: EntityType, outbox: Outbox) -> None:
        self._codec = entity_type.state
        self._state_bytes = env.limits.get(env.topics.changelog(entity_type.name), RECORD_BYTES)
        self._outbox = outbox
        self._tracer = env.tracer
        self._middlewares = () if entity_type.is_built_in else tuple(env.app.middlewares)

    def compile(self, method: Method, context: Context) -> Invoke:
        """For a plain operation. It runs on the entity itself, which is undone if it fails."""
        undo, writes = self._codec.undo, context.writes

        def reset(state: dict[str, Any], before: dict[str, Any]) -> None:
            undo(state, before)
            writes.clear()

        make = _generate(
            len(method.signature.arguments.fields),
            bool(self._middlewares),
            method.policy.readonly,
            self._state_bytes,
        )
        invoke: Invoke = make(
            method,
            method.signature.positional,
            context,
            self._middlewares,
            self._codec.settle,
            self._finish,
            reset,
        )
        if (tracer := self._tracer) is None:
            return invoke

        def traced(delivery: Delivery, entity: Any) -> bool:
            if (parent := delivery.options.trace) is None:
                return invoke(delivery, entity)
            if (token := tracer.enter_dropped(parent)) is None:
                with _span(tracer, delivery, method, context):
                    return invoke(delivery, entity)
            try:
                return invoke(delivery, entity)
            finally:
                token.var.reset(token)

        return traced

    async def run_task(
        self, delivery: Delivery, method: Method, copy: Any, context: TaskContext, permit: Permit | None
    ) -> WriteSet:
        """For an async or a threaded operation. It runs on a copy, which is dropped if it fails."""
        writes, state, codec, exists = context.writes, copy.__dict__, self._codec, delivery.activation.exists
        before = state.copy()

        def reset(state: dict[str, Any], before: dict[str, Any]) -> None:
            codec.undo(state, before)
            writes.clear()

        span: AbstractContextManager[None] = nullcontext()
        if self._tracer is not None and delivery.options.trace is not None:
            span = _span(self._tracer, delivery, method, context)
        try:
            with span:
                function = _awaitable(method, permit)
                result, has_run = await middleware.run_async(
                    self._middlewares, delivery, function, copy, reset, before
                )
                is_changed = codec.settle(state, before, self._state_bytes)
                self._finish(delivery, method, copy, writes, result, is_changed)
            if is_changed or (not exists and has_run and not method.policy.readonly):
                writes.state = codec.dump(copy)
        finally:
            # Here, before any task that it left behind can run.
            context.is_closed, context.writes = True, WriteSet()
            seal(copy)
        watch(copy, codec, context.key)
        writes.copy = copy
        return writes

    def _finish(
        self, delivery: Delivery, method: Method, entity: Any, writes: WriteSet, result: Any, is_changed: bool
    ) -> None:
        """Raises for whatever would not let the write set be applied."""
        signature, options = method.signature, delivery.options
        if result is not None:
            refuse_unrun(result, signature.where)
        if method.policy.readonly and (is_changed or (writes.commands and writes.commands.delete)):
            raise InvalidValue(f"{signature.where} is readonly, but it changed the entity.")
        if delivery.wants_result:
            writes.result = data = (
                signature.no_result if result is None else signature.result.encode((result,))
            )
            if len(data) > RECORD_BYTES:
                raise too_large(f"The result of {signature.where}", len(data), RECORD_BYTES)
            if options.reply is not None:
                writes.reply = self._outbox.render(delivery.value, data, signature.result)
            if options.caller is not None and (tentative := delivery.activation.tentative) is not None:
                self._check_room(tentative, entity, writes)

    def _check_room(self, tentative: Tentative, entity: Any, writes: WriteSet) -> None:
        """A transaction's work waits in one record."""
        size, sends = len(self._codec.dump(entity)), tentative.sends[:]
        for change in tentative.timers + (writes.commands.timers if writes.commands else []):
            size += len((change.name or "").encode()) + 50
            if change.timer is not None:
                sends.append(change.timer.send)
        changes = tentative.items | ((writes.commands and writes.commands.items) or {})
        size += sum(len(key) + len(data or b"") + 8 for key, data in changes.items())
        for send in sends:
            size += record_size(send.key, send.value, send.headers) + len(send.topic) + 30
        for topic, value, key, _, headers in [*writes.records, *(s.record(2) for s in writes.signals)]:
            size += record_size(key, value, headers) + len(topic) + 30
        if size > _TENTATIVE_BYTES:
            raise too_large("The entity's state, items and sends in this transaction", size, _TENTATIVE_BYTES)


@functools.cache
def _generate(count: int, has_middleware: bool, is_readonly: bool, state_bytes: int) -> Any:
    """Python calls a function fastest with its arguments spelled out, so each count has its own code."""
    names = [f"argument{index}" for index in range(count)]
    source = CodeBuilder("an operation")
    call = [f"{as_tuple(names)} = delivery.payload", f"result = function(entity, {', '.join(names)})"]
    if has_middleware:
        run = source.constant(middleware.run)
        call = [f"result, has_run = {run}(middlewares, delivery, function, entity, reset, before)"]
    finish = "finish(delivery, method, entity, context.writes, result, is_changed)"
    attempted = [
        *call,
        f"is_changed = settle(state, before, {state_bytes})",
        finish if is_readonly else f"if result is not None or delivery.wants_result: {finish}",
    ]
    creates = "not activation.exists and has_run" if has_middleware else "not activation.exists"
    body = [
        "activation, state = delivery.activation, entity.__dict__",
        "context.key, context.key_bytes, context.delivery = activation.name, activation.address, delivery",
        "before = state.copy()",
        *attempt(attempted, "BaseException", "reset(state, before); raise"),
        "return False" if is_readonly else f"return is_changed or {creates}",
    ]
    parameters = "method, function, context, middlewares, settle, finish, reset"
    return source.function(
        "make", parameters, ["def invoke(delivery, entity):", *indent(body), "return invoke"]
    )


def _awaitable(method: Method, permit: Permit | None) -> Callable[..., Any]:
    function = method.signature.positional if permit is None else permit.timed(method.signature.positional)

    async def call(*arguments: Any) -> Any:
        if not method.policy.is_async:
            return await asyncio.to_thread(function, *arguments)
        # A plain decorator around an `async def` may answer in its place.
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result

    return call


@contextmanager
def _span(tracer: Tracer, delivery: Delivery, method: Method, context: Context) -> Iterator[None]:
    envelope, options = delivery.envelope, delivery.options
    attributes: dict[str, str | int] = {
        "messaging.destination.name": envelope.topic,
        "messaging.destination.partition.id": str(envelope.partition),
        "messaging.kafka.offset": envelope.offset,
        "messaging.kafka.message.key": delivery.activation.name,
        "messaging.message.id": options.id or envelope.id,
    }
    span = tracer.start(method.signature.where, options.trace or [], attributes)
    context.span = span.headers
    try:
        with span.activate():
            yield
    except BaseException as error:
        span.end(failures.capture(error))
        raise
    else:
        span.end(None)
    finally:
        context.span = None
