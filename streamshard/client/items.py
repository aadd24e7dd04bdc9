"""One reading of a collection: a page at a time from its region, or from Kafka if none runs."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from streamshard.client import changelogs
from streamshard.client.core import Core, EntityRef, name_of
from streamshard.client.link import Link
from streamshard.codec import decode_to_json, dump_json, parse_json
from streamshard.codec.avro.trees import key_style
from streamshard.codec.types.faults import Fault, show
from streamshard.codec.types.shapes import Shape
from streamshard.errors import InvalidData, InvalidValue
from streamshard.model.collections.pages import Selection, end_from_json, no_such_collection, select
from streamshard.model.entity_type import type_of
from streamshard.wire import items, keys, messages, replies
from streamshard.wire.limits import encode_key

_INVERTED = bytes(range(255, -1, -1))


def key_shape(core: Core, entity: EntityRef, field: str) -> Shape:
    """Raises unless the field is a collection: in the class, or for a type's name, in some release."""

    def known() -> dict[str, Shape]:
        if not isinstance(entity, str):
            return {name: each.items.key_shape for name, each in type_of(entity).state.collections.items()}
        schemas = [each for each in list(core.catalog.schemas.values()) if each.about.get("type") == entity]
        return {s.about["name"]: s.shape.parts[0] for s in schemas if s.about.get("kind") == "item"}

    if isinstance(entity, str) and field not in known():
        core.role_of_entity(entity)
        core.catalog.refresh()
    if field not in (shapes := known()):
        raise no_such_collection(name_of(entity), field, shapes)
    return shapes[field]


def key_in(text: str, shape: Shape, what: str) -> Any:
    """The end of a range, as it is typed: its JSON form, without the quotes."""
    try:
        return end_from_json(shape, text if key_style(shape) == "text" else parse_json(text))
    except InvalidData:
        raise InvalidValue(f"{what}: expected {shape.label} in JSON, got {show(text)}") from None
    except Fault as fault:
        raise fault.invalid(what) from None


class ItemReader:
    """Making one, `take` and `scan` may wait for Kafka."""

    def __init__(self, link: Link, entity: EntityRef, key: str, selection: Selection) -> None:
        """The selection's ends are keys, or for a type's name, keys or their JSON forms."""
        self.type_name = name_of(entity)
        self.is_done = selection.limit == 0
        self._link, self._catalog, self._key = link, link.core.catalog, key
        self._role = link.core.role_of_entity(self.type_name)
        encode_key(key)
        self._codec = None if isinstance(entity, str) else type_of(entity).state
        shape = key_shape(link.core, entity, selection.field)
        self._items = None if self._codec is None else self._codec.collections[selection.field].items
        start, stop = map(self._as_json, (selection.start, selection.stop))
        self._rest = replace(selection, start=start, stop=stop)
        self._rest.ends(shape, f"{self.type_name}.{selection.field}")

    def _as_json(self, end: Any) -> Any:
        if end is not None and self._items is not None:
            try:
                self._items.encode_bound(end)
            except Fault as fault:
                raise fault.invalid(f"{self._items.where} (the end of a range)") from None
        return parse_json(dump_json(end))

    def request(self) -> bytes:
        """The message that asks for the next page."""
        return messages.named(items.QUERY, self._rest.as_arguments() | {"avro": True})

    def take(self, reply: bytes) -> list[tuple[Any, Any]]:
        if not reply.startswith(messages.AVRO):
            replies.parse(reply)
        page = items.PAGE_CODEC.decode(reply, self._catalog)
        limit = self._rest.limit
        self._rest = replace(self._rest, after=page.after, limit=limit and limit - len(page.items))
        self.is_done = page.after is None or self._rest.limit == 0
        return list(map(self._pair, page.items))

    def scan(self) -> Iterator[tuple[Any, Any]]:
        """Reads all that is left from the shard's changelogs."""
        link, self.is_done = self._link, True
        partitions = link.partitions(link.core.topics.changelog(self.type_name), self._key)
        if (state := changelogs.find(link.kafka, link.clock, partitions, self._key.encode())) is None:
            return
        if self._codec is not None:
            state, _ = self._codec.upgrade(state, self._catalog)
        with closing(select(state, self._codec, self._catalog, self._rest, self._records)) as found:
            yield from (self._pair(item) for _, item in islice(found, self._rest.limit))

    def _records(self, ranges: list[tuple[bytes, bytes]], reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        link, prefix = self._link, keys.ITEM + keys.owner(self.type_name, self._key.encode())

        def place(key: bytes) -> bytes | None:
            """Text that sorts in the order wanted."""
            rest = key[len(prefix) :]
            if not key.startswith(prefix) or not any(start <= rest < stop for start, stop in ranges):
                return None
            return (rest[8:].translate(_INVERTED).hex() + "z" if reverse else rest[8:].hex() + " ").encode()

        if ranges:
            partitions = link.partitions(link.core.topics.engine(self._role), self._key)
            with closing(changelogs.table(link.kafka, link.clock, partitions, select=place)) as table:
                yield from ((b"", data) for _, data in table)

    def _pair(self, item: bytes | list[Any]) -> tuple[Any, Any]:
        if isinstance(item, list):
            key, value = item
        elif self._items is None:
            key, value = decode_to_json(item, self._catalog).values()
        else:
            key, value = self._items.decode_own(self._items.upgrade(item, self._catalog)[0])
        return key, value
