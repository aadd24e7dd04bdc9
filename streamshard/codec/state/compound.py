"""How an entity holds a field that contains other values, so that only operations that use it pay for it.

The entity's dict has the field's encoded bytes, which are the truth, and perhaps a working copy. Reading the
attribute puts that copy in the dict under the field's own name. `settle` encodes what changed in it and
removes the name. On failure the copy is discarded, which undoes any change, however deep.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from streamshard.codec.records import ValueCodec
from streamshard.codec.state.working import NO_COPY, WorkingCopies, WorkingCopy
from streamshard.errors import InvalidValue

RESERVED = "_streamshard_"


class CompoundField:
    """A non-data descriptor: once the value is in the entity's dict, Python no longer calls it."""

    def __init__(self, name: str, codec: ValueCodec, make_default: Callable[[], Any]) -> None:
        self.name = name
        self.bytes_key = f"{RESERVED}bytes_{name}"
        self.copy_key = f"{RESERVED}copy_{name}"
        self.copies = WorkingCopies.of(codec)
        self._codec = codec
        self._check = codec.check
        self._make_default = make_default
        classes = (part.cls for part in codec.shape.reachable() if part.kind == "record" and part.cls)
        self._holders = (list, dict, set, tuple, deque, *classes)

    def __get__(self, entity: Any, owner: type | None = None) -> Any:
        if entity is None:
            return self._make_default()
        d = entity.__dict__
        try:
            copy: WorkingCopy = d[self.copy_key]
        except KeyError:
            return d.setdefault(self.name, self._make_default())
        if not copy.is_ready:
            if copy.is_in_use:
                raise AttributeError(f"{self._codec.where} was deleted")
            copy = d[self.copy_key] = self.copies.prepare(copy, d[self.bytes_key])
        copy.is_ready, copy.is_in_use = False, True
        value = d[self.name] = copy.value
        return value

    def settle(self, d: dict[str, Any]) -> bool:
        """Stores a value that was read or assigned, and says whether it changed."""
        try:
            value = d[self.name]
        except KeyError:
            raise deleted(self._codec.where) from None
        copy, old = d[self.copy_key], d[self.bytes_key]
        body = self.copies.update(copy, value, old) if copy.is_in_use else None
        if body is None:
            body = self._codec.encode(value)
            d[self.copy_key] = NO_COPY
        else:
            copy.is_ready, copy.is_in_use = True, False
        if self._check is not None and body != old:
            self._check(value)
        del d[self.name]
        if body == old:
            return False
        d[self.bytes_key] = body
        return True

    def drop_if_shared(self, d: dict[str, Any], before: dict[str, Any]) -> None:
        """A `_private` attribute that was just assigned may refer into the copy from now on."""
        for name, value in d.items():
            if value is not before.get(name) and name[:1] == "_" and isinstance(value, self._holders):
                d[self.copy_key] = NO_COPY
                return

    def was_touched(self, d: dict[str, Any], before: dict[str, Any]) -> bool:
        """Whether the working copy in `before` may have been changed since."""
        return (
            self.name in d
            or self.name in before
            or before[self.copy_key].is_in_use
            or d.get(self.copy_key) is not before[self.copy_key]
            or d.get(self.bytes_key) is not before[self.bytes_key]
        )


def deleted(where: str) -> InvalidValue:
    return InvalidValue(f"{where} was deleted. Assign it a value instead, or call self.ctx.delete().")
