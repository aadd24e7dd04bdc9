"""`client.windows`: the question to a region, its answer, and the same from the changelog alone."""

import base64
from datetime import UTC
from typing import Any

from streamshard.client import changelogs
from streamshard.client.core import EntityRef, name_of
from streamshard.client.link import Link
from streamshard.errors import InvalidValue, Unavailable
from streamshard.model.entity_type import type_of
from streamshard.model.windows import Session, Window, window_of
from streamshard.wire import messages, replies, windows


def question(after: str | None) -> bytes:
    return messages.named(windows.QUERY, {"after": after})


def page(link: Link, entity: EntityRef, reply: bytes) -> tuple[list[tuple[Window, Any]], str | None]:
    """The pairs of one answer, and where the next one starts, if there is more."""
    answer: Any = replies.parse(reply)
    declared = None if isinstance(entity, str) else type_of(entity).window
    zone = UTC if declared is None else declared.zone
    pairs = [
        (window_of(start_ms, end_ms, zone), link.core.state(entity, base64.b64decode(state)))
        for start_ms, end_ms, state in answer["windows"]
    ]
    return pairs, answer["after"]


def by_key(key: str, pairs: list[tuple[Window, Any]]) -> dict[str, Any]:
    """The states under the keys that `list` gives them."""
    return {windows.key_of(key, window.start): state for window, state in pairs}


def scan(link: Link, entity: EntityRef, key: str) -> list[tuple[Window, Any]]:
    """For when no region runs."""
    name, address = name_of(entity), key.encode()
    declared = None if isinstance(entity, str) else type_of(entity).window
    if declared is None and not isinstance(entity, str):
        raise InvalidValue(f"{name} has no windows.")
    if declared is None or isinstance(declared, Session):
        raise Unavailable(f"No region hosts {name}, and only a region knows where these windows end.")
    partitions = link.partitions(link.core.topics.changelog(name), key)
    pairs = []
    for stored_key, state in changelogs.table(
        link.kafka,
        link.clock,
        partitions,
        select=lambda each: each if windows.bare_key(each) == address else None,
    ):
        start_ms = windows.start_ms(stored_key.encode())
        pairs.append(
            (window_of(start_ms, declared.end_ms(start_ms), declared.zone), link.core.state(entity, state))
        )
    return pairs
