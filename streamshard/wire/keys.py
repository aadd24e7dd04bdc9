"""Keys of the engine topic, which are also their keys in a local store.

A key is the format's version, a letter for the kind of record, and its parts. Numbers are big-endian,
so that keys sort as they do.
"""

VERSION = b"\x01"

CHECKPOINT = VERSION + b"c"
ORIGINS = VERSION + b"o"
TIMER = VERSION + b"t"  # due time, sequence
NAMED_TIMER = VERSION + b"n"  # owner, name
GATE = VERSION + b"g"  # owner
MAIL = VERSION + b"m"  # owner, sequence
HOLDER_MAIL = VERSION + b"h"  # owner, sequence
SEEN = VERSION + b"i"  # owner, message id
SEEN_BY_OPERATION = VERSION + b"d"  # owner, operation, NUL, message id
APPLIED_TTL = VERSION + b"e"  # type
REMEMBERED = VERSION + b"r"  # owner
RUN = VERSION + b"w"  # owner
RUN_PART = VERSION + b"j"  # owner, queue, sequence
UNFINISHED = VERSION + b"u"  # owner
ITEM = VERSION + b"v"  # owner, segment, the item's own key
SEGMENT_COUNT = VERSION + b"k"  # owner
GARBAGE = VERSION + b"x"  # owner, and what follows it in the first item's key
EVENT_QUEUE = VERSION + b"q"  # type, NUL, time, origin, NUL, sequence, the entity's key
SESSION = VERSION + b"s"  # owner, by the bare key
EVENT_PROGRESS = VERSION + b"p"
REPAIR = VERSION + b"a"  # owner, time, sequence
ERASED_ID = VERSION + b"y"  # type, NUL, the digest of the id's former key
ERASURE = VERSION + b"z"  # type, NUL, the entity's digest, time
MOVES = VERSION + b"M"


def owner(type_name: str, key: bytes) -> bytes:
    """Names an entity or a workflow. No owner is a prefix of another."""
    return b"%b\0%b%b" % (type_name.encode(), len(key).to_bytes(2), key)


def split_owner(engine_key: bytes) -> tuple[str, bytes, bytes]:
    """The type, the key and the remainder, from a whole key whose first part is an owner."""
    name, _, rest = engine_key[2:].partition(b"\0")
    end = 2 + int.from_bytes(rest[:2])
    return name.decode(), rest[2:end], rest[end:]


def number(value: int) -> bytes:
    return value.to_bytes(8)


def timer(due_ms: int, sequence: int) -> bytes:
    return TIMER + due_ms.to_bytes(8) + sequence.to_bytes(8)


def due_ms(timer_key: bytes) -> int:
    return int.from_bytes(timer_key[2:10])


def state_prefix(type_name: str) -> bytes:
    """Goes before an entity's plain key, in a local store only."""
    return b"\xff%b\0" % type_name.encode()
