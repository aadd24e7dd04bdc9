"""Kafka records as the rest of the code sees them.

These shapes are the Kafka client's own, so the hot path wraps and converts nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

Partition: TypeAlias = tuple[str, int]
"""A topic and a partition number."""

Headers: TypeAlias = list[tuple[str, bytes | None]]

Outgoing: TypeAlias = tuple[str, bytes | None, bytes | None, int, Headers | None]
"""Topic, value, key, partition and headers."""

BY_KEY = -1
"""As a partition: Java's murmur2 choice for the key, or any partition when there is no key."""


class Incoming(Protocol):
    def key(self) -> bytes | None: ...

    def value(self) -> bytes | None: ...

    def headers(self) -> Headers | None:
        """May raise if a header's name is not UTF-8: outside the hot path, use `headers_of`."""

    def offset(self) -> int: ...

    def timestamp(self) -> tuple[int, int]:
        """The kind of timestamp, and milliseconds since the epoch."""


class Fetched(NamedTuple):
    """Consecutive committed records of one partition. Never empty."""

    topic: str
    partition: int
    records: Sequence[Incoming]


UNREADABLE_HEADER = (SystemError, UnicodeDecodeError)
"""What `Incoming.headers` raises."""


def headers_of(record: Incoming) -> Headers | None:
    """A record's headers: an empty list if it has none, and None if they cannot be read."""
    try:
        return record.headers() or []
    except UNREADABLE_HEADER:
        return None
