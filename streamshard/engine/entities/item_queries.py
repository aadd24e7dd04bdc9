"""Answers a client that asks for a page of a collection."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from streamshard.codec import StateCodec, decode_to_json
from streamshard.engine.environment import Directory
from streamshard.engine.state.collections import Collections
from streamshard.errors import NeedsNewerCode
from streamshard.model.collections.pages import Selection, no_such_collection, select
from streamshard.wire import keys
from streamshard.wire.items import ItemPage

_MOST_ITEMS = 2_000
_MOST_BYTES = 200_000
"""A page has one item at least, however large."""


class ItemQueries:
    def __init__(self, directory: Directory, codec: StateCodec, collections: Collections) -> None:
        self._directory = directory
        self._codec = codec
        self._collections = collections

    def page(self, key: bytes, state: bytes | None, selection: Selection) -> ItemPage:
        codec, page, size = self._codec, ItemPage([], None), 0
        if selection.field not in codec.collections:
            raise no_such_collection(codec.name, selection.field, codec.collections)
        if state is None:
            return page
        last = None
        for position, data in islice(self._found(key, state, selection), selection.limit):
            size += len(data)
            if len(page.items) == _MOST_ITEMS or (page.items and size > _MOST_BYTES):
                page.after = last
                break
            page.items.append(data)
            last = position
        return page

    def as_json(self, page: ItemPage) -> dict[str, Any]:
        pairs = [list(decode_to_json(data, self._directory).values()) for data in page.items]
        return {"items": pairs, "after": None if page.after is None else page.after.hex()}

    def _found(self, key: bytes, state: bytes, selection: Selection) -> Iterator[Any]:
        state, _ = self._codec.upgrade(state, self._directory)
        return select(
            state, self._codec, self._directory, selection, partial(self._scan, key, selection.field)
        )

    def _scan(
        self, key: bytes, field: str, ranges: list[tuple[bytes, bytes]], reverse: bool
    ) -> Iterator[tuple[bytes, bytes]]:
        codec, prefix = self._codec.collections[field].items, keys.ITEM + keys.owner(self._codec.name, key)
        for rest, data in self._collections.scan(key, ranges, reverse):
            try:
                new, is_made = codec.upgrade(data, self._directory)
            except NeedsNewerCode:  # The client may have that code.
                new, is_made = data, False
            if is_made:
                self._collections.rewrites.append((prefix + rest, data, new))
            yield rest, new
