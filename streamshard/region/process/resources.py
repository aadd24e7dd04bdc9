"""Opens an app's resources in the order of their declaration, and closes them in reverse."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from streamshard.errors import StreamshardError
from streamshard.model.resource import OPEN_RESOURCES, Resource
from streamshard.model.user_context import Variables, context_factory
from streamshard.region.world import EventLoop

log = logging.getLogger("streamshard.region")

_CLOSE_TIMEOUT_S = 10
_NOTHING = object()


class Resources:
    def __init__(
        self, loop: EventLoop, stand_ins: Mapping[Resource[Any], object], variables: Variables
    ) -> None:
        self.values = dict(stand_ins)
        self.user_context = context_factory({**variables, OPEN_RESOURCES: self.values})
        """Makes a context for users' code, in which they are open."""
        self._loop = loop
        self._closers: list[tuple[str, Callable[[], object]]] = []

    def open(self, resources: Iterable[Resource[Any]]) -> None:
        for resource in resources:
            if resource not in self.values:
                try:
                    self.values[resource] = self._open(resource)
                except Exception as error:
                    said = "".join(traceback.format_exception(error, limit=-3)).rstrip()
                    raise StreamshardError(f"The resource {resource.name} did not open.\n{said}") from error

    def close(self) -> None:
        while self._closers:
            name, close = self._closers.pop()
            try:
                close()
            except Exception as error:
                log.warning("The resource %s did not close.", name, exc_info=error)

    def _open(self, resource: Resource[Any]) -> object:
        generator, context = resource.generator(), self.user_context()

        async def resume(timeout_s: float | None) -> object:
            async with asyncio.timeout(timeout_s):
                return await anext(generator, _NOTHING)

        async def in_context(timeout_s: float | None) -> object:
            return await asyncio.create_task(resume(timeout_s), context=context)

        def step(timeout_s: float | None) -> object:
            if resource.is_async:
                return self._loop.run(in_context(timeout_s))
            return context.run(lambda: next(generator, _NOTHING))

        if (value := step(None)) is _NOTHING:
            raise ValueError("It ended without yielding a value.")
        self._closers.append((resource.name, lambda: step(_CLOSE_TIMEOUT_S)))
        return value
