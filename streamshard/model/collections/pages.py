"""Reads a collection's committed items for a client, from a shard's store or from Kafka."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

from streamshard.codec import Schemas, StateCodec
from streamshard.codec.avro.schema import writer_of
from streamshard.codec.avro.trees import read_tree, tree_to_json, tree_to_plain
from streamshard.codec.json.fromjson import FromJson
from streamshard.codec.types.faults import Fault, show
from streamshard.codec.types.shapes import Shape
from streamshard.errors import InvalidValue
from streamshard.model.collections.base import checked_count
from streamshard.model.collections.keys import key_encoder
from streamshard.model.collections.stored import StoredCollection, collections_in, of_container
from streamshard.wire.items import QUERY, CollectionHeader, bounds

Scan: TypeAlias = Callable[[list[tuple[bytes, bytes]], bool], Iterable[tuple[bytes, bytes]]]
"""Takes ranges of what follows the owner in a key, and `reverse`. Gives their records, under such keys."""

Found: TypeAlias = tuple[bytes, "bytes | list[Any]"]
"""An item's position, and its record. An inline item that no code is here to encode is a JSON pair."""


@dataclass(frozen=True)
class Selection:
    field: str
    start: Any = None
    """In its JSON form, as `stop` is."""
    stop: Any = None
    reverse: bool = False
    limit: int | None = None
    after: bytes | None = None
    """The position of the last item of the page before."""

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise InvalidValue(f"The field must be a name, not {show(self.field)}.")
        if type(self.reverse) is not bool:
            raise InvalidValue(f"reverse must be true or false, not {show(self.reverse)}.")
        if self.limit is not None:
            checked_count(self.limit, "limit")

    def ends(self, key: Shape, where: str) -> tuple[bytes, bytes | None]:
        """The positions between which the items are. Raises for an end that is no such key."""
        encode = key_encoder(key, where, is_bound=True)
        try:
            start = b"" if self.start is None else encode(end_from_json(key, self.start))
            stop = None if self.stop is None else encode(end_from_json(key, self.stop))
        except Fault as fault:
            raise fault.invalid(f"{where} (the end of a range)") from None
        if self.after is None:
            return start, stop
        if self.reverse:
            return start, self.after if stop is None else min(stop, self.after)
        return max(start, self.after + b"\0"), stop

    def as_arguments(self) -> dict[str, Any]:
        """Of the built-in message."""
        return vars(self) | {"after": None if self.after is None else self.after.hex()}

    @classmethod
    def of_arguments(cls, arguments: dict[str, Any]) -> "Selection":
        known = [field.name for field in fields(cls)]
        if unknown := sorted(arguments.keys() - {*known, "avro"}):
            raise InvalidValue(f"{QUERY} has no argument {show(unknown[0])}. It has {', '.join(known)}.")
        given: dict[str, Any] = {"field": None} | {
            name: arguments[name] for name in known if name in arguments
        }
        try:
            after = None if given.get("after") is None else bytes.fromhex(given["after"])
        except (TypeError, ValueError):
            raise InvalidValue(
                f"after must be as the last page gave it, not {show(given['after'])}."
            ) from None
        given["after"] = after
        return cls(**given)


def no_such_collection(type_name: str, field: str, known: Iterable[str]) -> InvalidValue:
    return InvalidValue(f"{type_name} has no collection {show(field)}. It has: {', '.join(known) or 'none'}.")


def select(
    state: bytes, codec: StateCodec | None, schemas: Schemas, selection: Selection, scan: Scan
) -> Generator[Found]:
    """`codec` is that of the state's own schema, if the code is at hand. The limit is left to the caller."""
    writer = codec.schema if codec is not None else writer_of(state, schemas, "state")
    tree, where = (
        read_tree(writer.shape, state, writer.shape.title),
        f"{writer.shape.title}.{selection.field}",
    )
    known = collections_in(writer, tree)
    stored = known.get(selection.field)
    if stored is None and codec is None:
        stored = _still_a_container(writer.shape, tree, selection.field)
    if stored is None:
        return
    key_shape = stored.item_shape.parts[0]
    start, stop = selection.ends(key_shape, where)
    if not stored.header.inline:
        ranges = bounds(stored.header.segments, max(start, stored.header.low), stop, selection.reverse)
        yield from ((key[8:], data) for key, data in scan(ranges, selection.reverse))
        return
    encode = key_encoder(key_shape, where)
    inline = {encode(tree_to_plain(key_shape, item[0], hashable=True)): item for item in stored.header.inline}
    for position in sorted(inline, reverse=selection.reverse):
        if start <= position and (stop is None or position < stop):
            if codec is None:
                yield position, list(map(tree_to_json, stored.item_shape.parts, inline[position]))
            else:
                items = codec.collections[selection.field].items
                yield position, items.convert(writer, stored.item_shape, inline[position], schemas)


def _still_a_container(state: Shape, tree: Any, name: str) -> StoredCollection | None:
    """State that was last stored before the field became a collection."""
    for (field, part), inline in zip(state.named_parts(), tree, strict=True):
        if field.name == name and part.kind in ("list", "tuple", "deque", "dict"):
            inline = inline[1] if part.kind == "deque" else inline
            return of_container(name, part, CollectionHeader(len(inline), 0, b"", [], inline))
    return None


def end_from_json(key: Shape, form: Any) -> Any:
    if not key.parts:
        return FromJson().convert(key, form)
    if not isinstance(form, list) or (key.kind != "tuple" and len(form) > len(key.parts)):
        raise Fault(f"expected {key.label} or its first parts, as a list, got {show(form)}")
    parts = key.parts * len(form) if key.kind == "tuple" else key.parts
    return tuple(FromJson().convert(*pair) for pair in zip(parts, form, strict=False))
