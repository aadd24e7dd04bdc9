"""An invocation that has been built and not sent."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from streamshard.model.resource import OPEN_RESOURCES
from streamshard.model.signature import Signature
from streamshard.wire import messages

R_co = TypeVar("R_co", covariant=True)


class Call(Generic[R_co]):
    """What `Account.deposit("alice", 5)` builds. It is inert until a client or a `ctx` dispatches it."""

    __slots__ = ("arguments", "key", "operation", "signature", "type_name")

    def __init__(
        self,
        type_name: str,
        operation: str,
        key: str,
        arguments: tuple[Any, ...] | Mapping[str, Any],
        signature: Signature | None = None,
    ) -> None:
        if OPEN_RESOURCES.get() is not None:
            self.__class__ = _Undispatched
        self.type_name = type_name
        self.operation = operation
        self.key = key
        self.arguments = arguments
        self.signature = signature

    @staticmethod
    def named(
        type_name: str, operation: str, key: str, arguments: Mapping[str, Any] | None = None
    ) -> "Call[Any]":
        """A call that needs none of the app's code. Its arguments and its result are in the JSON form."""
        return Call(type_name, operation, key, arguments or {})

    def encode(self) -> bytes:
        """The message's value, with the arguments as they are now. This counts as its dispatch."""
        self.__class__ = Call
        if self.signature is not None and isinstance(self.arguments, tuple):
            return self.signature.arguments.encode(self.arguments)
        return messages.named(self.operation, self.arguments)

    def discard(self) -> None:
        """Says that this call is left unsent on purpose."""
        self.__class__ = Call

    def __repr__(self) -> str:
        return f"<Call {self.type_name}.{self.operation} for {self.key!r}>"


class _Undispatched(Call[Any]):
    """A call that was built in a region. It changes class as it is dispatched, and so needs no finalizer."""

    __slots__ = ()

    def __del__(self) -> None:
        text = f"{self!r} was built and never dispatched. Pass it to ctx.send or ctx.call."
        warnings.warn(text, RuntimeWarning, stacklevel=2)


def call_builder(signature: Signature) -> Callable[..., Call[Any]]:
    """The function that takes a key and the arguments."""
    type_name, name, bind, count = (
        signature.type_name,
        signature.name,
        signature.bind,
        signature.positional_count,
    )

    new, resources = object.__new__, OPEN_RESOURCES.get

    def build(key: str, /, *args: Any, **kwargs: Any) -> Call[Any]:
        if kwargs or len(args) != count:
            args = bind(args, kwargs)
        # As `Call(...)`, which would take twice as long.
        call: Call[Any] = new(Call if resources() is None else _Undispatched)
        call.type_name, call.operation, call.signature = type_name, name, signature
        call.key, call.arguments = key, args
        return call

    return build
