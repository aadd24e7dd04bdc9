"""A window is stored as an entity whose key is the bare key, `@`, and the window's start in UTC."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

QUERY = "$windows"
CLOSE = "on_close"
SUFFIX_BYTES = 25
NO_WINDOW = b"@0000-00-00T00:00:00.000Z"
"""The suffix for a message that has not been given its window yet. No state is stored under it."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_SUFFIX = re.compile(rb"@\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


@lru_cache(maxsize=8_192)
def suffix(start_ms: int) -> bytes:
    return f"@{(_EPOCH + start_ms * _MILLISECOND).isoformat(timespec='milliseconds')[:-6]}Z".encode()


def start_ms(stored_key: bytes) -> int:
    return (datetime.fromisoformat(stored_key[1 - SUFFIX_BYTES :].decode()) - _EPOCH) // _MILLISECOND


def key_of(key: str, start: datetime) -> str:
    return key + suffix((start - _EPOCH) // _MILLISECOND).decode()


def needs_a_window(type_name: str) -> str:
    return f"{type_name} has a state for each key and window. Read them with client.windows."


def bare_key(key: bytes) -> bytes:
    """What decides the shard, for any record of a windowed type."""
    return key[:-SUFFIX_BYTES] if _SUFFIX.fullmatch(key[-SUFFIX_BYTES:]) else key
