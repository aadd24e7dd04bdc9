"""How an entity holds a field that contains other values, so that only operations that use it pay for it.

The entity's dict has the field's encoded bytes, which are the truth, and perhaps a decoded copy. Reading
the attribute lends that copy: it appears in the dict under the field's own name. `settle` encodes it and
takes it back. `undo` throws it away, which undoes any change, however deep.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from operator import is_
from typing import Any

from streamshard.codec.avro.binary import long_bytes
from streamshard.codec.records import ValueCodec
from streamshard.codec.types.sets import StableFrozenSet, StableSet
from streamshard.codec.types.shapes import MISSING, Shape
from streamshard.errors import InvalidValue

RESERVED = "_streamshard_"
_LONG_LIST = 32

_DECODED_TYPES = {
    "list": list,
    "tuple": tuple,
    "row": tuple,
    "set": StableSet,
    "frozenset": StableFrozenSet,
    "dict": dict,
}


class Lent:
    """Stands in the place of the decoded copy while that is lent."""

    __slots__ = ("items", "value")

    def __init__(self, value: Any, items: list[Any] | None) -> None:
        self.value = value
        self.items = items
        """What a long list of atoms held when it was lent."""


class LentField:
    """A non-data descriptor: once the value is in the entity's dict, Python no longer calls it."""

    def __init__(self, name: str, codec: ValueCodec, make_default: Callable[[], Any], declared: Any) -> None:
        self.name = name
        self.bytes_key = f"{RESERVED}bytes_{name}"
        self.copy_key = f"{RESERVED}copy_{name}"
        self._codec = codec
        self._make_default = make_default
        self._declared = declared
        shape = codec.shape
        self._is_flat = all(part.is_atom for branch in shape.branches for part in branch.parts) and all(
            branch.kind != "Json" for branch in shape.branches
        )
        self._is_atom_list = self._is_flat and shape.kind == "list"

    def __get__(self, entity: Any, owner: type | None = None) -> Any:
        if entity is None:
            if self._declared is MISSING:
                raise AttributeError(self.name)
            return self._declared
        d = entity.__dict__
        if self.bytes_key not in d:
            return d.setdefault(self.name, self._make_default())
        value = d[self.copy_key]
        if type(value) is Lent:
            raise AttributeError(f"{self._codec.where} was deleted")
        if value is MISSING:
            value = self._codec.decode(d[self.bytes_key])
        d[self.name] = value
        is_long = self._is_atom_list and len(value) >= _LONG_LIST
        d[self.copy_key] = Lent(value, value.copy() if is_long else None)
        return value

    def settle(self, d: dict[str, Any], seen: set[int]) -> bool:
        """Takes back a value that was lent or assigned, and says whether it changed."""
        if self.name not in d:
            raise deleted(self._codec.where)
        value, lent = d[self.name], d[self.copy_key]
        is_ours = type(lent) is Lent and lent.value is value
        body = self._appended(lent, d[self.bytes_key]) if is_ours and lent.items else None
        if body is None:
            body = self._codec.encode(value)
            changed: bool = body != d[self.bytes_key]
            # A new part that is mutable may be shared with other code, which a restored one would not be.
            keep = (
                is_ours and (self._is_flat or not changed) and _is_as_decoded(self._codec.shape, value, seen)
            )
        else:
            changed = body is not d[self.bytes_key]
            keep = id(value) not in seen and _is_as_decoded(
                self._codec.shape, value[len(lent.items) :], set()
            )
            seen.add(id(value))
        if changed:
            d[self.bytes_key] = body
        d[self.copy_key] = value if keep else MISSING
        del d[self.name]
        return changed

    def _appended(self, lent: Any, body: bytes) -> bytes | None:
        """The encoding of a list that was only read or appended to, without encoding its old items again."""
        value, count = lent.value, len(lent.items)
        head = long_bytes(count)
        if len(value) < count or not body.startswith(head) or not all(map(is_, value, lent.items)):
            return None
        if len(value) == count:
            return body
        try:
            tail = self._codec.encode(value[count:])
        except InvalidValue:  # Its text would give the wrong index.
            return None
        skip = len(long_bytes(len(value) - count))
        return b"".join((long_bytes(len(value)), memoryview(body)[len(head) : -1], tail[skip:]))

    def was_touched(self, d: dict[str, Any], before: dict[str, Any]) -> bool:
        """Whether the decoded copy in `before` may have been changed since."""
        return (
            self.name in d
            or self.name in before
            or d.get(self.copy_key) is not before[self.copy_key]
            or d.get(self.bytes_key) is not before[self.bytes_key]
        )


def held_privately(d: dict[str, Any]) -> set[int]:
    """A copy that a `_private` attribute refers to could be changed without being lent."""
    return {id(value) for name, value in d.items() if name[:1] == "_" and not name.startswith(RESERVED)}


def deleted(where: str) -> InvalidValue:
    return InvalidValue(f"{where} was deleted. Assign it a value instead, or call self.ctx.delete().")


def _is_as_decoded(shape: Shape, value: Any, seen: set[int]) -> bool:
    """Whether a valid value is just what decoding would give: the same types, and no part of it shared."""
    if shape.is_atom:
        return _are_as_decoded(shape, (value,), seen)
    if shape.kind == "union":
        others = [part for part in shape.parts if part.kind != "None"]
        return value is None or (len(others) == 1 and _is_as_decoded(others[0], value, seen))
    if shape.kind == "Json":
        return _is_plain_json(value, seen)
    if type(value) is not _DECODED_TYPES.get(shape.kind, shape.cls) or id(value) in seen:
        return False
    if type(value) is not tuple:
        seen.add(id(value))
    if shape.kind == "dict":
        return _are_as_decoded(shape.parts[0], value, seen) and _are_as_decoded(
            shape.parts[1], value.values(), seen
        )
    if shape.kind == "record":
        if len(getattr(value, "__dict__", ())) > len(shape.fields) or getattr(
            value, "__pydantic_private__", None
        ):
            return False
        return all(_is_as_decoded(part, getattr(value, f.name), seen) for f, part in shape.named_parts())
    if shape.kind == "row":
        return all(_is_as_decoded(*pair, seen) for pair in zip(shape.parts, value, strict=True))
    return _are_as_decoded(shape.parts[0], value, seen)


def _are_as_decoded(shape: Shape, values: Any, seen: set[int]) -> bool:
    if not shape.is_atom:
        return all(_is_as_decoded(shape, value, seen) for value in values)
    kinds = [branch.kind for branch in shape.branches]
    if "float" in kinds:
        types = set(map(type, values))
        if (int in types and "int" not in kinds) or any(
            t is not float and issubclass(t, float) for t in types
        ):
            return False
    return "datetime" not in kinds or all(
        type(v) is not datetime or (v.tzinfo is UTC and not v.fold) for v in values
    )


def _is_plain_json(value: Any, seen: set[int]) -> bool:
    if type(value) is not list and type(value) is not dict:
        return value is None or type(value) in (str, int, float, bool)
    if id(value) in seen:
        return False
    seen.add(id(value))
    return all(_is_plain_json(item, seen) for item in (value.values() if type(value) is dict else value))
