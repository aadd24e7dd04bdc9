"""`@app.workflow`: an `async def` whose progress is durable."""

import inspect
from collections.abc import Callable, Coroutine, Iterable
from datetime import timedelta
from functools import cached_property
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar

from streamshard.codec import MessageDecoder, Schema
from streamshard.errors import DeclarationError, InvalidValue
from streamshard.model.call import Call
from streamshard.model.code_version import code_version, definition_of
from streamshard.model.durations import Duration, declared_ms
from streamshard.model.event import Event
from streamshard.model.former_arguments import FormerArguments, Renamed
from streamshard.model.names import check_name, check_type_name
from streamshard.model.signature import Signature
from streamshard.wire.messages import EVENT

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

START = "start"
"""The one operation of every workflow."""
_NO_TIME = (0, timedelta(0))


class WorkflowOptions(TypedDict, total=False):
    name: str
    retention: Duration
    history: Duration
    """How long a completed run keeps its arguments and steps. By default, its retention."""
    on_conflict: Literal["attach", "refuse"]
    """What a start does that has an existing id and other arguments."""
    role: str | None
    renamed: Renamed
    """The former names of arguments, by their present ones."""
    dropped: str | Iterable[str]
    """Arguments that are gone for good."""


class Workflow(Generic[P, R]):
    """Call it with an id in place of `ctx` to build a `Call`."""

    kind = "workflow"

    def __init__(self, function: Callable[..., Coroutine[Any, Any, R]], options: WorkflowOptions) -> None:
        if not inspect.iscoroutinefunction(inspect.unwrap(function, stop=inspect.iscoroutinefunction)):
            raise DeclarationError(f"@app.workflow goes on an async def, not on {function!r}.")
        where = function.__name__
        if unknown := sorted(options.keys() - WorkflowOptions.__annotations__.keys()):
            known = ", ".join(WorkflowOptions.__annotations__)
            raise DeclarationError(f"{where}: @app.workflow has no option {unknown[0]}. It has {known}.")
        self.name = check_type_name(options.get("name", where))
        self.role = check_name(role, f"{where}: the role") if (role := options.get("role")) else ""
        self.retention_ms = declared_ms(options.get("retention", 24 * 3600), f"{where}: retention")
        history = options.get("history", options.get("retention", 24 * 3600))
        self.history_ms = declared_ms(history, f"{where}: history") if history not in _NO_TIME else 0
        if (on_conflict := options.get("on_conflict", "attach")) not in ("attach", "refuse"):
            raise DeclarationError(f"{where}: on_conflict must be 'attach' or 'refuse', not {on_conflict!r}.")
        self.refuses_conflicts = on_conflict == "refuse"
        self._definition = definition_of(function)
        self._is_decorated = not inspect.iscoroutinefunction(function)
        former = FormerArguments.declared(options.get("renamed"), options.get("dropped"), where)
        self.signature = Signature(function, self.name, START, former)
        self.__doc__ = function.__doc__

    def __call__(self, id: str, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        return Call(self.name, START, id, self.signature.bind(args, kwargs), self.signature)

    def notify(self, id: str, event: Event[T], value: T) -> Call[None]:
        """An event for this workflow, as a call that an entity, a source or another workflow can send."""
        if not isinstance(event, Event):
            raise InvalidValue(f"Expected an Event, such as Event('paid', Payment), not {event!r}.")
        return Call(self.name, EVENT, id, (value,), event.signature)

    def begin(self, context: object, arguments: tuple[Any, ...]) -> Coroutine[Any, Any, R]:
        """Runs none of its code yet, not even that of a plain decorator."""

        async def decorated() -> R:
            result: R = await self.signature.positional(context, *arguments)
            return result

        return decorated() if self._is_decorated else self.signature.positional(context, *arguments)

    @cached_property
    def code_version(self) -> bytes:
        return code_version(self._definition, self.signature.function.__module__)

    @property
    def events(self) -> dict[str, Event[Any]]:
        """Those that its module names at the top level. It may wait for others too."""
        scope = getattr(inspect.unwrap(self.signature.function), "__globals__", {})
        return {value.name: value for value in list(scope.values()) if isinstance(value, Event)}

    def __repr__(self) -> str:
        return f"<Workflow {self.name}>"

    @cached_property
    def decoder(self) -> MessageDecoder[Signature]:
        return MessageDecoder({START: (self.signature.arguments, self.signature)}, self.name)

    def schemas(self) -> list[Schema]:
        """Every schema that this workflow is known to write. Finding them checks its declaration."""
        _ = self.code_version  # Now, before the process loads anything that another would not.
        return [self.signature.arguments.schema, self.signature.result.schema]
