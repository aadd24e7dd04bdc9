"""Runs an operation inside the app's middleware.

`run` and `run_async` give the result, and whether it is the operation's work that stands. If a middleware
answered in its place, or caught its error, no entity is created.
"""

from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec

from streamshard.engine.entities.delivery import Delivery
from streamshard.errors import DeclarationError
from streamshard.model.context import Message, Middleware
from streamshard.model.signature import Signature

State: TypeAlias = dict[str, Any]
Reset: TypeAlias = Callable[[State, State], None]
"""Undoes the operation, given the entity's attributes now and before it."""
Entered: TypeAlias = list[Generator[None, Any, Any]]


class _Dispatch(msgspec.Struct, frozen=True):
    """Works out only what a middleware asks for."""

    _delivery: Delivery

    @property
    def entity(self) -> str:
        return self._signature.type_name

    @property
    def key(self) -> str:
        return self._delivery.activation.name

    @property
    def operation(self) -> str:
        return self._signature.name

    @property
    def arguments(self) -> Mapping[str, Any]:
        return dict(zip(self._signature.arguments.codecs, self._delivery.payload, strict=True))

    @property
    def message(self) -> Message:
        return self._delivery.message

    @property
    def _signature(self) -> Signature:
        return self._delivery.method.signature  # type: ignore[union-attr]

    def __repr__(self) -> str:
        return f"<Dispatch {self._signature.where} for {self.key!r}>"


def run(
    middlewares: Sequence[Middleware],
    delivery: Delivery,
    function: Callable[..., Any],
    entity: Any,
    reset: Reset,
    before: State,
) -> tuple[Any, bool]:
    entered: Entered = []
    try:
        has_run, result = _enter(middlewares, delivery, entered)
        if has_run:
            result = function(entity, *delivery.payload)
    except BaseException as error:
        return _leave(entered, None, error, False, entity, reset, before)
    return _leave(entered, result, None, has_run, entity, reset, before)


async def run_async(
    middlewares: Sequence[Middleware],
    delivery: Delivery,
    function: Callable[..., Awaitable[Any]],
    entity: Any,
    reset: Reset,
    before: State,
) -> tuple[Any, bool]:
    entered: Entered = []
    try:
        has_run, result = _enter(middlewares, delivery, entered)
        if has_run:
            result = await function(entity, *delivery.payload)
    except BaseException as error:
        return _leave(entered, None, error, False, entity, reset, before)
    return _leave(entered, result, None, has_run, entity, reset, before)


def _enter(middlewares: Sequence[Middleware], delivery: Delivery, entered: Entered) -> tuple[bool, Any]:
    """Runs each up to its `yield`. One that returns before it gives the result itself."""
    dispatch = _Dispatch(delivery)
    for middleware in middlewares:
        generator = middleware(dispatch)
        try:
            next(generator)
        except StopIteration as stop:
            return False, stop.value
        entered.append(generator)
    return True, None


def _leave(
    entered: Entered,
    result: Any,
    error: BaseException | None,
    has_run: bool,
    entity: Any,
    reset: Reset,
    before: State,
) -> tuple[Any, bool]:
    while entered:
        generator = entered.pop()
        if error is not None:
            if not isinstance(error, Exception):
                # A timeout or a handoff gets here. Middleware cannot answer for those, but it may clean up.
                with suppress(Exception):
                    generator.close()
                continue
            reset(entity.__dict__, before)
            has_run = False
        try:
            generator.send(result) if error is None else generator.throw(error)
            raise DeclarationError(f"The middleware {generator!r} must yield only once.")
        except StopIteration as stop:
            if stop is not error:
                result, error = result if stop.value is None else stop.value, None
        except BaseException as raised:
            result, error = None, raised
    if error is not None:
        raise error
    return result, has_run
