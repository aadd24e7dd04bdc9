"""Makes a copy of an entity refuse changes, where they could only be lost.

That is so in a background task, and in any task or thread that outlives its operation.
"""

import functools
import logging
import weakref
from typing import Any

from streamshard.codec import StateCodec
from streamshard.errors import InvalidValue, StreamshardError
from streamshard.model.collections.fields import close_collections
from streamshard.model.entity import Entity
from streamshard.model.operation import TYPE_ATTRIBUTE
from streamshard.wire.limits import RECORD_BYTES

log = logging.getLogger("streamshard.engine")

_WAY_OUT = (
    "Its operation had ended, or this is a background task. "
    "Await the task inside the operation, or send the entity an operation that makes the change."
)


class _Sealed(Entity):
    def __init_subclass__(cls) -> None:
        """Keeps users' own hooks from hearing of these subclasses."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise StreamshardError(f"A change to {type(self).__name__}.{name} would be lost. {_WAY_OUT}")
        super().__setattr__(name, value)


def seal(entity: Any) -> None:
    """Its fields can still be read, and its private attributes set."""
    close_collections(entity.__dict__)
    if not isinstance(entity, _Sealed):
        object.__setattr__(entity, "__class__", _sealed_class(type(entity)))  # type: ignore[arg-type]


def watch(entity: Any, codec: StateCodec, key: str) -> None:
    """A change in place, as by `self.items.append`, is not seen as it happens, so it is reported later."""
    if not all(part.is_atom for part in codec.shape.parts):
        weakref.finalize(entity, _report, entity.__dict__, codec, key).atexit = False


def _report(state: dict[str, Any], codec: StateCodec, key: str) -> None:
    try:
        is_changed = codec.settle(state, state.copy(), RECORD_BYTES)
    except InvalidValue:
        is_changed = True
    if is_changed:
        log.error(
            "A task changed the state of %s %r in place, and that change is lost. %s",
            codec.name,
            key,
            _WAY_OUT,
        )


@functools.lru_cache(maxsize=1_000)
def _sealed_class(cls: Any) -> Any:
    members = {"__slots__": (), "__module__": cls.__module__, TYPE_ATTRIBUTE: vars(cls)[TYPE_ATTRIBUTE]}
    return type(cls)(cls.__name__, (_Sealed, cls), members)
