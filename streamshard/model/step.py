"""`@step`: options for a function that a workflow gives to `ctx.run`."""

import dis
import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, TypeVar, overload

from streamshard.codec import Json, RecordCodec
from streamshard.codec.types.annotations import function_hint
from streamshard.errors import DeclarationError
from streamshard.model import retry as retries
from streamshard.model.durations import Duration, declared_ms
from streamshard.model.limit import Limit, check_limit
from streamshard.model.operation import DEFAULT_TIMEOUT_MS
from streamshard.model.retry import Retry
from streamshard.model.signature import value_record

F = TypeVar("F", bound=Callable[..., Any])

_ATTRIBUTE = "_streamshard_step"


@dataclass(frozen=True)
class StepPolicy:
    name: str
    retry: Retry = retries.DEFAULT
    timeout_ms: int = DEFAULT_TIMEOUT_MS
    concurrency: int | None = None
    limit: Limit | None = None


@overload
def step(function: F, /) -> F: ...


@overload
def step(
    *,
    name: str | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    concurrency: int | None = None,
    limit: Limit | None = None,
) -> Callable[[F], F]: ...


def step(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    concurrency: int | None = None,
    limit: Limit | None = None,
) -> Any:
    """Journals know a step by its `name`, so keep the old one when you rename the function."""

    def declare(function: F) -> F:
        if not inspect.isfunction(function):
            raise DeclarationError(f"@step goes on a def or an async def, not on {function!r}.")
        where = function.__qualname__
        if name is not None and not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 200):
            raise DeclarationError(f"{where}: name must be 1 to 200 printable characters, not {name!r}.")
        if retry is not None and not isinstance(retry, Retry):
            raise DeclarationError(f"{where}: retry must be a Retry(...), not {retry!r}.")
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise DeclarationError(f"{where}: concurrency must be 1 or more, not {concurrency!r}.")
        check_limit(limit, where)
        timeout_ms = DEFAULT_TIMEOUT_MS if timeout is None else declared_ms(timeout, f"{where}: timeout")
        policy = StepPolicy(
            name or function.__name__, retry or retries.DEFAULT, timeout_ms, concurrency, limit
        )
        setattr(function, _ATTRIBUTE, policy)
        return function

    return declare if function is None else declare(function)


def plain_call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], where: str
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function and all its arguments as they are now, though it will be called later."""
    while isinstance(function, functools.partial):
        function, args, kwargs = function.func, (*function.args, *args), function.keywords | kwargs
    if getattr(function, "__name__", "") == "<lambda>":
        raise DeclarationError(
            f"{where} takes no lambda, which would hide the step's name, options and arguments. "
            f"Write {where}(charge, card), not {where}(lambda: charge(card))."
        )
    is_closure = isinstance(function, FunctionType) and function.__closure__
    return _with_present_values(function) if is_closure else function, args, kwargs


def _with_present_values(function: FunctionType) -> FunctionType:
    """A function that a loop defines would otherwise see the loop's last values."""
    code = function.__code__
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not (frame.f_code.co_flags & inspect.CO_COROUTINE and _defines(frame, code)):
        frame = frame.f_back
    if frame is None:
        return function
    fixed, cells = set(frame.f_code.co_cellvars) - _assigned(code), []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            cells.append(CellType(cell.cell_contents) if name in fixed else cell)
        except ValueError:  # It has no value yet.
            cells.append(cell)
    fresh = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, tuple(cells))
    fresh.__kwdefaults__, fresh.__annotations__ = function.__kwdefaults__, function.__annotations__
    vars(fresh).update(vars(function))
    return fresh


def _defines(frame: FrameType, code: CodeType) -> bool:
    return any(constant is code for constant in frame.f_code.co_consts)


@functools.lru_cache(maxsize=1_024)
def _assigned(code: CodeType) -> frozenset[str]:
    return frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF")


def describe(function: Callable[..., Any]) -> tuple[StepPolicy, RecordCodec]:
    """A function's options, and the codec of its result. Without a return hint, that is `Json`."""
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise DeclarationError(
            f"ctx.run takes a function and then its arguments, not a {type(function).__name__}. "
            "Write ctx.run(charge, card), not ctx.run(charge(card))."
        )
    while isinstance(function, functools.partial):
        function = function.func
    policy = getattr(function, _ATTRIBUTE, None)
    if not isinstance(policy, StepPolicy):
        policy = StepPolicy(getattr(function, "__name__", type(function).__name__))
    return policy, _result_codec(policy.name, _return_hint(function, policy.name))


def _return_hint(function: Callable[..., Any], name: str) -> Any:
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    try:
        return function_hint(function, "return", Json)
    except Exception as error:
        raise DeclarationError(
            f"The return hint of the step {name} cannot be resolved: {error}. "
            "Define or import that name at the top level of its module."
        ) from None


@functools.lru_cache(maxsize=4_096)
def _result_codec(name: str, hint: Any) -> RecordCodec:
    return value_record(hint, {"kind": "step", "name": name}, f"The result of the step {name}")
