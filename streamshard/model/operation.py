"""`@op`: a method that a message invokes."""

import inspect
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from streamshard.errors import DeclarationError
from streamshard.model import retry as retries
from streamshard.model import signature
from streamshard.model.call import Call
from streamshard.model.durations import Duration, declared_ms
from streamshard.model.former_arguments import FormerArguments, Renamed
from streamshard.model.limit import Limit, check_limit
from streamshard.model.names import as_names
from streamshard.model.retry import Retry

P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M")

DEFAULT_TIMEOUT_MS = 60_000
THREAD_CONCURRENCY = 64
"""For an operation on threads. Its timeout starts with its turn, so a wait for a thread must come before."""
TYPE_ATTRIBUTE = "_streamshard_type"


@dataclass(frozen=True)
class Policy:
    retry: Retry
    timeout_ms: int
    concurrency: int | None
    limit: Limit | None
    readonly: bool
    ordered: bool
    was: tuple[str, ...]
    former_arguments: FormerArguments
    is_async: bool
    is_task: bool
    """It runs beside the polling thread: on the event loop, or if it is plain, on a thread."""


class Operation(Generic[P, R, M]):
    """On the class it builds a `Call[R]`. On an entity it is the method itself, which returns `M`."""

    def __init__(self, function: Callable[..., Any], policy: Policy) -> None:
        self.function = function
        self.policy = policy
        self.name = function.__name__
        self.__doc__ = function.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[str, P], Call[R]]: ...

    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, M]: ...

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is not None:
            return MethodType(self.function, instance)
        if (entity_type := owner.__dict__.get(TYPE_ATTRIBUTE)) is not None:
            return entity_type.call_builders[self.name]

        def build_later(*args: Any, **kwargs: Any) -> Any:
            if TYPE_ATTRIBUTE not in vars(owner):
                raise DeclarationError(f"{owner.__name__} is not part of an app. Add @app.entity to it.")
            return self.__get__(None, owner)(*args, **kwargs)

        return build_later


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]], /
    ) -> Operation[P, R, Coroutine[Any, Any, R]]: ...

    @overload
    def __call__(self, function: Callable[Concatenate[Any, P], R], /) -> Operation[P, R, R]: ...


@overload
def op(
    function: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]], /
) -> Operation[P, R, Coroutine[Any, Any, R]]: ...


@overload
def op(function: Callable[Concatenate[Any, P], R], /) -> Operation[P, R, R]: ...


@overload
def op(
    *,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    concurrency: int | None = None,
    limit: Limit | None = None,
    ordered: bool = False,
    readonly: bool = False,
    was: str | Iterable[str] | None = None,
    renamed: Renamed | None = None,
    dropped: str | Iterable[str] | None = None,
) -> _Decorator: ...


def op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    concurrency: int | None = None,
    limit: Limit | None = None,
    ordered: bool = False,
    readonly: bool = False,
    was: str | Iterable[str] | None = None,
    renamed: Renamed | None = None,
    dropped: str | Iterable[str] | None = None,
) -> Any:
    """Makes a method an operation.

    A plain one with a `timeout`, a `concurrency` or a `limit` runs on a thread, so that it may block. `was`
    holds the operation's former names, and `renamed` and `dropped` those of its arguments. The
    messages of an `ordered` one wait for the watermark, and run in the order of their times.
    """

    def declare(function: Callable[..., Any]) -> Operation[..., Any, Any]:
        is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if not inspect.isfunction(function) or is_generator:
            raise DeclarationError(f"@op goes on a def or an async def that does not yield: {function!r}.")
        where = function.__qualname__
        if retry is not None and not isinstance(retry, Retry):
            raise DeclarationError(f"{where}: retry must be a Retry(...), not {retry!r}.")
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise DeclarationError(f"{where}: concurrency must be 1 or more, not {concurrency!r}.")
        check_limit(limit, where)
        is_async = signature.is_async(function)
        policy = Policy(
            retry=retry or (retries.DEFAULT if is_async else retries.NEVER),
            timeout_ms=DEFAULT_TIMEOUT_MS if timeout is None else declared_ms(timeout, f"{where}: timeout"),
            concurrency=concurrency or (None if is_async else THREAD_CONCURRENCY),
            limit=limit,
            readonly=readonly,
            ordered=ordered,
            was=as_names(was),
            former_arguments=FormerArguments.declared(renamed, dropped, where),
            is_async=is_async,
            is_task=is_async or timeout is not None or concurrency is not None or limit is not None,
        )
        return Operation(function, policy)

    return declare if function is None else declare(function)
