"""The built-in operations that mend or erase an entity, and the records that they leave."""

import hashlib
from dataclasses import dataclass
from typing import Any

from streamshard.codec import VersionedCodec
from streamshard.wire import keys, messages
from streamshard.wire.formats import engine_codec

REPAIR = "$repair"
ERASE = "$erase"
NAMES = (REPAIR, messages.DELETE, ERASE)

TOUCH_KEY = b"streamshard.touch.7c1f0b6e"
"""No entity's. Its tombstones keep a quiet changelog being compacted."""

PURGE_STEPS = 8
"""No one stage of removing old bytes takes more than two such parts of `erase_within`."""


@dataclass(slots=True)
class Change:
    """Who changed an entity from outside its operations, how, and when."""

    action: str
    """`set`, `load`, `delete` or `erase`."""
    by: str
    at_ms: int
    before: str = ""
    """A JSON object of the fields that were set, as they were. Empty if the entity did not exist."""
    after: str = ""
    file: str = ""


CHANGE = engine_codec(Change, since=2)

CODECS: list[VersionedCodec[Any]] = [CHANGE]


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def entity_digest(type_name: str, key: bytes) -> bytes:
    """Stands for an entity that was erased, whose key may itself be personal."""
    return digest(keys.owner(type_name, key[:0xFFFF]))


def erased_id(type_name: str, id_key: bytes) -> bytes:
    """Where an id is kept once its entity is erased. `id_key` is where it was."""
    return keys.ERASED_ID + type_name.encode() + b"\0" + digest(id_key)
