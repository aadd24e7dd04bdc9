"""Java's default partitioner."""

import struct
from functools import lru_cache

_MULTIPLIER = 0x5BD1E995
_SEED = 0x9747B28C
_WORD = 0xFFFFFFFF


@lru_cache(maxsize=16_384)
def positive_hash(data: bytes) -> int:
    """The low 31 bits of murmur2."""
    words, rest = divmod(len(data), 4)
    digest = _SEED ^ len(data)
    for word in struct.unpack_from(f"<{words}I", data):
        mixed = word * _MULTIPLIER & _WORD
        digest = (digest * _MULTIPLIER ^ (mixed ^ mixed >> 24) * _MULTIPLIER) & _WORD
    if rest:
        digest = (digest ^ int.from_bytes(data[-rest:], "little")) * _MULTIPLIER & _WORD
    digest = (digest ^ digest >> 13) * _MULTIPLIER & _WORD
    return (digest ^ digest >> 15) & 0x7FFFFFFF


def partition_for(key: str, partitions: int) -> int:
    return positive_hash(key.encode()) % partitions
