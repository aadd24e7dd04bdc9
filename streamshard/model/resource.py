"""Things that a region opens once and shares: a connection pool, a model."""

import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Generic, TypeVar, cast

from streamshard.errors import DeclarationError, StreamshardError

T = TypeVar("T")

OPEN_RESOURCES: ContextVar[Mapping["Resource[Any]", object] | None] = ContextVar("resources", default=None)
"""Set wherever a region runs users' code."""


class Resource(Generic[T]):
    """Call it inside an operation or a step to get what its generator yielded."""

    def __init__(self, generator: Callable[[], Any]) -> None:
        self.generator = generator
        self.name = generator.__name__
        self.is_async = inspect.isasyncgenfunction(generator)
        if not self.is_async and not inspect.isgeneratorfunction(generator):
            raise DeclarationError(f"The resource {self.name} must yield its value, not return it.")

    def __call__(self) -> T:
        opened = OPEN_RESOURCES.get()
        if opened is None or self not in opened:
            raise StreamshardError(
                f"The resource {self.name} is not open here. It is open in a region's operations and "
                "steps, and in resources declared after it."
            )
        return cast(T, opened[self])
