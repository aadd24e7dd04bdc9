"""`@app.workflow`: an `async def` whose progress is durable."""

import inspect
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar

from streamshard.codec import MessageDecoder, Schema
from streamshard.errors import DeclarationError
from streamshard.model.call import Call
from streamshard.model.durations import Duration, declared_ms
from streamshard.model.names import check_name, check_type_name
from streamshard.model.signature import Signature

P = ParamSpec("P")
R = TypeVar("R")

START = "start"
"""The one operation of every workflow."""


class WorkflowOptions(TypedDict, total=False):
    name: str
    retention: Duration
    role: str | None


class Workflow(Generic[P, R]):
    """Call it with an id in place of `ctx` to build a `Call`."""

    kind = "workflow"

    def __init__(self, function: Callable[..., Coroutine[Any, Any, R]], options: WorkflowOptions) -> None:
        if not inspect.iscoroutinefunction(function):
            raise DeclarationError(f"@app.workflow goes on an async def, not on {function!r}.")
        where = function.__name__
        if unknown := sorted(options.keys() - WorkflowOptions.__annotations__.keys()):
            known = ", ".join(WorkflowOptions.__annotations__)
            raise DeclarationError(f"{where}: @app.workflow has no option {unknown[0]}. It has {known}.")
        self.name = check_type_name(options.get("name", where))
        self.role = check_name(role, f"{where}: the role") if (role := options.get("role")) else ""
        self.retention_ms = declared_ms(options.get("retention", 24 * 3600), f"{where}: retention")
        self.signature = Signature(function, self.name, START)
        self.__doc__ = function.__doc__

    def __call__(self, id: str, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        return Call(self.name, START, id, self.signature.bind(args, kwargs), self.signature)

    def __repr__(self) -> str:
        return f"<Workflow {self.name}>"

    @cached_property
    def decoder(self) -> MessageDecoder[Signature]:
        return MessageDecoder({START: (self.signature.arguments, self.signature)}, self.name)

    def schemas(self) -> list[Schema]:
        """Every schema that this workflow is known to write. Finding them checks its declaration."""
        return [self.signature.arguments.schema, self.signature.result.schema]
